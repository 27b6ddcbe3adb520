"""Finds the column with the label, what its words mean, and when it became known."""

from contextlib import suppress
from dataclasses import astuple

import numpy as np

from connectors.errors import UsageError
from streamtrain.records.fields import folded
from streamtrain.records.values import is_blank, parse_binary_label, tidied
from streamtrain.scaffold.event_time import (
    Instants,
    Spelling,
    spellings,
)
from streamtrain.scaffold.hints import Hints
from streamtrain.scaffold.sample import Column, words_of

_FRAUD_WORDS = {"fraud", "isfraud", "fraudulent", "chargeback", "chargedback", "disputed"}
_LABEL_WORDS = {"label", "class", "target"}
_FILLERS = {"is", "was", "has", "flag", "bool", "ind", "tx", "txn", "transaction", "event", "found"}
# Not "won" or "lost", which depend on whose side the file takes.
_VERDICTS = {
    **dict.fromkeys(("fraud", "fraudulent", "confirmedfraud", "fraudconfirmed"), "1"),
    **dict.fromkeys(("ok", "good", "legit", "legitimate", "genuine", "notfraud", "nofraud"), "0"),
    **dict.fromkeys(("unsure", "unknown", "inconclusive", "undecided"), "ignore"),
}
_DISPUTE_WORDS = {"dispute", "disputes", "disputed", "chargeback", "chargebacks"}
_REASON_WORDS = {"reason", "type", "category"}
_FRAUD_REASONS = {
    *("fraud", "fraudulent", "unauthorized", "unauthorised", "unrecognized", "unrecognised"),
    *("stolen", "counterfeit"),
}
MOST_CLASSES = 100
_MOST_WORDS = 50


def label_merit(column: Column) -> int:
    """How clearly its name or its values mark it as the label. 0 is not at all."""
    words, is_binary = {*column.words[-3:]} - _FILLERS, column.binary_labels is not None
    if "." in column.name:
        words = {*Column(column.name.rpartition(".")[2], []).words} - _FILLERS
    if is_binary and words and words <= _FRAUD_WORDS | _LABEL_WORDS:
        return 4 if "chargeback" not in words and "disputed" not in words else 3
    # A "target" with thousands of names is a payee.
    is_a_key = column.numbers is None and column.distinct > MOST_CLASSES
    if words and (words <= _FRAUD_WORDS or words <= _LABEL_WORDS) and column.texts is not None:
        return 0 if is_a_key else 2
    has_fraud_values = any(str(cell).lower() in _FRAUD_WORDS for cell in column.cells[:1000])
    return int(
        is_binary and bool({*column.words} & _FRAUD_WORDS or words == {"y"} or has_fraud_values)
    )


def find_label(columns: list[Column]) -> Column | None:
    merits = {column: label_merit(column) for column in columns}
    best = [column for column, merit in merits.items() if 0 < merit == max(merits.values())]
    if len(best) > 1:
        raise UsageError(
            f"say which column is the label, with --label: {best[0].name} or {best[1].name}?"
        )
    return best[0] if best else None


def find_dispute_column(columns: list[Column]) -> Column | None:
    """In an export with each payment's dispute on its row: the reason, or else the status."""
    of_disputes = [c for c in columns if is_of_disputes(c) and c.numbers is None and not c.is_empty]
    for words in (_REASON_WORDS, {"status", "state"}):
        if named := [column for column in of_disputes if words & {*column.words}]:
            return named[0]
    return None


def is_of_disputes(column: Column) -> bool:
    """Such a column is blank where there was none."""
    return not _DISPUTE_WORDS.isdisjoint(column.words)


def report_times(column: Column, spelling: Spelling) -> tuple[Instants, Spelling] | None:
    """A config has one spelling for both kinds of time, so it may gain a unit or a pattern."""
    if spelling.unit and column.numbers is not None and spelling.origin:
        own = [spelling]
    else:
        own = (
            [spelling]
            if spelling.pattern and spelling.read(column) is not None
            else spellings(column)
        )
    if not own:
        return None
    [first, *others] = own
    both = Spelling(*(a or b for a, b in zip(astuple(spelling), astuple(first), strict=True)))
    found = both.read(column)
    if others or found is None or not np.array_equal(found, first.read(column), equal_nan=True):  # type: ignore[arg-type]
        raise UsageError(
            f'{column.name} starts "{next(filter(None, column.cells))}", which is ambiguous or '
            "not spelled as the event time is: give --time-format, "
            "or write it like 2026-03-01T10:00:00Z"
        )
    return found, both


def meanings_of(column: Column, hints: Hints, must_be_binary: bool) -> dict[str, str]:
    """What each of a label's words means. Empty if it needs none, or is taken for classes."""
    if column.texts is None or column.distinct > _MOST_WORDS:
        return {}
    words = list(dict.fromkeys(tidied(text).casefold() for text, _ in column.counts.most_common()))
    is_told = any(word in hints.meanings for word in words)
    if not is_told and (column.numbers is not None or all(map(_is_binary, words))):
        return {}
    found = {
        word: hints.meanings.get(word) or _VERDICTS.get(folded(word), "")
        for word in words
        if not is_blank(word)
    }
    is_a_reason = is_of_disputes(column) and _REASON_WORDS & {*column.words}
    if is_a_reason and not is_told and any(map(_names_fraud, found)):
        return {word: found[word] or str(int(_names_fraud(word))) for word in found}
    if all(found.values()) and (is_told or "1" in found.values()):
        return found
    if not (must_be_binary or is_told):
        return {}
    example = ",".join(f"{word}={meaning or '?'}" for word, meaning in found.items())
    raise UsageError(
        f"say which values of {column.name} mean fraud (1), which a good payment or a reversal "
        f'(0), and which neither (ignore), with --label-values "{example}"'
    )


def through(column: Column, meanings: dict[str, str]) -> Column:
    """With each word as the label that it means."""
    if not meanings:
        return column
    said = (meanings.get(tidied(text or "").casefold()) for text in column.texts or ())
    return Column(column.name, [None if each == "ignore" else each for each in said])


def _names_fraud(reason: str) -> bool:
    """The other reasons, such as a duplicate or goods that never came, are no fraud."""
    words = {*words_of(reason)}
    return bool(words & _FRAUD_REASONS) and words.isdisjoint(("not", "non", "no", "friendly"))


def _is_binary(word: str) -> bool:
    with suppress(ValueError):
        return parse_binary_label(word) in (0, 1) or is_blank(word)
    return False
