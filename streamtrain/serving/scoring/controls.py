"""The lists and rules in force, for requests. decisions.rulebook has them for landed rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from streamtrain.config.expressions import Kind
from streamtrain.decisions.actions import NO_RULING, Ruling
from streamtrain.decisions.lists import Lists
from streamtrain.decisions.rulebook import combined
from streamtrain.decisions.rules import SCORE, RuleMatcher
from streamtrain.features.derived import DerivedFields
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.parser import RecordParser
from streamtrain.records.schema import Derived, Schema
from streamtrain.records.times import now
from streamtrain.records.values import as_float32
from streamtrain.serving.scoring.columns import ServedState
from streamtrain.store.commits.actions import Rule
from streamtrain.store.commits.controls import Controls, Listing


@dataclass
class InForce:
    """Shared by a server's versions, so that a swap or a rollback changes none of it."""

    controls: "ServedControls | None" = None
    review_bar: float = math.nan
    _built_from: object = None

    def case(self, record: object) -> "Case | None":
        return controls.case(record) if (controls := self.controls) else None

    def follow(self, state: Controls, reader: Schema, served: ServedState) -> None:
        self.review_bar = state.bars[-1][1] if state.bars else math.nan
        layout = served.activity.reader and served.activity.reader.layout
        if (sources := (state.rules, state.listings, layout)) != self._built_from:
            listings = [each for each in state.listings if each.until > now()]
            is_needed = state.rules or listings
            self.controls = (
                ServedControls(state.rules, listings, reader, served) if is_needed else None
            )
            self._built_from = sources


class Case(NamedTuple):
    """A payment that has been read, and waits for its score."""

    controls: "ServedControls"
    listed: Ruling | None
    values: list[object]

    def ruling(self, score: float) -> Ruling:
        matcher, at = self.controls.matcher, self.controls.score_at
        if at is not None:
            self.values[at] = score
        return combined(self.listed, matcher.ruling(self.values) if matcher.rules else NO_RULING)


class ServedControls:
    def __init__(
        self,
        rules: Sequence[Rule],
        listings: Sequence[Listing],
        reader: Schema,
        served: ServedState,
    ) -> None:
        """A rule whose activity has not been published yet is missing it, and is left out."""
        published = served.activity.reader.layout.keys if served.activity.reader else ()
        waiting = {
            n
            for n, c in reader.activity.items()
            if {c.figure.key, c.figure.partner or c.figure.key} - {*published}
        }
        usable = (rule for rule in rules if waiting.isdisjoint(name for name, _ in rule.inputs))
        self.matcher, self._lists = RuleMatcher(usable, reader), Lists(listings)
        self._lists.prepare()
        inputs = self.matcher.inputs
        self.score_at = next((at for at, (name, _) in enumerate(inputs) if name == SCORE), None)
        self._activity_at = [at for at, (name, _) in enumerate(inputs) if name in reader.activity]
        self._fields = [
            (at, *each)
            for at, each in enumerate(inputs)
            if at not in (self.score_at, *self._activity_at)
        ]
        names = [inputs[at][0] for at in self._activity_at]
        self.schema = schema = _schema_for(
            reader, [each[1:] for each in self._fields], names, self._lists
        )
        self._parser, self._inputs = (
            RecordParser(schema, needs_a_feature=False),
            DerivedFields(schema),
        )
        self._columns = served.columns_for(names, reader, schema) if names else None
        self._hashed = KeyHasher(served.secret).of_values
        self._keys_at = [[*map(schema.key_fields.index, fields)] for fields in self._lists.fields]

    def case(self, record: object) -> Case:
        request, values = (
            self._parser.request(record),
            list[object]([None] * len(self.matcher.inputs)),
        )
        for at, name, kind in self._fields:
            values[at] = self._inputs.input_of(request, name, kind)
        for at, value in zip(
            self._activity_at, self._columns(request) if self._columns else (), strict=True
        ):
            values[at] = as_float32(value)
        keys = [self._hashed([request.keys[at] for at in places]) for places in self._keys_at]
        return Case(self, self._lists.ruling(keys, now()), values)


def _schema_for(
    reader: Schema, inputs: list[tuple[str, Kind]], activity: list[str], lists: Lists
) -> Schema:
    keys: list[tuple[str, Kind]] = [(name, "text") for fields in lists.fields for name in fields]
    return Schema(
        reader.task,
        reader.time,
        None,
        tuple(name for name, kind in inputs if kind == "number"),
        time_unit=reader.time_unit,
        time_format=reader.time_format,
        time_origin=reader.time_origin,
        amount=reader.amount,
        currency=reader.currency,
        rates=reader.rates,
        entities=reader.remembering(activity).entities_used,
        derived=(Derived("", "", (*inputs, *keys), is_category=False),),
        is_request=True,
    )
