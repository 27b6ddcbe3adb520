"""Whatever order things come in, what is learned is what a plain model of the rules says."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from streamtrain.learning import step
from streamtrain.learning.label_check import LabelCheckResult
from streamtrain.records.times import iso
from streamtrain.store.commits import actions
from streamtrain.store.commits.measurements import LabelCheck
from tests.payments import FIRST_HOUR, HOUR
from tests.rig import labelled_rig

DELAY, HORIZON = 1, 4


@dataclass
class Payment:
    hour: int
    is_observed: bool
    copies: list = field(default_factory=list)
    reports: list = field(default_factory=list)
    place: str = "waiting"
    taken_at: int | None = None
    """The window whose step took it."""


class PlainModel:
    """Times are hours."""

    def __init__(self, presumed):
        self.presumed, self.payments, self.versions, self.released = presumed, {}, {}, set()
        self.now = 0

    def step(self, window, is_held, version):
        self.now = window + 1 + DELAY
        for payment in self.payments.values():
            if payment.place == "waiting" and payment.copies and payment.hour <= window:
                payment.place, payment.taken_at = "held" if is_held else "learned", window
            elif payment.place == "held" and payment.taken_at in self.released:
                payment.place = "learned"
        if version:
            self.versions[version] = {
                name for name, p in self.payments.items() if p.place == "learned"
            }

    def discard(self, window):
        for payment in self.payments.values():
            if payment.place == "held" and payment.taken_at == window:
                payment.place = "gone"

    def restore(self, version):
        for name, payment in self.payments.items():
            if payment.place in ("learned", "gone"):
                payment.place = "learned" if name in self.versions[version] else "gone"

    def label(self, payment):
        deadline = min(self.now, max(payment.hour + 1 + HORIZON, payment.taken_at + 1 + DELAY))
        if reports := [report for report in payment.reports if report[0] <= deadline]:
            return max(reports)[1]
        given = [label for label in payment.copies if label is not None]
        return given[-1] if given else self.presumed if payment.is_observed else None

    def learned(self):
        labels = {name: self.label(p) for name, p in self.payments.items() if p.place == "learned"}
        return {name: label for name, label in labels.items() if label is not None}


picks = st.integers(0, 10**6)
labels = st.sampled_from([0, 1])


class Stream(RuleBasedStateMachine):
    @initialize(unlabelled=st.sampled_from(["negative", "drop"]))
    def start(self, unlabelled):
        self.folder, self.patch = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
        window = {
            "label_delay": f"{DELAY}h",
            "label_horizon": f"{HORIZON}h",
            "unlabelled": unlabelled,
        }
        self.rig = labelled_rig(
            Path(self.folder.name),
            window,
            schema={"outcome_observed": "approved"},
            training={"cold": {"num_round": 1}, "warm": {"num_round": 1}},
        )
        self.model = PlainModel(0 if unlabelled == "negative" else None)
        self.hour, self.holds = 0, False
        # Windows this small are never implausible, so the test says which to hold.
        held = LabelCheckResult(LabelCheck(1, 1, 0, 0, "high"), is_held=True)
        self.patch.setattr(step, "admit", lambda *_: held if self.holds else LabelCheckResult())
        self.patch.setattr("streamtrain.store.retention.FILES_MERGED", 3)
        for _ in range(3):
            self.an_hour_passes(holds=False)

    def teardown(self):
        if hasattr(self, "patch"):
            self.patch.undo()
            self.folder.cleanup()

    def send(self, pairs):
        records = []
        for name, label in pairs:
            payment = self.model.payments[name]
            payment.copies.append(label)
            time = iso(FIRST_HOUR + payment.hour * HOUR + HOUR // 2)
            fields = {"amount": len(name), "approved": payment.is_observed}
            records.append({"payment_id": name, "time": time, "fraud": label} | fields)
        self.rig.land(0, records)

    def new(self, hour, is_observed=True):
        self.model.payments[name := f"p{len(self.model.payments)}"] = Payment(hour, is_observed)
        return name

    def recent(self, pick):
        names = [*self.model.payments][-40:]
        return names[pick % len(names)]

    @rule(holds=st.sampled_from([False, False, True]))
    def an_hour_passes(self, holds):
        waiting = [
            name for name, p in self.model.payments.items() if not p.copies and p.hour <= self.hour
        ]
        self.send([(name, None) for name in waiting])
        self.send(
            [
                (self.new(self.hour, at != 3), label)
                for at, label in enumerate([0, 1, None, None, 0])
            ]
        )
        self.hour, self.holds, windows = self.hour + 1, holds, self.rig.state.windows
        self.rig.work()
        if self.rig.state.windows > windows:
            commit = self.rig.state.last_commit
            self.model.step(self.hour - 2 - DELAY, holds, commit.version and commit.version.number)
            assert self.rig.learned() == self.model.learned()

    @rule(pick=picks, label=labels, times=st.integers(1, 2))
    def a_label_comes(self, pick, label, times):
        name = self.recent(pick)
        self.model.payments[name].reports.append((self.hour - 0.5, label))
        self.rig.report([{"payment_id": name}] * times, label, self.hour - 0.5)

    @rule(label=labels, ahead=st.integers(0, 3))
    def a_label_comes_before_its_record(self, label, ahead):
        name = self.new(self.hour + ahead)
        self.model.payments[name].reports.append((self.hour - 0.5, label))
        self.rig.report([{"payment_id": name}], label, self.hour - 0.5)

    @rule(pick=picks, label=st.sampled_from([0, 1, None]))
    def a_record_comes_again(self, pick, label):
        payment = self.model.payments[name := self.recent(pick)]
        is_open = payment.hour + 1 + HORIZON > self.model.now
        # A rollback finds again only the copies that changed a row that it has.
        is_kept = payment.taken_at is None or self.model.label(payment) is not None
        if payment.copies:
            self.send([(name, label if is_open and is_kept else None)])

    @rule(age=st.integers(1, 7), label=st.sampled_from([0, 1, None]))
    def a_record_comes_late(self, age, label):
        self.send([(self.new(max(self.hour - age, 0)), label)])

    @precondition(lambda self: self.rig.state.held)
    @rule(pick=picks, is_released=st.booleans())
    def an_operator_settles_a_held_window(self, pick, is_released):
        held = self.rig.state.held
        start = held[pick % len(held)].start
        self.rig.act((actions.Released if is_released else actions.Discarded)((start,)))
        (self.model.released.add if is_released else self.model.discard)(
            (start - FIRST_HOUR) // HOUR
        )

    @precondition(lambda self: self.model.versions)
    @rule(pick=picks, discard=st.booleans())
    def an_operator_rolls_back(self, pick, discard):
        number = [*self.model.versions][pick % len(self.model.versions)]
        self.rig.act(actions.RolledBack(number, discard))
        if discard:
            self.model.restore(number)

    @rule()
    def the_trainer_restarts(self):
        self.rig.logs.commits.save_snapshot(every=7)
        self.rig.logs.ingest.save_snapshot(every=7)
        self.rig.restart()

    @rule(holds=st.tuples(st.booleans(), st.booleans()))
    def two_hours_pass(self, holds):
        self.an_hour_passes(all(holds))
        self.an_hour_passes(False)


Stream.TestCase.settings = settings(max_examples=20, stateful_step_count=50)
TestWhatIsLearned = Stream.TestCase
