"""Reads and joins the trees in XGBoost's UBJSON model, in place. Its keys are sorted.

Parsing the JSON model instead takes 30 times as long, and holds the GIL throughout.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

_INT_SIZES = {b"i": 1, b"I": 2, b"l": 4, b"L": 8}
_ARRAY_SIZES = {ord("U"): 1, ord("l"): 4, ord("d"): 4, ord("L"): 8}


def _sized(content: bytes) -> bytes:
    return b"L" + len(content).to_bytes(8) + content


_TREE_ID = re.compile(
    re.escape(_sized(b"id")) + rb"(?:i.|I..|l....)(?=" + re.escape(_sized(b"left_children")) + b")",
    re.DOTALL,
)


@dataclass(frozen=True)
class Trees:
    """A gbtree or DART model, cut around its trees."""

    head: bytes
    round_ends: list[int]
    outputs: list[int]
    """For each tree, the class that it scores."""
    trees: bytes
    tail: bytes

    @classmethod
    def of(cls, raw: bytes) -> Self:
        counted = raw.index(_sized(b"num_trees"), raw.index(_sized(b"gbtree_model_param") + b"{"))
        round_ends, at = _integers(raw, b"iteration_indptr", counted)
        outputs, at = _integers(raw, b"tree_info", at)
        start = at + len(_sized(b"trees") + b"[#L") + 8
        end = raw.rindex(b"}" + _sized(b"name") + b"S" + _sized(b"gbtree"))
        return cls(raw[:counted], round_ends, outputs, raw[start:end], raw[end:])

    def arrays(self, names: Sequence[str]) -> Iterator[list[bytes]]:
        """For each tree the named arrays, big-endian. Give the names in sorted order."""
        keys, raw, at = [_sized(name.encode()) + b"[$" for name in names], self.trees, 0
        for _ in self.outputs:
            found = []
            for key in keys:
                start = raw.index(key, at) + len(key) + 11
                at = start + _ARRAY_SIZES[raw[start - 11]] * int.from_bytes(raw[start - 8 : start])
                found.append(raw[start:at])
            yield found

    def followed_by(self, more: "Trees") -> bytes:
        """The bytes of a model with this one's trees and then `more`'s. All else is this one's."""
        kept, outputs = len(self.outputs), self.outputs + more.outputs
        ids = itertools.count(kept)
        parts = [
            self.head + _sized(b"num_trees") + b"S" + _sized(b"%d" % len(outputs)) + b"}",
            _array(b"iteration_indptr", self.round_ends + [kept + n for n in more.round_ends[1:]]),
            _array(b"tree_info", outputs),
            _sized(b"trees") + b"[#L" + len(outputs).to_bytes(8) + self.trees,
            _TREE_ID.sub(lambda _: _sized(b"id") + b"l" + next(ids).to_bytes(4), more.trees),
            self.tail,
        ]
        return b"".join(parts)


def _integers(raw: bytes, name: bytes, since: int) -> tuple[list[int], int]:
    key = _sized(name) + b"[#L"
    at = raw.index(key, since) + len(key) + 8
    found = []
    for _ in range(int.from_bytes(raw[at - 8 : at])):
        start, at = at + 1, at + 1 + _INT_SIZES[raw[at : at + 1]]
        found.append(int.from_bytes(raw[start:at]))
    return found, at


def _array(name: bytes, integers: list[int]) -> bytes:
    items = b"".join(b"l" + integer.to_bytes(4) for integer in integers)
    return _sized(name) + b"[#L" + len(integers).to_bytes(8) + items
