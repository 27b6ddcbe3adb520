"""The `backtest` command's work: a file through several policies, side by side."""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path
from typing import get_args

import msgspec
import numpy as np
import pyarrow as pa

from connectors.errors import DataFileError, UsageError
from streamtrain.backtest.contenders import differences, on_common_rows, replay_all
from streamtrain.backtest.fixed import FixedModel
from streamtrain.backtest.outlook import fraud_chances
from streamtrain.backtest.replay import NO_CONTROLS, Landed
from streamtrain.backtest.report.verdicts import recommendation
from streamtrain.backtest.results import (
    BacktestResult,
    beside_the_incumbent,
    rule_results,
    summarise,
    surges_of,
)
from streamtrain.backtest.scores import score_table
from streamtrain.boosting.engines.selection import open_engine
from streamtrain.config.settings import Config, EngineName, PolicyName
from streamtrain.config.types import written
from streamtrain.decisions.rule_files import read_rules, refuse_misreadings
from streamtrain.errors import suggestion
from streamtrain.labels.advice import fraud_reports
from streamtrain.labels.files import LabelCounts, LabelFiles, no_labels
from streamtrain.labels.rules import most_weight
from streamtrain.learning.policy import Policy
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.files.streams import FollowerCheck, stream_tables
from streamtrain.records.keys import id_keys
from streamtrain.records.parser import time_reader
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import label_schema_of, stream_schema_of
from streamtrain.records.tables import as_stream_events, labels
from streamtrain.records.times import DAY, EARLIEST, NEVER, iso
from streamtrain.store.commits.controls import Controls, RuleSet
from streamtrain.store.events import outcome_reports


@dataclass(frozen=True)
class Backtest:
    """What `run_backtest` returns.

    >>> from streamtrain import load_config, run_backtest
    >>> backtest = run_backtest("payments.csv", load_config("config.yaml"), "disputes.csv")
    >>> backtest.scores.column_names
    ['score', 'id', 'time', 'label', 'version']
    """

    result: BacktestResult
    """The figures, as `backtest --json` prints them."""
    scores: pa.Table
    """One row for each of the file's, as `backtest --scores` writes it."""


def run_backtest(
    records: RecordFile,
    config: Config,
    names: Sequence[PolicyName] = (),
    engine_name: EngineName | None = None,
    models: Sequence[Path] = (),
    missing: float | None = None,
    others: Mapping[str, Config] | None = None,
    trained_until: str | None = None,
    rules_path: Path | None = None,
) -> Backtest:
    """`others` are further contenders by name, such as the config with another value of a key.

    With `trained_until`, only later rows are measured, which none of `models` has seen.
    """
    if trained_until and not models:
        raise UsageError("--trained-until is about your own model: pass that too, with --model")
    seen_until = _end_of(trained_until, config) if trained_until else EARLIEST
    engine_name, known = engine_name or config.training.engine or "local", get_args(PolicyName)
    if unknown := [name for name in names if name not in known]:
        raise UsageError(f"--policy: no such policy; {suggestion(unknown[0], known)}")
    configs: dict[str, Config] = {
        name: replace(config, training=replace(config.training, policy=name))
        for name in names or [config.training.policy]
    }
    for name, other in (others or {}).items():
        if (other.task, other.schema.classes, other.schema.label) != (
            config.task,
            config.schema.classes,
            config.schema.label,
        ):
            raise UsageError(f"{name} has another task or label, so it cannot be compared")
        configs[unused_name(name, configs)] = other
    controls = dict.fromkeys(configs, NO_CONTROLS)
    rules = read_rules(rules_path, config) if rules_path else ()
    with_rules = unused_name("rules", configs)
    if rules_path:
        configs[with_rules] = next(iter(configs.values()))
        controls[with_rules] = Controls(rule_sets=(RuleSet(EARLIEST, rules),))
    policies = {name: Policy.of(_without_served_scores(own)) for name, own in configs.items()}
    for policy in policies.values():
        policy.check_engine(engine_name)
    fixed: list[FixedModel] = []
    for path in models:
        name = unused_name(path.stem, [*policies, *(model.name for model in fixed)])
        fixed.append(FixedModel.of(name, path, records, missing))

    kept = controls.get(with_rules, NO_CONTROLS).kept_fields(())
    parsed = _ParsedFiles(records, [name for name, _ in kept])
    entered = {
        name: (parsed.landed(policy.config), policy, controls[name])
        for name, policy in policies.items()
    }
    if rules:
        rows = pa.concat_tables(entered[with_rules][0].windows.values())
        refuse_misreadings(rules, rows, Schema.of(config))
    workers = max(policy.workers for policy in policies.values())
    with (
        tempfile.TemporaryDirectory(prefix="streamtrain-") as scratch,
        open_engine(engine_name, workers, config, Path(scratch)) as engine,
    ):
        contenders = replay_all(entered, engine)
    first = next(iter(contenders.values()))
    contenders |= {model.name: model.beside(first, records, seen_until) for model in fixed}
    common = on_common_rows(contenders, records.rows)
    chances = fraud_chances(((each.run, each.landed) for each in common.values()), records.rows)
    results = {
        name: summarise(name, each.run, each.landed, chances) for name, each in common.items()
    }
    first_name, *later = results
    pairs = [(name, first_name) for name in later]
    pairs += ((model.name, name) for model in fixed[:1] for name in policies if name != first_name)
    if rules_path and not config.decision.costs:
        # Rules change actions and not scores, so only money can judge them.
        pairs = [pair for pair in pairs if with_rules not in pair]
    qualities = {name: each.quality for name, each in results.items()}
    result = BacktestResult(
        name=config.name,
        task=config.task,
        engine=engine_name,
        review_share=config.monitoring.review_share,
        rows=records.rows,
        rejected=records.rejected,
        rejections=records.first_rejections,
        policies=list(results.values()),
        fraud_reports=fraud_reports(first.landed.fraud_delays, config),
        labels=parsed.label_counts,
        models=[model.name for model in fixed],
        has_only_frauds=config.task == "binary" and all(map(np.all, first.landed.truth.values())),
        differences=list(differences(common, qualities, pairs, records.rows, chances)),
        label_delay=written(config.window.label_delay),
        has_label_times=first.landed.has_label_times,
        trained_until=iso(seen_until) if trained_until else None,
        surges=surges_of(first.run, first.landed),
        rules=rule_results(rules, common[with_rules].run, first.landed) if rules else [],
        has_costs=bool(config.decision.costs),
        incumbent=beside_the_incumbent(first.run, first.landed),
    )
    result = msgspec.structs.replace(result, recommendation=recommendation(result))
    return Backtest(
        result,
        score_table(contenders | {model.name: common[model.name] for model in fixed}, records.rows),
    )


def _end_of(given: str, config: Config) -> int:
    """A date alone stands for all of that day."""
    try:
        instant = time_reader(Schema.of(config), NEVER)(given)
    except ValueError as error:
        raise UsageError(f'--trained-until: "{given}" {error}') from None
    is_a_date = ":" not in given and not given.strip().isdecimal() and instant % DAY == 0
    return instant + (DAY - 1) * is_a_date


def unused_name(name: str, taken: Collection[str]) -> str:
    return next(
        n for n in chain([name], (f"{name}_{number}" for number in count(2))) if n not in taken
    )


class _ParsedFiles:
    """Parses the file once for each way of reading it, which most contenders share."""

    def __init__(self, records: RecordFile, kept_fields: Sequence[str]) -> None:
        self._records = records
        self._kept_fields = kept_fields
        records.schema = records.schema.keeping(kept_fields)
        self._landed: dict[object, Landed] = {}
        self.label_counts: LabelCounts | None = None

    def landed(self, config: Config) -> Landed:
        given = self._records
        schema = msgspec.structs.replace(Schema.of(config), envelope=given.schema.envelope)
        schema = schema.keeping(self._kept_fields)
        key = (schema, config.window.size, config.window.unlabelled, most_weight(config))
        if key not in self._landed:
            if self._landed:
                reports = tuple(
                    replace(f, schema=_for_feed(schema, f.schema)) for f in given.labels
                )
                streams = {stream.name: stream for stream in schema.streams}
                events = tuple(
                    replace(file, schema=stream_schema_of(schema, streams[file.schema.stream.name]))
                    for file in given.events
                    if file.schema.stream and file.schema.stream.name in streams
                )
                given = replace(given, schema=schema, labels=reports, events=events)
            self._landed[key], counts = _land(given, config)
            self.label_counts = self.label_counts or counts
        return self._landed[key]


def _for_feed(schema: Schema, first: Schema) -> Schema:
    """A file of labels as another config reads it, if that has a feed of the same name."""
    [theirs] = first.feeds
    own = next((feed for feed in schema.feeds if feed.name == theirs.name), theirs)
    return label_schema_of(schema, msgspec.structs.replace(own, envelope=theirs.envelope))


def _land(records: RecordFile, config: Config) -> tuple[Landed, LabelCounts | None]:
    feed = LabelFiles(records.labels, config) if records.labels else None
    rows = pa.concat_tables(records.tables())
    if not rows.num_rows:
        raise DataFileError(f"{records.file} has no valid row")
    if feed:
        feed.meet(rows)
    elif np.isnan(labels(rows)).all():
        raise no_labels(records)
    reports, check = [feed.reports()] if feed else [], FollowerCheck(records)
    parts: dict[str, list[pa.Table]] = {}
    for name, own in stream_tables(records):
        check.note(name, own)
        parts.setdefault(name, []).append(as_stream_events(own))
        reports += filter(len, [outcome_reports(own)])
    check.check(id_keys(rows))
    events = {name: pa.concat_tables(own) for name, own in parts.items()}
    landed = Landed.of(rows, config, pa.concat_tables(reports) if reports else None, events)
    return landed, feed.counts() if feed else None


def _without_served_scores(config: Config) -> Config:
    """What production was served says nothing about a policy on trial."""
    kafka = replace(config.kafka, decision_topic=None) if config.kafka else None
    return replace(config, schema=replace(config.schema, served_score=None), kafka=kafka)
