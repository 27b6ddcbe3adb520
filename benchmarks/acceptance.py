"""Two checks on handbook: a published result, and a registered model that the stream continues.

python -m benchmarks.acceptance DATA_FOLDER
"""

import sys
import tempfile
import threading
from itertools import chain
from pathlib import Path

import pandas as pd
from pyspark.sql import SparkSession
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.freshness import Handbook
from benchmarks.results import write_config
from benchmarks.stores import window_commits
from benchmarks.trainers import send_records
from connectors.kafka.broker import embedded_broker
from connectors.ports import free_port
from connectors.spark.session import borrowed_session
from streamtrain import XGBoostClassifier
from streamtrain.batch.fit import FitRequest, run_fit
from streamtrain.config.loading import load_config
from streamtrain.records.files.formats import DataFile
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.schema import Schema
from streamtrain.store.backends import open_store
from streamtrain.store.logs import StoreLogs
from streamtrain.trainer.loop import Trainer

REGISTERED_DAYS = 60


def published(spark: SparkSession, rows: pd.DataFrame, features: list[str]) -> None:
    """The handbook reports an AUC of 0.862 and an average precision of 0.639."""
    day = (rows.event_time - pd.Timestamp("2018-07-25", tz="UTC")).dt.days
    frauds = rows[(rows.TX_FRAUD == 1) & (day >= 0)]
    train = rows[day.between(0, 6)]
    test = pd.concat(
        rows[
            (day == today)
            & ~rows.CUSTOMER_ID.isin(frauds.CUSTOMER_ID[day[frauds.index] <= today - 8])
        ]
        for today in range(14, 21)
    )
    train, test = (spark.createDataFrame(part[[*features, "TX_FRAUD"]]) for part in (train, test))
    given = {"engine": "local", "tree_method": "exact", "base_score": 0.5, "label_col": "TX_FRAUD"}
    scored = XGBoostClassifier(given, features_col=features).fit(train).transform(test).collect()
    pair = ([row.TX_FRAUD for row in scored], [row.probability[1] for row in scored])
    auc, precision = roc_auc_score(*pair), average_precision_score(*pair)
    print(f"Published split: AUC {auc:.4f}, average precision {precision:.4f}")


def registered(
    spark: SparkSession, rows: pd.DataFrame, book: Handbook, folder: Path, broker: str
) -> None:
    given = {section: book.settings[section] for section in ("schema", "window")}
    kafka = {"bootstrap_servers": broker, "topic": folder.name}
    config = load_config(write_config(folder, kafka=kafka, **given), {})
    path = folder / "history.parquet"
    early = rows[rows.event_time < pd.Timestamp(book.starts[REGISTERED_DAYS], unit="s", tz="UTC")]
    early.to_parquet(path)
    big = load_config(folder / "config.yaml", {"STREAMTRAIN_TRAINING__COLD__NUM_ROUND": "300"})
    run_fit(FitRequest(RecordFile(DataFile(path), Schema.of(big)), register=True), big)
    send_records(config, chain(*book.labelled_days))
    Trainer(config, StoreLogs(open_store(config.store))).run(spark, threading.Event(), once=True)

    commits = [commit for _, commit in window_commits(open_store(config.store))]
    until = pd.Timestamp(commits[-1].plan.window.end, unit="us", tz="UTC")
    assert len(early) + sum(c.counts.rows for c in commits) == (rows.event_time < until).sum()
    assert commits[0].version.fit.kept_rounds == 300
    cold = next(c.version for c in commits if c.version.fit.mode == "cold" and c.version.promoted)
    print(f"No row was taken twice. The first cold fit is version {cold.number}: {cold.comparison}")
    for title, numbers in {
        "before": range(1, cold.number),
        "from": range(cold.number, cold.number + 10),
    }.items():
        found = [c.quality for c in commits if c.scored_by and c.scored_by[-1] in numbers]
        means = pd.DataFrame(
            {"AUC": q.auc, "average precision": q.average_precision} for q in found
        ).mean()
        print(f"{len(found)} windows scored by the versions {title} it: {means.round(4).to_dict()}")


if __name__ == "__main__":
    data = Path(sys.argv[1])
    handbook, table = Handbook(data), pd.read_parquet(data / "handbook.parquet")
    with (
        tempfile.TemporaryDirectory() as scratch,
        embedded_broker(Path(scratch, "kafka"), free_port()) as kafka,
        borrowed_session(2, log_file=Path(scratch, "spark.log")) as session,
    ):
        published(session, table, handbook.settings["schema"]["features"])
        registered(session, table, handbook, Path(scratch, "registered"), kafka.address)
