"""Which versions are kept, which was live when, and which the next fit continues."""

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

    @property
    def live(self) -> Version | None:
        return self.kept[self.timeline[-1][1]] if self.timeline else None

    @property
    def parent(self) -> Version | None:
        return self.kept[self.parent_number] if self.parent_number else None

    @property
    def in_use(self) -> list[Version]:
        """The parent, and the versions that score windows that have not matured yet."""
        numbers = {self.parent_number, *(number for _, number in self.timeline)}
        return [version for number, version in self.kept.items() if number in numbers]

    def find(self, number: int | None) -> Version:
        """The version that a user named, or else the live one."""
        if not self.count:
            raise StreamtrainError("the store has no version yet: run `streamtrain train` first")
        if number is None and self.live:
            return self.live
        if number is None:
            raise UsageError("no version is live: name one, or promote one")
        if number in self.kept:
            return self.kept[number]
        fate = "is no longer kept" if 1 <= number <= self.count else "does not exist"
        raise UsageError(f"version {number} {fate}: choose from {min(self.kept)} to {self.count}")

    def live_during(self, start: int, end: int) -> list[tuple[int, Version]]:
        """The versions live in a span, oldest first, each with the time at which it went live."""
        return [(since, self.kept[n]) for since, n in self._timeline_from(start) if since < end]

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
        )

    def forgetting_before(self, instant: int) -> "VersionSet":
        """Keeps what later windows are scored by, and what an operator may go back to."""
        timeline = self._timeline_from(instant)
        numbers = sorted(self.kept)
        once_live = [number for number in numbers if self.kept[number].promoted]
        needed = {*numbers[-VERSIONS_KEPT:], *once_live[-VERSIONS_KEPT:], self.parent_number}
        needed.update(number for _, number in timeline)
        kept = {number: self.kept[number] for number in numbers if number in needed}
        return replace(self, timeline=timeline, kept=kept)

    def _timeline_from(self, instant: int) -> tuple[tuple[int, int], ...]:
        by_then = sum(since <= instant for since, _ in self.timeline)
        return self.timeline[max(by_then - 1, 0) :]
