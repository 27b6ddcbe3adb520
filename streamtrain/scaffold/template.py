"""Writes a guess out as a commented config."""

import re
import sys

import yaml

from streamtrain.scaffold.guess import Guess


def render_config(guess: Guess) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", guess.sample.file.path.name.split(".")[0]).strip("-")
    name = name or "model"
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
        ],
        ["schema:", *(f"  {line}" for line in _schema(guess))],
        [
            "window:",
            f"  size: {guess.size} # a version is trained for each window",
            *_delays(guess),
            *[f"  unlabelled: {guess.unlabelled} # what a record with no label is taken for"]
            * bool(guess.unlabelled),
            f"  warmup: {guess.warmup} # matured windows before the first fit",
        ],
    ]
    if guess.task == "multiclass":
        sections.append(
            ["training:", "  engine: local # or pyspark; xgboost4j cannot warm-start multiclass"]
        )
    return "\n\n".join("\n".join(section) for section in sections) + "\n"


def _topics(guess: Guess, name: str) -> list[str]:
    envelopes = {"envelope": guess.sample, "label_envelope": guess.reports}
    return [
        f"  label_topic: {name}-labels"
        if guess.reports
        else "  # label_topic: chargebacks # if labels come apart; then set window.unlabelled too",
        *(
            f"  {key}: {of.envelope}"
            for key, of in envelopes.items()
            if of and of.envelope != "none"
        ),
    ]


def _delays(guess: Guess) -> list[str]:
    if guess.label_delay is None:
        return ["  label_delay: 0s # set this to how long labels take, or a backtest will flatter"]
    lines = [f"  label_delay: {guess.label_delay} # the wait for labels, by the file's times"]
    if guess.label_horizon:
        lines.append(
            f"  label_horizon: {guess.label_horizon} # later frauds are learned until then"
        )
    return lines


def _schema(guess: Guess) -> list[str]:
    fields = {
        "id": guess.id,
        "time_unit": guess.spelling.unit,
        "time_origin": guess.spelling.origin,
        "time_format": guess.spelling.pattern,
        "label": guess.label,
        "label_time": guess.label_time,
        "label_id": guess.label_id,
        "label_default": guess.label_default and str(guess.label_default),
        "amount": guess.amount,
    }
    lists = {"classes": guess.classes, "categorical": guess.categorical}
    time = ", ".join(map(_text, guess.time))
    return [
        f"time: [{time}]" if len(guess.time) > 1 else f"time: {time}",
        *(f"{key}: {_text(name)}" for key, name in fields.items() if name),
        "features: # in the model's column order",
        *(f"  - {_text(name)}" for name in guess.features),
        *(f"  # - {_text(name)} # {reason}" for name, reason in guess.left_out.items()),
        *(f"{key}: [{', '.join(map(_text, names))}]" for key, names in lists.items() if names),
        *["entities: # their activity gives columns, which are used only while they help"]
        * bool(guess.entities),
        *(f"  {_text(name)}: [{_text(key)}]" for name, key in guess.entities.items()),
    ]


def _text(name: str) -> str:
    """A name as YAML on one line, quoted unless it is a plain word."""
    if re.fullmatch(r"\w[\w.-]*", name):
        return name
    return yaml.safe_dump(name, default_style='"', allow_unicode=True, width=sys.maxsize).strip()
