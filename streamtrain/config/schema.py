"""The config's `schema` section: what each field of a record means."""

import re
from dataclasses import field
from typing import Annotated

from pydantic import Field, PlainValidator, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from streamtrain.config.currencies import subunits_of
from streamtrain.config.labels import LabelValues
from streamtrain.config.outcomes import outcome_expression
from streamtrain.config.presets import MET, MET_REVERSED, NEW_PARTNERS, OWN_PRESETS
from streamtrain.config.types import (
    STRICT,
    Instant,
    KeyFields,
    NameOrNames,
    Names,
    TimeFormat,
    TimeUnit,
    TimeZone,
    check_time_origin,
)
from streamtrain.expressions.definition import RECORD, Expression, FieldType, record_fields

MAX_FEATURES, MAX_CLASSES, MAX_ENTITIES, MAX_SEGMENTS = 10_000, 1000, 8, 4
MAX_PLACEHOLDERS = 1000

_KEY = TypeAdapter(KeyFields)
_KNOWN_LATER = (
    *("label", "label_time", "outcome_observed"),
    *("served_score", "served_version", "served_action", "pass_chance"),
)
"""The settings that name a field which no request has."""


def _key_or_roles(value: object) -> object:
    try:
        if isinstance(value, dict) and value:
            return {str(role): _KEY.validate_python(key) for role, key in value.items()}
        return _KEY.validate_python(value)
    except ValidationError:
        raise ValueError(
            "write its key's fields, each once, as in [card_id], "
            "or its roles, as in {sender: [from_id], receiver: [to_id]}"
        ) from None


KeyOrRoles = Annotated[tuple[str, ...] | dict[str, tuple[str, ...]], PlainValidator(_key_or_roles)]


@dataclass(frozen=True, kw_only=True, config=STRICT)
class SchemaSettings:
    time: NameOrNames
    """One field, or several whose values are joined by spaces."""
    label: str | None = None
    """It may be left out if `labels` lists the feeds that they come in."""
    features: Annotated[Names, Field(min_length=1)]
    """The features' fields, in the model's column order."""
    id: str | None = None
    time_unit: TimeUnit | None = None
    time_format: TimeFormat | None = None
    """A strptime pattern for times like 03/04/2026."""
    classes: Names = ()
    categorical: Names = ()
    label_time: str | None = None
    """When the label became known."""
    outcome_observed: str | None = None
    """A field or CEL. Where it is false, as for a declined payment, only a real label counts."""
    served_score: str | None = None
    """The score that the record was really given."""
    amount: str | None = None
    """The money at stake."""
    required: Names = ()
    """A record without one of these is rejected."""
    time_origin: Instant | None = None
    """What a numeric time counts from, if not 1970."""
    label_id: str | None = None
    """In a label record, the field with its record's id, if that is not `id`."""
    label_default: Annotated[int, Field(ge=0, le=1)] | None = None
    """The label of a label record that has none, as in a feed of disputes."""
    entities: dict[str, KeyOrRoles] = field(default_factory=dict)
    """Those whose activity is kept, such as a card or a device, each with its key's fields."""
    segments: Annotated[Names, Field(max_length=MAX_SEGMENTS)] = ()
    """Quality is also reported by the values of these."""
    served_version: str | None = None
    """The version that really scored the record."""
    pass_chance: str | None = None
    """The chance that the payment had of being let through."""
    currency: str | None = None
    """The field that says what `amount` is in."""
    rates: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = field(
        default_factory=dict
    )
    """For each currency, what one of it is worth in the one that costs and the model use."""
    derived: dict[str, str] = field(default_factory=dict)
    """Fields that are worked out from the record's own, in CEL."""
    label_values: LabelValues | None = None
    """What each value of `label` means, if it is a status and not 1 or 0."""
    incumbent_score: str | None = None
    """Another system's score, which is measured beside ours and never learned from."""
    placeholders: Annotated[tuple[str, ...], Field(max_length=MAX_PLACEHOLDERS)] = ()
    """Keys that mean "none", beside the usual ones such as `unknown`."""
    served_action: str | None = None
    """The action that the payment was really served."""
    time_zone: TimeZone | None = None
    """Of the times that are written without one. Unset, they are in UTC."""
    minor_units: bool = False
    """Whether `amount` counts cents, and whole yen. `rates` are still for a dollar."""

    def __post_init__(self) -> None:
        self._check_currency()
        self._check_incumbent_score()
        self._check_derived()
        self._check_entities()
        outcome_expression(self.outcome_observed)
        for key in _KNOWN_LATER:
            if (name := getattr(self, key)) in self.features:
                raise ValueError(f"the {key} {name} is among the features; take it out of them")
        for key, most in {"features": MAX_FEATURES, "classes": MAX_CLASSES}.items():
            if len(getattr(self, key)) > most:
                raise ValueError(f"there are over {most:,} {key}; list fewer")
        if strays := sorted(set(self.categorical) - set(self.features)):
            raise ValueError(f"{strays[0]} is categorical but no feature; add it to features")
        check_time_origin(self.time_origin, self.time_unit)
        if self.label_id and not self.id:
            raise ValueError("label_id needs id, the field of a record that it refers to; set that")

    @property
    def keys(self) -> dict[str, tuple[str, ...]]:
        """The fields of each entity's key, and for an entity with roles of each role's."""
        keys: dict[str, tuple[str, ...]] = {}
        for name, own in self.entities.items():
            keys |= own if isinstance(own, dict) else {name: own}
        return keys

    def roles_of(self, name: str) -> tuple[str, ...]:
        """The names among `keys` that an entity or a role stands for."""
        if isinstance(own := self.entities.get(name), dict):
            return tuple(own)
        return (name,) if name in self.keys else ()

    def entity_of(self, role: str) -> str:
        return next((name for name in self.entities if role in self.roles_of(name)), role)

    def is_a_preset(self, role: str, column: str) -> bool:
        others = (name for name in self.keys if name != role)
        pairs = (
            pattern.format(name) for name in others for pattern in (MET, MET_REVERSED, NEW_PARTNERS)
        )
        return column in (*OWN_PRESETS, *pairs)

    def expression_of(self, derived: str) -> Expression:
        # Only a config with an expression should pay for this import.
        from streamtrain.expressions.compiler import checked

        return checked(self.derived[derived], self._derived_input, is_a_test=False)

    def field_type(self, name: str) -> FieldType | None:
        """What a name is to an expression, or None if the config does not have it.

        Raises ValueError for a field that is known only after a payment has been decided.
        """
        if (own := name.removeprefix(RECORD)) in self.later_fields:
            raise ValueError(f"no request has {own}; leave it out")
        if name.startswith(RECORD) and name not in self.features:
            return "raw"
        if name in (self.time, self.amount):
            return "event" if name == self.time else "amount"
        if name in self.features and name not in self.categorical:
            return "feature"
        if any(name in fields for fields in self.keys.values()):
            return "key"
        is_text = name in (*self.features, *self.segments, self.currency, self.id)
        return "category" if is_text else None

    @property
    def later_fields(self) -> set[str | None]:
        """Those that are known only once a payment has been decided."""
        test = outcome_expression(self.outcome_observed)
        tested: set[str | None] = set(record_fields(test.inputs)) if test else set()
        # A test may also read what a request has, as in `method == "cash" || approved`.
        return self._named_later | (tested - {*self.features, self.amount, self.currency})

    @property
    def _named_later(self) -> set[str | None]:
        return {getattr(self, key) for key in _KNOWN_LATER}

    def _derived_input(self, name: str) -> FieldType:
        if name in self.derived:
            raise ValueError(
                f"it reads {name}, which is derived; "
                "write that out, or give it a name that no field has"
            )
        if name.removeprefix(RECORD) == self.incumbent_score:
            raise ValueError(f"it reads the incumbent_score {name}; leave it out")
        kind = self.field_type(name) or "other"
        # A version's values must not follow a later config's entities and placeholders.
        return "category" if kind == "key" else kind

    def _check_entities(self) -> None:
        if len(self.keys) > MAX_ENTITIES:
            raise ValueError(
                f"there are over {MAX_ENTITIES} entities, with their roles; list fewer"
            )
        names = [*self.entities]
        for name, roles in self.entities.items():
            if not isinstance(roles, dict):
                continue
            names += roles
            if len(set(map(len, roles.values()))) > 1 or len(set(roles.values())) < len(roles):
                raise ValueError(f"give each role of {name} fields of its own, as many for each")
        if len(set(names)) < len(names):
            raise ValueError("a role has the name of an entity or of another role; rename it")
        if not all(re.fullmatch(r"[\w -]{1,64}", name) for name in names):
            raise ValueError("an entity's name has only letters, digits, spaces, - and _")
        for name, fields in self.keys.items():
            if unknown := self._named_later.intersection(fields):
                raise ValueError(
                    f"{name}'s key has {unknown.pop()}, which no request has; remove it"
                )
            if clashes := [n for n in self.features if n.startswith(f"activity.{name}.")]:
                raise ValueError(
                    f"the feature {clashes[0]} is named like a column of {name}; rename one"
                )

    def _check_currency(self) -> None:
        if bool(self.currency) != bool(self.rates) or (self.currency and not self.amount):
            raise ValueError("currency, rates and amount go together; set all three")
        if len({code.strip().upper() for code in self.rates}) < len(self.rates):
            raise ValueError("rates has one currency twice; keep one")
        if self.minor_units and not self.currency:
            raise ValueError("minor_units follow each record's currency; set currency and rates")
        for code in self.rates if self.minor_units else ():
            subunits_of(code)

    def _check_incumbent_score(self) -> None:
        """A model that leaned on it could not be compared with that system, or replace it."""
        name = self.incumbent_score
        if name is None:
            return
        uses = {"features": self.features, "amount": (self.amount,)}
        uses |= {f"entities.{entity}": fields for entity, fields in self.keys.items()}
        for key, fields in uses.items():
            if name in fields:
                raise ValueError(
                    f"the incumbent_score {name} is only measured; take it out of {key}"
                )

    def _check_derived(self) -> None:
        keys = (name for fields in self.keys.values() for name in fields)
        sent = {*self.later_fields, *keys, *self.segments, *self.required, self.time}
        sent |= {self.id, self.amount, self.currency, self.incumbent_score}
        for name in self.derived:
            try:
                self.expression_of(name)
            except ValueError as error:
                raise ValueError(f"derived.{name}: {error}") from None
            if name in sent:
                raise ValueError(f"derived.{name}: only features may list it; rename it")
