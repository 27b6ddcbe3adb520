"""Finds the columns that say whether a payment went through.

One that was declined or blocked is never disputed, so it must not be learned as good.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamtrain.records.values import is_blank, tidied
from streamtrain.scaffold import cel
from streamtrain.scaffold.leaks import is_of_earlier_payments
from streamtrain.scaffold.sample import Column, words_of

Mask = NDArray[np.bool_]

FAILURE_WORDS = {
    *("decline", "declined", "refuse", "refused", "refusal", "reject", "rejected", "rejection"),
    *("block", "blocked", "deny", "denied", "fail", "failed", "failure", "error", "unsuccessful"),
    *("cancel", "cancelled", "canceled", "void", "voided", "abandoned", "unpaid"),
}
SUCCESS_WORDS = {
    *("approve", "approved", "accept", "accepted", "allow", "allowed", "pass", "passed", "ok"),
    *("authorized", "authorised", "paid", "captured", "settled", "settling", "settlement"),
    *("success", "succeeded", "successful", "complete", "completed", "cleared", "processed"),
}
# Each of these can only befall a payment that was let through.
_LATER_WORDS = {
    *("refund", "refunded", "dispute", "disputed", "chargeback", "charged", "reversed"),
    *("review", "challenge", "challenged", "shipped", "fulfilled", "delivered"),
}
_KNOWN_WORDS = FAILURE_WORDS | SUCCESS_WORDS | _LATER_WORDS
_STATUS_WORDS = {"status", "state", "result", "response", "outcome", "decision", "action"}
_NEGATIONS = {"not", "no", "non"}
# A status of one of these is not the payment's own.
_OTHER_SUBJECTS = {
    *("cvc", "cvv", "cvc2", "cvv2", "avs", "3ds", "ds", "secure", "authentication", "otp", "pin"),
    *("verification", "check", "kyc", "login", "fulfillment", "fulfilment", "shipping"),
    *("delivery", "dispute", "chargeback", "refund", "payout", "address", "email", "account"),
    *("card", "customer", "user", "subscription"),
}
_FILLERS = {
    *("is", "was", "has", "flag", "payment", "transaction", "txn", "tx", "charge", "order"),
    *("auth", "authorization", "issuer", "gateway", "processor", "acquirer", "bank", "by", "rule"),
}
_CAUSE_WORDS = {"reason", "code", "message"}
_APPROVAL_CODES = {"00", "0", "000", "1000"}
_MOST_STATUSES = 40
_LEAST_THROUGH = 0.1
_MOST_REFUNDS = 0.4


@dataclass(frozen=True)
class Outcome:
    columns: tuple[str, ...]
    test: str
    """CEL that is true of a payment that went through."""
    went_through: Mask

    def __and__(self, other: "Outcome") -> "Outcome":
        return Outcome(
            self.columns + other.columns,
            f"{self.test} && {other.test}",
            self.went_through & other.went_through,
        )


def find_outcome(columns: list[Column], is_fraud: Mask | None = None) -> Outcome | None:
    """Several may have a say, as when a team's own rules block and then an issuer declines."""
    outcome = None
    for candidate in _candidates(columns, is_fraud):
        both = outcome & candidate if outcome else candidate
        through_so_far = outcome.went_through.mean() if outcome else 1
        if _LEAST_THROUGH <= both.went_through.mean() < through_so_far:
            outcome = both
    return outcome


def find_refunds(amount: Column, is_fraud: Mask) -> Outcome | None:
    """A statement lists refunds and payouts among its payments, and nobody disputes those."""
    assert amount.numbers is not None
    is_negative = amount.numbers < 0
    if not 0.005 < is_negative.mean() < _MOST_REFUNDS or is_fraud[is_negative].any():
        return None
    return Outcome((amount.name,), f"{cel.field(amount.name)} >= 0", ~is_negative)


def _candidates(columns: list[Column], is_fraud: Mask | None) -> Iterator[Outcome]:
    own = [
        column
        for column in columns
        if _OTHER_SUBJECTS.isdisjoint(column.words) and not is_of_earlier_payments(column)
    ]
    statuses = [status for column in own if (status := _by_status(column, is_fraud))]
    # Of those that agree, the one with the fewest words is the least likely to gain new ones.
    yield from sorted(statuses, key=lambda each: (each.went_through.sum(), len(each.test)))
    yield from filter(None, map(_by_flag, own))
    if not statuses:
        yield from filter(None, map(_by_code, own))
    yield from filter(None, map(_by_cause, own))


def _by_status(column: Column, is_fraud: Mask | None) -> Outcome | None:
    if column.numbers is not None or not 2 <= column.distinct <= _MOST_STATUSES:
        return None
    words = {value: {*words_of(value)} for value, _ in column.counts.most_common()}
    failures = {value for value, own in words.items() if own & FAILURE_WORDS}
    negated = {value for value, own in words.items() if own & _NEGATIONS}
    others = [value for value in words if value not in failures | negated]
    is_named = _STATUS_WORDS & {*column.words}
    has_failures = failures or (is_named and any(words[v] & SUCCESS_WORDS for v in negated))
    if not (has_failures and others and any(words[value] & SUCCESS_WORDS for value in others)):
        return None
    texts = np.array(column.texts, object)
    disputed = set() if is_fraud is None else set(texts[is_fraud])
    known = (n for value, n in column.counts.items() if words[value] & _KNOWN_WORDS)
    if not is_named and sum(known) < 0.9 * column.counts.total():
        return None  # such as a description, of which one is "Fee to cancel"
    # Issuers have many words for a refusal, so a strange one is not taken for a success.
    through = [
        value
        for value in others
        if words[value] & (SUCCESS_WORDS | _LATER_WORDS) or value in disputed or value == others[0]
    ]
    return _among(column, through)


def _by_code(column: Column) -> Outcome | None:
    """Card networks answer 00 for an approval, and some gateways 1000."""
    words = {*column.words} - _FILLERS - {"code"}
    if words not in ({"response"}, {"resp"}, {"result"}) or column.distinct < 3:
        return None
    [(usual, _)] = column.counts.most_common(1)
    return _among(column, [usual]) if usual in _APPROVAL_CODES else None


def _among(column: Column, through: list[str]) -> Outcome:
    went_through = np.array([text is None or text in through for text in column.texts or ()])
    values = dict.fromkeys(map(tidied, through))
    return Outcome((column.name,), cel.is_one_of(column.name, values), went_through)


def _by_flag(column: Column) -> Outcome | None:
    words = {*column.words} - _FILLERS
    if len(words) != 1 or not words <= FAILURE_WORDS | SUCCESS_WORDS:
        return None
    if (flags := column.binary_labels) is None:
        return None
    if words <= FAILURE_WORDS:
        return Outcome((column.name,), f"!{cel.field(column.name)}", flags != 1)
    return Outcome((column.name,), f"{cel.field(column.name)} == true", flags != 0)


def _by_cause(column: Column) -> Outcome | None:
    """A column such as "Decline Reason" is filled only where there was one."""
    words = {*column.words} - _FILLERS
    if not (words & _CAUSE_WORDS and words & FAILURE_WORDS) or column.is_empty:
        return None
    is_absent = np.array([cell in (None, "") for cell in column.cells])
    # A word for "none" is a value to CEL, and would read as a failure.
    if any(is_blank(text) or text.lower() in ("none", "0", "-") for text in column.counts):
        return None
    return Outcome((column.name,), f"{cel.field(column.name)} == null", is_absent)
