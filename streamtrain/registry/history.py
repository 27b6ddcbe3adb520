"""Versions and other events, as `history` lists them."""

from datetime import timedelta

import msgspec
from msgspec.structs import replace

from streamtrain.config.types import written
from streamtrain.records.times import iso
from streamtrain.store.authors import TRAINER
from streamtrain.store.backends import Store
from streamtrain.store.commits import actions
from streamtrain.store.commits.entries import (
    Imported,
    Mode,
    Registered,
    Version,
    WindowCommitted,
)
from streamtrain.store.commits.log import CommitLog
from streamtrain.store.commits.measurements import Comparison, LabelCheck, Quality
from streamtrain.store.log import Restated
from streamtrain.store.verdicts import VerdictGiven, VerdictLog


class VersionSummary(msgspec.Struct, frozen=True, tag_field="event", tag="version"):
    version: int
    parent: int | None
    window_start: str
    """For an imported version, which has no window, the time of the import."""
    mode: Mode
    engine: str
    rounds: int
    kept_rounds: int
    promoted: bool
    reason: str
    time: str
    train_seconds: float
    train_rows: int
    auc: float | None
    """This and the next three measure the window, as scored before this version existed."""
    auc_drift: float | None
    rmse: float | None
    quality: Quality
    gate: Comparison | None
    by: str | None
    """Who made it, if that was recorded."""


class Event(msgspec.Struct, frozen=True, omit_defaults=True):
    event: str
    time: str
    reason: str
    window_start: str | None = None
    label_check: LabelCheck | None = None
    action: actions.AnyAction | None = None
    by: str | None = None


def read_history(store: Store, after: int = 0) -> list[VersionSummary]:
    return [event for event in read_events(store, after) if isinstance(event, VersionSummary)]


def read_events(store: Store, after: int = 0) -> list[VersionSummary | Event]:
    """Oldest first: versions, held and released windows, and operators' actions."""
    events: list[VersionSummary | Event] = []
    places: dict[int, int] = {}
    for logged in CommitLog(store).read(after):
        entry, time = logged.entry, iso(logged.wall_time)
        if isinstance(entry, WindowCommitted):
            for start in entry.newly_held:
                events.append(Event("held", time, entry.reason, iso(start)))
            if entry.held or entry.self_released:
                kind, start = "held" if entry.held else "self_released", entry.plan.window.start
                events.append(Event(kind, time, entry.reason, iso(start), entry.label_check))
            if entry.version:
                places[entry.version.number] = len(events)
                events.append(_summary(entry, entry.version, time))
        elif isinstance(entry, Registered | Imported):
            places[entry.version.number] = len(events)
            events.append(_summary(entry, entry.version, time))
        elif isinstance(entry, Restated):
            events.append(Event(entry.event, time, entry.reason, by=entry.by or None))
        elif isinstance(entry, actions.AnyAction):
            reason = "; ".join(filter(None, (describe_action(entry), entry.note)))
            shown = replace(entry, hashes=b"") if isinstance(entry, actions.Listed) else entry
            kind = str(entry.__struct_config__.tag)
            events.append(Event(kind, time, reason, action=shown, by=entry.by or None))
            if isinstance(entry, actions.RolledBack | actions.Promoted) and entry.version in places:
                summary = events[places[entry.version]]
                if isinstance(summary, VersionSummary) and not summary.promoted:
                    who = f" ({entry.by})" if entry.by else ""
                    reason = f"{summary.reason}; an operator made it live at {time}{who}"
                    events[places[entry.version]] = replace(summary, promoted=True, reason=reason)
    return events


def read_verdicts(store: Store) -> list[Event]:
    """Oldest first. A payment is known there only by a hash, so none is named."""
    events = []
    for logged in VerdictLog(store).read():
        if isinstance(entry := logged.entry, VerdictGiven):
            reason = "a payment is a fraud" if entry.is_fraud else "a payment is good"
            events.append(Event("verdict", iso(logged.wall_time), reason, by=entry.by))
    return events


def describe_action(action: actions.AnyAction) -> str:
    match action:
        case actions.RolledBack(version=number, discard_since=discard):
            rows = ", and the rows learned since it are discarded" if discard else ""
            return f"version {number} is live and pinned until `streamtrain resume`{rows}"
        case actions.Promoted(version=number, forced=forced):
            return f"version {number} is live" + (", overruling the gate" if forced else "")
        case actions.Shadowed(version=chosen):
            return f"version {chosen} is scored beside the live one" if chosen else "shadow is off"
        case actions.Erased(ids=ids, keys=keys):
            count = sum(not key.is_second_spelling for key in keys)
            return f"{len(ids)} ids and {count} entities' keys are to be erased"
        case actions.RulesApplied(rules=rules):
            on_trial = sum(rule.trial for rule in rules)
            return f"rules in force: {len(rules) - on_trial}; on trial: {on_trial}"
        case actions.Listed(entity=entity, hashes=hashes, action=name, duration=duration):
            one, many = (
                (f"range of {entity}", "keys and ranges") if action.prefixes else (entity, "keys")
            )
            whom = f"{len(hashes) // 8:,} {many} of {entity} are" if hashes[8:] else f"1 {one} is"
            term = f"for {written(timedelta(microseconds=duration))}" if duration else "for good"
            return f"{whom} {name}ed {term}" if name else f"{whom} off the lists"
        case actions.Paused():
            return "promotion is paused until `streamtrain resume`; training goes on"
        case actions.Resumed():
            return "promotion is on: the next version that passes the gate goes live"
        case actions.Excluded(start=start, end=end):
            return f"records from {iso(start)} up to {iso(end)} are kept out of training"
        case actions.Released(windows=starts):
            return f"released, for the next step to learn: {', '.join(map(iso, starts))}"
        case actions.Discarded(windows=starts):
            return f"discarded, never to be learned: {', '.join(map(iso, starts))}"


def _summary(
    entry: WindowCommitted | Registered | Imported, version: Version, time: str
) -> VersionSummary:
    if isinstance(entry, WindowCommitted):
        start, quality, by = iso(entry.plan.window.start), entry.quality, TRAINER
    else:
        start = iso(entry.window.start) if isinstance(entry, Registered) else time
        quality, by = Quality(), entry.by
    return VersionSummary(
        version=version.number,
        parent=version.parent,
        window_start=start,
        mode=version.fit.mode,
        engine=version.fit.engine,
        rounds=version.fit.rounds,
        kept_rounds=version.fit.kept_rounds,
        promoted=version.promoted,
        reason=entry.reason,
        time=time,
        train_seconds=version.fit.seconds,
        train_rows=version.fit.rows,
        auc=quality.auc,
        auc_drift=quality.auc_drift,
        rmse=quality.rmse,
        quality=quality,
        gate=version.comparison,
        by=by or None,
    )
