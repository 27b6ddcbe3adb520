"""Keeps keys out of operators' notes.

The commit log knows a key only by its hash. It keeps a note as it was written, and no erasure
reaches that.
"""

import re
from collections.abc import Sequence

from connectors.errors import UsageError
from streamtrain.records.key_spelling import canonical
from streamtrain.records.masking import MASK, masked
from streamtrain.records.remains import is_distinctive

# A shorter part of a key, such as a country's code, identifies nobody.
_SHORTEST_PART = 4


class NoteCheck:
    """Refuses a note that quotes a key, in any letter case, or with its card number masked."""

    def __init__(self, note: str) -> None:
        self._note = masked(note).casefold()

    def check(self, values: Sequence[str]) -> None:
        """`values` are those of one key's fields, or a record's id alone."""
        if not self._note:
            return
        parts = [value for value in values if len(value) >= _SHORTEST_PART]
        for text in {",".join(values), *parts}:
            if self._quotes(text) or self._quotes(canonical(text)):
                raise UsageError(
                    "--note: the log keeps a note for ever, so leave the key or the id out of it"
                )

    def _quotes(self, text: str) -> bool:
        folded = (masked(text) if MASK in self._note else text).casefold()
        if not folded or folded not in self._note:
            return False
        # The key 7 is not quoted by "ticket 4711".
        as_a_word = rf"(?<![^\W_]){re.escape(folded)}(?![^\W_])"
        return is_distinctive(text) or bool(re.search(as_a_word, self._note))
