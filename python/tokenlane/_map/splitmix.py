"""The random numbers of the map-style datasets. Saved states depend on every bit of them."""

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint64]

GAMMA = np.uint64(0x9E3779B97F4A7C15)
MAX_SEED = 2**64 - 1


def mix(x: Words) -> Words:
    """The finaliser of SplitMix64. Arrays wrap round silently; NumPy's scalars would warn."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def permutation(count: int, *fields: int) -> NDArray[np.int64]:
    """The numbers under `count`, in an order that a hash of the separate fields decides."""
    key = np.zeros(1, np.uint64)
    for field in fields:
        key = mix((key ^ np.uint64(field)) + GAMMA)
    # No two draws are equal, so every way of sorting agrees.
    draws = mix(key + np.arange(1, count + 1, dtype=np.uint64) * GAMMA)
    return np.argsort(draws).astype(np.int64, copy=False)
