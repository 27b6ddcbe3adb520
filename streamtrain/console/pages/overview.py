"""What needs attention, money, quality and drift, and the live version."""

from flask import Blueprint, render_template

from streamtrain.console.forms import whole_number
from streamtrain.console.pages.surges import shown_surges
from streamtrain.console.shared_store import shared_store
from streamtrain.investigation.changes import why_live
from streamtrain.investigation.review_queue import WAITS_FOR
from streamtrain.investigation.view import StoreView
from streamtrain.learning.monitoring.summary import current_figures
from streamtrain.records.times import now
from streamtrain.trainer.report.page import shown_figures
from streamtrain.trainer.report.period import Period
from streamtrain.trainer.report.review import read_review

_PERIODS = (48, 168, 480)
"""In windows."""
_SURGES_SHOWN, _DRIFTS_SHOWN = 5, 5

pages = Blueprint("overview", __name__)


@pages.get("/")
def overview() -> str:
    windows = whole_number("windows", _PERIODS[0], 1, _PERIODS[-1])
    return shared_store().read(lambda view: _overview(view, windows))


def _overview(view: StoreView, windows: int) -> str:
    store, size = shared_store(), view.workers.window_size
    start = view.clock - view.clock % size - (windows - 1) * size
    review = read_review(view.config, Period(start))
    waiting = len(store.queue.waiting(view, verdicts := store.verdicts.refresh()))
    attention = list(review.attention)
    recent = (each for each in verdicts.standing.values() if each.given_at > now() - WAITS_FOR)
    if unsent := sum(not verdict.is_sent for verdict in recent):
        attention.append(f"Verdicts that have not reached Kafka: {unsent:,}. Give them again.")
    closed = view.state.progress.last_closed
    shifts = closed.drift.feature_psi if closed and closed.drift else {}
    return render_template(
        "overview.html",
        **shown_figures(review, view.config) | {"attention": attention},
        periods={count: count * size for count in _PERIODS},
        chosen_period=windows,
        why_live=why_live(view),
        surges=shown_surges(view, slice(_SURGES_SHOWN)),
        surge_count=len(view.state.surges),
        waiting=waiting,
        figures=current_figures(view.state, view.monitoring, view.config),
        closed=closed,
        shifts=sorted(shifts.items(), key=lambda shift: -shift[1])[:_DRIFTS_SHOWN],
    )
