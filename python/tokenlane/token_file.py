"""Flat files of tokens as a map-style dataset."""

import bisect
import itertools
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tokenlane._config.checks import MAX_ID, check_int
from tokenlane._config.paths import Paths, check_paths, is_remote
from tokenlane._map.keys import Int64s, check_index
from tokenlane._map.lru import Lru
from tokenlane._map.token_arrays import Dtype, find_arrays
from tokenlane.errors import ConfigError, DataError

_MOST_MAPPED = 32  # Each takes a file descriptor.


class TokenFile:
    """Item `i` is tokens `[i * seq_len, (i + 1) * seq_len)` of memory-mapped files, as int64.

    Several files are read as one, end to end. The last tokens, short of a window, are in no item.

    Args:
        path: A .bin or .npy file, the folder of `tokenlane tokenize --format npy`, or a list.
        dtype: What the tokens are stored as. A bare .bin needs it; the others state their own.
    """

    def __init__(self, path: Paths, seq_len: int, dtype: DTypeLike | None = None) -> None:
        self.seq_len = check_int("seq_len", seq_len, 1)
        paths, stored = check_paths("path", path), _check_dtype(dtype)
        for remote in filter(is_remote, paths):
            raise ConfigError(
                f"{remote}: only a local file can be mapped. Download it, or read Parquet on S3 "
                "with tokenlane.Documents or tokenlane.Loader."
            )
        found = [array for each in paths for array in find_arrays(Path(each), stored)]
        self._arrays = [array for array in found if array.tokens]
        self._starts = [0, *itertools.accumulate(array.tokens for array in self._arrays)]
        self._mapped = Lru(_MOST_MAPPED)
        if not len(self):
            raise DataError(
                f"{paths[0]}: has {self.num_tokens:,} tokens, fewer than seq_len={seq_len}. Check "
                "the path, or lower seq_len."
            )

    @property
    def num_tokens(self) -> int:
        """With those after the last window."""
        return self._starts[-1]

    def __len__(self) -> int:
        return self.num_tokens // self.seq_len

    def __getitem__(self, index: SupportsIndex) -> Int64s:
        first = check_index(index, len(self)) * self.seq_len
        window = np.empty(self.seq_len, np.int64)
        number, filled = bisect.bisect_right(self._starts, first) - 1, 0
        while filled < self.seq_len:
            start = first + filled - self._starts[number]
            tokens = self._tokens(number)[start : start + self.seq_len - filled]
            window[filled : filled + len(tokens)] = tokens
            number, filled = number + 1, filled + len(tokens)
        if window.min() < 0:
            raise DataError(
                f"{self._arrays[number - 1].path}: item {index} has the id {window.min()}, which "
                "is negative. Check dtype: a signed type cannot hold what its unsigned twin can."
            )
        if window.max() > MAX_ID:
            raise DataError(
                f"{self._arrays[number - 1].path}: item {index} has the id {window.max()}, which "
                "is too large. Check dtype: a type that is too wide joins several ids."
            )
        return window

    def _tokens(self, number: int) -> NDArray[Any]:
        tokens: NDArray[Any] | None = self._mapped.get(number)
        if tokens is None:
            tokens = self._arrays[number].map()
            self._mapped.put(number, tokens, size=1)
        return tokens


def _check_dtype(dtype: DTypeLike | None) -> Dtype | None:
    try:
        checked = None if dtype is None else np.dtype(dtype)
    except TypeError:
        checked = np.dtype(object)
    if checked is not None and checked.kind not in "iu":
        raise ConfigError(
            f'dtype is {dtype!r}; give an integer type of NumPy\'s, such as "uint16".'
        )
    return checked
