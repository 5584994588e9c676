"""The indices and keys of map-style datasets."""

import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from tokenlane._support.quoting import quoted

Int64s = NDArray[np.int64]
Indices = Sequence[int] | NDArray[np.integer[Any]]
# With the epoch in it, a key is right in a worker that has an old copy of the dataset.
Key = SupportsIndex | tuple[int, int]


def check_index(index: SupportsIndex, length: int) -> int:
    """From 0 on. A negative one counts from the end."""
    number = operator.index(index)
    if not -length <= number < length:
        raise IndexError(f"index {number} is out of range for a dataset of {length:,} items")
    return number % length


def check_indices(indices: Indices | None, length: int) -> Int64s:
    """As `check_index`, for an array of any shape. None stands for all."""
    if indices is None:
        return np.arange(length, dtype=np.int64)
    array = np.asarray(indices)
    if not array.size:
        return array.astype(np.int64)
    if array.dtype.kind not in "iuO":  # Objects are integers too large for NumPy, at best.
        raise TypeError(f"indices must be integers, not {array.dtype}")
    for extreme in (array.min(), array.max()):
        check_index(extreme, length)
    return array.astype(np.int64) % length


def split_key(key: Key) -> tuple[int | None, SupportsIndex]:
    """Its epoch, if it has one, and its index."""
    if not isinstance(key, tuple):
        return None, key
    if len(key) != 2:
        raise TypeError(f"a key is an index or (epoch, index), not {quoted(key)}")
    return key
