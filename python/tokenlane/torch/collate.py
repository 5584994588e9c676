"""Joining windows of unequal length into a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tokenlane._config.checks import MAX_ID, check_int
from tokenlane._config.settings import IGNORED_LABEL


def pad_collate(
    items: Sequence[Mapping[str, Any]], *, pad: int = 0, multiple_of: int = 1
) -> dict[str, torch.Tensor]:
    """A `collate_fn` for `Windows` and `PrefixCrop`, which pads on the right to the longest item.

    `input_ids` are padded with `pad`, and `labels`, which are already shifted, with -100. It adds
    a boolean `attention_mask`. Every other key gives one value for each item.

    Args:
        multiple_of: Round the width up to a multiple of this, so that there are fewer shapes.
    """
    pad = check_int("pad", pad, -MAX_ID - 1, MAX_ID)
    multiple_of = check_int("multiple_of", multiple_of, 1, MAX_ID)
    lengths = np.array([len(item["input_ids"]) for item in items])
    mask = np.arange(-(-lengths.max() // multiple_of) * multiple_of) < lengths[:, None]

    fills = {"input_ids": pad, "labels": IGNORED_LABEL}
    batch = {}
    for key in items[0]:
        values = [item[key] for item in items]
        if key in fills:
            batch[key] = np.full(mask.shape, fills[key], np.int64)
            batch[key][mask] = np.concatenate(values)
        else:
            batch[key] = np.array(values)
    return {key: torch.from_numpy(it) for key, it in {**batch, "attention_mask": mask}.items()}
