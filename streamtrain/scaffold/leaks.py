"""Finds columns that are not known when a payment is scored: its outcomes, and models' scores."""

import re
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from streamtrain.boosting.engines.contract import FitJob
from streamtrain.boosting.engines.local import LocalEngine
from streamtrain.boosting.rows import TrainingRows
from streamtrain.config.settings import Task
from streamtrain.decisions.histogram import ScoreHistogram
from streamtrain.records.values import is_blank
from streamtrain.scaffold.sample import Column

_LEAKY_AUC = 0.98
_LEAKY_VARIANCE_EXPLAINED = 0.9
_LEAST_OF_A_CLASS = 3
_ONE_TREE = {"objective": "reg:squarederror", "num_round": 1, "eta": 1, "lambda": 0, "max_depth": 5}
_OUTCOME_WORDS = {
    *(
        "fraud",
        "fraudulent",
        "isfraud",
        "chargeback",
        "chargedback",
        "dispute",
        "disputed",
        "label",
    ),
    *("refund", "refunded", "reversal", "reversed", "review", "reviewed", "reviewer", "analyst"),
    *("investigation", "investigated", "outcome", "resolution", "resolved", "verdict", "recovered"),
    *("approved", "declined", "decline", "blocked", "settled", "disposition"),
}
_STAGE_WORDS = {"status", "state", "result", "response"}
_PAYMENT_WORDS = {
    *("payment", "transaction", "txn", "tx", "order", "charge", "auth", "authorization", "case"),
    *("authorisation", "final", "code", "current"),
}
SCORE_WORDS = {"score", "probability", "proba", "prob", "prediction", "predicted", "pred"}
_DECISION_WORDS = {"decision", "flagged", "recommendation", "rule", "rules", "alert", "alerted"}
# With these, it counts what happened before the payment, or comes from a bureau.
_EARLIER_WORDS = {
    *("prior", "previous", "prev", "past", "last", "history", "historical", "lifetime", "since"),
    *("count", "cnt", "num", "rate", "ratio", "credit", "fico", "bureau"),
}
_SETTLEMENT_WORDS = {
    *("fee", "fees", "captured", "settlement", "payout", "outstanding", "fulfilled", "failure"),
    "transferred",
    *("fulfillment", "fulfilment", "refused", "refusal", "rejection", "cancelled", "canceled"),
}
_CHARGED_BEFORE = {"shipping", "delivery", "handling", "service", "booking", "annual", "monthly"}
_CHECK_WORDS = {"cvc", "cvv", "avs"}
_ANSWERERS = {"acquirer", "issuer", "processor", "gateway", "network", "seller", "bank"}
_MOST_ANSWERS, _MOST_SUCCESSES, _NEARLY_ALL = 100, 3, 0.98
_SPAN = re.compile(r"\d+ ?(h|d|days?|w|weeks?|m|months?|y)\b")
_LEAST_FILLED, _ONLY_FRAUDS = 10, 0.98


def is_named_an_outcome(column: Column) -> bool:
    words = {*column.words}
    is_a_stage = (
        words & _STAGE_WORDS and words <= _STAGE_WORDS | _PAYMENT_WORDS and words != {"state"}
    )
    return bool(words & _OUTCOME_WORDS or is_a_stage) and not is_of_earlier_payments(column)


def is_named_a_score(column: Column) -> bool:
    words = {*column.words}
    is_a_grade = "risk" in words and words & {"level", "rating", "band", "assessment"}
    return bool(
        words & (SCORE_WORDS | _DECISION_WORDS) or is_a_grade
    ) and not is_of_earlier_payments(column)


def is_named_for_after_the_answer(column: Column) -> bool:
    """Such as a processor's fee, or the issuer's check of a card's code."""
    words = {*column.words}
    if is_of_earlier_payments(column) or words & _CHARGED_BEFORE:
        return False
    is_a_check = words & _CHECK_WORDS and words & (_STAGE_WORDS | {"check", "match"})
    is_an_answer = words & _ANSWERERS and words & {"response", "message", "result"}
    is_the_net = "net" in words and words <= {"net", "amount", "total", "credit", "debit"}
    return bool(words & _SETTLEMENT_WORDS or is_a_check or is_an_answer or is_the_net)


def follows_from_the_outcome(column: Column, went_through: NDArray[np.bool_]) -> bool:
    """Whether it is filled, or is worded, by whether the payment went through.

    A number that led to a block has many values on both sides, and is kept.
    """
    if (~went_through).sum() < _LEAST_FILLED:
        return False
    is_void = np.array([is_blank(cell) for cell in column.cells])
    if column.numbers is not None:
        is_void |= column.numbers == 0
    if is_void[~went_through].mean() >= _NEARLY_ALL and is_void[went_through].mean() < 0.5:
        return True
    filled = went_through[~is_void]
    if len(filled) >= _LEAST_FILLED and is_void.mean() > 0.5 and filled.mean() <= 1 - _NEARLY_ALL:
        return True
    if column.texts is None or column.distinct > _MOST_ANSWERS:
        return False
    texts = np.array([text or "" for text in column.texts], object)
    of_successes = Counter(texts[went_through])
    failures = texts[~went_through]
    shared = sum(of_successes[text] > 0.001 * len(texts) for text in failures)
    # A payment that was approved and then voided has a success's code.
    most_shared = 0.5 if len(of_successes) == 1 else 1 - _NEARLY_ALL
    return len(of_successes) <= _MOST_SUCCESSES and shared <= most_shared * len(failures)


def is_of_earlier_payments(column: Column) -> bool:
    return bool(_EARLIER_WORDS & {*column.words} or _SPAN.search(" ".join(column.words)))


def is_filled_only_for_frauds(column: Column, labels: NDArray[np.float64]) -> bool:
    """Whether good payments all but never have another value than their usual one."""
    texts = np.array(column.texts or [None] * len(labels), object)
    if not (usual := Counter(texts[labels == 0]).most_common(1)):
        return False
    filled = labels[(texts != usual[0][0]) & ~np.isnan(labels)]
    return len(filled) >= _LEAST_FILLED and bool(filled.mean() >= _ONLY_FRAUDS)


def as_numbers(column: Column) -> NDArray[np.float64]:
    if column.numbers is not None:
        return column.numbers
    codes = {text: code for code, text in enumerate(sorted(set(filter(None, column.texts or ()))))}
    return np.array([codes.get(text or "") for text in column.texts or ()], float)


def leak_evidence(column: Column, labels: NDArray[np.float64], task: Task) -> str | None:
    """Fits one tree on half of the rows, and tries it on the other half."""
    known = ~np.isnan(labels)
    order = np.lexsort((np.random.default_rng(0).random(known.sum()), labels[known]))
    features, labels = as_numbers(column)[known][order, None], labels[known][order]
    fit, trial = slice(0, None, 2), slice(1, None, 2)
    if len(labels) < 4 * _LEAST_OF_A_CLASS or not labels[trial].var():
        return None
    ones = np.ones(len(labels[fit]), np.float32)
    rows = TrainingRows(
        features[fit].astype(np.float32), labels[fit].astype(np.float32), ones, ("q",)
    )
    predicted = LocalEngine().fit(FitJob(rows, _ONE_TREE)).inplace_predict(features[trial])
    if task != "binary":
        explained = 1 - np.mean((predicted - labels[trial]) ** 2) / labels[trial].var()
        is_leaky = explained >= _LEAKY_VARIANCE_EXPLAINED
        return f"alone explains {explained:.0%} of it" if is_leaky else None
    is_positive = labels[trial] == 1
    auc = ScoreHistogram.of(np.abs(predicted.round(6)), is_positive).auc() or 0
    is_telling = min(is_positive.sum(), (~is_positive).sum()) >= _LEAST_OF_A_CLASS
    return f"alone has an AUC of {auc:.3f}" if is_telling and auc >= _LEAKY_AUC else None
