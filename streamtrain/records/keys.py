"""Row keys: the only source of randomness, so that no result depends on offsets or batches."""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.records.tables import event_times, feature_columns, labels

Keys = NDArray[np.uint64]


def hash_text(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def mix(keys: Keys, more: Keys | int) -> Keys:
    """Folds `more` into each key, with SplitMix64's scrambling."""
    mixed = keys * np.uint64(0x9E3779B97F4A7C15) + np.asarray(more, np.uint64)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)), np.uint64)


def uniforms(keys: Keys, salt: str) -> NDArray[np.float64]:
    """A number in (0, 1) for each key. Another salt gives independent numbers."""
    return ((mix(keys, hash_text(salt)) >> np.uint64(12)).astype(np.float64) + 0.5) / 2.0**52


def content_keys(rows: pa.Table) -> Keys:
    keys = mix(event_times(rows).view(np.uint64), float_bits(labels(rows)))
    for column in feature_columns(rows).values():
        is_text = pa.types.is_string(column.type)
        keys = mix(keys, text_keys(column) if is_text else float_bits(column))
    return keys


def row_keys(rows: pa.Table) -> Keys:
    """The hash of each row's id, or of its content where it has none."""
    by_id = text_keys(rows["id"])
    if rows["id"].null_count == 0:
        return by_id
    return np.where(np.asarray(rows["id"].is_valid()), by_id, content_keys(rows))


def text_keys(column: pa.ChunkedArray) -> Keys:
    """Folds in each text's length and then its bytes, eight at a time."""
    texts = column.cast(pa.large_string()).fill_null("").combine_chunks()
    if not len(texts):
        return np.empty(0, np.uint64)
    _, offsets, content = texts.buffers()
    ends = np.frombuffer(offsets, np.int64)[texts.offset :][: len(texts) + 1]
    padded = np.concatenate([np.frombuffer(content, np.uint8), np.zeros(8, np.uint8)])
    words = np.ndarray((len(padded) - 7,), "<u8", padded, strides=(1,))
    lengths = np.diff(ends)
    keys = mix(lengths.astype(np.uint64), 0)
    for done in range(0, lengths.max(), 8):
        rows = np.flatnonzero(lengths > done)
        past_the_end = (8 * np.maximum(done + 8 - lengths[rows], 0)).astype(np.uint64)
        keys[rows] = mix(keys[rows], words[ends[rows] + done] << past_the_end)
    return keys


def float_bits(column: object) -> Keys:
    numbers = np.asarray(column, np.float32)
    # NaN has many bit patterns, and all of them mean missing.
    canonical = np.where(np.isnan(numbers), np.float32("nan"), numbers)
    return canonical.view(np.uint32).astype(np.uint64)


def keys_of(rows: pa.Table) -> Keys:
    return np.asarray(rows["key"], np.uint64)


def without_keys(rows: pa.Table, keys: Keys) -> pa.Table:
    return rows.filter(pc.invert(pc.is_in(rows["key"], pa.array(keys)))) if len(keys) else rows


def id_keys(rows: pa.Table) -> Keys:
    """The key by which samples and the index know each row's id."""
    return mix(text_keys(rows["id"]), 0)


def id_key(text: str) -> int:
    """`id_keys` for one id, many times sooner."""
    content = text.encode()
    key = _mix_one(len(content), 0)
    for start in range(0, len(content), 8):
        key = _mix_one(key, int.from_bytes(content[start : start + 8].rjust(8, b"\0"), "little"))
    return _mix_one(key, 0)


def _mix_one(key: int, more: int) -> int:
    mixed = (key * 0x9E3779B97F4A7C15 + more) % 2**64
    mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9 % 2**64
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB % 2**64
    return mixed ^ (mixed >> 31)
