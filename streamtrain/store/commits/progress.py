"""How far the stream's windows have been closed, planned and learned."""

import msgspec
from msgspec.structs import replace

from streamtrain.store.commits.entries import (
    Entry,
    Registered,
    StepPlanned,
    Window,
    WindowClosed,
    WindowCommitted,
)
from streamtrain.store.cutoffs import EVERY_ENTRY, Cutoff, Cutoffs, Moment, with_cutoff

_GAPS_KEPT = 4

Gaps = tuple[tuple[int, int], ...]
"""Spans of event time that were passed over for having no rows."""


class Progress(msgspec.Struct, frozen=True):
    windows: int = 0
    open_plan: StepPlanned | None = None
    """A step that began and has not been committed."""
    last_commit: WindowCommitted | None = None
    last_closed: WindowClosed | None = None
    covered: Window | None = None
    """The last window that a registered model's file covers."""
    ahead: Cutoffs = ()
    """What steps took while the stream clock was ahead of where it has come back to."""
    closing_gaps: Gaps = ()
    step_gaps: Gaps = ()

    @property
    def last_plan(self) -> StepPlanned | None:
        return self.last_commit.plan if self.last_commit else None

    @property
    def latest_plan(self) -> StepPlanned | None:
        return self.open_plan or self.last_plan

    @property
    def taken(self) -> Cutoffs:
        """The rows that a step, or a registered model's file, has had."""
        covered = (Cutoff(self.covered.start, EVERY_ENTRY),) if self.covered else ()
        return (*self.ahead, *covered, *([self.last_plan.cutoff] if self.last_plan else ()))

    @property
    def moment(self) -> Moment:
        """What the last step knew. Before any, a registered file has the labels of its time."""
        if plan := self.last_plan:
            return Moment(self.taken, plan.window.matures, plan.ingest_entry)
        return Moment(self.taken, self.covered.end, EVERY_ENTRY) if self.covered else Moment()

    def moment_of(self, plan: StepPlanned) -> Moment:
        return Moment(with_cutoff(self.taken, plan.cutoff), plan.window.matures, plan.ingest_entry)

    def after(self, entry: Entry) -> "Progress":
        match entry:
            case StepPlanned():
                return replace(self, open_plan=entry)
            case WindowClosed(window=window):
                gaps = self._gaps_after(self.closing_gaps, self.last_closed, window)
                return replace(self, last_closed=entry, closing_gaps=gaps)
            case WindowCommitted(plan=plan):
                earlier = (*self.ahead, self.last_plan.cutoff) if self.last_plan else ()
                return replace(
                    self,
                    windows=self.windows + 1,
                    open_plan=None,
                    last_commit=entry,
                    ahead=with_cutoff(earlier, plan.cutoff)[:-1],
                    step_gaps=self._gaps_after(self.step_gaps, self.last_plan, plan.window),
                )
            case Registered(window=window):
                covered = max(window, self.covered or window, key=lambda each: each.start)
                is_due = self.open_plan and self.open_plan.window.start > covered.start
                return replace(self, covered=covered, open_plan=self.open_plan if is_due else None)
        return self

    def _gaps_after(
        self, gaps: Gaps, before: StepPlanned | WindowClosed | None, window: Window
    ) -> Gaps:
        last = before.window if before else self.covered
        left = [(window.end if a <= window.start < b else a, b) for a, b in gaps]
        if last and window.start > last.end:
            left.append((last.end, window.start))
        return tuple((start, end) for start, end in left if start < end)[-_GAPS_KEPT:]
