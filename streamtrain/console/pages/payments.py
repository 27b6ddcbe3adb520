"""One payment, and the verdict on it."""

from functools import partial

from flask import Blueprint, abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from connectors.errors import StreamtrainError
from streamtrain.console import forms
from streamtrain.console.shared_store import shared_store
from streamtrain.errors import ConfigError
from streamtrain.investigation.payment_report import payment_report
from streamtrain.investigation.verdicts import give_verdict, payment_hash, verdict_feed
from streamtrain.investigation.view import StoreView
from streamtrain.records.keys import id_key

pages = Blueprint("payments", __name__)


@pages.get("/payment")
def payment_page() -> str:
    return shared_store().read(partial(_payment_page, request.args["id"]))


@pages.post("/payment/verdict")
def verdict() -> ResponseReturnValue:
    store, record_id, word = shared_store(), request.form["id"], request.form["verdict"]
    if word not in ("fraud", "good"):
        abort(400, "A verdict is fraud or good.")
    seen = forms.whole_number("seen", 0)
    try:
        with forms.acting():
            store.read(
                lambda view: give_verdict(view, store.verdicts, record_id, word == "fraud", seen)
            )
    except StreamtrainError as error:
        # Flashed, so that it shows even if the payment's page fails too.
        flash(f"Your verdict is not done. {forms.sentence(error)}", "problem")
        return store.read(partial(_payment_page, record_id)), forms.status_of(error)
    flash(f"Your verdict, {word}, has reached Kafka.", "done")
    if request.form.get("back") == "queue":
        return redirect(url_for("reviews.queue", page=request.form.get("page")), 303)
    return redirect(url_for("payments.payment_page", id=record_id), 303)


def verdict_topic() -> dict[str, str | None]:
    """For a template: where verdicts go, or else why there can be none."""
    try:
        return {"verdict_topic": verdict_feed(shared_store().config).topic, "no_verdicts": None}
    except ConfigError as error:
        return {"verdict_topic": None, "no_verdicts": str(error).removeprefix("labels: ")}


def _payment_page(record_id: str, view: StoreView) -> str:
    report = payment_report(view, record_id)
    standing = shared_store().verdicts.refresh().standing
    return render_template(
        "payment.html",
        report=report,
        verdict=standing.get(payment_hash(view, id_key(record_id))),
        **verdict_topic(),
    )
