"""Writes rules for attacks that a file need not show: bursts of declines, failures and new cards.

Each threshold is the lowest that stops no more than its part of the file's good payments.
"""

import math
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamtrain.batch.file_activity import columns_of
from streamtrain.batch.staging import StagedRows
from streamtrain.config.presets import NEW_PARTNERS, SHARE
from streamtrain.config.settings import Config
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.schema import Schema
from streamtrain.records.tables import labels
from streamtrain.scaffold import cel
from streamtrain.scaffold.aggregates import DECLINES, SINCE_DECLINE
from streamtrain.scaffold.choices import Guess
from streamtrain.scaffold.sample import words_of
from streamtrain.store.backends import open_store
from streamtrain.store.commits.log import CommitState
from streamtrain.store.door import Door

MOST_GOOD_SHARE = 0.0025
"""Of the file's good payments, all the rules together match at most this."""

_LEAST_DECLINED_SHARE, _MOST_DECLINED_SHARE = 0.25, 0.6
_QUIET_SECONDS = 600
# A key that is usually this busy is a shop, where a count alone would only find a sale.
_MOST_EVENTS = 25
_PAYER_WORDS = ("card", "cc", "pan", "account", "customer", "user", "payer", "sender")

Values = dict[str, NDArray[np.float32]]


class _Limit(NamedTuple):
    """A further condition of a rule, which does not follow from its threshold."""

    column: str
    is_a_floor: bool
    value: float

    def holds(self, values: Values) -> NDArray[np.bool_]:
        own, value = values[self.column], np.float32(self.value)
        return own >= value if self.is_a_floor else own < value

    def __str__(self) -> str:
        return f"{self.column} {'>=' if self.is_a_floor else '<'} {self.value}"


@dataclass(frozen=True)
class _RuleDraft:
    role: str
    counted: str
    """The column whose threshold is to be found."""
    limits: tuple[_Limit, ...] = ()
    least: int = 3
    most: float = _MOST_EVENTS
    weight: int = 1
    """Its part of the good payments that may be matched."""

    @property
    def name(self) -> str:
        return f"{self.role[-24:]}-{self.counted[-38:]}".replace("_", "-")

    @property
    def column(self) -> str:
        return f"activity.{self.role}.{self.counted}"


def starter_rules(guess: Guess, config: Config, records: RecordFile) -> str:
    """The text of a rules file."""
    drafts = [c for c in _drafts(guess, config) if cel.IDENTIFIER.fullmatch(c.column)]
    if not drafts:
        return "# Starter rules count the events of an entity, and the file has none.\n[]\n"
    wanted = {each.column for each in drafts}
    wanted |= {limit.column for each in drafts for limit in each.limits}
    values, is_fraud = _activity_of(records, config, wanted)
    good = int((~is_fraud).sum())
    allowance = MOST_GOOD_SHARE * good / sum(each.weight for each in drafts)
    lines = []
    for each in drafts:
        counts = np.nan_to_num(values[each.column])
        for limit in each.limits:
            counts = np.where(limit.holds(values), counts, 0)
        threshold = max(_threshold(counts[~is_fraud], int(allowance * each.weight)), each.least)
        if threshold > each.most:
            continue
        matched = counts >= threshold
        when = " && ".join([f"{each.column} >= {threshold}", *map(str, each.limits)])
        lines += [
            f"# It matched {(matched & ~is_fraud).sum():,} of {good:,} good payments, "
            f"and {(matched & is_fraud).sum():,} of {is_fraud.sum():,} frauds.",
            f"- name: {each.name}",
            f"  when: {when}",
            "  then: challenge",
        ]
    heading = "# Starter rules. Try them with `backtest --rules`, and then use `rules --apply`."
    return "\n".join([heading, *(lines or ["[]"])]) + "\n"


def _drafts(guess: Guess, config: Config) -> Iterator[_RuleDraft]:
    roles = list(config.schema.keys)
    if any(aggregate.name == DECLINES for aggregate in guess.aggregates):
        yield from (_of_declines(role, guess) for role in roles)
    for aggregate in (each for each in guess.aggregates if each.counts_failures):
        for name in aggregate.by:
            yield from (_RuleDraft(role, aggregate.name) for role in config.schema.roles_of(name))
    payers = (role for word in _PAYER_WORDS for role in roles if word in words_of(role))
    payer = next(payers, None)
    for role in roles:
        yield _RuleDraft(role, "count_10m")
        if payer and role != payer:
            yield _RuleDraft(role, NEW_PARTNERS.format(payer))


def _of_declines(role: str, guess: Guess) -> _RuleDraft:
    """The share tells card testing from a sale. The last limit spares a shop once it is over."""
    outcomes = (guess.outcome, *(stream.outcome for stream in guess.streams))
    usual = max(1 - each.went_through.mean() for each in outcomes if each)
    share = round(float(np.clip(2.5 * usual, _LEAST_DECLINED_SHARE, _MOST_DECLINED_SHARE)), 2)
    limits = (
        _Limit(f"activity.{role}.{SHARE.format(DECLINES)}", True, share),
        _Limit(f"activity.{role}.{SINCE_DECLINE}", False, _QUIET_SECONDS),
    )
    return _RuleDraft(role, DECLINES, limits, least=2, most=math.inf, weight=3)


def _threshold(counts: NDArray[np.float32], allowed: int) -> int:
    """The least whole number that no more than `allowed` of these reach."""
    return math.floor(np.sort(counts)[-allowed - 1]) + 1 if allowed < len(counts) else 0


def _activity_of(
    records: RecordFile, config: Config, names: set[str]
) -> tuple[Values, NDArray[np.bool_]]:
    """Those columns of each labelled payment, as a server would have had them, and its label."""
    every = Schema.of(config).activity
    parts: dict[str, list[NDArray[np.float32]]] = {name: [] for name in names}
    is_fraud = []
    with tempfile.TemporaryDirectory(prefix="streamtrain-") as scratch:
        store = open_store(Path(scratch))
        staged = StagedRows.of(records, config, store, "rows", 0, Door())
        columns = columns_of([staged], config, CommitState(), os.urandom(32), store)
        for rows in staged.tables():
            activity = columns.of_activity(rows)
            for name in names:
                parts[name].append(np.asarray(activity[every[name].figure.stored_name], np.float32))
            is_fraud.append(labels(rows) == 1)
    return {name: np.concatenate(own) for name, own in parts.items()}, np.concatenate(is_fraud)
