"""What is due next in stream time: a window that has closed, or one that has matured."""

from dataclasses import dataclass
from typing import Literal, Self

from streamtrain.config.settings import WindowSettings
from streamtrain.records.times import micros
from streamtrain.store.catalog import Catalog
from streamtrain.store.commits.entries import Window
from streamtrain.store.commits.log import CommitState


@dataclass(frozen=True)
class Schedule:
    size: int
    label_delay: int

    @classmethod
    def of(cls, settings: WindowSettings) -> Self:
        return cls(micros(settings.size), micros(settings.label_delay))

    def window(self, start: int) -> Window:
        return Window(start, start + self.size, start + self.size + self.label_delay)

    def due(
        self, catalog: Catalog, state: CommitState, clock: int, labels_read_to: int
    ) -> tuple[Literal["closed", "matured"], Window] | None:
        """Of two that are due at one instant the matured goes first: a fresh model waits on it."""
        last_plan, last_closed = state.last_plan, state.last_closed
        maturing = self._next(catalog, state.covered, last_plan.window if last_plan else None)
        closing = self._next(catalog, state.covered, last_closed.window if last_closed else None)
        if maturing and maturing.matures > min(clock, labels_read_to):
            maturing = None
        if closing and closing.end <= clock and (not maturing or closing.end < maturing.matures):
            return "closed", closing
        return ("matured", maturing) if maturing else None

    def _next(self, catalog: Catalog, *done: Window | None) -> Window | None:
        start = catalog.next_window(max((last.start for last in done if last), default=None))
        return None if start is None else self.window(start)
