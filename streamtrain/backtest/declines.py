"""Simulates declining: a flagged payment never gets its label, unless it is let through."""

import msgspec
import numpy as np
import pyarrow as pa

from streamtrain.config.settings import Config
from streamtrain.decisions.actions import BLOCK, UNDECIDED, Actions
from streamtrain.decisions.contract import actions_of
from streamtrain.decisions.costs import Flags, at_stake
from streamtrain.decisions.scoring import Scored
from streamtrain.labels.rules import LabelRules
from streamtrain.labels.standing import Labels
from streamtrain.labels.weights import weighed
from streamtrain.records.keys import hash_text
from streamtrain.records.outcome_sources import REPORTED_OUTCOME
from streamtrain.records.tables import labels, with_column
from streamtrain.store.commits.controls import Controls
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
    return config.decision.let_through is not None and not config.reads_outcomes


def can_block(controls: Controls) -> bool:
    return bool(controls.listings) or any(r.then == "block" and not r.trial for r in controls.rules)


def secret_of(config: Config) -> bytes:
    """The key of a backtest's hashes, which must be the same in every run."""
    return hash_text(f"secret {config.training.seed}").to_bytes(8)


def final_actions(scored: Scored, secret: bytes) -> Actions:
    if not (scored.decision.is_set or scored.rulings):
        return np.full(len(scored.scores), UNDECIDED, np.int8)
    actions = actions_of(scored.decisions(secret))
    return np.where(np.isnan(scored.scores), np.int8(UNDECIDED), actions)


def with_declines(rows: pa.Table, scored: Scored, config: Config) -> tuple[pa.Table, Flags]:
    """What a list or a rule blocks always loses its label, and what the model does if simulated."""
    is_declined = scored.is_ruled_out & ~np.isnan(scored.scores)
    if simulates_declines(config):
        rulings = scored.decisions(secret_of(config))
        is_declined = (actions_of(rulings) == BLOCK) & ~np.isnan(scored.scores)
        chances = np.array([ruling.pass_chance for ruling in rulings], np.float32)
        rows = with_column(rows, "pass_chance", chances)
    rows = with_column(rows, "label", np.where(is_declined, np.float32("nan"), labels(rows)))
    rows = with_column(rows, "observed", np.asarray(rows["observed"]) & ~is_declined)
    sources = np.where(is_declined, np.uint8(REPORTED_OUTCOME), rows["outcome_source"])
    rows = with_column(rows, "outcome_source", sources)
    return weighed(rows, LabelRules.of(config)), is_declined


def count_declines(rows: pa.Table, truth: Labels, estimated: Quality) -> Declines:
    has_passed = np.asarray(rows["observed"])
    by_chance = has_passed & (np.asarray(rows["pass_chance"]) < 1)
    frauds = by_chance & (truth == 1)
    amount = float(at_stake(rows["amount"])[frauds].sum())
    return Declines(
        int((~has_passed).sum()), int(by_chance.sum()), int(frauds.sum()), amount, estimated
    )
