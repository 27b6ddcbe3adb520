"""Writes a guess out as a commented config."""

import re
import sys

import yaml

from streamtrain.scaffold.choices import Guess
from streamtrain.scaffold.feeds import FeedGuess
from streamtrain.scaffold.guess import plain_name


def render_config(guess: Guess) -> str:
    name = plain_name(guess.sample)
    sections = [
        [
            "# Inferred from a sample. Check the label and the window, and then run `backtest`.",
            f"name: {name}",
            "store: ./state # models, logs and landed records; relative to this file",
            f"task: {guess.task}",
        ],
        [
            "kafka:",
            "  bootstrap_servers: 127.0.0.1:9092",
            f"  topic: {name}",
            *_topics(guess, name),
            *[f"  decision_topic: {name}-decisions # servers write what they decide there"]
            * bool(guess.id and guess.task == "binary"),
        ],
        ["schema:", *(f"  {line}" for line in _schema(guess))],
        [
            "window:",
            f"  size: {guess.size} # a version is trained for each window",
            f"  label_delay: {guess.label_delay} # how long a window waits for its labels",
            *[f"  label_horizon: {guess.label_horizon} # later frauds are learned until then"]
            * bool(guess.label_horizon),
            *[f"  unlabelled: {guess.unlabelled} # what a record with no label is taken for"]
            * bool(guess.unlabelled),
            f"  warmup: {guess.warmup} # matured windows before the first fit",
        ],
    ]
    if guess.lists_feeds:
        feeds = (line for feed in guess.feeds for line in _feed(feed, name))
        sections.append(["labels: # the first that has spoken of a record stands", *feeds])
    if guess.task == "multiclass":
        sections.append(
            ["training:", "  engine: local # or pyspark; xgboost4j cannot warm-start multiclass"]
        )
    # Last, so that aggregates can be added at the end of the file.
    if guess.entities:
        sections.append(
            ["activity:", "  lag: 1s # a payment sees the events up to so long before it"]
        )
    return "\n\n".join("\n".join(section) for section in sections) + "\n"


def _topics(guess: Guess, name: str) -> list[str]:
    envelopes, lines = {"envelope": guess.sample.envelope}, []
    if not guess.feeds:
        lines = [
            "  # label_topic: chargebacks # if labels come apart; then set window.unlabelled too"
        ]
    elif not guess.lists_feeds:
        lines = [f"  label_topic: {name}-labels"]
        envelopes["label_envelope"] = guess.feeds[0].sample.envelope
    return lines + [f"  {key}: {kind}" for key, kind in envelopes.items() if kind != "none"]


def _feed(feed: FeedGuess, model: str) -> list[str]:
    name = feed.name or "labels"
    fields = {
        "topic": f"{model}-{name}",
        "id": feed.id,
        "time": feed.time or "reported_at",
        "field": feed.field,
        "default": None if feed.field else "1",
        "key": feed.key,
        "envelope": None if feed.sample.envelope == "none" else feed.sample.envelope,
    }
    return [
        f"  - name: {_text(name)}",
        *(f"    {key}: {_text(value)}" for key, value in fields.items() if value),
        *[f"    values: {_mapping(feed.meanings)}"] * bool(feed.meanings),
    ]


def _schema(guess: Guess) -> list[str]:
    only = guess.feeds[0] if guess.feeds and not guess.lists_feeds else None
    fields = {
        "id": guess.id,
        "time_unit": guess.spelling.unit,
        "time_origin": guess.spelling.origin,
        "time_format": guess.spelling.pattern,
        "label": guess.label,
        "label_time": guess.label_time,
        "label_id": only.id if only and only.id != guess.id else None,
        "label_default": "1" if only and not only.field else None,
        "amount": guess.amount,
        "currency": guess.currency,
    }
    lists = {"classes": guess.classes, "categorical": guess.categorical}
    rates = {code: repr(rate) for code, rate in guess.rates.items()}
    mappings = {"label_values": guess.meanings, "rates": rates, "derived": guess.derived}
    time, score = ", ".join(map(_text, guess.time)), _text(guess.served_score or "")
    return [
        f"time: [{time}]" if len(guess.time) > 1 else f"time: {time}",
        *(f"{key}: {_text(name)}" for key, name in fields.items() if name),
        *(f"{key}: {_mapping(found)}" for key, found in mappings.items() if found),
        *[f"# served_score: {score} # if that is the score that each record was really given"]
        * bool(guess.served_score),
        "features: # in the model's column order",
        *(f"  - {_text(name)}" for name in guess.features),
        *(f"  # - {_text(name)} # {' '.join(why.split())}" for name, why in guess.left_out.items()),
        *(f"{key}: [{', '.join(map(_text, names))}]" for key, names in lists.items() if names),
        *["entities: # their activity gives columns, which are used only while they help"]
        * bool(guess.entities),
        *(f"  {_text(name)}: [{_text(key)}]" for name, key in guess.entities.items()),
    ]


def _mapping(found: dict[str, str]) -> str:
    return "{" + ", ".join(f"{_text(key)}: {_text(value)}" for key, value in found.items()) + "}"


def _text(name: str) -> str:
    """A name as YAML on one line, quoted unless it is a plain word."""
    if re.fullmatch(r"\w[\w.-]*", name):
        return name
    return yaml.safe_dump(name, default_style='"', allow_unicode=True, width=sys.maxsize).strip()
