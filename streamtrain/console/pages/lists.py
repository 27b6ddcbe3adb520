"""The keys that are blocked or allowed, and a form for one that has no page yet."""

from typing import NamedTuple

from flask import Blueprint, abort, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from streamtrain.batch.chosen_keys import ChosenKeys
from streamtrain.console import forms
from streamtrain.console.pages.keys import change_listing
from streamtrain.console.shared_store import shared_store
from streamtrain.investigation.key_report import KeyIdentity, identities_of
from streamtrain.investigation.keys import EntityKey
from streamtrain.investigation.listed import KeyListings
from streamtrain.investigation.view import StoreView
from streamtrain.records.times import NEVER
from streamtrain.store.commits.listings import Listing

pages = Blueprint("lists", __name__)


class ListedKey(NamedTuple):
    listing: Listing
    identity: KeyIdentity

    @property
    def until(self) -> int | None:
        return None if self.listing.until == NEVER else self.listing.until


@pages.get("/lists")
def lists() -> str:
    return shared_store().read(_lists)


@pages.post("/lists")
def change() -> ResponseReturnValue:
    entity, key = request.form["entity"], request.form["key"].strip()
    if entity not in shared_store().config.schema.entities or not key:
        abort(400, "Choose an entity, and write its key.")
    change_listing(ChosenKeys(f"{entity}={key}"))
    return redirect(url_for("lists.lists"), 303)


def _lists(view: StoreView) -> str:
    """A row for each key, the latest listing's first. One listing may have millions."""
    shown = forms.page_of("page", forms.ROWS_A_PAGE)
    rows: list[tuple[Listing, EntityKey]] = []
    count = 0
    for listing in reversed(KeyListings(view).in_force):
        entity = view.config.schema.entity_of(listing.entity)
        own = listing.keys[max(shown.start - count, 0) : max(shown.stop - count, 0)]
        rows += [(listing, EntityKey(entity, hashed)) for hashed in own.tolist()]
        count += len(listing.keys)
    identities = identities_of(view, [key for _, key in rows])
    keys = [ListedKey(row[0], identity) for row, identity in zip(rows, identities, strict=True)]
    return render_template("lists.html", keys=keys, shown=shown, count=count)
