"""Format 3's activity, whose sums and columns went by position. This gives each its name.

No file changes. The trainer then fills what is new beside them, as it would after any change.
"""

from itertools import combinations
from typing import Any

from streamtrain.config.presets import MET, NEW_PARTNERS, OWN_PRESETS
from streamtrain.records.aggregates import (
    AMOUNT,
    DECAYED_SUM,
    NEW_PARTNER,
    ONE,
    PAYMENTS,
    PRICED,
    Aggregate,
    Figure,
    KeyFields,
)
from streamtrain.records.times import DAY, EARLIEST, HOUR, MINUTE

Json = dict[str, Any]

_WEEK, _MONTH = 7 * DAY, 30 * DAY
_MARGIN = 10 * MINUTE
_PAID = (
    *((ONE, span) for span in (10 * MINUTE, HOUR, DAY, _WEEK, _MONTH)),
    *((AMOUNT, span) for span in (HOUR, DAY, _MONTH)),
    (PRICED, _MONTH),
)
_RIPE = ((ONE, DAY), (ONE, _WEEK), (ONE, _MONTH), (AMOUNT, _MONTH), (PRICED, _MONTH))


def as_format_4(body: Json) -> None:
    """Converts, in place, an ingest entry's change or the ingest log's state."""
    if change := body.get("entry", {}).get("activity"):
        change["generations"] = change.pop("editions")
        _convert(change)
    elif state := body.get("catalog", {}).get("activity"):
        state["generation"] = state.pop("edition")
        _convert(state)


def _convert(activity: Json) -> None:
    layout, sums = activity.get("layout"), activity.pop("sums", None)
    if sums:
        cut = sums.get("through", EARLIEST) - (layout["lag"] if layout else 0) - _MARGIN
        activity["checkpoint"] = sums | {"cut": cut}
    if layout:
        activity["layout"] = _layout(layout)


def _layout(old: Json) -> Json:
    keys = [tuple(key) for key in old["keys"]]
    log = {
        "secret": old["secret"],
        "placeholders": None,
        "feeds": old.get("feeds", ()),
        "window_size": 0,
        "sources": [{"name": PAYMENTS, "keys": keys}],
    }
    figures = _figures(keys)
    return {
        "log": log,
        "filled": log,
        "definitions": {},
        "figures": figures,
        "tables": _tables(keys, old["label_delay"]),
        "indexed": [],
        "column_sets": [[figure.stored_name for figure in figures]],
        "unstated_timing": [old["lag"], old["label_delay"]],
    }


def _figures(keys: list[KeyFields]) -> list[Figure]:
    figures: list[Figure] = []
    for key in keys:
        figures += (Figure(key, name) for name in OWN_PRESETS)
        figures += (Figure(key, NEW_PARTNERS, other) for other in keys if other != key)
    return figures + [Figure(key, MET, other) for key, other in combinations(keys, 2)]


def _tables(keys: list[KeyFields], label_delay: int) -> list[Json]:
    tables: dict[str, list[Aggregate]] = {}
    for (first, key), (second, other) in combinations(enumerate(keys), 2):
        met = Aggregate(PAYMENTS, key, DECAYED_SUM, ONE, _MONTH, partner=other)
        tables[f"met {first} {second}"] = [met]
    for at, key in enumerate(keys):
        new = Aggregate(PAYMENTS, key, DECAYED_SUM, NEW_PARTNER, DAY)
        tables[f"paid {at}"] = [
            *(Aggregate(PAYMENTS, key, DECAYED_SUM, *each) for each in _PAID),
            *(new._replace(partner=other) for other in keys if other != key),
        ]
        tables[f"ripe {at}"] = [
            Aggregate(PAYMENTS, key, DECAYED_SUM, *each, delay=label_delay) for each in _RIPE
        ]
    return [{"name": name, "aggregates": own} for name, own in tables.items()]
