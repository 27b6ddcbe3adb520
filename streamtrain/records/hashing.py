"""Keyed hashes, by which the store knows a card without holding its number."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtrain.records.key_spelling import MAY_HAVE_ANOTHER_SPELLING, key_text, words_for_none
from streamtrain.records.keys import Keys
from streamtrain.records.tables import key_columns

NO_KEY = 0
"""The hash of a key that lacks one of its fields."""
_BETWEEN = "\x1f"


class KeyHasher:
    def __init__(self, secret: bytes, placeholders: tuple[str, ...] | None = ()) -> None:
        """`placeholders` are a config's words for "none". With None, keys are hashed as written."""
        self._keyed = hashlib.blake2b(key=secret, digest_size=8)
        self._none = None if placeholders is None else words_for_none(placeholders)

    def of_values(self, values: Sequence[str | None]) -> int:
        """Of texts as they are written."""
        if None in values:
            return NO_KEY
        return int.from_bytes(self._digest(_BETWEEN.join(values).encode()))  # type: ignore[arg-type]

    def of_key(self, values: Sequence[str | None]) -> int:
        """Of an entity's key, in its one spelling."""
        if (none := self._none) is None:
            return self.of_values(values)
        return self.of_values([key_text(value, none) for value in values])

    def of_each_spelling(self, values: Sequence[str | None]) -> tuple[int, ...]:
        """`of_key`, and the key as written if that differs. A store may know it by either."""
        own = self.of_key(values)
        written = self.of_values(values)
        return tuple(each for each in dict.fromkeys((own, written)) if each != NO_KEY)

    def of_rows(self, rows: pa.Table, fields: Sequence[str]) -> Keys:
        """`of_key` for each row."""
        columns = [self._respelled(column) for column in key_columns(rows, fields)]
        texts = pc.binary_join_element_wise(*columns, _BETWEEN)
        distinct = texts.combine_chunks().dictionary_encode(null_encoding="encode")
        digests = b"".join(map(self._digest, distinct.dictionary.cast(pa.binary()).to_pylist()))
        return np.frombuffer(digests, ">u8").astype(np.uint64).take(np.asarray(distinct.indices))

    def _respelled(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """Most columns have nothing to change, which Arrow can tell without Python."""
        if (none := self._none) is None:
            return column
        is_word = pc.is_in(pc.ascii_lower(column), pa.array(none))
        may_differ = pc.match_substring_regex(column, MAY_HAVE_ANOTHER_SPELLING)
        odd = column.filter(pc.or_(is_word, may_differ)).unique()
        if not len(odd):
            return column
        spelled = pa.array([key_text(text, none) for text in odd.to_pylist()], pa.string())
        places = pc.index_in(column, odd)
        return pc.if_else(places.is_valid(), spelled.take(places), column)

    def _digest(self, text: bytes | None) -> bytes:
        if text is None:
            return NO_KEY.to_bytes(8)
        state = self._keyed.copy()
        state.update(text)
        return state.digest()


def as_text(keys: Keys) -> pa.Array:
    return pa.array(keys, mask=keys == NO_KEY).cast(pa.string())
