"""The config's `activity` section: the lag, and the aggregates that a team declares."""

from datetime import timedelta
from functools import partial
from typing import Annotated

from pydantic import Field
from pydantic.dataclasses import dataclass

from streamtrain.config.outcomes import any_field
from streamtrain.config.presets import SHARE
from streamtrain.config.schema import SchemaSettings
from streamtrain.config.streams import StreamSettings
from streamtrain.config.types import STRICT, Duration, KeyFields, PositiveDuration
from streamtrain.errors import nearest, suggestion
from streamtrain.expressions.definition import RECORD, Expression, FieldType

OPERATIONS = {
    "count": None,
    "sum": "number",
    "mean": "number",
    "min": "number",
    "max": "number",
    "distinct": "any",
    "last": "number",
    "since_last": None,
}
"""What each takes as `of`. features/aggregates/operations.py has a class of the same name."""

MAX_AGGREGATES = 100
SHORTEST_SPAN, LONGEST_SPAN = timedelta(seconds=1), timedelta(days=400)


@dataclass(frozen=True, kw_only=True, config=STRICT)
class AggregateSettings:
    name: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")]
    by: KeyFields
    """Names of entities. Each gives a column, `activity.ENTITY.NAME`."""
    op: str
    over: PositiveDuration
    stream: str | None = None
    """Unset, it is over the payments."""
    of: str | None = None
    """With `where`, CEL over the event."""
    where: str | None = None

    def __post_init__(self) -> None:
        if self.op not in OPERATIONS:
            raise ValueError(
                f"{self.name}: no op is called {self.op}; write {', '.join(OPERATIONS)}"
            )
        if OPERATIONS[self.op] and not self.of:
            raise ValueError(f"{self.name}: {self.op} needs `of`, the field or CEL that it takes")
        if self.of and not OPERATIONS[self.op]:
            raise ValueError(f"{self.name}: {self.op} takes no `of`; choose events with `where`")
        if not SHORTEST_SPAN <= self.over <= LONGEST_SPAN:
            raise ValueError(f"{self.name}: write an `over` from 1s to {LONGEST_SPAN.days}d")

    @property
    def takes_any_value(self) -> bool:
        return OPERATIONS[self.op] == "any"

    @property
    def has_a_share(self) -> bool:
        return self.op == "count" and bool(self.where)

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.name, SHARE.format(self.name)) if self.has_a_share else (self.name,)

    def expressions(
        self, schema: SchemaSettings, stream: StreamSettings | None
    ) -> tuple[Expression | None, Expression | None]:
        """`where` and `of`. Raises ValueError for a mistake in either."""
        scope = partial(_in_a_stream, schema, stream) if stream else partial(_in_payments, schema)
        expressions: list[Expression | None] = []
        for key, text in (("where", self.where), ("of", self.of)):
            if not text:
                expressions.append(None)
                continue
            # Only a config with an expression should pay for this import.
            from streamtrain.expressions.compiler import checked, number_tree

            try:
                expressions.append(expression := checked(text, scope, is_a_test=key == "where"))
                if key == "of" and not self.takes_any_value:
                    number_tree(expression)
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None
        return expressions[0], expressions[1]


@dataclass(frozen=True, config=STRICT)
class ActivitySettings:
    lag: Duration = timedelta(seconds=5)
    """A row sees what happened up to this long before it. Keep it above the pipeline's delay."""
    aggregates: Annotated[tuple[AggregateSettings, ...], Field(max_length=MAX_AGGREGATES)] = ()


def check_streams(streams: tuple[StreamSettings, ...], schema: SchemaSettings) -> None:
    if len({stream.name for stream in streams}) < len(streams):
        raise ValueError("streams: two have the same name; change one")
    for stream in streams:
        if stream.payment and not schema.id:
            raise ValueError(f"schema.id: name the field by which {stream.name} finds its payments")
        for name, fields in stream.entities.items():
            place = f"streams: {stream.name}"
            _check_entity(name, schema, place)
            size = len(schema.keys[schema.roles_of(name)[0]])
            if len(fields) != size:
                raise ValueError(f"{place}: give {name} as many fields as schema.entities does")


def check_aggregates(
    activity: ActivitySettings, streams: tuple[StreamSettings, ...], schema: SchemaSettings
) -> None:
    by_name = {stream.name: stream for stream in streams}
    columns = set()
    for aggregate in activity.aggregates:
        place = f"activity.aggregates: {aggregate.name}"
        stream = by_name.get(aggregate.stream or "")
        if aggregate.stream and stream is None:
            known = suggestion(aggregate.stream, by_name) if by_name else "list it under streams"
            raise ValueError(f"{place}: no stream is called {aggregate.stream}; {known}")
        for name in aggregate.by:
            _check_entity(name, schema, place)
            for role in schema.roles_of(name):
                if stream and stream.entities and key_in(stream, role, schema) is None:
                    raise ValueError(f"{place}: add {name} to the entities of {stream.name}")
                for column in aggregate.columns:
                    if (role, column) in columns or schema.is_a_preset(role, column):
                        raise ValueError(f"{place}: {role} has a column {column}; rename this one")
                    columns.add((role, column))
        try:
            aggregate.expressions(schema, stream)
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None


def key_in(stream: StreamSettings, role: str, schema: SchemaSettings) -> tuple[str, ...] | None:
    """The stream's own fields for an entity, or for one of an entity's roles."""
    return stream.entities.get(role) or stream.entities.get(schema.entity_of(role))


def _check_entity(name: str, schema: SchemaSettings, place: str) -> None:
    if not schema.roles_of(name):
        names = [*schema.entities, *schema.keys]
        known = suggestion(name, names) if names else "add it there"
        raise ValueError(f"{place}: schema.entities has no {name}; {known}")


def _in_a_stream(schema: SchemaSettings, stream: StreamSettings, name: str) -> FieldType:
    if name == (stream.time or schema.time):
        return "event"
    if any(name in fields for fields in stream.entities.values()):
        return "key"
    return any_field(name)


def _in_payments(schema: SchemaSettings, name: str) -> FieldType | Expression:
    """An earlier payment's outcome is known, though a request's own is not. Its label is not."""
    if name.removeprefix(RECORD) in (schema.label, schema.label_time):
        raise ValueError(f"{name} is known only later; the reports_ columns count frauds")
    if name.removeprefix(RECORD) == schema.incumbent_score:
        raise ValueError(f"it reads the incumbent_score {name}; leave it out")
    if name.removeprefix(RECORD) in schema.later_fields:
        return any_field(name)
    if name in schema.derived:
        return schema.expression_of(name)
    if kind := schema.field_type(name):
        return kind
    if name in schema.required:
        return "other"
    meant = nearest(name, [*schema.features, *schema.derived])
    advice = f"did you mean {meant}? Or" if meant else "to read it as it is sent,"
    raise ValueError(f"the config has no field {name}; {advice} write {RECORD}{name}")
