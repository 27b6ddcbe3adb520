"""Writes a guess out as a commented config."""

import re
import sys

import yaml

from streamtrain.scaffold.guess import Guess


def render_config(guess: Guess) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", guess.sample.file.path.name.split(".")[0]).strip("-")
    name = _text(name or "model")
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
            "  # label_topic: chargebacks # if labels come apart; then set window.unlabelled too",
        ],
        ["schema:", *(f"  {line}" for line in _schema(guess))],
        [
            "window:",
            f"  size: {guess.size} # a version is trained for each window",
            *_delays(guess),
            f"  warmup: {guess.warmup} # matured windows before the first fit",
        ],
    ]
    if guess.task == "multiclass":
        sections.append(
            ["training:", "  engine: local # or pyspark; xgboost4j cannot warm-start multiclass"]
        )
    return "\n\n".join("\n".join(section) for section in sections) + "\n"


def _delays(guess: Guess) -> list[str]:
    if guess.label_delay is None:
        return ["  label_delay: 0s # set this to how long labels take, or a backtest will flatter"]
    lines = [f"  label_delay: {guess.label_delay} # the wait for labels, by the file's times"]
    if guess.label_horizon:
        lines.append(
            f"  label_horizon: {guess.label_horizon} # later frauds are learned until then"
        )
    if guess.has_only_frauds:
        lines.append("  unlabelled: negative # only frauds have a label")
    return lines


def _schema(guess: Guess) -> list[str]:
    fields = {
        "id": guess.id,
        "time": guess.time,
        "time_unit": guess.time_unit,
        "time_format": guess.sample.time_format,
        "label": guess.label,
        "label_time": guess.label_time,
    }
    lists = {"classes": guess.classes, "categorical": guess.categorical}
    return [
        *(f"{key}: {_text(name)}" for key, name in fields.items() if name),
        "features: # in the model's column order",
        *(f"  - {_text(name)}" for name in guess.features),
        *(f"  # - {_text(name)} # {reason}" for name, reason in guess.left_out.items()),
        *(f"{key}: [{', '.join(map(_text, names))}]" for key, names in lists.items() if names),
    ]


def _text(name: str) -> str:
    """A name as YAML on one line, quoted unless it is a plain word."""
    if re.fullmatch(r"\w[\w-]*", name):
        return name
    return yaml.safe_dump(name, default_style='"', allow_unicode=True, width=sys.maxsize).strip()
