"""The indices and keys of any map-style dataset, the items that they name, and their lengths."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError

Int64s = NDArray[np.int64]
Indices = Sequence[int] | NDArray[np.integer[Any]]
# With the epoch in it, a key is right in a worker that has an old copy of the dataset.
Key = SupportsIndex | tuple[int, int]
_ITEMS_AT_ONCE = 256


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


def check_key(key: Key, length: int) -> tuple[int | None, int]:
    """Its epoch, if it has one, and its index, as `check_index` gives it."""
    if not isinstance(key, tuple):
        return None, check_index(key, length)
    if len(key) != 2:
        raise TypeError(f"a key is an index or (epoch, index), not {quoted(key)}")
    return key[0], check_index(key[1], length)


def is_map_style(dataset: Any) -> bool:
    is_lookalike = isinstance(dataset, str) or (isinstance(dataset, dict) and 0 not in dataset)
    return hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__") and not is_lookalike


def check_dataset(dataset: Any) -> Any:
    if not is_map_style(dataset):
        raise ConfigError(
            f"dataset is a {type(dataset).__name__}; give a map-style one, with len() and [i]."
        )
    return dataset


def fetch(dataset: Any, keys: Sequence[Any]) -> list[Any]:
    """Several items of any map-style dataset, at once where it can."""
    at_once = getattr(dataset, "__getitems__", None)
    return list(at_once(keys)) if at_once else [dataset[key] for key in keys]


def item_lengths(dataset: Any, indices: Int64s, epoch: int | None) -> Int64s:
    """By its `window_lengths` or `lengths`. A dataset with neither has those items read."""
    if hasattr(dataset, "window_lengths"):
        return np.asarray(dataset.window_lengths(indices, epoch=epoch), np.int64)
    if callable(getattr(dataset, "lengths", None)):
        return np.asarray(dataset.lengths(indices), np.int64)
    numbers, lengths = indices.ravel().tolist(), list[int]()
    for first in range(0, len(numbers), _ITEMS_AT_ONCE):
        some = numbers[first : first + _ITEMS_AT_ONCE]
        lengths += map(_length_of, some, fetch(dataset, some))
    return np.array(lengths, np.int64).reshape(indices.shape)


def _length_of(index: int, item: Any) -> int:
    ids: Any = item.get("input_ids") if isinstance(item, Mapping) else item
    if not (isinstance(ids, list) or getattr(ids, "ndim", 0) == 1):
        raise ConfigError(
            f"item {index} of the dataset ({type(item).__name__}) is neither a list or array of "
            'ids, nor a dict with one as "input_ids". Give such items, or give the dataset a '
            "method window_lengths(indices, epoch)."
        )
    return len(ids)
