"""Finds a payment by its id, or a key of any entity. The text is posted, so no log gets it."""

from contextlib import suppress
from functools import partial

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from connectors.errors import UsageError
from streamtrain.batch.landed import landed_record
from streamtrain.console.shared_store import shared_store
from streamtrain.errors import NotLanded
from streamtrain.investigation.key_report import identities_of
from streamtrain.investigation.keys import EntityKey
from streamtrain.investigation.listed import KeyListings
from streamtrain.investigation.view import StoreView

pages = Blueprint("search", __name__)


@pages.route("/search", methods=["GET", "POST"])
def search() -> ResponseReturnValue:
    text = request.form.get("text", "").strip()
    if not text:
        return render_template("search.html", is_asked=False, payment=None, keys=[])
    return shared_store().read(partial(_results, text))


def _results(text: str, view: StoreView) -> ResponseReturnValue:
    payment = None
    if view.config.schema.id:
        with suppress(NotLanded):
            payment = landed_record(view.config, text, view.logs)["id"][0].as_py()
    listings = KeyListings(view)
    keys = [
        identity
        for identity in identities_of(view, _keys_spelled(text, view))
        if identity.last_seen is not None or listings.of_key(identity.key, None)
    ]
    if payment and not keys:
        return redirect(url_for("payments.payment_page", id=payment), 303)
    if len(keys) == 1 and not payment:
        key = keys[0].key
        return redirect(url_for("keys.key_page", entity=key.entity, hashed=key.hash_text), 303)
    return render_template("search.html", is_asked=True, payment=payment, keys=keys)


def _keys_spelled(text: str, view: StoreView) -> list[EntityKey]:
    keys = []
    for entity in view.config.schema.entities:
        # A key of several fields needs as many values.
        with suppress(UsageError):
            keys.append(EntityKey.of(view, f"{entity}={text}"))
    return [key for key in keys if key.hash]
