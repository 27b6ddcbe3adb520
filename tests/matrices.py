"""Training rows on which a missing value and a category each carry signal."""

import math

import numpy as np

from streamtrain.boosting.rows import TrainingRows


def training_rows(seed, count=2000):
    random = np.random.default_rng(seed)
    numbers = random.normal(size=(count, 3))
    category = random.integers(8, size=count)
    is_missing = random.random(count) < 0.2
    margin = numbers[:, 0] + 2 * is_missing + 2 * np.isin(category, (1, 4, 6)) - 2.5
    numbers[is_missing, 1] = np.nan
    return TrainingRows(
        features=np.column_stack([numbers, category]).astype(np.float32),
        labels=(random.random(count) < 1 / (1 + np.exp(-margin))).astype(np.float32),
        weights=np.ones(count, np.float32),
        feature_types=("q", "q", "q", "c"),
    )


def as_frame(spark, rows):
    """With NULL for a missing value, as Spark users have it."""
    features = [[None if math.isnan(v) else v for v in row] for row in rows.features.tolist()]
    pairs = list(zip(features, rows.labels.tolist(), strict=True))
    return spark.createDataFrame(pairs, "features array<float>, label float").cache()
