"""One key: its events, its aggregates, its links, and the lists that it is on."""

from functools import partial
from typing import Literal

from flask import Blueprint, abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from connectors.errors import UsageError
from streamtrain.batch.chosen_keys import ChosenKeys
from streamtrain.batch.listing import change_list
from streamtrain.batch.notes import NoteCheck
from streamtrain.console import forms
from streamtrain.console.blocking import block_preview
from streamtrain.console.shared_store import shared_store
from streamtrain.errors import LargeBlock
from streamtrain.investigation.key_aggregates import aggregates_of
from streamtrain.investigation.key_report import identities_of, key_report
from streamtrain.investigation.keys import EntityKey
from streamtrain.investigation.links import LINKED_EVENTS, shared_events
from streamtrain.investigation.listed import KeyListings
from streamtrain.investigation.timeline import page_of_events
from streamtrain.investigation.view import StoreView
from streamtrain.investigation.wording import meaning_of, value_text

ListAction = Literal["allow", "block"] | None
_ACTIONS: dict[str, ListAction] = {"allow": "allow", "block": "block", "unlist": None}

pages = Blueprint("keys", __name__)


@pages.get("/keys/<path:entity>/<hashed>")
def key_page(entity: str, hashed: str) -> str:
    return shared_store().read(partial(_key_page, forms.named_key(entity, hashed)))


@pages.post("/keys/<path:entity>/<hashed>")
def change_key(entity: str, hashed: str) -> ResponseReturnValue:
    store, key = shared_store(), forms.named_key(entity, hashed)
    chosen = store.read(partial(_chosen, key))
    change_listing(chosen)
    return redirect(url_for("keys.key_page", entity=entity, hashed=hashed), 303)


def change_listing(chosen: ChosenKeys) -> None:
    """As the form says, and as `block`, `allow` or `unlist` would."""
    if request.form["action"] not in _ACTIONS:
        abort(400, "The action is block, allow or unlist.")
    action, term = _ACTIONS[request.form["action"]], request.form.get("term", "").strip() or None
    is_forced = "force" in request.form
    try:
        with forms.acting():
            said = change_list(shared_store().config, chosen, action, term, forms.note(), is_forced)
    except LargeBlock as error:
        share = str(error).partition(":")[0]
        raise UsageError(f"{share}, so nothing was changed: go back and tick the box") from None
    # An entity with roles says the same of each.
    flash(" ".join(map(forms.sentence, dict.fromkeys(said))), "done")


def _chosen(key: EntityKey, view: StoreView) -> ChosenKeys:
    """By its hash, so that a key which reads like a range of addresses is never taken for one."""
    [identity] = identities_of(view, [key])
    values = identity.values or ()
    NoteCheck(forms.note()).check(values)
    hashes = {key.hash}
    if values and request.form["action"] == "unlist":
        hashes.update(view.hasher.of_each_spelling(values))
    return ChosenKeys(key.entity, hashes=tuple(hashes))


def _key_page(key: EntityKey, view: StoreView) -> str:
    [identity] = identities_of(view, [key])
    listings = KeyListings(view).of_key(key, identity.values)
    if identity.last_seen is None and not listings:
        abort(404, "That key has no event and is on no list. It may have been erased.")
    events, older = page_of_events(view, key, forms.ROWS_A_PAGE, forms.cursor())
    links_shown = forms.page_of("links", forms.LINKS_A_PAGE)
    report = key_report(view, identity, events, bool(older), shared_events(view, key), links_shown)
    aggregates, columns = aggregates_of(view, identity), view.schema.activity
    described = [
        (name, meaning_of(name, columns[name], view.config), value_text(value, columns[name]))
        for name, value in (aggregates.values.items() if aggregates else ())
    ]
    return render_template(
        "key.html",
        key=key,
        report=report,
        older=older,
        links_shown=links_shown,
        linked_events=LINKED_EVENTS,
        listings=listings,
        aggregates=described,
        as_of=aggregates and aggregates.as_of,
        preview=block_preview(view, key, max(view.clock, identity.last_seen or view.clock)),
    )
