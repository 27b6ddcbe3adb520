"""Puts requests before the deciders. decisions.rulebook does so for landed rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from streamtrain.decisions.contract import needs_of
from streamtrain.decisions.deciders import control_deciders
from streamtrain.features.aggregates.one_row import Answer
from streamtrain.features.aggregates.plan import is_published
from streamtrain.records.aggregates import Figure
from streamtrain.records.entities import Entity
from streamtrain.records.field_lists import kept_columns
from streamtrain.records.fields import Fields
from streamtrain.records.parser import RecordParser
from streamtrain.records.schema import Schema
from streamtrain.records.times import EARLIEST, NEVER, now
from streamtrain.records.values import as_float32
from streamtrain.serving.scoring.columns import NO_COLUMNS, Asked, ServedState, answers_to
from streamtrain.store.commits.controls import Controls, RuleSet
from streamtrain.store.commits.rules import Rule
from streamtrain.store.stranded_controls import Reasons, stranded

log = structlog.get_logger()


@dataclass
class InForce:
    """Shared by a server's versions, so that a swap or a rollback changes none of it."""

    controls: "ServedControls | None" = None
    review_bars: tuple[tuple[int, float], ...] = ()
    names: tuple[str, ...] = ()
    """Of the rules and lists, as answers have them."""
    unapplied: Reasons = field(default_factory=dict)
    """Those of them that lack something which they read."""
    _built_from: object = None

    def case(self, record: object) -> "Case | None":
        if (controls := self.controls) is None:
            return None
        case, asked = controls.read(record)
        return case.with_activity(*answers_to([asked]))

    def follow(self, state: Controls, reader: Schema, served: ServedState) -> None:
        self.review_bars = tuple((EARLIEST, bar) for _, bar in state.bars[-1:])
        layout, reader = served.activity.layout, served.as_trained(reader)
        listings = state.listings_at(now())
        if (sources := (state.rules, listings, layout)) == self._built_from:
            return
        # What has been logged is in force, even if its author's clock was ahead of ours.
        current = Controls(
            rule_sets=(RuleSet(EARLIEST, state.rules),),
            listings=tuple(replace(listing, since=EARLIEST) for listing in listings),
        )
        is_needed = state.rules or listings
        self.controls = ServedControls(current, reader, served) if is_needed else None
        unapplied = stranded(current, reader) | _unpublished(state.rules, reader, served)
        for control, reason in unapplied.items() - self.unapplied.items():
            log.error("a rule or a list may not apply", control=control, reason=reason)
        self.names = (*(rule.control for rule in state.rules), *{each.control for each in listings})
        self.unapplied = unapplied
        self._built_from = sources


class Case(NamedTuple):
    """A payment that has been read, and waits for its score."""

    controls: "ServedControls"
    fields: Fields
    time: int

    def with_activity(self, answer: Answer) -> "Case":
        if not answer.values:
            return self
        activity = zip(self.controls.stored_names, map(as_float32, answer.values), strict=True)
        return Case(self.controls, {**self.fields, **dict(activity)}, self.time)


class ServedControls:
    def __init__(self, controls: Controls, reader: Schema, served: ServedState) -> None:
        """Activity that has not been published is missing to the rules that read it."""
        self.deciders = control_deciders(controls, reader, served.secret, EARLIEST, NEVER)
        kinds = (kind for rule in controls.rules for _, kind in rule.definition.all_inputs)
        self.reads_the_time = "event" in kinds or any(r.activity_columns for r in controls.rules)
        fields, figures = needs_of(self.deciders)
        figures = tuple(figure for figure in figures if _is_published(figure, served))
        schema = _schema_for(reader, fields, figures)
        self.columns = (*kept_columns(schema), *schema.key_fields)
        """The fields of a request that it reads."""
        self._parser = RecordParser(schema, needs_a_feature=False)
        self.stored_names = [figure.stored_name for figure in figures]
        self._columns = (
            served.activity_for(dict(zip(self.stored_names, figures, strict=True)), schema)
            if figures
            else None
        )

    def read(self, record: object) -> tuple[Case, Asked]:
        """The case still lacks its activity."""
        request = self._parser.request(record)
        asked = self._columns(request) if self._columns else NO_COLUMNS
        return Case(self, request.kept, request.time), asked


def _is_published(figure: Figure | None, served: ServedState) -> bool:
    return figure is not None and is_published(figure, served.activity.layout)


def _unpublished(rules: Sequence[Rule], reader: Schema, served: ServedState) -> Reasons:
    return {
        rule.control: f"it reads {column}, which the trainer has not published"
        for rule in rules
        for column, figure in rule.figures(reader).items()
        if not _is_published(figure, served)
    }


def _schema_for(reader: Schema, fields: Sequence[str], figures: Sequence[Figure]) -> Schema:
    keys = dict.fromkeys(key for figure in figures for key in figure.keys)
    return Schema(
        reader.task,
        reader.time,
        None,
        (),
        time_unit=reader.time_unit,
        time_format=reader.time_format,
        time_origin=reader.time_origin,
        time_zone=reader.time_zone,
        amount=reader.amount,
        currency=reader.currency,
        rates=reader.rates,
        subunits=reader.subunits,
        entities=tuple(Entity(", ".join(key), key) for key in keys),
        is_request=True,
        optional_id=reader.id if figures else None,
        also_kept=tuple(fields),
    )
