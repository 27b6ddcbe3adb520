"""Which tables give some columns, and how."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from connectors.errors import StreamtrainError
from streamtrain.config.presets import WITH_THE_LABEL_DELAY
from streamtrain.features.aggregates.presets import ARRAYS, formula_of
from streamtrain.features.aggregates.reports import ReportSums, report_tables
from streamtrain.features.aggregates.series import Aggregator, Parts, Times
from streamtrain.features.aggregates.tables import aggregator_of, outputs_of
from streamtrain.records.aggregates import LABELS, PAYMENTS, Aggregate, Figure, KeyFields
from streamtrain.records.encoding import Matrix
from streamtrain.records.hashing import NO_KEY
from streamtrain.records.key_sets import order_by
from streamtrain.records.keys import Keys
from streamtrain.records.times import NEVER
from streamtrain.records.values import FLOAT32_MAX
from streamtrain.store.activity import ActivityLayout, Table

# So many rows fit the processor's cache.
_READ_AT_A_TIME = 8192


class Reading(NamedTuple):
    table: Table
    name: str
    reader: Aggregator | ReportSums
    delay: int
    """How long before a row's moment the table is read."""
    is_of_payments: bool


class PlannedColumn(NamedTuple):
    place: int
    """Among the figures that were planned."""
    compute: Callable[..., Any] | None
    inputs: tuple[int, ...]
    """Their places among the outputs of all the readings."""
    measure: str | None
    """That of a declared aggregate, which is missing before its history begins."""


@dataclass(frozen=True)
class Lookup:
    """The columns that one key of a row gives, or one pair of its keys."""

    keys: tuple[KeyFields, ...]
    lag: int
    readings: tuple[Reading, ...]
    columns: tuple[PlannedColumn, ...]

    @property
    def places(self) -> list[int]:
        return [column.place for column in self.columns]

    def values(
        self,
        parts: Mapping[str, Parts],
        beginnings: Mapping[str, int],
        keys: Keys,
        times: Times,
        amounts: Matrix,
    ) -> Matrix:
        """A row of its columns for each of these."""
        values = np.full((len(keys), len(self.columns)), np.nan, np.float32)
        order = order_by(keys)[np.count_nonzero(keys == NO_KEY) :]
        for own in np.array_split(order, len(order) // _READ_AT_A_TIME + 1):
            outputs, moments = [], times[own] - self.lag
            for _, name, reader, delay, _ in self.readings:
                outputs += [*reader.read(parts[name], keys[own], moments - delay)]
            columns = np.empty((len(self.columns), len(own)), np.float32)
            for column, (_, compute, inputs, measure) in zip(columns, self.columns, strict=True):
                given = [outputs[at] for at in inputs]
                exact = compute(ARRAYS, amounts[own].astype(float), *given) if compute else given[0]
                column[:] = np.clip(exact, -FLOAT32_MAX, FLOAT32_MAX)
                if measure:
                    column[times[own] < beginnings.get(measure, NEVER)] = np.nan
            values[own] = columns.T
        return values


def aggregates_of(figures: Iterable[Figure], layout: ActivityLayout) -> list[Aggregate]:
    """What they are worked out from. One of a stream that has left the config needs nothing."""
    inputs = (each for f in figures for each in formula_of(f, layout.timing_of(f)).inputs)
    sources = layout.log.every_source

    def is_logged(aggregate: Aggregate) -> bool:
        source = sources.get(aggregate.source)
        has_value = source and (not aggregate.is_declared or aggregate.of in source.measures)
        return bool(source and has_value and aggregate.key in source.keys)

    return list(filter(is_logged, dict.fromkeys(inputs)))


def report_keys(lookups: Iterable[Lookup]) -> dict[int, list[KeyFields]]:
    """By label delay, the keys whose reports they read."""
    keys: dict[int, dict[KeyFields, None]] = {}
    for table in (reading.table for lookup in lookups for reading in lookup.readings):
        if table.source == LABELS:
            keys.setdefault(table.delay, {})[table.keys[0]] = None
    return {delay: list(own) for delay, own in keys.items()}


def is_published(figure: Figure, layout: ActivityLayout | None) -> bool:
    if layout is None:
        return False
    if figure in _figures_of(layout.figures):
        return True
    timing, outputs = layout.timing_of(figure), _outputs(layout.tables)
    inputs = [each for each in formula_of(figure, timing).inputs if each.source != LABELS]
    has_keys = set(layout.filled.payments.keys).issuperset(
        (*figure.keys, figure.role or figure.key)
    )
    has_reports = (
        figure.name not in WITH_THE_LABEL_DELAY or timing.label_delay in layout.label_delays
    )
    is_in_time = has_reports and timing.lag <= layout.longest_lag
    return has_keys and is_in_time and all(map(outputs.__contains__, inputs))


def check_published(columns: Mapping[str, Figure], layout: ActivityLayout | None) -> None:
    for name, figure in columns.items():
        if not is_published(figure, layout):
            raise StreamtrainError(
                f"there is no activity for {name.removeprefix('activity.')}: "
                "start the trainer with this config, or run `streamtrain verify`"
            )


@lru_cache(maxsize=64)
def lookups_for(figures: Sequence[Figure], layout: ActivityLayout) -> tuple[Lookup, ...]:
    """A figure that no table gives is in none of them, and so is missing."""
    outputs = _outputs(layout.tables)
    groups: dict[
        tuple[tuple[KeyFields, ...], int], tuple[dict[Table, int], list[PlannedColumn]]
    ] = {}
    for place, figure in enumerate(figures):
        timing = layout.timing_of(figure)
        inputs, compute = formula_of(figure, timing)
        sources = [_report_output(a) if a.source == LABELS else outputs.get(a) for a in inputs]
        if None in sources:
            continue
        keys = figure.keys if inputs[0].is_of_a_pair else (figure.key,)
        offsets, columns = groups.setdefault((keys, timing.lag), ({}, []))
        places = []
        for table, at in filter(None, sources):
            offsets.setdefault(table, sum(len(outputs_of(each)) for each in offsets))
            places.append(offsets[table] + at)
        measure = figure.aggregate.of if figure.aggregate else None
        columns.append(PlannedColumn(place, compute, tuple(places), measure))
    return tuple(
        Lookup(keys, lag, tuple(map(_reading, tables)), tuple(columns))
        for (keys, lag), (tables, columns) in groups.items()
    )


def _reading(table: Table) -> Reading:
    if table.source == LABELS:
        return Reading(table, table.name, ReportSums(table), 0, False)
    return Reading(table, table.name, aggregator_of(table), table.delay, table.source == PAYMENTS)


@lru_cache(maxsize=16)
def _figures_of(figures: tuple[Figure, ...]) -> frozenset[Figure]:
    return frozenset(figures)


@lru_cache(maxsize=256)
def _outputs(tables: tuple[Table, ...]) -> dict[Aggregate | None, tuple[Table, int]]:
    """Of tables that have the same aggregate, the first gives it."""
    return {own: (t, at) for t in reversed(tables) for at, own in enumerate(outputs_of(t))}


def _report_output(aggregate: Aggregate) -> tuple[Table, int]:
    return _outputs(report_tables(aggregate.key, aggregate.delay))[aggregate]
