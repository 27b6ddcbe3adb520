"""Finds, in one Spark action, all that must be known of a DataFrame before a fit."""

from dataclasses import dataclass

import msgspec
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from streamtrain.boosting.engines.frames import rdd_of
from streamtrain.errors import FitError
from streamtrain.ml.layout import Layout


@dataclass(frozen=True)
class DatasetStats:
    rows: int
    width: int
    label_range: tuple[float, float]
    whole_labels: bool
    groups: int | None
    balanced_over: int
    categories: list[set[str]]
    fingerprint: str
    """A checksum that differs for any other rows, if one was asked for."""

    def coded(self, layout: Layout, cold: bool) -> Layout:
        fields = zip(layout.categories.items(), self.categories, strict=True)
        codes = {name: known.learning(name, present, cold) for (name, known), present in fields}
        return msgspec.structs.replace(layout, categories=codes)


def collect_stats(frame: DataFrame, workers: int, with_fingerprint: bool) -> DatasetStats:
    columns = frame.columns
    texts = [name for name in columns if name.startswith("text")]
    numbers = [name for name in ("label", "weight", "margin") if name in columns]
    figures = [
        "count(*) AS rows",
        "min(size(features)) AS narrowest",
        "max(size(features)) AS widest",
        "min(label) AS lowest",
        "max(label) AS highest",
        "every(label = floor(label)) AS whole",
        "min(weight) AS lightest" if "weight" in columns else "0 AS lightest",
        "approx_count_distinct(`group`) AS groups" if "group" in columns else "NULL AS groups",
        f"array({', '.join(f'count_if(part = {n})' for n in range(workers))}) AS shares",
        *(f"count_if(isnull(nanvl({name} * 0, NULL))) AS bad_{name}" for name in numbers),
        *(f"collect_set({name}) AS {name}" for name in texts),
        "sum(CAST(checksum AS decimal(38, 0))) AS checksum",
    ]
    checksum: Column = sql.xxhash64(*columns) if with_fingerprint else sql.lit(0)
    marked = frame.select("*", sql.spark_partition_id().alias("part"), checksum.alias("checksum"))
    [found] = marked.selectExpr(*figures).collect()
    if not found.rows:
        raise FitError("the data has no rows to fit")
    if found.narrowest != found.widest or found.widest < 1:
        raise FitError("rows differ in their number of features: give missing ones as NaN")
    for name in numbers:
        if bad := found[f"bad_{name}"]:
            raise FitError(f"{bad} rows have no finite {name}: filter them out")
    if found.lightest < 0:
        raise FitError("some rows have a negative weight: filter them out")
    is_balanced = sum(found.shares) == found.rows and 2 * min(found.shares) >= max(found.shares)
    return DatasetStats(
        rows=found.rows,
        width=found.widest,
        label_range=(found.lowest, found.highest),
        whole_labels=found.whole,
        groups=found.groups,
        balanced_over=workers if is_balanced and rdd_of(frame).getNumPartitions() == workers else 0,
        categories=[set(found[name]) for name in texts],
        fingerprint=f"{found.rows} {found.checksum}",
    )
