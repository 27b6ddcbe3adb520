"""Decides which landed files to drop or merge. It changes nothing that a later step will see."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Generic, TypeVar

from streamtrain.config.settings import RetentionSettings
from streamtrain.records.times import micros
from streamtrain.store.catalog import DeadLetterFile, LabelFile, RowFile, is_done
from streamtrain.store.commits.log import CommitState

LOOKBACK = micros(timedelta(days=1))
"""How long before its record's window a label may be timed, since two systems' clocks differ."""
FILES_MERGED = 16
"""So many files of about one size become one, so each row is rewritten only a few times."""
# About a megabyte. Merging larger files would take the driver's time from ingest, for little gain.
_SMALL_VALUES = 250_000
_SMALL_DEAD_LETTERS = 64

F = TypeVar("F", RowFile, LabelFile, DeadLetterFile)


@dataclass(frozen=True)
class CompactionPlan(Generic[F]):
    dropped: list[F]
    rewritten: list[list[F]]
    """Groups of files, each of which becomes one file."""


@dataclass(frozen=True)
class Retention:
    """Valid only while no step is open, since the next plan will cover every entry so far."""

    state: CommitState
    horizon: int

    def is_spent(self, window_start: int, entry: int) -> bool:
        """Whether rows have been learned and measured, and are past the time for a late label."""
        plan, closed, covered = self.state.last_plan, self.state.last_closed, self.state.covered
        last = plan.window if plan else covered
        closed_through = max(
            (w.start for w in (closed and closed.window, covered) if w), default=None
        )
        if last is None or closed_through is None or not is_done(self.state, window_start, entry):
            return False
        end = window_start + last.end - last.start
        return window_start <= closed_through and end + self.horizon <= last.matures

    def rows(self, files: Sequence[RowFile], width: int) -> CompactionPlan[RowFile]:
        dropped, rewritten, sizes = [], [], {}
        for listed in files:
            spent = sum(n for at, n in listed.windows.items() if self.is_spent(at, listed.entry))
            rows = sum(listed.windows.values())
            if spent == rows:
                dropped.append(listed)
            elif spent >= 0.9 * rows:
                # Otherwise one record from the far future would keep its whole file.
                rewritten.append([listed])
            else:
                sizes[listed.file] = rows * width
        groups = self._groups([f for f in files if f.file in sizes], lambda f: sizes[f.file])
        return CompactionPlan(dropped, [*rewritten, *groups])

    def labels(self, files: Sequence[LabelFile]) -> CompactionPlan[LabelFile]:
        dropped = [f for f in files if f.latest < self.labels_needed_from(f.entry)]
        kept = [f for f in files if f.latest >= self.labels_needed_from(f.entry)]
        return CompactionPlan(dropped, list(self._groups(kept, lambda listed: listed.rows * 8)))

    def labels_needed_from(self, entry: int) -> int:
        plan = self.state.last_plan
        if plan is None or entry > plan.ingest_entry:
            return -(2**63)
        window = plan.window
        return window.matures - self.horizon - (window.end - window.start) - LOOKBACK

    def _groups(self, files: Sequence[F], size_of: Callable[[F], int]) -> Iterator[list[F]]:
        """Files that the last step could see never merge with those that it could not."""
        seen_through = self.state.last_plan.ingest_entry if self.state.last_plan else 0
        for is_seen in (True, False):
            side = [f for f in files if (getattr(f, "entry", 0) <= seen_through) == is_seen]
            yield from _by_size(side, size_of, _SMALL_VALUES)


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
