"""Entities, such as a card or a device, and the names of the columns that their activity gives."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec

KeyFields = tuple[str, ...]

FAMILIES = {
    "counts": ("count_10m", "count_1h", "count_1d", "count_7d", "count_30d"),
    "amounts": ("amount_1h", "amount_1d", "amount_over_recent", "amount_over_usual"),
    "times": ("seconds_since_last", "seconds_since_first"),
    "reports": (
        *("reports_1d", "reports_7d", "reports_30d"),
        *("report_rate_1d", "report_rate_7d", "report_rate_30d"),
        *("seconds_since_report", "report_age_days"),
    ),
}
"""An entity's own columns. features/activity/figures.py works them out, in this order."""
OWN_FIGURES = tuple(figure for figures in FAMILIES.values() for figure in figures)
PAIRS, MET, NEW_PARTNERS = "pairs", "with_{}", "new_{}_1d"


class Entity(msgspec.Struct, frozen=True):
    name: str
    fields: KeyFields

    @property
    def key_column(self) -> str:
        """Has its key's hash, by which a sampled row can be erased."""
        return f"{self.name}: key"


class Figure(NamedTuple):
    """An activity column by what it is worked out from, which no change of names can alter."""

    key: KeyFields
    name: str
    partner: KeyFields = ()

    @property
    def keys(self) -> tuple[KeyFields, ...]:
        return (self.key, self.partner) if self.partner else (self.key,)

    @property
    def stored_name(self) -> str:
        return f"activity {list(self.key)} {self.name.format(list(self.partner))}"


class ActivityColumn(NamedTuple):
    figure: Figure
    family: str
    entities: tuple[str, ...]
    """Its own, and for a pair the partner."""


@lru_cache(maxsize=64)
def activity_columns(entities: tuple[Entity, ...], has_amount: bool) -> dict[str, ActivityColumn]:
    """By the names that users see."""
    found = {}
    for entity in entities:
        own = [(f, n, None) for f, names in FAMILIES.items() for n in names]
        others = [other for other in entities if other.fields != entity.fields]
        paired = [(PAIRS, NEW_PARTNERS, other) for other in others]
        paired += [(PAIRS, MET, o) for o in others if o.name > entity.name]
        for family, name, other in (*own, *paired):
            if has_amount or family != "amounts":
                keys = (entity.fields, other.fields if other else ())
                key, partner = sorted(keys) if name == MET else keys
                names = (entity.name, other.name) if other else (entity.name,)
                shown = f"activity.{entity.name}.{name.format(names[-1])}"
                found[shown] = ActivityColumn(Figure(key, name, partner), family, names)
    return found


def same_entity(old: Entity, entities: Sequence[Entity]) -> Entity | None:
    """What it is in another config: the one with its key's fields, or else with its name."""
    if old in entities:
        return old
    by_fields = (each for each in entities if each.fields == old.fields)
    by_name = (each for each in entities if each.name == old.name)
    return next(by_fields, None) or next(by_name, None)


def distinct_keys(entities: Sequence[Entity]) -> tuple[KeyFields, ...]:
    return tuple(sorted({entity.fields for entity in entities}))
