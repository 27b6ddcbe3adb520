"""How `status` and `backfill` word the state of each declared aggregate."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamtrain.features.aggregates.summary import AggregateSummary


def aggregate_lines(aggregates: Mapping[str, "AggregateSummary"]) -> Iterator[tuple[str, str]]:
    for column, own in aggregates.items():
        if not own.is_filled:
            text = "not built yet: start the trainer with this config"
        elif own.complete_from is None:
            text = "no values yet, because its stream has had no event"
        else:
            text = f"complete from {own.complete_from}; its history starts at {own.history_from}"
        if own.errors:
            text += f"; its expression failed on {own.errors:,} events, which are not counted"
        yield column.removeprefix("activity."), text
