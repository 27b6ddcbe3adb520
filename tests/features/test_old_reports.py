"""The checkpoint's sums of old reports change no column, and spare a window their labels."""

from datetime import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamtrain.features.aggregates import event_log, key_index, report_checkpoint
from streamtrain.features.aggregates.guard import Guard
from streamtrain.maintenance.erase import erase_records
from streamtrain.records.times import iso
from streamtrain.store import sorted_files
from streamtrain.store.commits import actions
from streamtrain.store.commits.held import Withheld
from streamtrain.store.cutoffs import EVERY_ENTRY, Cutoff, Moment
from tests.features.plain import Following, stored_columns
from tests.features.test_keys_alone import SCHEMA, MeteredStore
from tests.payments import FIRST_HOUR, HOUR
from tests.rig import Rig


def at(hour):
    return FIRST_HOUR + round(hour * HOUR)


def payment(name, hour, card="a", shop="s", amount=10):
    return {"payment_id": name, "time": iso(at(hour)), "amount": amount, "card": card, "shop": shop}


def label(name, hour, fraud=1):
    return {"payment_id": name, "fraud": fraud, "reported_at": iso(at(hour))}


class Judged:
    """A store whose label check has judged all that has landed by each checkpoint."""

    def __init__(self, folder, patch, least_labels):
        window = {"label_delay": "2h", "label_horizon": "400d"}
        kafka = {"label_topic": "labels"}
        self.rig = Rig(folder, store=MeteredStore(), schema=SCHEMA, window=window, kafka=kafka)
        self.patch, self.least_labels = patch, least_labels
        self.judged, self.withheld = Moment(), ()
        self.server = Following(self.rig.store, self.rig.config)

    def __enter__(self):
        self.patch.setattr(report_checkpoint, "LEAST_LABELS", self.least_labels)
        self.patch.setattr(Guard, "of", self._guard)
        self.patch.setattr("streamtrain.maintenance.erase.open_store", lambda _: self.rig.store)
        self.rig.logs.refresh()
        return self.rig

    def __exit__(self, *_):
        self.rig.logs.refresh()

    def _guard(self, state, *_):
        return Guard(HOUR, state.exclusions, self.withheld, self.judged)

    def pass_to(self, hour, payments=(), labels=()):
        with self as rig:
            rig.land(0, payments)
            rig.land(0, labels, "labels")
            taken = (Cutoff(at(hour - 3), EVERY_ENTRY),)
            self.judged = Moment(taken, at(hour), rig.logs.ingest.state.entries)
            rig.publisher.checkpoint(at(hour))

    def columns(self, record):
        with self as rig:
            return stored_columns(rig.logs, rig.config, record)

    def served(self, record):
        time = round(datetime.fromisoformat(record["time"]).timestamp() * 1e6)
        with self:
            return self.server.columns(record, time, record["amount"])

    def erase(self, card):
        with self as rig:
            erase_records(rig.config, [], [f"card={card}"], "")
            rig.logs.refresh()
            rig.keeper.erase()

    def exclude(self, hour):
        with self as rig:
            rig.act(actions.Excluded(at(hour), at(hour + 1)))

    @property
    def has_sums(self):
        return self.rig.logs.ingest.state.catalog.activity.checkpoint.reports is not None


CARDS = "abc"
NAMES = [f"p{number}" for number in range(12)]
FIRST_HOURS = st.integers(0, 12).map(lambda halves: halves / 2)
first_payments = st.lists(
    st.tuples(FIRST_HOURS, st.sampled_from(CARDS), st.sampled_from([10, 35, -20, 1e5, None])),
    min_size=len(NAMES),
    max_size=len(NAMES),
)
later_labels = st.lists(
    st.tuples(st.sampled_from(NAMES), st.integers(-12, 3), st.sampled_from([1, 1, 0])), max_size=4
)
changes = st.one_of(
    st.just(("none", None)),
    st.tuples(st.just("erase"), st.sampled_from(CARDS)),
    st.tuples(st.sampled_from(["exclude", "withhold", "release"]), st.integers(0, 6)),
)


@settings(max_examples=25)
@given(
    first=first_payments, later=st.lists(st.tuples(later_labels, changes), min_size=2, max_size=4)
)
def test_sums_give_what_all_the_labels_give(tmp_path_factory, first, later):
    paid = [payment(n, h, card, amount=a) for n, (h, card, a) in zip(NAMES, first, strict=True)]
    reported = [label(n, hour + 1) for n, (hour, *_) in zip(NAMES[:9], first, strict=False)]
    with pytest.MonkeyPatch.context() as patch:
        summed, plain = (Judged(tmp_path_factory.mktemp("j"), patch, n) for n in (1, np.inf))
        for store in (summed, plain):
            store.pass_to(12, paid, reported)
        assert (summed.has_sums, plain.has_sums) == (True, False)
        for hour, (labels, (change, which)) in zip(range(16, 99, 4), later, strict=False):
            # One row is on time, and one is from before most of the reports.
            landed = [payment(f"{hour}-{h}", h, CARDS[hour % 3]) for h in (hour - 1, 3.2)]
            for store in (summed, plain):
                if change == "withhold":
                    store.withheld += (Withheld(at(which), (at(which + 1), 0)),)
                elif change == "release":
                    store.withheld = ()
                elif change != "none":
                    getattr(store, change)(which)
                store.pass_to(hour, landed, [label(n, hour + after, y) for n, after, y in labels])
            for row in (*landed, *(payment("asked", hour + 2, card) for card in CARDS)):
                expected = pytest.approx(plain.columns(row), rel=1e-4, abs=1e-3, nan_ok=True)
                assert summed.columns(row) == expected
                if row["payment_id"] == "asked":
                    assert summed.served(row) == expected


def test_excluded_giant_leaves_nothing_in_the_usual_amount(tmp_path, monkeypatch):
    store = Judged(tmp_path, monkeypatch, least_labels=1)
    paid = [payment("giant", 0, amount=1e9), payment("fraud", 2, amount=30), payment("good", 2)]
    store.pass_to(12, paid, [label("giant", 1), label("fraud", 3)])
    monkeypatch.setattr(store, "least_labels", np.inf)
    store.exclude(0)
    store.pass_to(14, [payment("new", 13)])
    assert store.has_sums
    usual = store.columns(payment("new", 13))["activity.shop.amount_over_usual"]
    assert usual == pytest.approx(1, rel=1e-3)


def busy_shop(folder, patch, days):
    """It has 480 reports a day."""
    store = Judged(folder, patch, least_labels=100)
    for day in range(days):
        hours = {f"{day}-{n}": 24 * day + n / 24 for n in range(480)}
        paid = [payment(name, hour, card=name) for name, hour in hours.items()]
        store.pass_to(24 * (day + 1), paid, [label(n, hour + 0.5) for n, hour in hours.items()])
    return store


def test_server_holds_no_old_labels_and_follows_a_reversal_of_one(tmp_path, monkeypatch):
    def held_bytes(days):
        store, hour = busy_shop(tmp_path / str(days), monkeypatch, days), 24 * days
        asked = payment("asked", hour + 1)
        before = store.served(asked)["activity.shop.reports_30d"]
        with store as rig:
            rig.land(0, [label("0-0", hour + 0.5, 0)], "labels")
            rig.publisher.publish()
        after = store.served(asked)
        assert after == pytest.approx(store.columns(asked), rel=1e-4, abs=1e-3, nan_ok=True)
        taken_back = before - after["activity.shop.reports_30d"]
        assert taken_back == pytest.approx(np.exp(-days / 30), abs=0.02)
        return store.server.follower.served.activity.activity.nbytes

    assert held_bytes(30) < 2 * held_bytes(6)


def test_window_reads_no_old_labels_though_an_old_report_is_reversed(tmp_path, monkeypatch):
    monkeypatch.setattr(sorted_files, "SHARD_RECORDS", 200)
    for module in (event_log, key_index):
        monkeypatch.setattr(module, "FILE_RECORDS", 200)

    def labels_summed(days):
        store, hour, counts = busy_shop(tmp_path / str(days), monkeypatch, days), 24 * days, []
        before = store.columns(payment("asked", hour + 1))["activity.shop.reports_30d"]
        find = key_index.KeyIndex.find

        def counting(index, *given):
            found = find(index, *given)
            counts.append(len(found) * (index.source.name == "labels"))
            return found

        with monkeypatch.context() as patch:
            patch.setattr(key_index.KeyIndex, "find", counting)
            store.pass_to(hour + 2, [payment("new", hour + 1)], [label("0-0", hour + 0.5, 0)])
        after = store.columns(payment("new", hour + 1))["activity.shop.reports_30d"]
        assert before - after == pytest.approx(np.exp(-days / 30), abs=0.02)
        return sum(counts)

    assert labels_summed(40) <= labels_summed(10) + 3 * 480
