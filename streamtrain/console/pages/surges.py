"""The surges, and one of them: its key, its shape, its payments and the keys that they share."""

from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from flask import Blueprint, abort, render_template
from matplotlib.axes import Axes

from streamtrain.backtest.report.charts import Chart, chart
from streamtrain.console import forms
from streamtrain.console.blocking import block_preview
from streamtrain.console.shared_store import shared_store
from streamtrain.investigation.key_report import KeyIdentity, identities_of, key_report
from streamtrain.investigation.key_traffic import KeyTraffic
from streamtrain.investigation.keys import EntityKey
from streamtrain.investigation.links import shared_events
from streamtrain.investigation.listed import KeyListings
from streamtrain.investigation.timeline import page_of_events
from streamtrain.investigation.view import StoreView
from streamtrain.investigation.wording import span_text
from streamtrain.records.times import HOUR, MINUTE, SECOND, iso
from streamtrain.store.commits.surges import Surge
from streamtrain.trainer.surge_watch import going_on

_STEPS = (SECOND, 5 * SECOND, 15 * SECOND, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR)
_MOST_STEPS = 150

pages = Blueprint("surges", __name__)


class ShownSurge(NamedTuple):
    surge: Surge
    identity: KeyIdentity
    is_going_on: bool
    listed: str | None


@pages.get("/surges")
def surges() -> str:
    def page(view: StoreView) -> str:
        shown = forms.page_of("page", forms.ROWS_A_PAGE)
        count = len(_surges(view))
        return render_template(
            "surges.html", surges=shown_surges(view, shown), shown=shown, count=count
        )

    return shared_store().read(page)


@pages.get("/surges/<path:entity>/<hashed>/<int(signed=True):since>")
def surge_page(entity: str, hashed: str, since: int) -> str:
    return shared_store().read(partial(_surge_page, forms.named_key(entity, hashed), since))


def shown_surges(view: StoreView, shown: slice) -> list[ShownSurge]:
    """The latest first."""
    return _described(view, _surges(view)[shown])


def _surges(view: StoreView) -> list[tuple[EntityKey, Surge]]:
    """Without those of erased keys, and of entities that have left the config."""
    schema = view.config.schema
    erased = {key.hash: key.until for key in view.state.erasures.keys}
    keyed = (
        (EntityKey(schema.entity_of(surge.entity), surge.key), surge)
        for surge in sorted(view.state.surges, key=lambda each: -each.until)
        if surge.since > erased.get(surge.key, surge.since - 1)
    )
    return [(key, surge) for key, surge in keyed if key.entity in schema.entities]


def _described(view: StoreView, surges: list[tuple[EntityKey, Surge]]) -> list[ShownSurge]:
    identities = identities_of(view, [key for key, _ in surges])
    current, listings = going_on(view.logs), KeyListings(view)
    return [
        ShownSurge(surge, identity, surge in current, listings.action_for(key, identity.values))
        for (key, surge), identity in zip(surges, identities, strict=True)
    ]


def _surge_page(key: EntityKey, since: int, view: StoreView) -> str:
    named = [each for each in _surges(view) if (each[0], each[1].since) == (key, since)]
    if not named:
        abort(404, "That surge is no longer among the latest, or its key has been erased.")
    [shown] = _described(view, named[:1])
    # The trainer looks for surges only now and then, and this one may have gone further.
    end = max(shown.surge.until, (shown.is_going_on and shown.identity.last_seen) or since)
    events, older = page_of_events(
        view, key, forms.ROWS_A_PAGE, forms.cursor(end), only_payments=True, start=since
    )
    shared = shared_events(view, key, since, end)
    links_shown = forms.page_of("links", forms.LINKS_A_PAGE)
    return render_template(
        "surge.html",
        shown=shown,
        key=key,
        report=key_report(view, shown.identity, events, bool(older), shared, links_shown),
        older=older,
        links_shown=links_shown,
        listings=KeyListings(view).of_key(key, shown.identity.values),
        preview=block_preview(view, key, since - 1),
        chart=_chart(view, key, since, end),
    )


def _chart(view: StoreView, key: EntityKey, since: int, until: int) -> Chart:
    length = max(until - since, MINUTE // 2)
    start, end = since - 3 * length, min(until + length, max(view.clock, until))
    traffic = KeyTraffic.of(view, key, start, end)
    start = max(start, traffic.whole_from)
    step = next((each for each in _STEPS if (end - start) / each <= _MOST_STEPS), _STEPS[-1])
    edges = np.arange(start - start % step, end + step + 1, step)

    def draw(axes: Axes) -> None:
        moments: Any = [datetime.fromisoformat(iso(int(edge))) for edge in edges]
        span: Any = [datetime.fromisoformat(iso(each)) for each in (since, until)]
        axes.axvspan(*span, color="#fff3e0", label="the surge", zorder=0)
        every, frauds = traffic.times, traffic.times[traffic.is_fraud]
        for label, times, colour in (("payments", every, "C0"), ("reported", frauds, "C4")):
            axes.stairs(
                np.histogram(times, edges)[0], moments, fill=True, color=colour, label=label
            )
        axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3)

    caption = f"All of this {key.entity}'s payments, in steps of {span_text(step)}."
    return chart("Its shape", caption, 2.6, draw)
