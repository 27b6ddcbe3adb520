"""Servers' decisions as the index by id has them, and which of a payment's stands."""

from typing import Any, get_args

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.records.kept_rows import kept_fields_of
from streamtrain.records.key_sets import are_first, are_last
from streamtrain.records.keys import hash_text, id_keys
from streamtrain.records.tables import event_times
from streamtrain.store.activity import RETRIED_WITHIN
from streamtrain.store.commits.rules import ActionName
from streamtrain.store.sorted_files import Records, concatenated

DECISION = np.dtype(
    [
        ("key", "<u8"),
        ("time", "<i8"),
        ("sent_at", "<i8"),
        ("offset", "<i8"),
        ("name", "<u8"),
        ("entry", "<u4"),
        ("served_score", "<f4"),
        ("served_version", "<f4"),
        ("pass_chance", "<f4"),
        ("kind", "<u4"),
        ("check", "<u4"),
    ]
)
"""`kind` is an action's place, and `name` the hash of what decided. Each rule that matched has a
further record, whose kind is `RULE_MATCH`, with the hash of its name."""
NO_ACTION, RULE_MATCH = 254, 255

_ACTIONS = {name: place for place, name in enumerate(get_args(ActionName))}
BLOCKED = _ACTIONS["block"]
# Python seldom gives back the memory of many small objects, so few are made at a time.
_ROWS_DECODED = 1024


def decisions_of(landed: pa.Table) -> Records:
    """A record for each row, in order, and then the rules' matches."""
    starts = range(0, len(landed), _ROWS_DECODED)
    slices = [_decisions_and_matches(landed.slice(start, _ROWS_DECODED)) for start in starts]
    decisions = [own for own, _ in slices]
    matches = [own for _, own in slices]
    return concatenated([*decisions, *matches], DECISION)


def _decisions_and_matches(landed: pa.Table) -> tuple[Records, Records]:
    decisions = np.zeros(len(landed), DECISION)
    decisions["key"], decisions["time"] = id_keys(landed), event_times(landed)
    for name in ("sent_at", "offset", "entry", "served_score", "served_version", "pass_chance"):
        decisions[name] = landed[name]
    fields = kept_fields_of(landed, ("action", "decided_by", "rules"))
    actions = (str(each.get("action")).strip().lower() for each in fields)
    decisions["kind"] = [_ACTIONS.get(action, NO_ACTION) for action in actions]
    deciders = [str(each.get("decided_by", "model")) for each in fields]
    hashes = {name: hash_text(name) for name in set(deciders)}
    decisions["name"] = [hashes[name] for name in deciders]
    matched = [
        (at, hash_text(str(name)))
        for at, each in enumerate(fields)
        if isinstance(names := each.get("rules"), list)
        for name in names
    ]
    matches = decisions[[at for at, _ in matched]]
    matches["kind"], matches["name"] = RULE_MATCH, [name for _, name in matched]
    return decisions, matches


def are_only_looking(decisions: Records) -> NDArray[np.bool_]:
    """Those that were made long after their payment's first. They change nothing."""
    order = np.lexsort((decisions["sent_at"], decisions["key"]))
    sent_at, starts = decisions["sent_at"][order], are_first(decisions["key"][order])
    is_late = np.empty(len(decisions), bool)
    is_late[order] = sent_at - sent_at[starts][np.cumsum(starts) - 1] > RETRIED_WITHIN
    return is_late


def standing_decisions(decisions: Records) -> NDArray[Any]:
    """The place of each payment's last retry, in the order of their keys."""
    places = np.flatnonzero((decisions["kind"] != RULE_MATCH) & ~are_only_looking(decisions))
    own = decisions[places]
    order = np.lexsort((own["offset"], own["sent_at"], own["time"], own["key"]))
    return places[order[are_last(own["key"][order])]]
