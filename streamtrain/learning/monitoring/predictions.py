"""A narrow row for each payment: how it was scored and decided, and the label that it counts with.

These rows outlive the versions that scored them, so a late label finds its payment's score.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.config.settings import Config
from streamtrain.decisions.actions import ALLOW, UNDECIDED
from streamtrain.decisions.contract import SEPARATOR
from streamtrain.decisions.costs import at_stake
from streamtrain.decisions.flagging import would_flag
from streamtrain.decisions.let_through import pass_chances
from streamtrain.decisions.money import with_overrides
from streamtrain.decisions.scoring import Scored
from streamtrain.decisions.served import served_flags
from streamtrain.learning.quality.segments import SegmentValues, parts_of
from streamtrain.learning.scan import as_served
from streamtrain.records.key_sets import firsts, is_among
from streamtrain.records.keys import Keys, keys_of
from streamtrain.records.tables import TIME, event_times, weights_of
from streamtrain.store import paths
from streamtrain.store.backends import Store
from streamtrain.store.catalog import RowFile

PREDICTIONS = pa.schema(
    {
        "time": TIME,
        "key": pa.uint64(),
        "duplicate": pa.uint64(),
        "is_counted": pa.bool_(),
        "label": pa.float32(),
        "age": pa.int32(),
        "observed": pa.bool_(),
        "weight": pa.float64(),
        "amount": pa.float64(),
        "score": pa.float32(),
        "lacks_served_score": pa.bool_(),
        "incumbent_score": pa.float32(),
        "shadow_score": pa.float32(),
        "action": pa.int8(),
        "pass_chance": pa.float64(),
        "by_the_model": pa.int8(),
        "segments": pa.list_(pa.string()),
        "rules": pa.list_(pa.string()),
    }
)
"""`key` is the id's hash, or NO_ID. `duplicate` tells a record from its duplicates, and only the
earliest `is_counted`. `age` is when the label came, in windows since maturity."""
NO_ID = 0
FILE_ROWS = 32_768
_SMALL_ROWS = 2048


def predictions_of(
    scored: Scored, counts_rules: bool, segments: SegmentValues, config: Config
) -> dict[str, object]:
    """The columns that follow from scoring, which no later event changes."""
    expects_served_scores = config.reads_served_scores
    rows, decision = scored.with_outcomes(), scored.decision
    amounts = np.asarray(rows["amount"])
    scores = as_served(rows, scored.scores) if expects_served_scores else scored.scores
    flags = would_flag(decision, scores, amounts, scored.thresholds)
    chances = pass_chances(decision, flags, amounts, scored.overrides)
    flags, chances = served_flags(rows, flags, chances)
    passing = ALLOW if decision.is_set or scored.rulings else UNDECIDED
    has_rulings = "by_the_model" in rows.column_names
    return {
        "weight": weights_of(rows),
        "amount": at_stake(amounts),
        "score": scores,
        "lacks_served_score": np.isnan(np.asarray(rows["served_score"])) & expects_served_scores,
        "incumbent_score": rows["incumbent_score"],
        "action": with_overrides(flags, scored.overrides, passing),
        "pass_chance": chances,
        "by_the_model": rows["by_the_model"] if has_rulings else np.full(len(rows), UNDECIDED),
        "segments": _segments(rows, segments),
        "rules": rows["matched"] if has_rulings and counts_rules else _no_rules(len(rows)),
    }


def _segments(rows: pa.Table, segments: SegmentValues) -> pa.Array:
    """Each row has one value of each field."""
    fields = list(segments)
    names: list[str] = []
    codes = np.zeros((len(rows), len(fields)), np.int32)
    for (field, value), is_own in parts_of(rows, segments):
        codes[is_own, fields.index(field)] = len(names)
        names.append(f"{field}{SEPARATOR}{value}")
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * len(fields)
    return pa.ListArray.from_arrays(offsets, pa.array(names, pa.string()).take(codes.ravel()))


def _no_rules(rows: int) -> pa.Array:
    return pa.ListArray.from_arrays(np.zeros(rows + 1, np.int32), pa.array([], pa.string()))


@dataclass(frozen=True)
class PredictionFiles:
    """One window's. Each is in order of time, so that a label reads little but its own row."""

    store: Store
    start: int
    files: tuple[RowFile, ...] = ()

    def find(self, keys: Keys, times: Sequence[int]) -> pa.Table:
        """The rows of these keys, whose records have these times."""
        in_order = np.sort(times)
        parts = [PREDICTIONS.empty_table()]
        for listed in self.files:
            first, end = np.searchsorted(in_order, [listed.earliest, listed.latest + 1])
            if first < end:
                rows = listed.read_at(self.store, in_order[first:end].tolist())
                parts.append(rows.filter(is_among(keys_of(rows), keys)))
        return latest(pa.concat_tables(parts))

    def read_all(self) -> Iterator[pa.Table]:
        """Each row once, a file at a time."""
        replaced: list[tuple[RowFile, Keys]] = []
        for listed in reversed(self.files):
            rows = self.store.read_table(listed.file)
            duplicates = np.asarray(rows["duplicate"])
            is_old = np.zeros(len(rows), bool)
            for later, own in replaced:
                if later.earliest <= listed.latest and listed.earliest <= later.latest:
                    is_old |= is_among(duplicates, own)
            replaced.append((listed, duplicates[keys_of(rows) != NO_ID]))
            yield rows.filter(~is_old)

    def write(self, rows: pa.Table) -> list[RowFile]:
        in_order = rows.sort_by("time")
        parts = range(math.ceil(len(rows) / FILE_ROWS))
        return [self._write(in_order.slice(part * FILE_ROWS, FILE_ROWS)) for part in parts]

    def appended(self, rows: pa.Table) -> tuple[RowFile, ...]:
        """The last files are merged with the rows while they are no larger, so they stay few."""
        files = list(self.files)
        while files and files[-1].rows <= min(max(len(rows), _SMALL_ROWS), FILE_ROWS - len(rows)):
            rows = latest(pa.concat_tables([self.store.read_table(files.pop().file), rows]))
        return (*files, *self.write(rows))

    def _write(self, rows: pa.Table) -> RowFile:
        file, footer = self.store.write_rows(paths.landed(paths.MONITORING), rows)
        times = event_times(rows)
        return RowFile(file, {self.start: len(rows)}, 0, int(times[0]), int(times[-1]), footer)


def latest(rows: pa.Table) -> pa.Table:
    """Without those that a later row takes the place of."""
    is_kept: NDArray[np.bool_] = np.array(pc.equal(rows["key"], pa.scalar(NO_ID, pa.uint64())))
    if len(rows):
        is_kept[len(rows) - 1 - firsts(np.asarray(rows["duplicate"])[::-1])] = True
    return rows.filter(is_kept)
