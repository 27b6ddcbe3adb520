"""One suite holds every operation to a query, whatever way its events come."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamtrain.config.activity import OPERATIONS
from streamtrain.features.aggregates import states, windows
from streamtrain.features.aggregates.series import Parts, Series, overruled, state_type
from streamtrain.features.aggregates.tables import aggregator_of
from streamtrain.records.aggregates import Aggregate
from streamtrain.records.key_sets import distinct
from streamtrain.records.times import SECOND, iso
from streamtrain.store.activity import Table
from streamtrain.store.backends import MemoryStore
from streamtrain.store.workers import Workers
from tests.features.plain import Following, stored_columns
from tests.features.queries import QUERIES, queried
from tests.payments import FIRST_HOUR
from tests.rig import Rig

SPAN, LAG = 2400, 5
STREAMS = [
    {"name": "answers", "topic": "answers", "time": "at", "payment": "payment"},
    {"name": "logins", "topic": "logins", "time": "at", "id": "id", "entities": {"card": "user"}},
]

seconds = st.integers(0, 30) | st.integers(0, 3 * SPAN) | st.integers(0, 72).map(lambda n: n * 100)
values = st.sampled_from([1, 2, 2.5, -40, None])


def read_one(aggregator, parts, key, moment):
    states = overruled(parts.checkpoint) if parts.checkpoint else Series.empty(aggregator.width)
    states = states[states.keys == key]
    records = np.zeros(len(states), state_type(aggregator.width, aggregator.dtype))
    records["time"], records["values"] = states.times, states.values
    return aggregator.read_one(records.tobytes(), parts, key, moment)


def instant(second):
    return FIRST_HOUR + second * SECOND


def test_every_operation_has_a_query():
    assert QUERIES.keys() == OPERATIONS.keys()


@pytest.mark.parametrize("op", OPERATIONS)
@given(
    events=st.lists(st.tuples(st.sampled_from("123"), seconds, values.filter(bool)), max_size=40),
    data=st.data(),
)
def test_operation_reads_the_same_however_its_events_are_split(op, events, data):
    aggregator = aggregator_of(Table("", (Aggregate("s", (), op, "", SPAN * SECOND),)))
    breaks = sorted(data.draw(st.lists(st.integers(0, len(events)), max_size=4)))
    parts = Parts()
    for start, end in pairwise([0, *breaks, len(events)]):
        own = np.array(events[start:end], float).reshape(-1, 3)
        new = Series.of(own[:, 0].astype("u8"), (own[:, 1] * SECOND).astype(int), own[:, 2:])
        parts = parts._replace(recent=(*parts.recent, aggregator.update(new, parts)))
        if data.draw(st.booleans()):
            cut = max(parts.cut, data.draw(seconds) * SECOND)
            keys = distinct(*(series.keys[series.times <= cut] for series in parts.recent))
            runs = (*parts.checkpoint, aggregator.merge(parts, keys, cut))
            runs = (overruled(runs),) if data.draw(st.booleans()) else runs
            parts = Parts(runs, tuple(each[each.times > cut] for each in parts.recent), cut)

    moments = [
        max(second, parts.cut // SECOND)
        for second in data.draw(st.lists(seconds, min_size=4, max_size=4))
    ]
    expected = [
        queried(op, events, key, moment, SPAN) for key, moment in zip("1234", moments, strict=True)
    ]
    keys, moments = np.arange(1, 5, dtype="u8"), np.array(moments) * SECOND
    one_by_one = map(partial(read_one, aggregator, parts), keys.tolist(), moments.tolist())
    for read in (aggregator.read(parts, keys, moments)[0], [value for [value] in one_by_one]):
        assert list(read) == pytest.approx(expected, nan_ok=True)


def test_window_takes_in_all_of_its_span_and_under_a_twelfth_more():
    aggregator = aggregator_of(Table("", (Aggregate("s", (), "count", "", 600 * SECOND),)))
    times = np.arange(3000) * SECOND
    events = aggregator.update(Series(np.ones(3000, "u8"), times, np.ones((3000, 1))), Parts())
    [counts] = aggregator.read(Parts(recent=(events,)), np.ones(2000, "u8"), times[1000:])
    assert 600 <= counts.min() <= counts.max() < 650


def test_state_of_a_busy_key_is_small_and_distinct_stops_at_its_cap():
    count = 20_000
    events = Series(
        np.ones(count, "u8"), np.arange(count) * SECOND // 4, np.arange(count * 1.0)[:, None]
    )
    end = int(events.times[-1])
    for op, most_rows in (("max", windows.TILES + 2), ("distinct", windows.MOST_DISTINCT)):
        aggregator = aggregator_of(Table("", (Aggregate("s", (), op, "", SPAN * SECOND),)))
        parts = Parts(recent=(aggregator.update(events, Parts()),))
        state = aggregator.merge(parts, np.ones(1, "u8"), end)
        assert len(state) <= most_rows
        expected = count - 1 if op == "max" else windows.MOST_DISTINCT
        for each in (parts, Parts((state,), (), end)):
            assert read_one(aggregator, each, 1, end) == [expected]
            assert aggregator.read(each, np.ones(1, "u8"), np.array([end])).item() == expected


def aggregates():
    for op, takes in OPERATIONS.items():
        for stream, field in ((None, "amount"), ("answers", "n"), ("logins", "n")):
            own = {"name": f"{op}_{stream}", "stream": stream, "by": "card", "op": op}
            where = 'kind == "a"' if stream else 'record.kind == "a"'
            yield own | {"of": field if takes else None, "where": where, "over": f"{SPAN}s"}


cards = st.sampled_from(["a", "a", "b", None])
kinds = st.sampled_from(["a", "a", "b", None])
payments = st.lists(st.tuples(cards, seconds, values, kinds), min_size=1, max_size=8)
answers = st.lists(
    st.tuples(st.integers(0, 8), seconds, values, kinds), max_size=8, unique_by=lambda a: a[:2]
)
logins = st.lists(st.tuples(cards, seconds, values, kinds), max_size=8)


@settings(max_examples=25)
@given(payments=payments, answers=answers, logins=logins, ranges=st.booleans(), data=st.data())
def test_columns_are_the_querys_with_duplicates_and_in_any_order_of_arrival(
    tmp_path_factory, payments, answers, logins, ranges, data
):
    # Each stream begins with the payments, so that it has a history.
    payments, logins = ([("z", 0, 1, "a"), *own] for own in (payments, logins))
    answers = [(0, 0, 1, "a"), *((1 + at, *rest) for at, *rest in answers)]
    sent = [
        (
            "t",
            {
                "payment_id": str(at),
                "card": card,
                "time": iso(instant(time)),
                "amount": n,
                "kind": kind,
            },
        )
        for at, (card, time, n, kind) in enumerate(payments)
    ]
    sent += [
        ("answers", {"payment": str(at), "at": iso(instant(time)), "n": n, "kind": kind})
        for at, time, n, kind in answers
    ]
    sent += [
        ("logins", {"id": at, "user": card, "at": iso(instant(time)), "n": n, "kind": kind})
        for at, (card, time, n, kind) in enumerate(logins)
    ]
    sent += data.draw(st.lists(st.sampled_from(sent), max_size=5))
    card, time = data.draw(st.sampled_from("ab")), data.draw(seconds)
    asked = {"payment_id": "asked", "card": card, "time": iso(instant(time)), "amount": 1}

    with pytest.MonkeyPatch.context() as patch:
        if ranges:
            patch.setattr(Workers, "tasks_for", lambda *_: 3)
            patch.setattr(states, "_SMALL_ROWS", 0)
        rig = Rig(
            tmp_path_factory.mktemp("operations"),
            store=MemoryStore(),
            schema={"features": ["amount"], "categorical": [], "entities": {"card": "card"}},
            streams=STREAMS,
            activity={"aggregates": list(aggregates())},
        )
        server = Following(rig.store, rig.config)
        for topic, record in data.draw(st.permutations(sent)):
            rig.land(0, [record], topic)
            then = data.draw(st.sampled_from(["wait", "wait", "publish", "checkpoint"]))
            if then == "checkpoint":
                rig.publisher.checkpoint(instant(data.draw(st.integers(0, time))))
            elif then == "publish":
                rig.publisher.publish()
                server.follower.poll()
        rig.publisher.publish()
        read = [server.columns(asked, instant(time)), stored_columns(rig.logs, rig.config, asked)]
        # As a checkpoint stores them for a landed row, and then from the key index.
        rig.land(0, [asked | {"kind": "b"}])
        rig.publisher.checkpoint(instant(10 * SPAN))
        read += [
            stored_columns(rig.logs, rig.config, own)
            for own in (asked, asked | {"payment_id": "other", "time": iso(instant(time) + 1)})
        ]

    by_stream = {
        None: payments,
        "logins": logins,
        "answers": [
            (payments[at][0], max(when, payments[at][1]), n, kind)
            for at, when, n, kind in answers
            if at < len(payments)
        ],
    }
    for each in aggregates():
        events = [event[:3] for event in by_stream[each["stream"]] if event[3] == "a"]
        expected = queried(each["op"], events, card, time - LAG, SPAN)
        for columns in read:
            value = columns[f"activity.card.{each['name']}"]
            assert value == pytest.approx(expected, abs=1e-3, nan_ok=True), each["name"]
