"""The windows that the label check holds, until they are learned or discarded."""

from collections.abc import Callable, Collection

import msgspec

from streamtrain.store.commits.actions import Discarded, Released
from streamtrain.store.commits.entries import Entry, HeldWindow, WindowCommitted


class Held(msgspec.Struct, frozen=True):
    waiting: tuple[HeldWindow, ...] = ()
    released: tuple[HeldWindow, ...] = ()
    """By an operator, for the next step to learn."""

    @property
    def all(self) -> tuple[HeldWindow, ...]:
        return (*self.waiting, *self.released)

    def freed_by(self, starts: Collection[int]) -> tuple[HeldWindow, ...]:
        """Those that are released once the windows with these starts are."""
        return (*self.released, *(held for held in self.waiting if held.start in starts))

    def changed(self, change: Callable[[HeldWindow], HeldWindow | None]) -> "Held":
        sides = (self.waiting, self.released)
        return Held(*(tuple(filter(None, map(change, side))) for side in sides))

    def after(self, entry: Entry) -> "Held":
        match entry:
            case WindowCommitted():
                windows = (*self._without(entry.self_released), *entry.also_held, entry.held)
                return Held(tuple({held.key: held for held in windows if held}.values()))
            case Released(windows=starts):
                return Held(self._without(starts), self.freed_by(starts))
            case Discarded(windows=starts):
                return Held(self._without(starts), self.released)
        return self

    def _without(self, starts: Collection[int]) -> tuple[HeldWindow, ...]:
        return tuple(held for held in self.waiting if held.start not in starts)
