"""What follows from the edges of a batch's pieces, which are its `cu_seqlens`."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


def positions_in(edges: NDArray[np.int32], dtype: DTypeLike) -> NDArray[Any]:
    """Each token's position in its piece."""
    positions = np.arange(edges[-1], dtype=dtype)
    positions -= np.repeat(edges[:-1], np.diff(edges))
    return positions


def count_before(edges: NDArray[np.int32], mask: NDArray[np.bool_]) -> NDArray[np.int32]:
    """The tokens before each edge at which `mask` is true."""
    return np.append(0, np.cumsum(mask))[edges].astype(np.int32)
