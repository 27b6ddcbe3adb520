"""What every template may use. All text is escaped, and has its card numbers masked."""

from typing import Any

import jinja2
from flask import Flask, url_for
from markupsafe import Markup, escape

from streamtrain.config.settings import Config
from streamtrain.investigation.keys import EntityKey
from streamtrain.investigation.wording import span_text
from streamtrain.records.masking import masked
from streamtrain.records.times import iso

_TEMPLATES = (
    ("streamtrain.console", "templates"),
    ("streamtrain.trainer.report", "."),
    ("streamtrain.backtest.report", "."),
)


def configure(app: Flask, config: Config) -> None:
    app.jinja_options = {
        "loader": jinja2.ChoiceLoader([jinja2.PackageLoader(*place) for place in _TEMPLATES]),
        "autoescape": True,
        "finalize": _masked,
        "undefined": jinja2.StrictUndefined,
    }
    app.jinja_env.globals.update(config=config, url_for=_url_for, key_url=_key_url)
    app.jinja_env.filters.update(
        # For an id, or for what the user has just typed.
        unmasked=escape,
        second=_second,
        span=span_text,
        number="{:,}".format,
        money=_money,
        score=_score,
    )


def _masked(value: object) -> object:
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return masked(str(value)) if is_text else value


def _url_for(endpoint: str, **values: Any) -> Markup:
    return escape(url_for(endpoint, **values))


def _key_url(entity: str, hashed: int | str) -> Markup:
    """It has the key's hash, so no proxy's log and no browser's history gets the key."""
    text = hashed if isinstance(hashed, str) else EntityKey(entity, hashed).hash_text
    return _url_for("keys.key_page", entity=entity, hashed=text)


def _second(time: int | str) -> str:
    return (time if isinstance(time, str) else iso(time))[:19].replace("T", " ")


def _money(amount: float | None) -> str:
    return "" if amount is None else f"{amount:,.2f}"


def _score(score: float | None) -> str:
    return "" if score is None or score != score else f"{score:.3f}"
