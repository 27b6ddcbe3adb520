"""Sorts and compares many keys. NumPy's general ways take up to ten times as long."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.records.keys import Keys

Order = NDArray[np.intp]


def distinct(*keys: Keys) -> Keys:
    """In order."""
    found = np.sort(np.concatenate(keys))
    return np.asarray(found[are_first(found)])


def are_first(in_order: NDArray[Any]) -> NDArray[np.bool_]:
    """Which differ from the one before."""
    found = np.ones(len(in_order), bool)
    found[1:] = in_order[1:] != in_order[:-1]
    return found


def are_last(in_order: NDArray[Any]) -> NDArray[np.bool_]:
    """Which differ from the one after."""
    return np.roll(are_first(in_order), -1)


def is_among(keys: Keys, others: Keys) -> NDArray[np.bool_]:
    if not (len(keys) and len(others)):
        return np.zeros(len(keys), bool)
    found = pc.is_in(*(pa.array(np.ascontiguousarray(each)) for each in (keys, others)))
    return np.array(found)


def order_by(*columns: NDArray[Any]) -> Order:
    """A stable order by the first column of integers, and among equals by the next."""
    order = _stable_order(np.ascontiguousarray(columns[-1]))
    for column in reversed(columns[:-1]):
        order = order[_stable_order(column[order])]
    return order


def firsts(keys: Keys, *ties: NDArray[Any]) -> Order:
    """The place of each key's first, in the order of the keys."""
    order = order_by(keys, *ties)
    return order[are_first(keys[order])]


def _stable_order(values: NDArray[Any]) -> Order:
    """Puts each one's place in its low bits, since only a plain sort uses vector instructions."""
    if (values[1:] >= values[:-1]).all():
        return np.arange(len(values))
    bits, packed = len(values).bit_length(), values.astype(np.uint64)
    packed -= values.min().astype(np.uint64)
    lost = max(int(packed.max()).bit_length() + bits - 64, 0)
    packed = packed >> np.uint64(lost) << np.uint64(bits) | np.arange(len(values), dtype=np.uint64)
    packed.sort()
    order = (packed & np.uint64(2**bits - 1)).astype(np.intp)
    # That settles the few that differ only in the lost bits, and is quick on what is in order.
    return order[np.argsort(values[order], kind="stable")] if lost else order
