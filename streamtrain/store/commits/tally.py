"""What all the steps so far have counted, for `status` and the metrics."""

from collections import Counter

import msgspec

from streamtrain.store.commits.entries import Entry, WindowCommitted
from streamtrain.store.commits.measurements import RowCounts

FATES = ("promoted", "withheld", "rejected", "held", "self_released", "failed", "no_fit")
"""What can become of a matured window."""

# The counts of fraud delays stand for about this many of the latest frauds.
_DELAYS_KEPT = 20_000


class Tally(msgspec.Struct, frozen=True):
    counts: RowCounts = RowCounts()
    fates: dict[str, int] = {}
    fraud_delays: dict[int, float] = {}
    most_expired: int = 0
    """The most that `counts.expired` has been, since a Prometheus counter must not fall."""

    def after(self, entry: Entry) -> "Tally":
        if not isinstance(entry, WindowCommitted):
            return self
        counts = self.counts + entry.counts
        return Tally(
            counts,
            dict(Counter(self.fates) + Counter(fates_of(entry))),
            self._delays_after(entry.fraud_delays),
            max(self.most_expired, self.counts.expired, counts.expired),
        )

    def _delays_after(self, new: dict[int, int]) -> dict[int, float]:
        old = self.fraud_delays
        fading = min(1, _DELAYS_KEPT / max(sum(old.values()), 1))
        return {at: max(old.get(at, 0) * fading + new.get(at, 0), 0) for at in sorted({*old, *new})}


def fates_of(commit: WindowCommitted) -> list[str]:
    """The fates that a commit counts under. The first is its own window's."""
    version = commit.version
    if version is None:
        fate = "held" if commit.held else "failed" if commit.fit_failed else "no_fit"
    else:
        fate = "promoted" if version.promoted else "rejected" if version.objection else "withheld"
    return [fate, "self_released"] if commit.self_released else [fate]
