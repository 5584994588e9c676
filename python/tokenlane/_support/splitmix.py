"""The random numbers of map-style datasets and holdouts. Saved states depend on every bit."""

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


def key_of(*fields: int) -> Words:
    """One word, which is a hash of the separate fields."""
    key = np.zeros(1, np.uint64)
    for field in fields:
        key = mix((key ^ np.uint64(field)) + GAMMA)
    return key


def draws(key: Words, count: int) -> Words:
    """No two are equal, so every way of sorting them agrees."""
    return mix(key + np.arange(1, count + 1, dtype=np.uint64) * GAMMA)


def permutation(count: int, *fields: int) -> NDArray[np.int64]:
    """The numbers under `count`, in an order that a hash of the separate fields decides."""
    return np.argsort(draws(key_of(*fields), count)).astype(np.int64, copy=False)
