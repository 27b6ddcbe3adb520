"""Decides which landed files to drop or merge. It changes nothing that a later step will see."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, takewhile
from typing import Generic, TypeVar

from streamtrain.config.settings import Config, RetentionSettings
from streamtrain.records.times import micros
from streamtrain.store.catalog import Catalog, DeadLetterFile, IndexFile, LabelFile, RowFile
from streamtrain.store.commits.log import CommitState
from streamtrain.store.cutoffs import is_taken

FILES_MERGED = 16
"""So many files of about one size become one, so each row is rewritten only a few times."""
# About a megabyte. Merging larger files would take the driver's time from ingest, for little gain.
_SMALL_VALUES = 250_000
_SMALL_EVENTS = 65_536
_SMALL_DEAD_LETTERS = 64
_LEAST_MERGED_ON_CLOSING = 4

F = TypeVar("F", RowFile, LabelFile, IndexFile, DeadLetterFile)


@dataclass(frozen=True)
class CompactionPlan(Generic[F]):
    dropped: list[F]
    rewritten: list[list[F]]
    """Groups of files, each of which is written again as one."""


@dataclass(frozen=True)
class Retention:
    """Valid only while no step is open, since the next plan will cover every entry so far."""

    state: CommitState
    config: Config

    @cached_property
    def spent_through(self) -> int:
        """The last window that has been measured for drift, and is past the time for a label."""
        plan, closed, covered = self.state.last_plan, self.state.last_closed, self.state.covered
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
    def forgotten_before(self) -> int:
        return self.state.moment.time - micros(
            max(self.config.id_memory, self.config.retention.records + self.config.window.size)
        )

    def is_spent(self, window_start: int, entry: int) -> bool:
        return window_start <= self.spent_through and is_taken(
            self.state.taken, window_start, entry
        )

    def rows(self, catalog: Catalog, touched: Iterable[int], width: int) -> CompactionPlan[RowFile]:
        """Looks only at the oldest windows, and at those `touched` by new files or by closing."""
        old = takewhile(lambda start: start <= self.spent_through, catalog.windows_after(None))
        dropped, rewritten, leaving = [], [], set()
        for listed in {f.file: f for start in old for f in catalog.files_in(start)}.values():
            spent = sum(n for at, n in listed.windows.items() if self.is_spent(at, listed.entry))
            if spent == listed.rows:
                dropped.append(listed)
            elif spent >= 0.9 * listed.rows:
                # Otherwise one record from the far future would keep its whole file.
                rewritten.append([listed])
            else:
                continue
            leaving.add(listed.file)
        closed = self.state.last_closed.window.start if self.state.last_closed else -(2**63)
        # Within a window only, or a step would read other windows' rows along with its own.
        for start in sorted(touched):
            own = [f for f in catalog.files_in(start) if f.main_window == start]
            for side in self._sides([listed for listed in own if listed.file not in leaving]):
                small = [listed for listed in side if listed.rows * width <= _SMALL_VALUES]
                if start <= closed and _LEAST_MERGED_ON_CLOSING <= len(small) < FILES_MERGED * 2:
                    rewritten.append(small)
                else:
                    rewritten += _by_size(small, lambda f: f.rows * width, _SMALL_VALUES)
        return CompactionPlan(dropped, rewritten)

    def labels(self, catalog: Catalog) -> CompactionPlan[LabelFile]:
        """Once they are indexed, these files serve only to build the index again."""
        dropped: list[LabelFile] = []
        kept: list[LabelFile] = []
        for listed in catalog.labels:
            is_old = (
                listed.entry <= catalog.indexed_through and listed.latest < self.forgotten_before
            )
            (dropped if is_old else kept).append(listed)
        tiers = (_by_size(s, lambda f: f.rows * 8, _SMALL_VALUES) for s in self._sides(kept))
        return CompactionPlan(dropped, [*chain(*tiers)])

    def index(self, catalog: Catalog) -> CompactionPlan[IndexFile]:
        dropped: list[IndexFile] = []
        kinds: dict[str, list[IndexFile]] = defaultdict(list)
        for listed in catalog.index:
            is_old = max(listed.latest, listed.indexed_at) < self.forgotten_before
            (dropped if is_old else kinds[listed.kind]).append(listed)
        tiers = (_by_size(files, lambda f: f.rows, _SMALL_EVENTS) for files in kinds.values())
        return CompactionPlan(dropped, [*chain(*tiers)])

    def _sides(self, files: Sequence[F]) -> Iterable[list[F]]:
        """Files that a step could see never merge with those that it could not."""
        sides = defaultdict(list)
        for listed in files:
            entry = getattr(listed, "entry", 0)
            sides[tuple(entry <= cutoff.entry for cutoff in self.state.taken)].append(listed)
        return sides.values()


def dead_letter_plan(
    files: Sequence[DeadLetterFile], settings: RetentionSettings, wall_clock: int
) -> CompactionPlan[DeadLetterFile]:
    kept: list[DeadLetterFile] = []
    dropped: list[DeadLetterFile] = []
    room = settings.dead_letter_records
    for listed in sorted(files, key=lambda listed: -listed.latest):
        is_recent = listed.latest + micros(settings.dead_letters) > wall_clock
        (kept if is_recent and room > 0 else dropped).append(listed)
        room -= listed.rows
    return CompactionPlan(
        dropped, list(_by_size(kept, lambda listed: listed.rows, _SMALL_DEAD_LETTERS))
    )


def _by_size(files: Sequence[F], size_of: Callable[[F], int], small: int) -> Iterator[list[F]]:
    tiers: dict[int, list[F]] = defaultdict(list)
    for listed in files:
        if (size := size_of(listed)) <= small:
            tiers[int(math.log(small / size, FILES_MERGED))].append(listed)
    for tier in tiers.values():
        for end in range(FILES_MERGED, len(tier) + 1, FILES_MERGED):
            yield tier[end - FILES_MERGED : end]
