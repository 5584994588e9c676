"""Joining items of unequal length into a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tokenlane._config.checks import MAX_ID, check_int
from tokenlane._config.targets import IGNORED_LABEL
from tokenlane.errors import DataError

Array = NDArray[Any]


def pad_collate(items: Sequence[Any], *, pad: int = 0, multiple_of: int = 1) -> dict[str, Any]:
    """A `collate_fn` that pads on the right to the longest item, and adds an `attention_mask`.

    An item is its token ids, as from `Documents`, or a dict with `input_ids`, as from `Windows`.
    The ids are padded with `pad`, lists of `labels` with -100, and other keys that have a value
    for each token with 0. Texts stay lists, and all else is stacked.

    Args:
        multiple_of: Round the width up to a multiple of this, so that there are fewer shapes.
    """
    pad = check_int("pad", pad, -MAX_ID - 1, MAX_ID)
    multiple_of = check_int("multiple_of", multiple_of, 1, MAX_ID)
    columns = _columns_of(items)
    ids = [_as_ids("input_ids", it) for it in columns["input_ids"]]

    batch: dict[str, Any] = {}
    for key, values in columns.items():
        if all(isinstance(it, str) for it in values):
            batch[key] = values
            continue
        arrays = ids if key == "input_ids" else [_as_numbers(key, it) for it in values]
        if key == "input_ids":
            batch[key] = _padded(ids, pad, multiple_of)
        elif key == "labels" and any(it.ndim for it in arrays):
            batch[key] = _padded([_as_ids(key, it) for it in arrays], IGNORED_LABEL, multiple_of)
        elif [it.shape for it in arrays] == [it.shape for it in ids]:
            batch[key] = _padded(arrays, 0, multiple_of)
        elif len({it.shape for it in arrays}) == 1:
            batch[key] = torch.from_numpy(np.array(arrays))
        else:
            raise DataError(
                f'"{key}" has neither one shape in all items nor a value for each token. Leave it '
                "out, or pad it in a collate function of your own."
            )
    mask, own = _padded([np.ones(len(it), bool) for it in ids], 0, multiple_of), "attention_mask"
    if isinstance(batch.get(own), torch.Tensor) and batch[own].shape == mask.shape:
        mask &= batch[own] != 0
    return {**batch, own: mask}


def _columns_of(items: Sequence[Any]) -> dict[str, list[Any]]:
    rows = [it if isinstance(it, Mapping) else {"input_ids": it} for it in items]
    if not rows:
        raise DataError("pad_collate has no item. Check the batch sampler.")
    for row in rows:
        if "input_ids" not in row or row.keys() != rows[0].keys():
            raise DataError(
                f'pad_collate has an item with the keys {list(row)}. Give each item "input_ids", '
                "and the same other keys."
            )
    return {key: [row[key] for row in rows] for key in rows[0]}


def _as_numbers(key: str, value: Any) -> Array:
    try:
        array = np.asarray(value)
    except ValueError:  # Lists of unequal lengths.
        array = np.empty(0, object)
    if array.dtype.kind not in "biufc":
        raise DataError(
            f'"{key}" of an item is {value!r:.60}, which makes no array of numbers. Give '
            'pad_collate token ids, alone or as "input_ids" in a dict of numbers and arrays.'
        )
    return array


def _as_ids(key: str, value: Any) -> Array:
    array = _as_numbers(key, value)
    with np.errstate(invalid="ignore"):
        ids = array.real.astype(np.int64)
    if array.ndim != 1 or (ids != array).any():
        raise DataError(f'"{key}" of an item is {value!r:.60}; give a flat list of integers.')
    return ids


def _padded(rows: list[Array], fill: int, multiple_of: int) -> torch.Tensor:
    lengths = np.array([len(it) for it in rows])
    mask = np.arange(-(-lengths.max() // multiple_of) * multiple_of) < lengths[:, None]
    values = np.concatenate([it for it in rows if len(it)] or rows)  # NumPy takes [] for floats.
    padded = np.full(mask.shape, fill, values.dtype)
    padded[mask] = values
    return torch.from_numpy(padded)
