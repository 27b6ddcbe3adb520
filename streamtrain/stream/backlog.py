"""Landed rows that no step has taken yet."""

from collections import defaultdict
from dataclasses import dataclass

from streamtrain.registry.entries import StepPlanned
from streamtrain.registry.formats import StoredFile
from streamtrain.stream.ingest_log import LandedFile


@dataclass(frozen=True)
class Portion:
    """The rows of one file that fall in one window."""

    ingest_entry: int
    window_start: int
    file: StoredFile
    rows: int

    def is_covered_by(self, plan: StepPlanned) -> bool:
        return self.window_start <= plan.window.start and self.ingest_entry <= plan.ingest_entry


class Backlog:
    """A step takes every row up to its window and its ingest entry that no earlier step took.

    So a row that lands after its own window's step is taken by the next one.
    """

    def __init__(self) -> None:
        self._last_done: StepPlanned | None = None
        self._portions: dict[int, list[Portion]] = defaultdict(list)

    def add(self, ingest_entry: int, files: list[LandedFile]) -> None:
        for landed in files:
            for window_start, rows in landed.windows.items():
                self._keep_if_untaken(Portion(ingest_entry, window_start, landed.file, rows))

    def next_window(self) -> int | None:
        """The start of the earliest window with rows, after the last one done."""
        done = self._last_done
        return min(
            (start for start in self._portions if done is None or start > done.window.start),
            default=None,
        )

    def portions_for(self, plan: StepPlanned) -> list[Portion]:
        return [
            portion
            for start in self._starts_up_to(plan)
            for portion in self._portions[start]
            if portion.is_covered_by(plan)
        ]

    def mark_done(self, plan: StepPlanned) -> None:
        if plan == self._last_done:
            return
        self._last_done = plan
        for start in self._starts_up_to(plan):
            for portion in self._portions.pop(start):
                self._keep_if_untaken(portion)

    def _starts_up_to(self, plan: StepPlanned) -> list[int]:
        return [start for start in self._portions if start <= plan.window.start]

    def _keep_if_untaken(self, portion: Portion) -> None:
        if self._last_done is None or not portion.is_covered_by(self._last_done):
            self._portions[portion.window_start].append(portion)
