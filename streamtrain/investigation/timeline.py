"""A key's events as people read them, a page at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from streamtrain.investigation.keys import EntityKey, labels_of, latest_events, sources_of
from streamtrain.investigation.originals import LoggedEvent, Originals
from streamtrain.investigation.outcomes import PaymentOutcomes
from streamtrain.investigation.view import StoreView
from streamtrain.records.aggregates import LABELS, PAYMENTS
from streamtrain.records.fields import Fields
from streamtrain.records.json_text import encode_json
from streamtrain.records.kept_fields import key_value
from streamtrain.records.kept_rows import as_written
from streamtrain.records.masking import masked
from streamtrain.records.times import EARLIEST, NEVER, iso
from streamtrain.store.events import REPORTED


class ShownEvent(msgspec.Struct, frozen=True, omit_defaults=True):
    stream: str
    """A stream's name, or `payments` or `labels`."""
    time: str
    id: str | None = None
    payment: str | None = None
    """The id of the payment that it follows."""
    amount: float | None = None
    score: float | None = None
    action: str | None = None
    outcome: str | None = None
    """`fraud`, `good` or `declined`. For a label, what it says."""
    fields: dict[str, str] = msgspec.field(default_factory=dict)


class Cursor(NamedTuple):
    """Where a page of events begins. Newer events do not move it."""

    time: int = NEVER
    skipped: int = 0
    """The events of just that time which earlier pages had."""


def page_of_events(
    view: StoreView,
    key: EntityKey,
    count: int,
    cursor: Cursor,
    only_payments: bool = False,
    start: int = EARLIEST,
) -> tuple[list[LoggedEvent], Cursor | None]:
    """Newest first, with where the next page begins if there is one."""
    sources = sources_of(view)[:1] if only_payments else sources_of(view)
    needed = cursor.skipped + count + 1
    events = [
        LoggedEvent(source, record)
        for source in reversed(sources)
        for record in latest_events(view, source, key, needed, start, cursor.time)
    ]
    if sources and not only_payments:
        events = _latest_labels(view, key, needed, cursor.time) + events
    events.sort(key=lambda event: -event.time)
    page = events[cursor.skipped : cursor.skipped + count]
    if len(events) < needed:
        return page, None
    last = page[-1].time
    return page, Cursor(last, sum(event.time == last for event in events[: needed - 1]))


def _latest_labels(view: StoreView, key: EntityKey, count: int, end: int) -> list[LoggedEvent]:
    """A label that came on its record is no event of its own."""
    assert view.layout is not None
    labels = labels_of(view, key.entity, [key.hash])
    times = np.maximum(labels["time"], labels["paid_at"])
    order = np.lexsort((labels["offset"], labels["feed"], labels["key"], times))[::-1]
    order = order[((labels["kind"] == REPORTED) & (times <= end))[order]]
    return [LoggedEvent(view.layout.log.labels, record) for record in labels[order[:count]]]


def shown_events(
    view: StoreView, events: Sequence[LoggedEvent], originals: Originals
) -> list[ShownEvent]:
    """`originals` may be of further events too."""
    places = {originals.place_of(event) for event in events if event.source.name == PAYMENTS}
    wanted = sorted(place for place in places if place is not None)
    outcomes = PaymentOutcomes.of(view, originals.payments.take(np.array(wanted, np.int64)))
    in_outcomes: dict[int | None, int] = {place: at for at, place in enumerate(wanted)}
    streams = {stream.source: stream for stream in view.schema.streams}
    shown = []
    for event in events:
        time, payment = iso(event.time), originals.payment_id(event)
        if event.source.name == LABELS:
            shown.append(shown_label(view, event.record, time, payment))
        elif stream := streams.get(event.source.name):
            fields = dict(originals.stream_fields(event))
            own_id = key_value(fields.pop(stream.id or "", None))
            shown.append(ShownEvent(stream.name, time, own_id, payment, fields=as_texts(fields)))
        elif (at := in_outcomes.get(originals.place_of(event))) is None:
            shown.append(ShownEvent(PAYMENTS, time, amount=amount_of(event.record["amount"])))
        else:
            shown.append(
                ShownEvent(
                    stream=PAYMENTS,
                    time=time,
                    id=payment,
                    amount=amount_of(event.record["amount"]),
                    score=outcomes.score_of(at),
                    action=outcomes.action_of(at),
                    outcome=outcomes.word_for(at),
                )
            )
    return shown


def shown_label(view: StoreView, label: np.void, time: str, payment: str | None) -> ShownEvent:
    feeds = {feed.number: feed.name for feed in view.schema.feeds}
    name = feeds.get(int(label["feed"]))
    value = float(label["label"])
    words = {1.0: "fraud", 0.0: "good"} if view.config.task == "binary" else {}
    says = "taken back" if np.isnan(value) else words.get(value, f"{value:g}")
    fields = {"feed": name} if name else {}
    return ShownEvent(LABELS, time, payment=payment, outcome=says, fields=fields)


def amount_of(amount: float | None) -> float | None:
    if amount is None or np.isnan(amount):
        return None
    return as_written(np.array([amount], np.float32))[0]


def as_texts(fields: Fields) -> dict[str, str]:
    return {name: masked(_as_text(value)) for name, value in fields.items()}


def _as_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else encode_json(value).decode()
