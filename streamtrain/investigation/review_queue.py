"""The payments that were sent to review and still lack a verdict, by expected loss."""

import threading
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamtrain.decisions.actions import REVIEW
from streamtrain.decisions.costs import at_stake, cost_of, large_if_unknown
from streamtrain.investigation.outcomes import reports_of
from streamtrain.investigation.timeline import amount_of
from streamtrain.investigation.verdicts import payment_hash
from streamtrain.investigation.view import StoreView, at_once
from streamtrain.labels.standing import standing
from streamtrain.learning.monitoring.predictions import NO_ID
from streamtrain.records.key_sets import firsts, is_among
from streamtrain.records.keys import id_keys, keys_of
from streamtrain.records.tables import Floats, event_times
from streamtrain.records.times import DAY
from streamtrain.store.catalog import RowFile
from streamtrain.store.events import without_outcomes
from streamtrain.store.formats import StoredFile
from streamtrain.store.sorted_files import Records, concatenated
from streamtrain.store.verdicts import AnalystVerdict, VerdictState

WAITS_FOR = 7 * DAY
"""About as long as a card's authorisation lasts."""
_REVIEWED = np.dtype([("key", "<u8"), ("time", "<i8"), ("score", "<f4"), ("amount", "<f4")])


class QueuedPayment(NamedTuple):
    id: str
    time: int
    amount: float | None
    score: float
    expected_loss: float
    """If it is let through."""
    unsent: AnalystVerdict | None
    """One that was given, and has not reached Kafka."""


class ReviewQueue:
    """It remembers which reviews each file of predictions has, so that it reads each once."""

    def __init__(self) -> None:
        self._by_file: dict[StoredFile, Records] = {}
        self._lock = threading.Lock()

    def waiting(self, view: StoreView, verdicts: VerdictState) -> Records:
        """The greatest expected loss first."""
        reviews = self._reviews(view)
        reviews = reviews[firsts(reviews["key"].copy(), reviews["time"])]
        keys = reviews["key"].copy()
        labelled = standing(without_outcomes(reports_of(view, keys)), ())["key"]
        is_done = is_among(keys, labelled)
        if verdicts.standing:
            given = [verdicts.standing.get(payment_hash(view, key)) for key in keys.tolist()]
            # A change of mind that never reached Kafka is asked for again too.
            is_done = np.array(
                [own.is_sent if own else done for own, done in zip(given, is_done, strict=True)],
                bool,
            )
        reviews = reviews[~is_done & ~view.door.match_ids(keys).is_erased]
        return reviews[np.argsort(-_expected_losses(view, reviews), kind="stable")]

    def _reviews(self, view: StoreView) -> Records:
        oldest = view.clock - WAITS_FOR
        windows = view.monitoring.open.values()
        files = [f for window in windows for f in window.predictions if f.latest >= oldest]
        with self._lock:
            new = [listed for listed in files if listed.file not in self._by_file]
            read = at_once(lambda listed: (listed.file, _reviews_in(view, listed)), new)
            known = self._by_file | dict(read)
            self._by_file = {listed.file: known[listed.file] for listed in files}
            reviews = concatenated(self._by_file.values(), _REVIEWED)
        return reviews[reviews["time"] >= oldest]


def queued_payments(
    view: StoreView, reviews: Records, verdicts: VerdictState
) -> list[QueuedPayment]:
    """Of some that are `waiting`. One whose row has just been erased is left out."""
    rows = view.rows_at(reviews["time"].tolist())
    ids = dict(zip(id_keys(rows).tolist(), rows["id"].to_pylist(), strict=True))
    payments = []
    for review, loss in zip(reviews, _expected_losses(view, reviews).tolist(), strict=True):
        key, time, score, amount = review.tolist()
        if key in ids:
            unsent = verdicts.standing.get(payment_hash(view, key))
            payments.append(QueuedPayment(ids[key], time, amount_of(amount), score, loss, unsent))
    return payments


def _reviews_in(view: StoreView, listed: RowFile) -> Records:
    predictions = view.store.read_table(listed.file)
    is_reviewed = (np.asarray(predictions["action"]) == REVIEW) & (keys_of(predictions) != NO_ID)
    predictions = predictions.filter(is_reviewed)
    reviews = np.zeros(len(predictions), _REVIEWED)
    reviews["key"], reviews["time"] = keys_of(predictions), event_times(predictions)
    reviews["score"], reviews["amount"] = predictions["score"], predictions["amount"]
    # Predictions have 0 for an amount that is unknown, which must not pass for a small one.
    if view.schema.amount and (is_zero := reviews["amount"] == 0).any():
        rows = view.rows_at(reviews["time"][is_zero].tolist())
        unknown = id_keys(rows.filter(_lacks_an_amount(rows)))
        reviews["amount"][is_among(reviews["key"], unknown)] = np.nan
    elif not view.schema.amount:
        reviews["amount"] = np.nan
    return reviews


def _lacks_an_amount(rows: pa.Table) -> pa.ChunkedArray:
    return rows["amount"].is_null(nan_is_null=True)


def _expected_losses(view: StoreView, reviews: Records) -> Floats:
    """By the config's costs, or else by the amount, or else each fraud counts as 1."""
    costs, amounts = view.config.decision.costs, reviews["amount"]
    if costs:
        losses = cost_of(costs.fraud, large_if_unknown(costs, amounts))
    else:
        largest = np.nanmax(amounts, initial=1)
        losses = at_stake(np.where(np.isnan(amounts), largest, amounts))
    return np.asarray(np.nan_to_num(reviews["score"], nan=1) * losses)
