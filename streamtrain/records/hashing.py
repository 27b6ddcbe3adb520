"""Keyed hashes, by which the store knows a card without holding its number."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamtrain.records.keys import Keys
from streamtrain.records.tables import key_columns

NO_KEY = 0
"""The hash of a key that lacks one of its fields."""
_BETWEEN = "\x1f"


class KeyHasher:
    def __init__(self, secret: bytes) -> None:
        self._keyed = hashlib.blake2b(key=secret, digest_size=8)

    def of_values(self, values: Sequence[str | None]) -> int:
        if None in values:
            return NO_KEY
        return int.from_bytes(self._digest(_BETWEEN.join(values).encode()))  # type: ignore[arg-type]

    def of_rows(self, rows: pa.Table, fields: Sequence[str]) -> Keys:
        texts = pc.binary_join_element_wise(*key_columns(rows, fields), _BETWEEN)
        distinct = texts.combine_chunks().dictionary_encode(null_encoding="encode")
        digests = b"".join(map(self._digest, distinct.dictionary.cast(pa.binary()).to_pylist()))
        return np.frombuffer(digests, ">u8").astype(np.uint64).take(np.asarray(distinct.indices))

    def _digest(self, text: bytes | None) -> bytes:
        if text is None:
            return NO_KEY.to_bytes(8)
        state = self._keyed.copy()
        state.update(text)
        return state.digest()


def as_text(keys: Keys) -> pa.Array:
    return pa.array(keys, mask=keys == NO_KEY).cast(pa.string())
