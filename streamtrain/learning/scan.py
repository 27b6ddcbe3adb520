"""A step's row work: a pure function of a shard of rows, whose results merge."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from streamtrain.boosting.model import Model
from streamtrain.config.settings import Task
from streamtrain.learning.duplicates import distinct_rows
from streamtrain.learning.evaluation import Tally
from streamtrain.learning.reservoir import Sampler
from streamtrain.records.keys import Keys
from streamtrain.records.tables import event_times, labels
from streamtrain.registry.entries import RowCounts


@dataclass(frozen=True)
class LiveModel:
    live_from: int
    model: Model


@dataclass(frozen=True)
class Summary:
    """Bounded in size, however many rows it stands for."""

    counts: RowCounts
    tally: Tally
    contenders: pa.Table


@dataclass(frozen=True)
class Scan:
    task: Task
    sampler: Sampler
    live: tuple[LiveModel, ...]
    """The models that were live during the window, oldest first."""
    reservoir_keys: Keys

    def summarise(self, shard: pa.Table) -> Summary:
        rows = distinct_rows(shard, self.reservoir_keys)
        labelled = rows.filter(~np.isnan(labels(rows)))
        counts = RowCounts(
            rows=shard.num_rows,
            duplicate=shard.num_rows - rows.num_rows,
            late=int((event_times(rows) < self.sampler.window.start).sum()),
            unlabelled=rows.num_rows - labelled.num_rows,
        )
        return Summary(counts, self._score(labelled), self.sampler.contenders(labelled))

    def merge(self, first: Summary, second: Summary) -> Summary:
        contenders = self.sampler.contenders(
            pa.concat_tables([first.contenders, second.contenders])
        )
        return Summary(first.counts + second.counts, first.tally + second.tally, contenders)

    def _score(self, rows: pa.Table) -> Tally:
        """Late rows are left out: they would blur this window's figures with an earlier one's."""
        times = event_times(rows)
        live_at = np.searchsorted([live.live_from for live in self.live], times, "right") - 1
        tally = Tally()
        for position, live in enumerate(self.live):
            served = rows.filter((live_at == position) & (times >= self.sampler.window.start))
            if served.num_rows:
                scores = live.model.score(live.model.encoding.encode_table(served))
                tally += Tally.of(self.task, scores, labels(served))
        return tally


class StepRows(Protocol):
    """The rows of a matured window, and any late ones, wherever they are."""

    def reduce(self, scan: Scan) -> Summary:
        """Summarises shards and merges the results. Rows with one key must share a shard."""
