"""The measurements that the commit log records. None means undefined."""

from typing import Literal

import msgspec


class RowCounts(msgspec.Struct, frozen=True):
    rows: int = 0
    """Landed rows that a step took. The next four are parts of these."""
    duplicate: int = 0
    late: int = 0
    unlabelled: int = 0
    excluded: int = 0
    late_labels: int = 0
    """Labels that changed a row after its window had matured."""
    expired_labels: int = 0
    """Frauds reported past the horizon, or for no record that we have."""
    unmatched_labels: int = 0
    """The expired labels that were for no record that we have."""
    matched_labels: int = 0
    """Labels that an earlier step counted as unmatched, and whose record has landed since."""
    skipped: int = 0
    """Landed rows that no step takes, since they are from before the end of a registered file."""

    @property
    def expired(self) -> int:
        return max(self.expired_labels - self.matched_labels, 0)

    @property
    def landed_kinds(self) -> dict[str, int]:
        kinds = ("duplicate", "late", "unlabelled", "excluded", "skipped")
        return {kind: getattr(self, kind) for kind in kinds}

    @property
    def late_label_outcomes(self) -> dict[str, int]:
        return {"learned": self.late_labels, "expired": self.expired}

    def __add__(self, other: "RowCounts") -> "RowCounts":
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return RowCounts(*(ours + theirs for ours, theirs in pairs))


class Money(msgspec.Struct, frozen=True):
    """The first three are amounts. The losses are by `decision.costs`."""

    fraud_stopped: float
    fraud_missed: float
    good_declined: float
    loss: float
    loss_flagging_nothing: float
    loss_at_best_threshold: float
    best_threshold: float | None
    """Chosen in hindsight. None if flagging nothing is best."""
    reviews: float = 0
    """What they cost, which is part of `loss`."""


class RuleCounts(msgspec.Struct, frozen=True, omit_defaults=True):
    """The payments that a rule matched. Those that are neither frauds nor good have no label."""

    matched: int = 0
    frauds: int = 0
    fraud_amount: float = 0
    goods: int = 0
    good_amount: float = 0
    added_frauds: int = 0
    """With `added_goods`, those of them on which the model alone would have acted otherwise."""
    added_goods: int = 0
    saved: float = 0
    """On those, by `decision.costs`."""
    errors: int = 0
    """The payments on which it failed, and so did not match."""
    missing: int = 0
    """Those that it could not decide, for lack of a field."""

    def __add__(self, other: "RuleCounts") -> "RuleCounts":
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return RuleCounts(*(ours + theirs for ours, theirs in pairs))


class Stakes(msgspec.Struct, frozen=True):
    """How much reviews could have saved on some scored payments, and the bar that follows."""

    rows: float = 0
    counts: dict[int, float] = {}
    """By the bin of the saving."""
    bar: float | None = None
    """A payment is reviewed if more than this is at stake."""


class Quality(msgspec.Struct, frozen=True, omit_defaults=True):
    rows: int = 0
    positives: int | None = None
    auc: float | None = None
    auc_low: float | None = None
    auc_high: float | None = None
    auc_drift: float | None = None
    average_precision: float | None = None
    log_loss: float | None = None
    calibration: float | None = None
    """Predicted over actual."""
    review_precision: float | None = None
    review_recall: float | None = None
    fraud_amount: float | None = None
    fraud_amount_caught: float | None = None
    rmse: float | None = None
    unscored_share: float | None = None
    """The share of rows with no served score, in the record or on the decision topic."""
    flag_rate: float | None = None
    recall: float | None = None
    """The share of frauds that `decision` would flag. The next two are its 95% interval."""
    recall_low: float | None = None
    recall_high: float | None = None
    money: Money | None = None
    review_rate: float | None = None
    known_share: float | None = None
    """The share of these rows' frauds that is known, if more are to come. `positives` counts those
    alone, and the AUC and recall rest on them. The other figures allow for the rest."""


Segments = dict[str, dict[str, Quality]]
"""By field, and then by value."""


class ShadowQuality(msgspec.Struct, frozen=True):
    """A shadow version beside the live ones, on the same matured rows."""

    version: int
    rows: int = 0
    average_precision: float | None = None
    live_average_precision: float | None = None
    final: bool = False
    """Whether no label can change them. New rows still do."""


class Drift(msgspec.Struct, frozen=True):
    """What can be said of a window without its labels."""

    rows: int
    missing: dict[str, float]
    unseen: dict[str, float] = {}
    feature_psi: dict[str, float] = {}
    score_psi: float | None = None
    unpriced: float = 0
    """The share of rows whose currency has no rate."""


class LabelCheck(msgspec.Struct, frozen=True):
    rows: int
    positives: int
    expected_by_scores: float | None
    expected_by_rate: float | None
    verdict: Literal["plausible", "high", "low"]

    @property
    def least_expected(self) -> float:
        return min(self.expected_by_scores or 0, self.expected_by_rate or 0)

    @property
    def most_expected(self) -> float:
        return max(self.expected_by_scores or 0, self.expected_by_rate or 0)


class Comparison(msgspec.Struct, frozen=True):
    """A candidate beside the live version, on the held-out rows."""

    against: int
    rows: int
    live_loss: float
    candidate_loss: float
    standard_error: float
