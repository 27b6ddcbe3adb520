"""A step's second pass over a window, and the samples that it carries to the next step."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.learning.sampling.reservoir import Sampler, as_sample, empty_sample
from streamtrain.learning.scan import SCORE_UNITS, WindowSummary, scores_of, slots_of
from streamtrain.records.key_sets import is_among
from streamtrain.records.keys import keys_of
from streamtrain.records.schema import Schema
from streamtrain.records.spans import Spans, is_excluded
from streamtrain.records.tables import Floats, conformed, labels
from streamtrain.registry.models import ArtifactCache
from streamtrain.store import older_formats
from streamtrain.store.commits.entries import Samples
from streamtrain.store.commits.log import CommitState
from streamtrain.store.cutoffs import RowRange
from streamtrain.store.door import Door
from streamtrain.store.formats import StoredFile
from streamtrain.store.samples import SampleState
from streamtrain.store.workers import ReduceShards

HOLDOUT_SHARE = 0.2
TRAFFIC_ROWS = 10_000
# Even the easiest negative keeps this much priority, which bounds its weight.
_LEAST_HARDNESS = 0.2

Fill = Callable[[pa.Table], pa.Table]
"""Gives sampled rows the columns that they were stored without, where it can."""


@dataclass(frozen=True)
class SampledRows:
    reservoir: pa.Table
    holdout: pa.Table
    """The latest rows of the newest window, which only the gate has seen."""
    traffic: pa.Table
    """Recent rows, labelled or not, against which drift and flag rates are measured."""

    @classmethod
    def load(
        cls, state: CommitState, cache: ArtifactCache, schema: Schema, fill: Fill | None = None
    ) -> Self:
        if state.samples is None:
            return cls(*[empty_sample(schema)] * 3)
        return cls(
            *(load_sample(file, state, cache, schema, fill) for file in state.samples.tables)
        )

    def save(
        self, cache: ArtifactCache, stem_of: Callable[[str], str], state: SampleState
    ) -> Samples:
        reservoir, holdout, traffic = (
            cache.put_table(stem_of(n), t) for n, t in vars(self).items()
        )
        return Samples(reservoir, holdout, traffic, cache.put_sample_state(stem_of("state"), state))

    @property
    def labelled(self) -> pa.Table:
        return pa.concat_tables([self.reservoir, self.holdout])


@dataclass(frozen=True)
class WindowSampler:
    sampler: Sampler
    holdout_from: int
    """The first slot, as `slots_of` gives them, whose rows are held out."""
    mean_negative_score: float | None

    @classmethod
    def of(cls, sampler: Sampler, summary: WindowSummary, hold_out: bool) -> Self:
        from_the_end = np.cumsum(summary.slots[::-1])
        held_slots = int((from_the_end <= HOLDOUT_SHARE * from_the_end[-1]).sum()) * hold_out
        negatives = summary.scored_negatives
        units = summary.negative_score_units
        mean = units / SCORE_UNITS / negatives if units else None
        return cls(sampler, len(summary.slots) - held_slots, mean)

    def sample(self, reduce_shards: ReduceShards) -> SampledRows:
        """The window's own prefilter for each sample, in an order that no shard decided."""
        found = reduce_shards(self._of_shard, self._merge)
        return SampledRows(*(table.sort_by("key") for table in vars(found).values()))

    def sample_of(self, tables: Iterable[pa.Table]) -> SampledRows:
        """As `sample`, of tables that this process reads one after another."""
        return reduce(self._merge, map(self._of_shard, tables))

    def carry(
        self,
        past: SampledRows,
        new: SampledRows,
        joining: pa.Table,
        gone: Spans,
        windows_kept: int | None = None,
    ) -> SampledRows:
        """The last holdout enters the reservoir, and `joining` rows replace their old selves.

        One whose label has been taken back only leaves.
        """

        def thinned(by: Sampler, rows: pa.Table, stays: NDArray[np.bool_]) -> pa.Table:
            stays &= ~is_excluded(rows, gone)
            return by.thin(rows, stays & (self.sampler.ages(rows) < (windows_kept or np.inf)))

        learned = pa.concat_tables([past.labelled, joining, new.reservoir])
        stays = ~np.isnan(labels(learned))
        stays[: len(past.labelled)] &= ~is_among(keys_of(past.labelled), keys_of(joining))
        traffic = pa.concat_tables([past.traffic, new.traffic])
        return SampledRows(
            thinned(self.sampler, learned, stays),
            self.sampler.thin(new.holdout),
            thinned(self._traffic, traffic, np.ones(len(traffic), bool)),
        )

    @property
    def _traffic(self) -> Sampler:
        return replace(
            self.sampler, capacity=TRAFFIC_ROWS, pool_by_label=False, decay=1.0, silences=()
        )

    def _of_shard(self, rows: pa.Table) -> SampledRows:
        rows = rows.filter(pc.invert(pc.or_(rows["excluded"], rows["is_repeat"])))
        labelled = rows.filter(~np.isnan(labels(rows)))
        sample = as_sample(labelled, self._hardness(labelled))
        is_held = slots_of(sample, self.sampler.window) >= self.holdout_from
        return self._pruned(sample.filter(~is_held), sample.filter(is_held), as_sample(rows))

    def _merge(self, first: SampledRows, second: SampledRows) -> SampledRows:
        pairs = zip(vars(first).values(), vars(second).values(), strict=True)
        return self._pruned(*map(pa.concat_tables, pairs))

    def _pruned(self, reservoir: pa.Table, holdout: pa.Table, traffic: pa.Table) -> SampledRows:
        prune = self.sampler.prefilter
        return SampledRows(prune(reservoir), prune(holdout), self._traffic.prefilter(traffic))

    def _hardness(self, rows: pa.Table) -> Floats | None:
        """Each row's sampling priority. Negatives that scored high teach the most."""
        if self.mean_negative_score is None:
            return None
        relative = np.nan_to_num(scores_of(rows).astype(float) / self.mean_negative_score, nan=1)
        return np.where(labels(rows) == 0, _LEAST_HARDNESS + (1 - _LEAST_HARDNESS) * relative, 1)


def load_sample(
    file: StoredFile,
    state: CommitState,
    cache: ArtifactCache,
    schema: Schema,
    fill: Fill | None = None,
) -> pa.Table:
    """Through the door, since a rollback or a backup may have brought it from before an erasure."""
    rows = Door.of(state).admit(cache.table(file))
    return conformed(fill(rows) if fill else rows, schema)


def load_sample_state(state: CommitState, cache: ArtifactCache, seed: int) -> SampleState:
    moment = state.progress.moment
    if state.samples is None:  # in a new store, or after a repair
        return SampleState(seed, moment).marking(RowRange((), moment.taken), is_sampled=False)
    if state.samples.state is None:
        return older_formats.sample_state(seed, moment, (held.taken for held in state.held.all))
    return cache.sample_state(state.samples.state)
