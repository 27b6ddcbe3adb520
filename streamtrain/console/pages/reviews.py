"""The review queue."""

from flask import Blueprint, render_template

from streamtrain.console import forms
from streamtrain.console.pages.payments import verdict_topic
from streamtrain.console.shared_store import shared_store
from streamtrain.investigation.review_queue import WAITS_FOR, queued_payments
from streamtrain.investigation.view import StoreView

pages = Blueprint("reviews", __name__)


@pages.get("/reviews")
def queue() -> str:
    return shared_store().read(_queue)


def _queue(view: StoreView) -> str:
    store, shown = shared_store(), forms.page_of("page", forms.ROWS_A_PAGE)
    verdicts = store.verdicts.refresh()
    waiting = store.queue.waiting(view, verdicts)
    return render_template(
        "reviews.html",
        payments=queued_payments(view, waiting[shown], verdicts),
        count=len(waiting),
        shown=shown,
        waits_for=WAITS_FOR,
        **verdict_topic(),
    )
