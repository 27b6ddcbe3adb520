"""What holds whenever the trainer has caught up. Each check reads the state of `System`."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import event
from msgspec.structs import asdict

from streamtrain.decisions.actions import ACTIONS, UNDECIDED
from streamtrain.decisions.contract import Payments, decide
from streamtrain.features.aggregates.summary import declared_aggregates
from streamtrain.maintenance.verify import examine
from streamtrain.records.schema import Schema
from streamtrain.records.times import NEVER, iso, now, parse_time
from streamtrain.store.door import keys_of_ids
from streamtrain.store.events import joined
from streamtrain.store.index import read_index
from streamtrain.trainer.report.period import Period
from streamtrain.trainer.report.review import read_review
from tests.features.plain import Paid, plain_columns
from tests.features.queries import queried
from tests.payments import FIRST_HOUR
from tests.system.plain_model import DELAY, MEMORY
from tests.system.setting import CARDS, device_of, hour_of, instant
from tests.traces import ids_of_dead_letters


class Checks:
    def check_the_store(self):
        store, ingest = self.rig.store, self.rig.logs.ingest.state
        assert examine(store).faults() == []
        assert sum(ingest.counts.values()) == sum(map(len, self.topics.records.values()))
        assert ingest.counts["lost"] == 0
        letters = (ids_of_dead_letters(store.read_table(f.file)) for f in ingest.dead_letters)
        assert sorted(name for each in letters for name in each) == sorted(
            self.model.dead_letters()
        )
        self.check_activity_equals_a_count_from_scratch()
        self.check_a_servers_actions()
        if erased := self.erased() - self.untraceable:
            assert self.traces.with_ids(erased) == []
        in_use = {p.card for p in self.model.payments.values() if not p.is_erased}
        if gone := self.model.erased_cards.keys() - in_use:
            assert self.traces.with_any([card.encode() for card in gone]) == []

    def check_activity_equals_a_count_from_scratch(self):
        whole, sure = self.model.activity(), self.model.activity(self.maybe_not_in_event_log)
        of_cards = replace(self.rig.config.schema, entities={"card": ["card"]})
        self.server.schema = Schema.of(replace(self.rig.config, schema=of_cards))
        for card in CARDS:
            asked = Paid(self.hour * 3600, {"card": card}, 2)
            most, least = (
                plain_columns(asked, each, self.lag, DELAY * 3600) for each in (whole, sure)
            )
            found = self.server.columns(asked.keys, instant(self.hour), asked.amount)
            self.check_declared_aggregates(card, found)
            found = {name: found[name] for name in most}
            if most["activity.card.count_30d"] == least["activity.card.count_30d"]:
                assert found == pytest.approx(most, rel=1e-4, abs=1e-3, nan_ok=True)
            for name in (n for n in most if n.split(".")[-1].startswith(("count_", "reports_"))):
                assert least[name] - 1e-3 <= found[name] <= most[name] + 1e-3, name

    def check_declared_aggregates(self, card, columns):
        """Each is right once `status` calls it complete, and missing before its history."""
        moment = self.hour * 3600 - self.lag
        summaries = declared_aggregates(
            self.server.follower.served.activity.state, self.server.schema
        )
        for each in self.aggregates:
            name, span = f"activity.card.{each['name']}", int(each["over"][:-1]) * 3600
            since = summaries[name].history_from
            begins = parse_time(since, None, None, NEVER) if since else NEVER
            if instant(self.hour) < begins:
                assert np.isnan(columns[name])
            elif begins <= max(instant(self.hour - 1.05 * span / 3600), FIRST_HOUR):
                event("a declared aggregate is checked")
                expected = queried(
                    each["op"], self.model.events(each.get("stream")), card, moment, span
                )
                is_sure = not self.maybe_not_in_event_log or each.get("stream") == "logins"
                assert not is_sure or columns[name] == pytest.approx(expected, nan_ok=True), name

    def check_figures_equal_those_from_scratch(self):
        review = read_review(replace(self.rig.config, kafka=None), Period())
        found = {
            hour_of(parse_time(window.start, None, None, NEVER)): asdict(window)
            | asdict(window.money)
            for window in review.windows
            if window.restated
        }
        lost = set(map(hour_of, self.maybe_lost_figures)) - found.keys()
        assert found.keys() == self.model.figures.keys() - lost
        for hour, figures in found.items():
            expected = self.model.figures[hour]
            assert {name: figures[name] for name in expected} == pytest.approx(expected), hour
        # `status` and the metrics read no file, and must say the same.
        state = self.rig.logs.ingest.state.monitoring
        for window in (*(each.figures for each in state.open.values()), *state.latest_final):
            if expected := self.model.figures.get(hour_of(window.start)):
                for name in ("auc", "average_precision", "calibration"):
                    assert getattr(window.quality, name) == pytest.approx(expected[name])

    def check_a_servers_actions(self):
        self.follower.poll()
        for card in CARDS:
            record = {
                "card": card,
                self.device[1]: device_of(card),
                "time": iso(instant(self.hour)),
            }
            action = UNDECIDED
            if case := self.follower.in_force.case(record):
                columns = ([None], [case.time], [now()], [1], np.zeros(1), None, [case.fields])
                action = decide(case.controls.deciders, Payments(*columns))[0].action
            assert (None if action == UNDECIDED else ACTIONS[action]) == self.model.action(card)

    def check_the_index_follows_from_the_facts(self):
        catalog, workers = self.rig.logs.ingest.state.catalog, self.rig.scheduler.learner.workers
        facts = (f for f in catalog.landed_after(0) if f.entry <= catalog.indexed_through)
        shards = (f for f in catalog.index if f.kind != "labels_by_time")

        def remembered(events):
            events = events[events["time"] >= instant(self.model.now - MEMORY)]
            events["label"] = np.nan_to_num(events["label"], nan=-1)
            return set(events[["key", "time", "offset", "label", "kind"]].tolist())

        indexed = remembered(joined(read_index(self.rig.store, listed) for listed in shards))
        assert indexed == remembered(joined(map(workers.events, facts)))
        if catalog.indexed_through:
            taken = [n for n, p in self.model.payments.items() if p.place != "waiting"]
            names = [n for n in taken if self.model.payments[n].hour >= self.model.now - MEMORY]
            keys = keys_of_ids([name for name in names if name not in self.erased()])
            assert self.has_lost_ids or set(keys.tolist()) <= {event[0] for event in indexed}
