"""Seeded rows of any size, whose label depends on sums and products of the first features."""

import numpy as np


def feature_names(count: int) -> list[str]:
    return [f"f{position}" for position in range(count)]


def matrix_and_labels(rows: int, features: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    matrix = random.standard_normal((rows, features), np.float32)
    margin = matrix[:, :8].sum(axis=1) / 2 + matrix[:, 8] * matrix[:, 9] + matrix[:, 10] ** 2 - 5
    return matrix, (random.random(rows) < 1 / (1 + np.exp(-margin))).astype(np.float32)
