"""Whatever happens and in whatever order, the store holds what a plain model says.

It drives the trainer's own landing, steps and maintenance on a real folder, in one process.
`make sequences` runs 2,000 sequences. A new operation is a rule here, and a method of the model.
"""

import os
import tempfile
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, event, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from streamtrain.batch.chosen_keys import ChosenKeys
from streamtrain.batch.listing import change_list
from streamtrain.decisions.actions import ACTIONS
from streamtrain.decisions.rule_files import WrittenRule, checked_rules
from streamtrain.errors import ConfigError
from streamtrain.ingest.dead_letters import replay_dead_letters
from streamtrain.learning import step
from streamtrain.learning.label_check import LabelCheckResult
from streamtrain.maintenance.erase import erase_records
from streamtrain.maintenance.parts import PARTS, listed_paths
from streamtrain.maintenance.repair import repair_store
from streamtrain.maintenance.verify import examine
from streamtrain.records.times import iso
from streamtrain.serving.follower import Follower
from streamtrain.serving.metrics import ServerMetrics
from streamtrain.store.commits import actions
from streamtrain.store.commits.entries import WindowCommitted
from streamtrain.store.commits.measurements import LabelCheck
from streamtrain.store.logs import StoreLogs
from tests.features.plain import Following
from tests.kills import killed_after
from tests.payments import LENIENT
from tests.rig import Rig
from tests.system.checks import Checks
from tests.system.plain_model import COSTS, DELAY, GRACE, HORIZON, PlainModel, served_score
from tests.system.setting import (
    AGGREGATES,
    CARDS,
    DEVICE_FIELDS,
    DEVICE_NAMES,
    NO_KILL,
    RECENT_HOURS,
    STREAMS,
    VERDICTS,
    device_of,
    hour_of,
    instant,
    one_of,
)
from tests.topics import ListedTopics
from tests.traces import Traces

SEQUENCES = int(os.environ.get("SEQUENCES", 16))
SEED = int(os.environ.get("SEED", 0))
PARTS_OF_A_RUN = max(SEQUENCES // 100, 2)

picks = st.integers(0, 10**6)
labels = st.sampled_from([0, 1])
cards = st.sampled_from(CARDS)
kills = st.just(NO_KILL) | st.integers(0, 12) | st.integers(0, 60)


class System(Checks, RuleBasedStateMachine):
    @initialize(unlabelled=st.sampled_from(["negative", "drop"]))
    def start(self, unlabelled):
        self.folder, self.patch = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
        self.model = PlainModel(0 if unlabelled == "negative" else None)
        self.topics, self.on_landing = (
            ListedTopics(self.patch),
            {"t": [], "labels": [], "reviews": [], "answers": [], "logins": []},
        )
        self.hour, self.holds, self.commits_seen = 0, False, 0
        self.device = DEVICE_NAMES[0], DEVICE_FIELDS[0]
        self.answered = set()
        self.mendable, self.untraceable, self.has_lost_ids = {}, set(), False
        # Windows this small are never implausible, so the test says which to hold.
        held = LabelCheckResult(LabelCheck(1, 1, 0, 0, "high"), is_held=True)
        self.patch.setattr(step, "admit", lambda *_: held if self.holds else LabelCheckResult())
        self.patch.setattr("streamtrain.store.retention.FILES_MERGED", 3)
        self.patch.setattr("streamtrain.config.settings.LABEL_GRACE", timedelta(hours=GRACE))
        self.patch.setattr("streamtrain.maintenance.erase.now", lambda: self.wall_clock)
        self.patch.setattr("streamtrain.features.aggregates.report_checkpoint.LEAST_LABELS", 1)
        self.patch.setattr(os, "fsync", lambda _: None)
        self.rig = Rig(
            Path(self.folder.name),
            labels=[
                {"name": "reviews", "topic": "reviews", "field": "verdict", "values": VERDICTS},
                {"name": "disputes", "topic": "labels"},
            ],
            schema={
                "features": ["amount", "card"],
                "categorical": ["card"],
                "outcome_observed": "approved",
                "amount": "amount",
                "served_score": "served",
                "entities": self.entities(*self.device),
                "required": ["country"],
            },
            window={
                "label_delay": f"{DELAY}h",
                "label_horizon": f"{HORIZON}h",
                "unlabelled": unlabelled,
            },
            training={"reservoir_rows": "all", "cold": {"num_round": 1}, "warm": {"num_round": 1}},
            gate=LENIENT,
            streams=STREAMS,
            activity={"aggregates": [each | {"by": "card"} for each in AGGREGATES[::2]]},
            decision={"costs": COSTS},
        )
        self.start_a_server()
        self.traces = Traces(self.rig.config.store)
        of_cards = replace(self.rig.config.schema, entities={"card": ["card"]})
        self.server = Following(self.rig.store, replace(self.rig.config, schema=of_cards))
        self.maybe_not_in_trail, self.maybe_lost_figures = set(), set()
        self.rule_reads_the_device = False
        self.aggregates, self.lag = AGGREGATES[::2], 5
        for _ in range(3):
            self.an_hour_passes(holds=False, kill=NO_KILL)

    def entities(self, device_name, device_field):
        return {"card": ["card"], device_name: [device_field]}

    def start_a_server(self):
        self.follower = Follower(self.rig.store, self.rig.config, ServerMetrics("payments"))
        self.patch.setattr(self.follower, "_swap_to_live", lambda: None)  # no model is asked

    def teardown(self):
        if not hasattr(self, "patch"):
            return
        try:
            self.an_hour_passes(holds=False, kill=NO_KILL)
            self.check_the_store()
            self.check_the_index_follows_from_the_facts()
            afresh, logs = StoreLogs(self.rig.store), self.rig.logs
            assert (afresh.commits.state, afresh.ingest.state) == (
                logs.commits.state,
                logs.ingest.state,
            )
        finally:
            self.patch.undo()
            self.folder.cleanup()

    # What is sent waits in its topic until it is ingested.

    @property
    def wall_clock(self):
        return instant(self.hour - 0.1)

    def record(self, name, label):
        payment = self.model.payments[name]
        return {
            "payment_id": name,
            "time": iso(instant(payment.hour + 0.5)),
            "card": payment.card,
            self.device[1]: device_of(payment.card),
            "amount": len(name),
            "country": "GB",
            "served": served_score(name),
            "approved": payment.is_observed,
            "fraud": label,
        }

    def send(self, topic, record, on_landing):
        self.topics.send(topic, record, self.wall_clock)
        self.on_landing[topic].append(on_landing)

    def send_copy(self, name, label):
        copies = self.model.payments[name].copies
        self.send("t", self.record(name, label), lambda: copies.append(label))

    def send_label(self, name, label):
        report, reports = (self.hour - 0.5, label), self.model.payments[name].reports
        record = {"payment_id": name, "fraud": label, "reported_at": iso(instant(report[0]))}
        self.send("labels", record, lambda: reports.append(report))

    def ingest(self, kill=NO_KILL, meanwhile=lambda: None):
        for topic, effects in self.on_landing.items():
            self.surviving(
                kill, lambda t=topic: self.rig.land_sent(self.topics.unread(self.rig, t), meanwhile)
            )
            while effects:
                effects.pop(0)()

    def surviving(self, kill, work):
        with killed_after(kill):
            return work()
        event("killed")
        self.rig.restart()
        return work()

    def work(self, kill=NO_KILL):
        self.surviving(kill, self.rig.work)
        entries = list(self.rig.logs.commits.read(self.commits_seen, look_for_holes=False))
        self.commits_seen += len(entries)
        commits = [each.entry for each in entries if isinstance(each.entry, WindowCommitted)]
        for commit in commits:
            version = commit.version and commit.version.number
            self.model.step(hour_of(commit.plan.window.start), self.holds, version)
        if commits:
            counts = self.rig.state.tally.counts
            self.model.agrees_with(self.rig.learned())
            unmatched = counts.unmatched_labels - counts.matched_labels
            assert self.has_lost_ids or unmatched == len(self.model.unmatched)
        self.model.restate()
        self.check_figures_equal_those_from_scratch()

    def recent(self, pick, has_landed=False):
        names = [
            name
            for name, p in self.model.payments.items()
            if p.hour >= self.hour - RECENT_HOURS
            and not p.is_rejected
            and name not in self.mendable
            if p.copies or not has_landed
        ]
        return one_of(names, pick)

    # Records and labels

    @rule(holds=st.sampled_from([False, False, True]), kill=kills)
    def an_hour_passes(self, holds, kill):
        hour, self.hour, self.holds = self.hour, self.hour + 1, holds
        for name, payment in self.model.payments.items():
            if payment.hour == hour:
                self.send_copy(name, None)
        for at, label in enumerate([0, 1, None, None, 0]):
            self.send_copy(self.model.add(hour, one_of(CARDS, hour + at), at != 3), label)
        self.a_card_logs_in(one_of(CARDS, hour), place=hour % 3, age=0, times=1)
        self.the_issuer_answers(len(self.model.payments) - 1, ok=1, times=1, is_recent=False)
        self.ingest()
        self.work(kill)
        assert self.model.overdue(hour) == []

    @rule(holds=st.lists(st.sampled_from([False, False, True]), min_size=2, max_size=4))
    def hours_pass(self, holds):
        for each in holds:
            self.an_hour_passes(each, NO_KILL)

    @rule(kill=kills)
    def a_batch_lands(self, kill):
        self.ingest(kill)
        self.rig.keeper.maintain()

    @rule(pick=picks, label=labels, times=st.integers(1, 2))
    def a_label_comes(self, pick, label, times):
        for _ in range(times):
            self.send_label(self.recent(pick), label)

    @rule(pick=picks, verdict=st.sampled_from([*VERDICTS]))
    def a_reviewer_decides(self, pick, verdict):
        reviews = self.model.payments[name := self.recent(pick)].reviews
        told = [(self.hour - 0.5, VERDICTS[verdict])] * (verdict != "unsure")
        at = iso(instant(self.hour - 0.5))
        record = {"payment_id": name, "verdict": verdict, "reported_at": at}
        self.send("reviews", record, lambda: reviews.extend(told))

    @rule(pick=picks, ok=labels, times=st.integers(1, 2), is_recent=st.just(True))
    def the_issuer_answers(self, pick, ok, times, is_recent):
        name = self.recent(pick) if is_recent else str(pick)
        payment = self.model.payments[name]
        # Never before its payment, and once at each time.
        at = max(self.hour - 0.25, payment.hour + 0.75)
        if (name, at) not in self.answered:
            self.answered.add((name, at))
            record = {"payment_id": name, "ok": ok, "time": iso(instant(at))}
            for _ in range(times):
                self.send("answers", record, lambda: payment.answers.append((at, ok)))

    @rule(card=cards, place=st.integers(0, 2), age=st.integers(0, 3), times=st.integers(1, 2))
    def a_card_logs_in(self, card, place, age, times):
        name, at = len(self.topics.records["logins"]), max(self.hour - age, 1) - 0.75
        record = {
            "login_id": f"login-{name}",
            "card": card,
            "place": place,
            "time": iso(instant(at)),
        }
        for _ in range(times):
            self.send("logins", record, lambda: self.model.logins.update({name: (card, at, place)}))

    @rule(label=labels, ahead=st.integers(0, 3), card=cards)
    def a_label_comes_before_its_record(self, label, ahead, card):
        self.send_label(self.model.add(self.hour + ahead, card), label)

    @rule(pick=picks, label=st.sampled_from([0, 1, None]))
    def a_record_comes_again(self, pick, label):
        payment = self.model.payments[name := self.recent(pick, has_landed=True)]
        is_open = payment.hour + 1 + HORIZON > self.model.now
        # A rollback finds again only the copies that changed a row that it has.
        is_kept = payment.taken_at is None or self.model.label(payment) is not None
        self.send_copy(name, label if is_open and is_kept else None)

    @rule(age=st.integers(1, RECENT_HOURS), label=st.sampled_from([0, 1, None]), card=cards)
    def a_record_comes_late(self, age, label, card):
        self.send_copy(self.model.add(max(self.hour - age, 0), card), label)

    @rule(pick=picks, label=labels, card=cards, is_mendable=st.booleans())
    def a_record_is_rejected(self, pick, label, card, is_mendable):
        other = self.recent(pick)
        payment = self.model.payments[name := self.model.add(self.hour - 1, card)]
        is_mendable &= bool(self.rig.config.schema.required)
        fault = {"country": None} if is_mendable else {"amount": "a lot"}
        self.mendable[name] = label if is_mendable else None
        record = self.record(name, label) | fault | {"refund_of": other}
        self.send("t", record, lambda: setattr(payment, "is_rejected", True))

    @precondition(lambda self: self.rig.config.schema.required and self.mendable)
    @rule(kill=kills)
    def the_config_is_mended_and_dead_letters_replayed(self, kill):
        self.ingest()
        self.rig.restart(schema={"required": []})
        self.surviving(kill, lambda: replay_dead_letters(self.rig.config))
        for name, label in self.mendable.items():
            if label is not None:
                self.model.payments[name].is_rejected = False
                self.model.payments[name].copies.append(label)

    # Operators

    @precondition(lambda self: self.rig.state.held.waiting)
    @rule(pick=picks, is_released=st.booleans())
    def a_held_window_is_settled(self, pick, is_released):
        start = one_of(self.rig.state.held.waiting, pick).start
        self.rig.act((actions.Released if is_released else actions.Discarded)((start,)))
        (self.model.released.add if is_released else self.model.discard)(hour_of(start))

    @rule(age=st.integers(-1, RECENT_HOURS))
    def an_hour_is_excluded(self, age):
        self.rig.act(actions.Excluded(instant(self.hour - age), instant(self.hour - age + 1)))
        self.model.excluded.add(self.hour - age)

    @rule(card=cards, action=st.sampled_from(["allow", "block", None]))
    def a_card_is_listed_or_taken_off(self, card, action):
        own = {(card, "allow"), (card, "block")}
        if action or own & self.model.listed:
            change_list(self.rig.config, ChosenKeys(f"card={card}"), action, force=True)
        self.model.listed = (
            self.model.listed | {(card, action)} if action else self.model.listed - own
        )
        self.check_a_servers_actions()

    @rule(of=st.sets(cards, min_size=1), term=st.sampled_from([None, "1d", "1ms"]))
    def a_list_of_devices_is_loaded(self, of, term):
        """In another spelling than records have. A term of 1 ms ends before anyone asks."""
        file = self.rig.folder / "devices.txt"
        file.write_text("\n".join(device_of(card).upper() for card in sorted(of) * 2))
        change_list(
            self.rig.config, ChosenKeys(self.device[0], file=file), "block", term, force=True
        )
        time.sleep(0.002)
        self.model.blocked_devices |= of if term != "1ms" else set()
        held = [key for each in self.rig.state.controls.listings for key in each.keys.tolist()]
        assert len(held) <= 3 * len(CARDS)
        self.check_a_servers_actions()

    @rule(action=st.sampled_from([*ACTIONS, None]), reads_the_device=st.booleans())
    def the_rules_change(self, action, reads_the_device):
        when = f"activity.{self.device[0] if reads_the_device else 'card'}.count_1h >= 0"
        written = [WrittenRule("any", when, action)] if action else []
        self.rig.act(actions.RulesApplied(checked_rules(written, self.rig.config)))
        self.model.rule = action
        self.rule_reads_the_device = bool(action) and reads_the_device
        self.check_a_servers_actions()

    @rule(
        name=st.sampled_from(DEVICE_NAMES),
        field=st.sampled_from(DEVICE_FIELDS),
        server_restarts=st.booleans(),
    )
    def the_device_or_its_field_is_renamed(self, name, field, server_restarts):
        is_in_use = self.model.blocked_devices or self.rule_reads_the_device
        is_unrecognisable = name != self.device[0] and field != self.device[1]
        try:
            self.rig.restart(schema={"entities": self.entities(name, field)})
        except ConfigError:
            event("a rename is refused")
            assert is_in_use
            assert is_unrecognisable
            self.rig.restart(schema={"entities": self.entities(*self.device)})
        else:
            event("a rename is taken")
            self.device = name, field
        self.rig.publisher.publish()
        if server_restarts:
            self.start_a_server()
        self.check_a_servers_actions()

    @rule(
        chosen=st.sets(st.integers(0, len(AGGREGATES) - 1)),
        lag=st.sampled_from([5, 60]),
        kill=kills,
    )
    def the_definitions_change(self, chosen, lag, kill):
        self.aggregates, self.lag = [AGGREGATES[at] for at in sorted(chosen)], lag
        declared = [each | {"by": "card"} for each in self.aggregates]
        self.rig.restart(activity={"aggregates": declared, "lag": f"{lag}s"})
        self.ingest()
        self.work(kill)
        self.check_the_store()

    @rule()
    def the_server_restarts(self):
        self.rig.logs.commits.save_snapshot(every=5)
        self.start_a_server()
        self.check_a_servers_actions()

    def restorable(self):
        kept, since = self.rig.state.versions.kept, instant(self.hour - RECENT_HOURS)
        return [n for n, version in kept.items() if version.samples and version.trained_at >= since]

    @precondition(restorable)
    @rule(pick=picks, discard=st.booleans())
    def a_version_is_rolled_back_to(self, pick, discard):
        self.rig.act(actions.RolledBack(number := one_of(self.restorable(), pick), discard))
        assert self.rig.state.live.number == number
        if discard:
            self.model.restore(number)

    def ask_to_erase(self, whom):
        if whom in CARDS:
            # Only a row leads from a card to its labels, and retention may have dropped it.
            landed = {n for n, p in self.model.payments.items() if p.copies and p.card == whom}
            self.rig.logs.refresh()
            kept = self.traces.ids_with_cards(listed_paths(self.rig.logs))
            self.untraceable |= landed - kept - self.erased()
            erase_records(self.rig.config, [], [f"card={whom}"], "")
            self.model.erase_card(whom, self.hour)
        else:
            name = one_of([*self.model.payments][::-1], whom)
            erase_records(self.rig.config, [name], [], "")
            self.model.payments[name].is_erased = True
            self.untraceable.discard(name)

    def erased(self):
        return {name for name, payment in self.model.payments.items() if payment.is_erased}

    @rule(whom=cards | picks, kill=kills)
    def something_is_erased(self, whom, kill):
        self.ask_to_erase(whom)
        self.work(kill)
        if not any(self.on_landing.values()):
            self.check_the_store()

    @rule(whom=cards | picks, is_asked_first=st.booleans())
    def something_is_erased_while_a_batch_is_in_flight(self, whom, is_asked_first):
        asked = [whom]

        def meanwhile():
            if asked and not is_asked_first:
                self.ask_to_erase(asked.pop())
            self.rig.logs.refresh()
            self.rig.keeper.erase()

        self.send_copy(self.model.add(self.hour - 1, whom if whom in CARDS else CARDS[0]), 0)
        if is_asked_first:
            self.ask_to_erase(whom)
        self.ingest(meanwhile=meanwhile)
        self.work()
        self.check_the_store()

    # Faults

    @rule()
    def the_trainer_restarts(self):
        self.rig.logs.commits.save_snapshot(every=7)
        self.rig.logs.ingest.save_snapshot(every=7)
        self.rig.restart()

    @rule(
        part=st.sampled_from(PARTS),
        pick=picks,
        is_all=st.booleans(),
        whom=st.none() | cards | picks,
        kill=kills,
    )
    def files_are_damaged_and_repaired(self, part, pick, is_all, whom, kill):
        self.work()
        files = sorted(
            {file.path for file in part().files(self.rig.state, self.rig.logs.ingest.state)}
        )
        if not files:
            return
        event(f"damage to {part.__name__}")
        spoilt = files if is_all else [one_of(files, pick)]
        for path in spoilt:
            self.spoil(path, pick)
        assert sorted(fault.path for fault in examine(self.rig.store).faults()) == spoilt
        self.lose(set(spoilt))
        if whom is not None:
            self.ask_to_erase(whom)
            self.rig.logs.refresh()
            self.rig.keeper.erase()
        self.repair(kill)

    @rule(pick=picks, kill=kills)
    def an_ingest_entry_is_lost_and_repaired(self, pick, kill):
        log = self.rig.logs.ingest
        # Nothing shows that the last one is gone. The trainer reads its offsets again.
        number = one_of(range(log.refresh().entries - 1, 0, -1), pick)
        if change := getattr(log.find(number).entry, "monitoring", None):
            self.maybe_lost_figures.update(*(listed.starts for listed in change.final_files))
        self.spoil(log.path(number), pick)
        self.maybe_not_in_trail |= self.dropped_rows()
        self.repair(kill)

    @rule(pick=picks, kill=kills)
    def a_commit_entry_is_lost_that_a_snapshot_has(self, pick, kill):
        self.work()
        log = self.rig.logs.commits
        log.save_snapshot(every=1)
        self.spoil(log.path(one_of(range(log.state.entries - 1, 0, -1), pick)), pick)
        self.repair(kill)

    def dropped_rows(self):
        """Only landed rows can mend activity's trail."""
        return {
            name
            for name, p in self.model.payments.items()
            if p.place != "waiting" and p.hour + 1 + HORIZON <= self.model.now
        }

    def spoil(self, path, pick):
        file = self.rig.config.store / path
        file.unlink() if pick % 2 else file.write_bytes(b"damaged")

    def lose(self, paths):
        """Tells the model of the facts that these files were the only copy of."""
        state = self.rig.state
        if any(path.startswith("trail/") for path in paths):
            self.maybe_not_in_trail |= self.dropped_rows()
        for listed in self.rig.logs.ingest.state.monitoring.final_files:
            if listed.file.path in paths:
                self.maybe_lost_figures.update(listed.starts)
        self.has_lost_ids |= any(path.startswith("ids/") for path in paths)
        for held in state.held.all:
            if held.rows.path in paths:
                self.model.discard(hour_of(held.start))

        def is_whole(samples):
            return samples and paths.isdisjoint(file.path for file in samples.files)

        if state.samples and not is_whole(state.samples):
            whole = (n for n, version in state.versions.kept.items() if is_whole(version.samples))
            self.model.restore(max(whole, default=None))

    def repair(self, kill):
        with killed_after(kill):
            repair_store(self.rig.config, examine(self.rig.store))
        repair_store(self.rig.config, examine(self.rig.store))
        self.rig.restart()
        self.ingest()
        self.work()
        self.check_the_store()


@pytest.mark.parametrize("part", range(PARTS_OF_A_RUN))
def test_store_agrees_with_a_plain_model_after_any_sequence(part):
    chosen = settings(
        max_examples=SEQUENCES // PARTS_OF_A_RUN,
        stateful_step_count=20,
        suppress_health_check=list(HealthCheck),
        # Shrinking takes minutes, and twenty steps can be read as they are.
        phases=[Phase.generate],
    )
    run_state_machine_as_test(seed(SEED * PARTS_OF_A_RUN + part)(System), settings=chosen)
