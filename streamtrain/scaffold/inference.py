"""All that `init` does: it samples files, guesses a config, and tries that on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from connectors.errors import UsageError
from streamtrain.config.loading import config_of, parse_yaml
from streamtrain.errors import ConfigError
from streamtrain.records.files.options import FileOptions
from streamtrain.records.schema import Schema
from streamtrain.scaffold.checking import check_files
from streamtrain.scaffold.guess import guess_config
from streamtrain.scaffold.hints import Hints
from streamtrain.scaffold.sample import read_sample
from streamtrain.scaffold.template import render_config

NamedPaths = Sequence[tuple[str | None, Path]]


@dataclass(frozen=True)
class Inferred:
    config: str
    notes: list[str]
    rules: str | None


def infer(
    path: Path,
    labels: NamedPaths,
    events: NamedPaths,
    options: FileOptions,
    hints: Hints,
    with_rules: bool,
) -> Inferred:
    reports = [(name, read_sample(file, options, options.label_envelope)) for name, file in labels]
    streams = [(name, read_sample(file, options)) for name, file in events]
    guess = guess_config(read_sample(path, options, options.envelope), hints, reports, streams)
    text = render_config(guess)
    try:
        config = config_of(parse_yaml(text, "the inferred config"), Path.cwd())
    except ConfigError as error:
        raise UsageError(
            f"the config inferred from {path} is not valid: rename the column that is named below"
            f"\n{error}"
        ) from None
    of_feeds = [(feed.name or None, feed.sample.file) for feed in guess.feeds]
    of_streams = [(stream.name, stream.sample.file) for stream in guess.streams]
    records = options.records(guess.sample.file, Schema.of(config), of_feeds, events=of_streams)
    notes = [*guess.notes, *check_files(records)]
    if not with_rules:
        return Inferred(text, notes, None)
    # Only those who ask for rules should pay for this import.
    from streamtrain.scaffold.starter_rules import starter_rules

    return Inferred(text, notes, starter_rules(guess, config, records))
