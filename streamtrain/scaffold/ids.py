"""Finds the column that tells records apart, and the one by which labels refer to it."""

import re
from itertools import islice

from connectors.errors import UsageError
from streamtrain.records.fields import folded
from streamtrain.scaffold.event_time import Instants
from streamtrain.scaffold.sample import Column, Sample

ID_WORDS = {"id", "uuid", "guid", "key", "ref", "reference", "num", "number", "no"}
_RECORD_WORDS = {
    *("transaction", "trans", "txn", "tx", "payment", "charge", "transfer", "authorization"),
    *("event", "order", "record", "row", "request"),
}
ENTITY_WORDS = {
    *(
        "account",
        "acct",
        "user",
        "customer",
        "cust",
        "client",
        "card",
        "cc",
        "merchant",
        "terminal",
    ),
    *("device", "entity", "policy", "session", "phone", "shop", "store", "sender", "receiver"),
    *("payer", "payee", "buyer", "seller", "vendor", "recipient", "beneficiary", "wallet"),
}
_NUMBERED = re.compile(r"[#\w-]{1,12}\d{3,}")
_REPORT_WORDS = {"dispute", "chargeback", "case", "claim", "label", "report"}


def has_id_name(column: Column) -> bool:
    last = column.words[-1]
    return last in ID_WORDS or (last.endswith("id") and last[:-2] in _RECORD_WORDS | ENTITY_WORDS)


def names_an_entity(column: Column) -> bool:
    return any(word.removesuffix("id") in ENTITY_WORDS for word in column.words)


def is_unique(column: Column, instants: Instants) -> bool:
    """A second copy of a record has its time too, and does not count."""
    texts = column.texts
    if texts is None or texts.count(None) > 0.01 * len(texts):
        return False
    return column.distinct >= max(
        0.99 * len(set(zip(texts, instants.tolist(), strict=True))) - texts.count(None),
        len(texts) / 4,
    )


def find_id(columns: list[Column], instants: Instants) -> Column | None:
    """An account's id may be unique in a sample, and would make later records duplicates."""
    named = (c for c in columns if has_id_name(c) and not names_an_entity(c))
    unique = [column for column in named if is_unique(column, instants)]
    return min(
        unique,
        key=lambda c: (not _names_a_record(c), c.words[-1] != "id", len(c.words)),
        default=None,
    )


def find_order_number(columns: list[Column], instants: Instants) -> Column | None:
    """With a line for each item, an export repeats its order's time and number, under any name."""
    for column in columns:
        is_repeated = column.distinct < 0.99 * len(column.cells)
        if column.numbers is None and is_repeated and is_unique(column, instants):
            is_numbered = all(map(_NUMBERED.fullmatch, islice(column.counts, 20)))
            if is_numbered and not names_an_entity(column):
                return column
    return None


def find_join(ids: list[Column], reports: Sample, given: str | None) -> tuple[Column, Column]:
    """Which of `ids` the labels refer to, and their column that does."""
    offered = [reports.named(given, "--label-id")] if given else reports.columns
    known = {ours: set(ours.texts or ()) - {None} for ours in ids}
    matches = {
        (ours, theirs): sum(text in known[ours] for text in theirs.texts or ())
        for theirs in offered
        for ours in ids
        # Numbers match by chance, so there the names must agree too.
        if given
        or theirs.numbers is None
        or (may_refer(theirs) and (len(ids) == 1 or has_id_name(ours)))
    }
    fitting = [pair for pair, count in matches.items() if count > max(matches.values()) / 2]
    if not fitting:
        raise UsageError(
            f"no column of {reports.file} holds the ids of records: "
            "name it with --label-id, and the records' own with --id"
        )
    best = max(fitting, key=_merit)
    if rivals := [
        pair[1] for pair in fitting if _merit(pair) == _merit(best) and pair[1] is not best[1]
    ]:
        raise UsageError(
            f"say which column of {reports.file} has the id of a label's record, "
            f"with --label-id: {best[1].name} or {rivals[0].name}?"
        )
    return best


def _names_a_record(column: Column) -> bool:
    return any(word.removesuffix("id") in _RECORD_WORDS for word in column.words)


def may_refer(column: Column) -> bool:
    is_named = has_id_name(column) or column.words[-1] in _RECORD_WORDS
    is_other = names_an_entity(column) or _REPORT_WORDS & {*column.words}
    return is_named and (_names_a_record(column) or not is_other)


def _merit(pair: tuple[Column, Column]) -> tuple[bool, ...]:
    ours, theirs = pair
    is_same = folded(ours.name) == folded(theirs.name)
    return not names_an_entity(ours), _names_a_record(theirs), is_same, has_id_name(ours)
