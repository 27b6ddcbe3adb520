"""Which versions are kept, which was live when, and which the next fit continues."""

from collections.abc import Collection
from itertools import dropwhile
from typing import Literal

import msgspec
from msgspec.structs import replace

from connectors.errors import StreamtrainError, UsageError
from streamtrain.store.commits.entries import Version

VERSIONS_KEPT = 30


class VersionSet(msgspec.Struct, frozen=True):
    count: int = 0
    kept: dict[int, Version] = {}
    timeline: tuple[tuple[int, int], ...] = ()
    """Stream times, each with the version that went live then."""
    parent_number: int | None = None
    promotion: Literal["on", "paused", "pinned"] = "on"
    live_order: tuple[int, ...] = ()
    """The versions that a rollback goes back through, the live one last."""
    earlier: tuple[tuple[int, int], ...] = ()
    """What has left `timeline`, as far back as its versions are kept."""
    shadow: int | None = None

    @property
    def live(self) -> Version | None:
        return self.kept[self.timeline[-1][1]] if self.timeline else None

    @property
    def parent(self) -> Version | None:
        return self.kept[self.parent_number] if self.parent_number else None

    @property
    def in_use(self) -> list[Version]:
        """The parent, and the versions that score windows that have not matured yet."""
        numbers = {self.parent_number, self.shadow, *(number for _, number in self.timeline)}
        return [version for number, version in self.kept.items() if number in numbers]

    @property
    def once_live(self) -> list[int]:
        """`live_order`, of which a snapshot of format 1 has none."""
        live = self.live.number if self.live else 0
        by_number = [n for n in sorted(self.kept) if self.kept[n].promoted and n <= live]
        return [n for n in self.live_order or by_number if n in self.kept]

    def find(self, number: int | None) -> Version:
        """The version that a user named, or else the live one."""
        if not self.kept:
            raise StreamtrainError("the store has no version yet: run `streamtrain train` first")
        if number is None and self.live:
            return self.live
        if number is None:
            raise UsageError("no version is live: name one, or promote one")
        if number in self.kept:
            return self.kept[number]
        fate = (
            "is no longer kept (see retention.versions)"
            if 1 <= number <= self.count
            else "does not exist"
        )
        raise UsageError(f"version {number} {fate}: choose from {min(self.kept)} to {self.count}")

    def live_during(self, start: int, end: int) -> list[tuple[int, Version]]:
        """The versions live in a span, oldest first, each with the time at which it went live."""
        return [(since, self.kept[n]) for since, n in self._timeline_from(start) if since < end]

    def live_at(self, instant: int) -> int | None:
        """None if none was, or that is forgotten. The version may no longer be kept."""
        changes = reversed((*self.earlier, *self.timeline))
        return next((number for since, number in changes if since <= instant), None)

    def with_version(self, version: Version, at: int) -> "VersionSet":
        versions = replace(self, count=version.number, kept=self.kept | {version.number: version})
        if version.promoted:
            return versions.with_live(version.number, at)
        return versions if version.objection else replace(versions, parent_number=version.number)

    def with_live(self, number: int, at: int) -> "VersionSet":
        # An operator's stream time can be ahead of a trainer that is catching up.
        since = max(at, self.timeline[-1][0]) if self.timeline else at
        earlier = (change for change in self.timeline if change[0] < since)
        return replace(
            self,
            kept=self.kept | {number: replace(self.kept[number], promoted=True)},
            timeline=(*earlier, (since, number)),
            parent_number=number,
            shadow=None if self.shadow == number else self.shadow,
            live_order=(*(n for n in self.once_live[-VERSIONS_KEPT:] if n != number), number),
        )

    def rolled_back(self, number: int, at: int) -> "VersionSet":
        """The versions that went live after `number` are never gone back to unasked."""
        order = self.once_live
        before = (
            order[: order.index(number)] if number in order else [n for n in order if n < number]
        )
        return replace(self.with_live(number, at), promotion="pinned", live_order=(*before, number))

    def rewound(self, instant: int) -> "VersionSet":
        """After the stream clock has come back, no version waits for the time that it had."""
        earlier = tuple(change for change in self.timeline if change[0] < instant)
        later = [(instant, number) for since, number in self.timeline if since >= instant]
        return replace(self, timeline=(*earlier, *later[-1:]))

    def without(self, numbers: Collection[int]) -> "VersionSet":
        """If the live version is among them, the one live before it takes its place."""
        kept = {n: version for n, version in self.kept.items() if n not in numbers}
        order = tuple(n for n in self.once_live if n in kept)
        timeline = tuple(change for change in self.timeline if change[1] in kept)
        if self.live and self.live.number in numbers:
            timeline = (*timeline, (self.timeline[-1][0], order[-1])) if order else ()
        parent = self.parent_number if self.parent_number in kept else next(reversed(order), None)
        versions = replace(self, shadow=self.shadow if self.shadow in kept else None)
        return replace(
            versions, kept=kept, timeline=timeline, parent_number=parent, live_order=order
        )

    def forgetting_before(self, instant: int, audited_from: int = 2**62) -> "VersionSet":
        """Keeps what later windows are scored by, and what an operator may go back to."""
        timeline = self._timeline_from(instant)
        numbers = sorted(self.kept)
        once_live = [number for number in numbers if self.kept[number].promoted]
        needed = {*numbers[-VERSIONS_KEPT:], *once_live[-VERSIONS_KEPT:], self.parent_number}
        needed.update(number for _, number in timeline[-1:])
        changes = (*self.earlier, *self.timeline)
        audited = changes[
            max(sum(since <= min(instant, audited_from) for since, _ in changes) - 1, 0) :
        ]
        scoring = {self.shadow, *(number for _, number in audited)}.intersection(numbers) - needed
        kept = {n: self.kept[n] for n in numbers if n in needed or n in scoring}
        kept |= {n: replace(kept[n], samples=None) for n in scoring if n and kept[n].samples}
        earlier = dropwhile(lambda change: change[1] not in kept, changes[: -len(timeline)])
        return replace(self, timeline=timeline, earlier=tuple(earlier), kept=kept)

    def _timeline_from(self, instant: int) -> tuple[tuple[int, int], ...]:
        by_then = sum(since <= instant for since, _ in self.timeline)
        return self.timeline[max(by_then - 1, 0) :]
