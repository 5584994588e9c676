"""The items of any map-style dataset, and their lengths."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tokenlane._map.keys import Int64s
from tokenlane.errors import ConfigError

_ITEMS_AT_ONCE = 256


def check_dataset(dataset: Any) -> Any:
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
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
