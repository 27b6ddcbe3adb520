"""The `backtest` command's work: a file through several policies, side by side."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from connectors.errors import DataFileError
from connectors.progress import progress_bar
from streamtrain.backtest.replay import Landed, replay
from streamtrain.backtest.results import BacktestResult, scores_in_file_order, summarise
from streamtrain.boosting.engines.selection import open_engine
from streamtrain.config.settings import Config, EngineName, PolicyName
from streamtrain.labels.advice import fraud_reports
from streamtrain.learning.policy import Policy
from streamtrain.records.files.reader import RecordFile


@dataclass(frozen=True)
class Backtest:
    result: BacktestResult
    scores: pa.Table


def run_backtest(
    records: RecordFile,
    config: Config,
    names: Sequence[PolicyName] = (),
    engine_name: EngineName | None = None,
) -> Backtest:
    engine_name = engine_name or config.training.engine or "local"
    # What production was served says nothing about a policy on trial.
    config = replace(config, schema=replace(config.schema, served_score=None))
    policies = [
        Policy.of(replace(config, training=replace(config.training, policy=name)))
        for name in dict.fromkeys(names or [config.training.policy])
    ]
    for policy in policies:
        policy.check_engine(engine_name)
    rows = pa.concat_tables(records.tables())
    if not rows.num_rows:
        raise DataFileError(f"{records.file.path} has no valid row")
    landed = Landed.of(rows, config)
    del rows
    results, scores = [], {}
    with (
        tempfile.TemporaryDirectory(prefix="streamtrain-") as scratch,
        open_engine(engine_name, max(p.workers for p in policies), config, Path(scratch)) as engine,
        progress_bar() as progress,
    ):
        for policy in policies:
            name = policy.config.training.policy
            task = progress.add_task(f"Replaying {name}", total=len(landed.windows))
            run = replay(landed, policy, engine, partial(progress.advance, task))
            results.append(summarise(run, landed))
            column = f"score_{name}" if len(policies) > 1 else "score"
            scores[column] = scores_in_file_order(run, landed, records.rows)
    result = BacktestResult(
        name=config.name,
        task=config.task,
        engine=engine_name,
        review_share=config.monitoring.review_share,
        rows=records.rows,
        rejected=records.rejected,
        rejections=records.first_rejections,
        policies=results,
        fraud_reports=fraud_reports(landed.fraud_delays, config),
    )
    return Backtest(result, pa.table(scores))
