"""Finds surges with no label: a busy key whose payments score high, or look like a script's."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.decisions.costs import at_stake
from streamtrain.decisions.scoring import Scored, Scoring
from streamtrain.records.hashing import KeyHasher
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times, feature_columns
from streamtrain.records.times import HOUR, iso
from streamtrain.store.commits.surges import Surge

QUIET = HOUR
"""A key's suspect payments count together until it has had none for so long."""
_LEAST_SCORE, _LEAST_SUSPECTS = 0.02, 5
# About what `count_1h` is at a tenth payment, and more than one stolen card's spree gives.
_LEAST_COUNT = 7.5
# In an hour the scores must add up to so many frauds, beyond a multiple of what is usual.
_LEAST_FRAUDS, _TIMES_THE_USUAL = 2, 3
_EXAMPLES = 5
# A crowd makes one key busy, such as a shop. A script also comes back on a new device or address.
# So each such payment counts as half a fraud, even for a model that has never met the like.
_SCRIPTED, _TIMES_AS_BUSY, _LEAST_REPEATS, _NEW_SHARE = 0.5, 4, 1.5, 0.6


class Suspect(NamedTuple):
    time: int
    example: int
    """The hash of its id, or 0."""
    score: float
    amount: float
    keys: list[tuple[str, int, float]]
    """For each entity: its name, the key's hash, and the suspicion that would be a surge."""
    is_scripted: bool = False

    @property
    def suspicion(self) -> float:
        return max(self.score, _SCRIPTED * self.is_scripted)


def suspects_among(
    scored: Scored, scoring: Scoring, schema: Schema, secret: bytes
) -> list[Suspect]:
    usual = max(
        (m.profile.mean_score for m in scoring.models.values() if m and m.profile), default=0
    )
    is_scripted = _looks_scripted(scored.rows, schema) & ~np.isnan(scored.scores)
    places = np.flatnonzero((scored.scores >= _LEAST_SCORE) | is_scripted)
    rows, by_entity = scored.rows.take(places), []
    columns = feature_columns(rows)
    for entity in schema.entities:
        counts, rates = (
            np.asarray(columns[schema.preset(entity, name)])
            for name in ("count_1h", "report_rate_30d")
        )
        bars = _LEAST_FRAUDS + _TIMES_THE_USUAL * np.fmax(np.fmin(rates, 0.1), usual) * counts
        bars = np.where(counts >= _LEAST_COUNT, bars, np.inf).tolist()
        keys = columns[entity.key_column].to_pylist()
        by_entity.append(
            [(entity.name, int(k or 0), bar) for k, bar in zip(keys, bars, strict=True)]
        )
    hasher = KeyHasher(secret)
    examples = (_example(hasher, name) for name in rows["id"].to_pylist())
    figures = (event_times(rows).tolist(), examples, scored.scores[places].tolist())
    keys_of_rows = ([key for key in own if key[1]] for own in zip(*by_entity, strict=True))
    amounts = at_stake(rows["amount"]).tolist()
    return list(map(Suspect, *figures, amounts, keys_of_rows, is_scripted[places].tolist()))


def _looks_scripted(rows: pa.Table, schema: Schema) -> NDArray[np.bool_]:
    """One of its keys is suddenly busy, and another is new and keeps paying."""
    columns = feature_columns(rows)
    hour, day, month = (
        np.array([columns[schema.preset(entity, name)] for entity in schema.entities])
        for name in ("count_1h", "count_1d", "count_30d")
    )
    is_sudden = hour > _TIMES_AS_BUSY * day / 24
    is_new = (hour >= _LEAST_REPEATS) & (hour >= _NEW_SHARE * month)
    busiest = np.where(is_sudden, hour, 0).max(axis=0)
    others = (is_new & (hour <= busiest)).sum(axis=0) - (is_new & (hour == busiest)).any(axis=0)
    return np.asarray((others > 0) & (busiest >= _LEAST_COUNT / 2))


@dataclass
class _LastHour:
    """One key's suspect payments of the last hour."""

    suspects: deque[Suspect] = field(default_factory=deque)
    total: float = 0


class SurgeFinder:
    def __init__(self, known: Iterable[Surge] = ()) -> None:
        """`known` may be going on still. Their payments may come again, and are passed over."""
        self._open = {(surge.entity, surge.key): surge for surge in known}
        self._runs: dict[tuple[str, int], _LastHour] = {}
        self._seen: set[tuple[int, int]] = set()
        self._named: set[tuple[int, int]] = set()
        """Both have recent payments' times and examples. These are part of a surge."""

    def add(self, suspects: Iterable[Suspect]) -> list[Surge]:
        """The surges that these have begun or added to."""
        changed, now = {}, None
        for suspect in sorted(suspects):
            now = suspect.time
            if suspect.example and suspect[:2] in self._seen:  # a copy
                continue
            self._seen.add(suspect[:2])
            if surge := self._continued(suspect) or self._begun(suspect):
                changed[surge.identity] = self._open[surge.entity, surge.key] = surge
        if now is not None:
            self._forget(now - QUIET)
        return list(changed.values())

    def _continued(self, suspect: Suspect) -> Surge | None:
        for entity, key, _ in suspect.keys:
            surge = self._open.get((entity, key))
            if surge and surge.since <= suspect.time <= surge.until + QUIET:
                self._named.add(suspect[:2])
                return _grown(surge, [suspect]) if suspect.time > surge.until else None
        return None

    def _begun(self, suspect: Suspect) -> Surge | None:
        busy = []
        for entity, key, bar in suspect.keys:
            run = self._runs.setdefault((entity, key), _LastHour())
            run.suspects.append(suspect)
            run.total += suspect.suspicion
            while run.suspects[0].time <= suspect.time - QUIET:
                run.total -= run.suspects.popleft().suspicion
            if len(run.suspects) >= _LEAST_SUSPECTS and run.total >= bar:
                busy.append((run.total / bar, entity, key))
        # One attack shows on a device, an address and a merchant at once. The clearest names it.
        for _, entity, key in sorted(busy, reverse=True) if suspect[:2] not in self._named else ():
            own = self._runs[entity, key].suspects
            if sum(each[:2] in self._named for each in own) < len(own) / 2:
                self._named.update(each[:2] for each in own)
                since = min(each.time for each in own)
                return _grown(Surge(entity, key, since, suspect.time, since, 0, 0, 0, ()), own)
        return None

    def _forget(self, before: int) -> None:
        self._runs = {k: run for k, run in self._runs.items() if run.suspects[-1].time > before}
        self._seen = {each for each in self._seen if each[0] > before}
        self._named &= self._seen
        self._open = {k: surge for k, surge in self._open.items() if surge.until > before}


class NamedSurge(msgspec.Struct, frozen=True):
    since: str
    entity: str
    payments: int
    examples: list[str]
    """The ids of some, while their records are kept."""
    found_at: str
    until: str
    amount: float
    expected_frauds: float
    """The sum of their scores."""

    def __str__(self) -> str:
        examples = f", such as {', '.join(self.examples[:3])}" * bool(self.examples)
        return (
            f"one {self.entity} has had {self.payments:,} suspect payments "
            f"since {self.since}{examples}"
        )


def named(
    surges: Iterable[Surge], rows_at: Callable[[list[int]], pa.Table], secret: bytes
) -> Iterator[NamedSurge]:
    """`rows_at` gives landed rows, among them those of some times."""
    hasher = KeyHasher(secret)
    for surge in surges:
        times, hashes = [time for time, _ in surge.examples], {each for _, each in surge.examples}
        rows = rows_at(times)
        ids = rows.filter(np.isin(event_times(rows), times)).sort_by("time")["id"].to_pylist()
        yield NamedSurge(
            since=iso(surge.since),
            entity=surge.entity,
            payments=surge.payments,
            examples=[n for n in dict.fromkeys(ids) if n and _example(hasher, n) in hashes],
            found_at=iso(surge.found_at),
            until=iso(surge.until),
            amount=round(surge.amount, 2),
            expected_frauds=round(surge.expected_frauds, 1),
        )


def _example(hasher: KeyHasher, record_id: str | None) -> int:
    return hasher.of_values(["example", record_id])


def _grown(surge: Surge, suspects: Collection[Suspect]) -> Surge:
    likeliest = sorted(suspects, key=lambda each: -each.score)
    return msgspec.structs.replace(
        surge,
        until=max(surge.until, *(each.time for each in suspects)),
        payments=surge.payments + len(suspects),
        amount=surge.amount + sum(each.amount for each in suspects),
        expected_frauds=surge.expected_frauds + sum(each.score for each in suspects),
        examples=(*surge.examples, *(each[:2] for each in likeliest))[:_EXAMPLES],
    )
