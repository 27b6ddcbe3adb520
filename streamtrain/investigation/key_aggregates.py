"""A key's aggregates, as its next payment would see them."""

from typing import NamedTuple

import numpy as np

from streamtrain.config.presets import PAIRS
from streamtrain.features.aggregates.event_log import WITHOUT_ID, type_of
from streamtrain.features.aggregates.guard import Guard
from streamtrain.features.aggregates.lookup import ActivityColumns
from streamtrain.features.aggregates.plan import is_published
from streamtrain.investigation.key_report import KeyIdentity
from streamtrain.investigation.view import StoreView
from streamtrain.records.entities import ActivityColumn
from streamtrain.records.times import now

_OF_A_PAYMENT = ("amount_over_recent", "amount_over_usual")


class KeyAggregates(NamedTuple):
    as_of: int
    values: dict[str, float | None]
    """By the name that a rule has for each."""


def aggregates_of(view: StoreView, identity: KeyIdentity) -> KeyAggregates | None:
    """None for a key with no event, or whose sums still have what is being erased."""
    key, layout = identity.key, view.layout
    is_being_erased = any(each.hash == key.hash for each in view.state.erasures.pending_keys)
    if layout is None or identity.last_seen is None or is_being_erased:
        return None
    roles, source = view.config.schema.roles_of(key.entity), layout.log.payments
    columns = {
        name: column.figure
        for name, column in view.schema.activity.items()
        if column.entities[0] in roles
        and _is_of_the_key_alone(column)
        and is_published(column.figure, layout)
    }
    if not columns:
        return None
    as_of = max(view.clock, min(identity.last_seen, now()))
    payment = np.zeros(1, type_of(source))
    payment["time"], payment["amount"], payment["kind"] = as_of + layout.lag, np.nan, WITHOUT_ID
    for figure in columns.values():
        payment["keys"][:, source.keys.index(figure.key)] = key.hash
    guard = Guard.of(view.state, view.catalog, view.config)
    log = view.event_log
    activity = ActivityColumns(view.store, log.state, guard, view.schema, (*columns.values(),))
    [values] = activity.worked_out(log, payment).tolist()
    known = (None if np.isnan(value) else value for value in values)
    return KeyAggregates(as_of, dict(zip(columns, known, strict=True)))


def _is_of_the_key_alone(column: ActivityColumn) -> bool:
    figure = column.figure
    is_of_a_pair = column.family == PAIRS and not figure.name.startswith("new_")
    return not (is_of_a_pair or figure.role or figure.name in _OF_A_PAYMENT)
