"""Writes a guess out as a commented config."""

import re
import sys
from collections.abc import Sequence

import yaml

from streamtrain.scaffold.aggregates import ProposedAggregate
from streamtrain.scaffold.choices import Guess
from streamtrain.scaffold.event_time import Spelling
from streamtrain.scaffold.feeds import FeedGuess
from streamtrain.scaffold.names import plain_name
from streamtrain.scaffold.streams import StreamGuess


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
            *[f"  decision_topic: {name}-decisions # servers write each decision to it"]
            * bool(guess.id and guess.task == "binary"),
        ],
        ["schema:", *(f"  {line}" for line in _schema(guess))],
        [
            "window:",
            f"  size: {guess.size} # a version is trained for each window",
            f"  label_delay: {guess.label_delay} # how long a window waits for its labels",
            *[f"  label_horizon: {guess.label_horizon} # late labels count until then"]
            * bool(guess.label_horizon),
            *[f"  unlabelled: {guess.unlabelled} # with no label: negative (good) or drop"]
            * bool(guess.unlabelled),
            f"  warmup: {guess.warmup} # windows to collect before the first fit",
        ],
    ]
    if guess.lists_feeds:
        feeds = (line for feed in guess.feeds for line in _feed(feed, name))
        sections.append(["labels: # if feeds disagree, the one listed first wins", *feeds])
    if guess.task == "multiclass":
        sections.append(
            ["training:", "  engine: local # or pyspark; xgboost4j cannot warm-start multiclass"]
        )
    if guess.streams:
        streams = (line for stream in guess.streams for line in _stream(stream, guess))
        sections.append(["streams:", *streams])
    if guess.entities:
        sections.append(
            [
                "activity:",
                "  lag: 1s # a payment sees only the events that are at least this old",
                *["  aggregates: # each is a feature, which rules can also read"]
                * bool(guess.aggregates),
                *map(_aggregate, guess.aggregates),
            ]
        )
    return "\n\n".join("\n".join(section) for section in sections) + "\n"


def _topics(guess: Guess, name: str) -> list[str]:
    envelopes, lines = {"envelope": guess.sample.envelope}, []
    if not guess.feeds:
        lines = [
            "  # label_topic: chargebacks # if labels have a topic; then set window.unlabelled too"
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
        **_spelling(feed.own_spelling or Spelling()),
        "envelope": None if feed.sample.envelope == "none" else feed.sample.envelope,
    }
    return [
        f"  - name: {as_yaml(name)}",
        *(f"    {key}: {as_yaml(value)}" for key, value in fields.items() if value),
        *[f"    values: {_mapping(feed.meanings)}"] * bool(feed.meanings),
    ]


def _stream(stream: StreamGuess, guess: Guess) -> list[str]:
    zone = stream.zone.name
    fields = {
        "topic": f"{plain_name(guess.sample)}-{stream.name}",
        "id": stream.id,
        "payment": stream.payment,
        "outcome_observed": stream.outcome.test if stream.outcome else None,
        **_spelling(stream.time.spelling),
        "time_zone": None if zone == guess.time_zone else zone,
        "envelope": None if stream.sample.envelope == "none" else stream.sample.envelope,
    }
    return [
        f"  - name: {as_yaml(stream.name)}",
        f"    time: {_name_or_names(stream.zone.time_fields(stream.time))}",
        *(f"    {key}: {as_yaml(value)}" for key, value in fields.items() if value),
        *[f"    entities: {_keys(stream.entities)}"] * bool(stream.entities),
    ]


def _aggregate(aggregate: ProposedAggregate) -> str:
    fields = {
        "name": aggregate.name,
        "stream": aggregate.stream and as_yaml(aggregate.stream),
        "by": _list(aggregate.by),
        "where": aggregate.where and as_yaml(aggregate.where),
        "op": aggregate.op,
        "over": aggregate.over,
    }
    return "    - {" + ", ".join(f"{key}: {text}" for key, text in fields.items() if text) + "}"


def _entity(name: str, guess: Guess) -> str:
    if name in guess.roles:
        return _keys({role: guess.entities[role] for role in guess.roles[name]})
    return _list([guess.entities[name]])


def _schema(guess: Guess) -> list[str]:
    only = guess.feeds[0] if guess.feeds and not guess.lists_feeds else None
    fields = {
        "id": guess.id,
        **_spelling(guess.spelling),
        "time_zone": guess.time_zone,
        "label": guess.label,
        "label_time": guess.label_time,
        "label_id": only.id if only and only.id != guess.id else None,
        "label_default": "1" if only and not only.field else None,
        "amount": guess.amount,
        "currency": guess.currency,
        "minor_units": "true" if guess.minor_units else None,
        "outcome_observed": guess.outcome.test if guess.outcome else None,
        "incumbent_score": guess.incumbent_score,
    }
    lists = {
        "classes": guess.classes,
        "categorical": guess.categorical,
        "placeholders": guess.placeholders,
    }
    rates = {code: repr(rate) for code, rate in guess.rates.items()}
    mappings = {"label_values": guess.meanings, "rates": rates, "derived": guess.derived}
    return [
        f"time: {_name_or_names(guess.time)}",
        *(f"{key}: {as_yaml(name)}" for key, name in fields.items() if name),
        *(f"{key}: {_mapping(found)}" for key, found in mappings.items() if found),
        "features: # in the model's column order",
        *(f"  - {as_yaml(name)}" for name in guess.features),
        *(
            f"  # - {as_yaml(name)} # {' '.join(why.split())}"
            for name, why in guess.left_out.items()
        ),
        *(f"{key}: {_list(names)}" for key, names in lists.items() if names),
        *["entities: # each key's recent activity gives features, used if they help"]
        * bool(guess.entities),
        *(f"  {as_yaml(name)}: {_entity(name, guess)}" for name in guess.entity_roles),
    ]


def _spelling(spelling: Spelling) -> dict[str, str | None]:
    return {
        "time_unit": spelling.unit,
        "time_origin": spelling.origin,
        "time_format": spelling.pattern,
    }


def _name_or_names(names: Sequence[str]) -> str:
    return _list(names) if len(names) > 1 else as_yaml(names[0])


def _list(names: Sequence[str]) -> str:
    return f"[{', '.join(map(as_yaml, names))}]"


def _keys(fields: dict[str, str]) -> str:
    pairs = (f"{as_yaml(name)}: {_list([field])}" for name, field in fields.items())
    return "{" + ", ".join(pairs) + "}"


def _mapping(found: dict[str, str]) -> str:
    return (
        "{" + ", ".join(f"{as_yaml(key)}: {as_yaml(value)}" for key, value in found.items()) + "}"
    )


def as_yaml(name: str) -> str:
    """A name as YAML on one line, quoted unless it is a plain word."""
    if re.fullmatch(r"\w[\w.-]*", name):
        return name
    style = "'" if '"' in name and name.isprintable() else '"'
    return yaml.safe_dump(name, default_style=style, allow_unicode=True, width=sys.maxsize).strip()
