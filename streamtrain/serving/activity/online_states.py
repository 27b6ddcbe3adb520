"""Reads the checkpoint from Valkey or Redis, where features.aggregates.online_store has put it."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import structlog

from connectors.errors import StreamtrainError
from streamtrain.config.serving import ServingSettings
from streamtrain.features.aggregates.online_store import (
    IS_WHOLE,
    are_whole,
    field_name,
    hash_name,
    online_access,
)
from streamtrain.features.aggregates.series import KeyState
from streamtrain.features.aggregates.stored_states import RunRanges, StoredStates, Wanted
from streamtrain.serving.activity.state_source import StateSource, TableRuns

_REST_SECONDS = 1.0
"""After a failure nothing waits for the store for so long, and then one call tries it."""
_PATIENT_SECONDS = 1.0
_CHECK_SECONDS = 1.0
_MOST_WAIT_SECONDS = 600
"""For a new checkpoint to be filled in. The events since the old one pile up meanwhile."""
# A batch's keys are given the timeout again for each so many.
_KEYS_A_TRIP = 2000

T = TypeVar("T")

log = structlog.get_logger()


class _Link:
    """A circuit breaker around one client."""

    def __init__(self, settings: ServingSettings, timeout_seconds: float) -> None:
        self._settings, self._timeout_seconds = settings, timeout_seconds
        self._access = online_access(settings)
        self._client = self._access.client(timeout_seconds)
        self._rests_until = 0.0
        self.fault: str | None = None

    def call(self, work: Callable[[Any], T]) -> T | None:
        if self.fault:
            if time.monotonic() < self._rests_until:
                return None
            self._rests_until = time.monotonic() + _REST_SECONDS
        try:
            if self.fault and (access := online_access(self._settings)) != self._access:
                self._access, self._client = access, access.client(self._timeout_seconds)
            with self._access.explained_errors():
                result = work(self._client)
        except StreamtrainError as error:
            if not self.fault:
                log.error("cannot read the online store", reason=str(error))
            self._rests_until, self.fault = time.monotonic() + _REST_SECONDS, str(error)
            return None
        self.fault = None
        return result


class _OnlineStates(StoredStates):
    def __init__(self, runs: TableRuns, quick: _Link, patient: _Link) -> None:
        self._quick, self._patient = quick, patient
        self._runs: dict[str, list[tuple[RunRanges, list[str]]]] = {}
        """By table, the latest first, with their hashes' names."""
        for table, own in runs.items():
            ranges = map(RunRanges, reversed(own))
            self._runs[table.name] = [(r, [*map(hash_name, r.files)]) for r in ranges]
        self._names = [name for own in self._runs.values() for _, names in own for name in names]
        self._is_whole, self._check_at = False, 0.0

    def states(self, wanted: Sequence[Wanted]) -> list[KeyState]:
        trips = (wanted[at : at + _KEYS_A_TRIP] for at in range(0, len(wanted), _KEYS_A_TRIP))
        return [state for trip in trips for state in self._states(trip, self._quick)]

    def states_off_the_path(self, wanted: Sequence[Wanted]) -> list[KeyState]:
        # Fresh events must not wait for a store that has failed. `is_readable` tries it again.
        return self._states(wanted, None if self._patient.fault else self._patient)

    def is_readable(self) -> bool:
        if time.monotonic() >= self._check_at:
            # While all is well one file stands for all, and a reader that misses another says so.
            names = self._names[:1] if self._is_whole else self._names
            wholes = self._patient.call(lambda client: client.ping() and are_whole(client, names))
            self._is_whole = wholes is not None and all(wholes)
            self._check_at = time.monotonic() + _CHECK_SECONDS * self._is_whole
        return self._is_whole

    def _states(self, wanted: Sequence[Wanted], link: _Link | None) -> list[KeyState]:
        """In one round trip, from every run that may have each key."""
        asked: dict[str, list[int]] = defaultdict(list)
        places: list[list[list[tuple[str, int]]]] = []
        for table, key in wanted:
            places.append([])
            for ranges, names in self._runs.get(table, ()):
                own = [names[at] for at in ranges.places(key)]
                places[-1].append([(name, len(asked[name])) for name in own])
                for name in own:
                    asked[name].append(key)

        def fetch(client: Any) -> dict[str, list[bytes | None]]:
            commands = client.pipeline(transaction=False)
            for name, keys in asked.items():
                commands.execute_command("HMGET", name, *map(field_name, keys), IS_WHOLE)
            replies = zip(asked, commands.execute(), strict=True)
            return {name: reply for name, reply in replies if reply[-1] is not None}

        replies = (link.call(fetch) if asked and link else None) or {}
        if len(replies) < len(asked):
            self._is_whole, self._check_at = False, 0.0
        return [_latest(runs, replies) for runs in places]


def _latest(runs: list[list[tuple[str, int]]], replies: dict[str, list[bytes | None]]) -> KeyState:
    state = b""
    for files in runs:
        for name, place in files:
            if name not in replies:
                return None
            state += replies[name][place] or b""
        if state:
            break
    return state


class OnlineStore(StateSource):
    def __init__(self, settings: ServingSettings) -> None:
        timeout = settings.online_store_timeout.total_seconds()
        self._links = (_Link(settings, timeout), _Link(settings, max(timeout, _PATIENT_SECONDS)))
        self._current: StoredStates | None = None
        self._gives_up_at: float | None = None

    def open(self, runs: TableRuns) -> StoredStates | None:
        states = _OnlineStates(runs, *self._links)
        if self._current and self._current.is_readable() and not states.is_readable():
            self._gives_up_at = self._gives_up_at or time.monotonic() + _MOST_WAIT_SECONDS
            if time.monotonic() < self._gives_up_at:
                return None
        self._current, self._gives_up_at = states, None
        return states
