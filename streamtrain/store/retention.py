"""What may be dropped or merged, without changing anything that a later step will see."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import Generic, TypeVar

from streamtrain.config.settings import Config
from streamtrain.records.times import micros
from streamtrain.store.activity import ActivityFile
from streamtrain.store.catalog import (
    Catalog,
    DeadLetterFile,
    EventFile,
    IdFile,
    IndexFile,
    LabelFile,
    RowFile,
)
from streamtrain.store.commits.log import CommitState
from streamtrain.store.cutoffs import is_taken

FILES_MERGED = 16
"""So many files of about one size become one, so each row is rewritten only a few times."""
SMALL_VALUES = 250_000
"""About a megabyte. Merging larger files would take the driver's time from ingest, for little."""
SMALL_EVENTS = 65_536
LEAST_MERGED_ON_CLOSING = 4
"""Once a window or a period is over, its small files are merged if there are at least this many."""
_PERIODS_A_LIFETIME = 8
"""More periods make old rows expire more promptly, and leave more files to search."""

T = TypeVar("T")
F = TypeVar("F", RowFile, LabelFile, IdFile, IndexFile, DeadLetterFile, EventFile)
M = TypeVar("M", RowFile, LabelFile, IdFile, IndexFile, DeadLetterFile, EventFile, ActivityFile)
E = TypeVar("E", RowFile, LabelFile, IdFile)


@dataclass(frozen=True)
class CompactionPlan(Generic[F]):
    dropped: list[F]
    rewritten: list[list[F]]
    """Groups of files, each of which is written again as one."""


@dataclass(frozen=True)
class Lifetime:
    """How long one kind of data is kept, in microseconds."""

    length: int
    now: int

    @property
    def oldest(self) -> int:
        return self.now - self.length

    def merges(
        self, files: Iterable[M], small: int, time_of: Callable[[M], int] = attrgetter("latest")
    ) -> Iterator[list[M]]:
        """Groups of small files to merge, as in time-window compaction.

        A file expires with its newest row. Merging old files with new ones would keep the old
        rows for up to twice the lifetime, so only files of the same short period are merged.
        """
        span = max(self.length // _PERIODS_A_LIFETIME, 1)
        current = self.now // span
        periods: dict[int, list[M]] = defaultdict(list)
        for listed in files:
            if listed.rows <= small:
                periods[min(time_of(listed) // span, current)].append(listed)
        for period, own in periods.items():
            if period == current:
                yield from by_size(own, attrgetter("rows"), small)
            elif len(own) >= LEAST_MERGED_ON_CLOSING:
                yield sorted(own, key=attrgetter("rows"))[:FILES_MERGED]


@dataclass(frozen=True)
class Retention:
    """Valid only while no step is open, since the next plan will cover every entry so far."""

    state: CommitState
    config: Config

    @cached_property
    def spent_through(self) -> int:
        """The last window that has been measured for drift, and is past the time for a label."""
        plan, closed, covered = (
            self.state.progress.last_plan,
            self.state.progress.last_closed,
            self.state.progress.covered,
        )
        last = plan.window if plan else covered
        closings = [each.start for each in (closed and closed.window, covered) if each]
        if last is None or not closings:
            return -(2**63)
        window = self.config.window
        return min(
            max(closings),
            last.matures - micros(window.size + max(window.horizon, self.config.retention.records)),
        )

    @property
    def remembered_for(self) -> int:
        """How long after the stream has passed it a record's id, and perhaps its row, is kept."""
        config = self.config
        return micros(max(config.id_memory, config.retention.records + config.window.size))

    @property
    def of_ids(self) -> Lifetime:
        """How long ids are kept. Labels and streams' events are kept for the same time."""
        return Lifetime(self.remembered_for, self.state.progress.moment.time)

    @property
    def forgotten_before(self) -> int:
        return self.of_ids.oldest

    def is_spent(self, window_start: int, entry: int) -> bool:
        """A row that a registered file stands for is kept until a step has counted it."""
        return window_start <= self.spent_through and is_taken(
            self.state.progress.stepped, window_start, entry
        )

    def plan(self, files: Sequence[E], catalog: Catalog, small: int) -> CompactionPlan[E]:
        """For files of events, which are kept for as long as ids are remembered."""
        dropped: list[E] = []
        kept: list[E] = []
        for listed in files:
            is_old = (
                listed.entry <= catalog.indexed_through and listed.latest < self.forgotten_before
            )
            (dropped if is_old else kept).append(listed)
        merges = (self.of_ids.merges(side, small) for side in self.sides(kept, catalog))
        return CompactionPlan(dropped, list(chain.from_iterable(merges)))

    def sides(self, files: Sequence[E], catalog: Catalog) -> Iterable[list[E]]:
        """Files that a step or the index has had never merge with those that it has not."""
        bounds = [catalog.indexed_through, *(cutoff.entry for cutoff in self.state.progress.taken)]
        sides = defaultdict(list)
        for listed in files:
            sides[tuple(listed.entry <= bound for bound in bounds)].append(listed)
        return sides.values()


def by_size(files: Sequence[T], size_of: Callable[[T], int], small: int) -> Iterator[list[T]]:
    tiers: dict[int, list[T]] = defaultdict(list)
    for listed in files:
        if (size := size_of(listed)) <= small:
            tiers[int(math.log(small / size, FILES_MERGED))].append(listed)
    for tier in tiers.values():
        for end in range(FILES_MERGED, len(tier) + 1, FILES_MERGED):
            yield tier[end - FILES_MERGED : end]
