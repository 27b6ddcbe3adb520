"""Who changed which rule or list, and why the live version is live. Both read the log backwards."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamtrain.investigation.keys import EntityKey
from streamtrain.investigation.view import StoreView, at_once
from streamtrain.registry.history import describe_action
from streamtrain.store.commits.actions import Listed, Promoted, RolledBack, RulesApplied
from streamtrain.store.commits.entries import Imported, Registered, WindowCommitted
from streamtrain.store.commits.rules import Rule
from streamtrain.store.log import Logged

_ENTRIES_AT_A_TIME, _MOST_ENTRIES = 50, 3000


class RuleChange(NamedTuple):
    name: str
    before: Rule | None
    after: Rule | None


class ControlChange(NamedTuple):
    time: int
    by: str
    note: str
    summary: str
    rules: list[RuleChange]
    key: EntityKey | None
    """Of a change to the lists that named just one."""


def changes_before(
    view: StoreView, entry: int | None, count: int
) -> tuple[list[ControlChange], int | None]:
    """The latest first, with the entry at which the next page begins if there may be more."""
    changes = []
    number = first = min(entry or view.state.entries, view.state.entries)
    for logged in _backwards(view, first):
        number, action = logged.number, logged.entry
        if isinstance(action, RulesApplied | Listed):
            rules = (
                _rule_changes(view, logged.wall_time) if isinstance(action, RulesApplied) else []
            )
            key = _key_of(view, action) if isinstance(action, Listed) else None
            summary = describe_action(action)
            changes.append(
                ControlChange(logged.wall_time, action.by, action.note, summary, rules, key)
            )
        if len(changes) == count or first - number >= _MOST_ENTRIES:
            break
    return changes, number - 1 if number > 1 else None


def why_live(view: StoreView) -> list[str]:
    """What an operator did to make it live, if one did, and then why it was made."""
    if (live := view.state.live) is None:
        return []
    reasons: list[str] = []
    for logged in _backwards(view, view.state.entries):
        entry = logged.entry
        if isinstance(entry, Promoted | RolledBack) and entry.version == live.number:
            verb = "promoted" if isinstance(entry, Promoted) else "brought back"
            note = f": {entry.note}" if entry.note else ""
            reasons = reasons or [f"it was {verb} by {entry.by or 'an operator'}{note}"]
        has_a_version = isinstance(entry, WindowCommitted | Registered | Imported)
        if has_a_version and entry.version and entry.version.number == live.number:
            return [*reasons, entry.reason]
        if view.state.entries - logged.number >= _MOST_ENTRIES:
            break
    return [*reasons, f"`streamtrain show {live.number}` says why it was made"]


def _backwards(view: StoreView, last: int) -> Iterator[Logged[Any]]:
    for end in range(last, 0, -_ENTRIES_AT_A_TIME):
        numbers = range(end, max(end - _ENTRIES_AT_A_TIME, 0), -1)
        yield from filter(None, at_once(view.logs.commits.find, numbers))


def _rule_changes(view: StoreView, applied_at: int) -> list[RuleChange]:
    """Empty once the state no longer has that set of rules."""
    rule_sets = view.state.controls.rule_sets
    for earlier, own in zip((None, *rule_sets), rule_sets, strict=False):
        if own.since == applied_at:
            before = {rule.name: rule for rule in earlier.rules} if earlier else {}
            after = {rule.name: rule for rule in own.rules}
            changes = (RuleChange(n, before.get(n), after.get(n)) for n in before | after)
            return [each for each in changes if _identity(each.before) != _identity(each.after)]
    return []


def _identity(rule: Rule | None) -> str | None:
    return rule.identity if rule else None


def _key_of(view: StoreView, entry: Listed) -> EntityKey | None:
    hashes, entity = np.frombuffer(entry.hashes, "<u8"), view.config.schema.entity_of(entry.entity)
    if len(hashes) != 1 or entry.prefixes or entity not in view.config.schema.entities:
        return None
    is_erased = any(each.hash == hashes[0] for each in view.state.erasures.keys)
    return None if is_erased else EntityKey(entity, int(hashes[0]))
