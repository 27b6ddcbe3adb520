"""Proposes aggregates: a key's declines, and the unusual events of each stream."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from streamtrain.config.activity import MAX_AGGREGATES
from streamtrain.records.values import tidied
from streamtrain.scaffold import cel
from streamtrain.scaffold.outcomes import FAILURE_WORDS, SUCCESS_WORDS, Outcome
from streamtrain.scaffold.sample import Column, words_of
from streamtrain.scaffold.streams import StreamGuess

DECLINES, SINCE_DECLINE = "declines_1h", "since_decline"

_KIND_WORDS = {"kind", "type", "status", "result", "event", "action", "outcome", "state"}
_MOST_KINDS, _MOST_PROPOSED = 20, 4
_LEAST_EVENTS = 5


@dataclass(frozen=True)
class ProposedAggregate:
    name: str
    stream: str | None
    by: tuple[str, ...]
    where: str | None
    op: str
    over: str
    counts_failures: bool = False
    """Other than declines."""


def propose_aggregates(
    entities: Sequence[str], outcome: Outcome | None, streams: Sequence[StreamGuess]
) -> list[ProposedAggregate]:
    """`outcome` is what the payments themselves say, if they do."""
    every = tuple(entities)
    proposed = []
    if outcome and not any(stream.outcome for stream in streams):
        proposed += _declines(None, every, outcome)
    for stream in streams:
        by = tuple(stream.entities) or every
        if stream.outcome:
            proposed += _declines(stream.name, by, stream.outcome)
        else:
            proposed += _unusual_events(stream, by)
    return _named_apart(proposed)[:MAX_AGGREGATES] if every else []


def _declines(stream: str | None, by: tuple[str, ...], outcome: Outcome) -> list[ProposedAggregate]:
    where = f"!({outcome.test})"
    return [
        ProposedAggregate(DECLINES, stream, by, where, "count", "1h"),
        ProposedAggregate(SINCE_DECLINE, stream, by, where, "since_last", "1d"),
    ]


def _unusual_events(stream: StreamGuess, by: tuple[str, ...]) -> Iterator[ProposedAggregate]:
    """A failure matters by how often it comes, and a reset or a change by how lately."""
    kinds = [kind for column in stream.other_columns for kind in _unusual_kinds(column)]
    kinds.sort(key=lambda kind: FAILURE_WORDS.isdisjoint(words_of(kind[0])))
    for word, where in kinds[:_MOST_PROPOSED]:
        name = f"{word}_{stream.name}"
        if FAILURE_WORDS.isdisjoint(words_of(word)):
            yield ProposedAggregate(f"since_{name}", stream.name, by, where, "since_last", "7d")
        else:
            yield ProposedAggregate(f"{name}_1d", stream.name, by, where, "count", "1d", True)
    if stream.payment or not kinds:
        over = "30d" if stream.payment else "1d"
        yield ProposedAggregate(f"{stream.name}_{over}", stream.name, by, None, "count", over)
    if not kinds:
        yield ProposedAggregate(f"since_{stream.name}", stream.name, by, None, "since_last", "7d")


def _unusual_kinds(column: Column) -> Iterator[tuple[str, str]]:
    """A word for each, and the CEL that picks it. The commonest is the usual one."""
    if column.binary_labels is not None:
        if not SUCCESS_WORDS.isdisjoint(column.words):
            yield "failed", f"!{cel.field(column.name)}"
        elif _LEAST_EVENTS <= (column.binary_labels == 1).sum() < len(column.cells) / 2:
            yield column.name, f"{cel.field(column.name)} == true"
        return
    if column.numbers is not None or column.distinct > _MOST_KINDS:
        return
    is_a_kind = _KIND_WORDS & {*column.words}
    for rank, (value, count) in enumerate(column.counts.most_common()):
        words = {*words_of(value)}
        is_unusual = is_a_kind and rank and SUCCESS_WORDS.isdisjoint(words)
        if count >= _LEAST_EVENTS and (is_unusual or words & FAILURE_WORDS):
            yield value, cel.is_one_of(column.name, [tidied(value)])


def _named_apart(proposed: list[ProposedAggregate]) -> list[ProposedAggregate]:
    named: dict[str, ProposedAggregate] = {}
    for number, each in enumerate(proposed, 1):
        name = re.sub(r"[^a-z0-9]+", "_", each.name.lower()).strip("_")[:56]
        if not name[:1].isalpha() or name.startswith(("new_", "with_", "count_", "reports_")):
            name = f"of_{name}"
        name = f"{name}_{number}" if name in named else name
        named[name] = replace(each, name=name)
    return list(named.values())
