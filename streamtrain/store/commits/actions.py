"""Operators' entries in the commit log."""

from typing import Literal

import msgspec

from streamtrain.records.key_spelling import Prefix
from streamtrain.store.commits.rules import Rule


class Action(msgspec.Struct, frozen=True, kw_only=True):
    at: int = 0
    """The stream clock when the action was taken."""
    note: str = ""
    by: str = ""


class RolledBack(Action, frozen=True, tag="rollback"):
    version: int
    discard_since: bool = False


class Promoted(Action, frozen=True, tag="promote"):
    version: int
    forced: bool = False


class Paused(Action, frozen=True, tag="pause"):
    pass


class Resumed(Action, frozen=True, tag="resume"):
    pass


class Excluded(Action, frozen=True, tag="exclude"):
    start: int
    end: int


class Released(Action, frozen=True, tag="release"):
    windows: tuple[int, ...]
    """The starts of the released windows."""


class Discarded(Action, frozen=True, tag="discard"):
    windows: tuple[int, ...]


class Shadowed(Action, frozen=True, tag="shadow"):
    version: int | None


class ErasedKey(msgspec.Struct, frozen=True):
    entity: str
    fields: tuple[str, ...]
    hash: int
    until: int
    """The last event time that it covers."""
    is_second_spelling: bool = False


class Erased(Action, frozen=True, tag="erase"):
    """It has only keyed hashes."""

    ids: tuple[int, ...]
    keys: tuple[ErasedKey, ...]
    lengths: tuple[int, ...] = ()


class RulesApplied(Action, frozen=True, tag="rules"):
    rules: tuple[Rule, ...]


class Listed(Action, frozen=True, tag="list"):
    entity: str
    fields: tuple[str, ...]
    hashes: bytes
    """The keys' keyed hashes, in order, as 64 bits each."""
    action: Literal["allow", "block"] | None
    """None takes them off both lists."""
    duration: int | None = None
    prefixes: tuple[Prefix, ...] = ()
    """The sizes of the ranges of addresses among them."""
    replaces: bool = False
    """Whether it ends the time that its keys were listed for, even a longer one."""


AnyAction = (Shadowed | Erased | RolledBack | Promoted | Paused | Resumed) | (
    Excluded | Released | Discarded | RulesApplied | Listed
)
