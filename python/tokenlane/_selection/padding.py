"""Padding that only its id marks."""

import numpy as np

from tokenlane import _core
from tokenlane._support.cover import Numbers

_BY_DOCUMENT = _core.Cut(_core.Packing.ROWS, 2**20, None, 1)


def find_unpadded(
    store: _core.Store, file: _core.IndexedFile, pad: int, lengths: Numbers
) -> tuple[Numbers, Numbers]:
    """For each row, how much padding comes first, and how many tokens follow until the rest."""
    blocks = _core.Blocks(store, _core.Index(["ids"], [file]), _BY_DOCUMENT)
    found = []
    for block in range(blocks.blocks):
        ids, ends = blocks.read_front(block, 0, 2**62)
        starts, real = np.append(0, ends[:-1]), np.append(np.flatnonzero(ids != pad), len(ids))
        first, last = np.searchsorted(real, starts), np.searchsorted(real, ends)
        found.append((last > first) * [real[first] - starts, real[last - 1] + 1 - real[first]])
    rows = np.zeros((2, len(lengths)), np.int64)
    rows[:, lengths > 0] = np.hstack(found)
    return rows[0], rows[1]
