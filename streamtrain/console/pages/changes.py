"""Who changed which rule or list."""

from flask import Blueprint, render_template

from streamtrain.console import forms
from streamtrain.console.shared_store import shared_store
from streamtrain.investigation.changes import changes_before
from streamtrain.investigation.key_report import identities_of
from streamtrain.investigation.view import StoreView

pages = Blueprint("changes", __name__)


@pages.get("/changes")
def changes() -> str:
    return shared_store().read(_changes)


def _changes(view: StoreView) -> str:
    shown, older = changes_before(view, forms.whole_number("entry", 0), forms.ROWS_A_PAGE)
    identities = identities_of(view, list({change.key for change in shown if change.key}))
    by_key = {identity.key: identity for identity in identities}
    return render_template("changes.html", changes=shown, identities=by_key, older=older)
