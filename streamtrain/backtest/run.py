"""The `backtest` command's work: a file through several policies, side by side."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
import pyarrow as pa

from connectors.errors import DataFileError, UsageError
from connectors.progress import progress_bar
from streamtrain.backtest.fixed import FixedModel
from streamtrain.backtest.replay import Landed, Replay, replay
from streamtrain.backtest.results import BacktestResult, summarise
from streamtrain.backtest.scores import score_table
from streamtrain.boosting.engines.selection import open_engine
from streamtrain.config.settings import Config, EngineName, PolicyName
from streamtrain.errors import suggestion
from streamtrain.labels.advice import fraud_reports
from streamtrain.labels.feed import LabelCounts, LabelFeed, no_labels
from streamtrain.learning.policy import Policy
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.tables import labels


@dataclass(frozen=True)
class Backtest:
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
) -> Backtest:
    engine_name = engine_name or config.training.engine or "local"
    # What production was served says nothing about a policy on trial.
    config = replace(config, schema=replace(config.schema, served_score=None))
    if unknown := [name for name in names if name not in get_args(PolicyName)]:
        raise UsageError(
            f"--policy: no such policy; {suggestion(unknown[0], get_args(PolicyName))}"
        )
    policies = [
        Policy.of(replace(config, training=replace(config.training, policy=name)))
        for name in dict.fromkeys(names or [config.training.policy])
    ]
    for policy in policies:
        policy.check_engine(engine_name)
    fixed: list[FixedModel] = []
    for path in models:
        taken = [*get_args(PolicyName), *(model.name for model in fixed)]
        fixed.append(FixedModel.of(path, records.schema, missing, taken))
    landed, label_counts = _land(records, config)

    runs: dict[str, Replay] = {}
    with (
        tempfile.TemporaryDirectory(prefix="streamtrain-") as scratch,
        open_engine(engine_name, max(p.workers for p in policies), config, Path(scratch)) as engine,
        progress_bar() as progress,
    ):
        for policy in policies:
            name = policy.config.training.policy
            task = progress.add_task(f"Replaying {name}", total=len(landed.windows))
            runs[name] = replay(landed, policy, engine, partial(progress.advance, task))
    first = next(iter(runs.values()))
    runs |= {model.name: model.beside(first, landed, records) for model in fixed}
    result = BacktestResult(
        name=config.name,
        task=config.task,
        engine=engine_name,
        review_share=config.monitoring.review_share,
        rows=records.rows,
        rejected=records.rejected,
        rejections=records.first_rejections,
        policies=[summarise(name, run, landed) for name, run in runs.items()],
        fraud_reports=fraud_reports(landed.fraud_delays, config),
        labels=label_counts,
        models=[model.name for model in fixed],
        has_only_frauds=config.task == "binary" and all(map(np.all, landed.truth.values())),
    )
    return Backtest(result, score_table(runs, landed, records.rows))


def _land(records: RecordFile, config: Config) -> tuple[Landed, LabelCounts | None]:
    feed = LabelFeed(records.labels, config) if records.labels else None
    rows = pa.concat_tables(records.tables())
    if not rows.num_rows:
        raise DataFileError(f"{records.file} has no valid row")
    if feed:
        feed.meet(rows)
        return Landed.of(rows, config, feed.reports()), feed.counts()
    if np.isnan(labels(rows)).all():
        raise no_labels(records)
    return Landed.of(rows, config), None
