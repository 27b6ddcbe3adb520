"""Checks a DataFrame and lays it out for a distributed fit that repeats bit for bit."""

from dataclasses import dataclass
from typing import Self

import structlog
import xgboost
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from streamtrain.errors import FitError
from streamtrain.ml.columns import booster_output

_CONTENT = ("features", "label", "weight")

log = structlog.get_logger()


@dataclass(frozen=True)
class TrainingSet:
    frame: DataFrame
    """Has the columns features, label and weight."""
    workers: int
    width: int
    label_range: tuple[float, float]
    whole_labels: bool
    fingerprint: str
    """Differs for any other rows."""

    @classmethod
    def of(
        cls, data: DataFrame, features: Column, label: Column, weight: Column, workers: int
    ) -> Self:
        frame = data.select(
            features.alias("features"),
            label.cast("float").alias("label"),
            weight.cast("float").alias("weight"),
        )
        # One action finds all that must be known before the fit.
        [found] = frame.selectExpr(
            "count(*) AS rows",
            "min(size(features)) AS narrowest",
            "max(size(features)) AS widest",
            "min(label) AS lowest",
            "max(label) AS highest",
            "every(label = floor(label)) AS whole",
            "count_if(isnull(nanvl(label * 0, NULL))) AS bad_labels",
            "count_if(isnull(nanvl(weight * 0, NULL)) OR weight < 0) AS bad_weights",
            f"size(collect_set(pmod(hash({', '.join(_CONTENT)}), {workers}))) AS busy_workers",
            f"sum(CAST(xxhash64({', '.join(_CONTENT)}) AS decimal(38, 0))) AS checksum",
        ).collect()
        if not found.rows:
            raise FitError("the data has no rows to fit")
        if found.narrowest != found.widest or found.widest < 1:
            raise FitError("rows differ in their number of features: give missing ones as NaN")
        if found.bad_labels:
            raise FitError(f"{found.bad_labels} rows have no finite label: filter them out")
        if found.bad_weights:
            raise FitError(f"{found.bad_weights} rows have no finite weight of 0 or more: give one")
        if found.busy_workers < workers:
            log.warning("too few distinct rows to give each worker one; fitting on one worker")
            workers = 1
        fingerprint = f"{found.rows} {found.checksum}"
        return cls(
            frame, workers, found.widest, (found.lowest, found.highest), found.whole, fingerprint
        )

    def laid_out(self, start: xgboost.Booster | None) -> DataFrame:
        """One partition for each worker, with `start`'s margins in a `margin` column.

        A row's content picks its worker, and each worker has its rows in the input's order.
        """
        frame = self.frame.withColumn("position", sql.monotonically_increasing_id())
        if start is not None:
            frame = frame.withColumn("margin", booster_output(start, frame.features, "margin")[0])
        return frame.repartition(self.workers, *_CONTENT).sortWithinPartitions("position")
