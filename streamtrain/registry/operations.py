"""Operators' actions. Each is one entry in the commit log, and needs no running trainer."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from connectors.errors import StreamtrainError, UsageError
from streamtrain.records import times
from streamtrain.registry.history import describe_action
from streamtrain.registry.models import read_model
from streamtrain.store.authors import author
from streamtrain.store.backends import Store
from streamtrain.store.commits import actions
from streamtrain.store.commits.actions import AnyAction
from streamtrain.store.commits.log import CommitState
from streamtrain.store.logs import StoreLogs

Choice = Callable[[CommitState], AnyAction]


def act(store: Store, choose: Choice, note: str) -> str:
    """Logs the chosen action, choosing again if the log grew meanwhile. Says what was done."""
    logs = StoreLogs(store)
    while True:
        action, ingest = choose(logs.commits.state), logs.ingest.state
        if (
            isinstance(action, actions.RolledBack | actions.Promoted | actions.Shadowed)
            and action.version
        ):
            read_model(store, logs.commits.state.versions.kept[action.version])
        clock = ingest.clock
        signed = replace(action, at=clock or times.EARLIEST, note=note, by=author())
        if logs.commits.try_append(signed):
            return describe_action(action)
        logs.refresh()


def rollback(number: int | None, discard_since: bool, state: CommitState) -> AnyAction:
    version = state.versions.find(number)
    if number is None:
        earlier = state.versions.once_live[:-1]
        if not earlier:
            raise StreamtrainError(f"no version that is kept was live before {version.number}")
        version = state.versions.kept[earlier[-1]]
    if version.objection and not version.promoted:
        raise UsageError(f"--to: the gate rejected version {number}; use promote {number} --force")
    if discard_since and version.samples is None:
        raise UsageError(
            f"--discard-since: version {version.number}'s reservoir is no longer kept; "
            "roll back without it, and `streamtrain exclude` the time since"
        )
    return actions.RolledBack(version.number, discard_since)


def promote(number: int, force: bool, state: CommitState) -> AnyAction:
    version = state.versions.find(number)
    if version.objection == "not_finite":
        raise StreamtrainError(f"version {number} gives scores that are not finite: choose another")
    if version.objection and not force:
        raise StreamtrainError(
            f"the gate rejected version {number}: `streamtrain history` says why, "
            "and --force promotes it anyway"
        )
    return actions.Promoted(number, forced=bool(version.objection))


def shadow(number: int | None, state: CommitState) -> AnyAction:
    if number is not None and state.versions.find(number) == state.live:
        raise UsageError(f"version {number} is live: choose another to run beside it")
    return actions.Shadowed(number)


def exclude(start: str, end: str) -> AnyAction:
    span = actions.Excluded(instant_of("--from", start), instant_of("--to", end))
    if span.start >= span.end:
        raise UsageError("--to: must be after --from; it is the first instant that is not excluded")
    return span


def held_windows(starts: Sequence[str], every: bool, state: CommitState) -> tuple[int, ...]:
    held = tuple(sorted({window.start for window in state.held.waiting}))
    if not held:
        raise StreamtrainError("no window is held")
    chosen = held if every else tuple(instant_of("WINDOW", start) for start in starts)
    if not chosen or not set(chosen) <= set(held):
        raise UsageError(f"name held windows, or pass --all: {', '.join(map(times.iso, held))}")
    return chosen


def instant_of(option: str, text: str) -> int:
    try:
        return times.parse_time(text, unit=None, pattern=None, wall_clock=times.NEVER)
    except ValueError:
        raise UsageError(
            f'{option}: "{text}" is not a time; write 2026-03-01 or 2026-03-01T10:00:00Z'
        ) from None
