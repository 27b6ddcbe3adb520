"""Simulates declining: a flagged payment never gets its label, unless it is let through."""

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamtrain.boosting.model import Scores
from streamtrain.config.settings import Config
from streamtrain.labels.rules import Labels
from streamtrain.learning.decisions import at_stake, let_through, pass_chances, would_flag
from streamtrain.records.tables import labels, with_column
from streamtrain.store.commits.measurements import Quality


class Declines(msgspec.Struct, frozen=True):
    declined: int
    let_through: int
    frauds_let_through: int
    fraud_amount_let_through: float
    estimated: Quality
    """From the labels that are left, weighted, as the trainer would have seen it."""


def simulates_declines(config: Config) -> bool:
    """A file that says which outcomes were seen has been through a real decision already."""
    return config.decision.let_through is not None and not config.schema.outcome_observed


def with_declines(
    rows: pa.Table, scores: Scores, thresholds: Any, config: Config, secret: bytes
) -> pa.Table:
    decision, amounts = config.decision, np.asarray(rows["amount"])
    chances = pass_chances(decision, would_flag(decision, scores, amounts, thresholds), amounts)
    flagged, chances = let_through(chances, rows["id"].to_pylist(), secret)
    rows = with_column(rows, "label", np.where(flagged, np.float32("nan"), labels(rows)))
    return with_column(
        with_column(rows, "observed", ~flagged), "pass_chance", chances.astype(np.float32)
    )


def count_declines(rows: pa.Table, truth: Labels, estimated: Quality) -> Declines:
    has_passed = np.asarray(rows["observed"])
    by_chance = has_passed & (np.asarray(rows["pass_chance"]) < 1)
    frauds = by_chance & (truth == 1)
    amount = float(at_stake(rows["amount"])[frauds].sum())
    return Declines(
        int((~has_passed).sum()), int(by_chance.sum()), int(frauds.sum()), amount, estimated
    )
