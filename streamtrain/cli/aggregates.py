"""How `status` and `backfill` word the state of each declared aggregate."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamtrain.features.aggregates.summary import AggregateSummary


def aggregate_lines(aggregates: Mapping[str, "AggregateSummary"]) -> Iterator[tuple[str, str]]:
    for column, own in aggregates.items():
        if not own.is_filled:
            text = "not filled yet: start the trainer with this config"
        elif own.complete_from is None:
            text = "missing, since its stream has had no event"
        else:
            text = f"complete from {own.complete_from}, and missing before {own.history_from}"
        if own.errors:
            text += f"; it failed on {own.errors:,} events, which it leaves out"
        yield column.removeprefix("activity."), text
