"""Flat files of tokens as a map-style dataset."""

import bisect
import itertools
import mmap
import os
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tokenlane import _core
from tokenlane._catalog.catalog import Catalog
from tokenlane._config.checks import MAX_ID, check_int
from tokenlane._config.paths import Paths, check_paths, is_remote
from tokenlane._map.keys import Int64s, check_index
from tokenlane._map.lru import Lru
from tokenlane._storage.access import Access
from tokenlane.errors import ConfigError, DataError, StorageError
from tokenlane.source import Source

_NOT_FLAT = ("Parquet", "Arrow")
_MOST_MAPPED = 32  # Each takes a file descriptor.


class TokenFile:
    """Item `i` is tokens `[i * seq_len, (i + 1) * seq_len)` of memory-mapped files, as int64.

    Several files are read as one, end to end. The last tokens, short of a window, are in no item.

    Args:
        path: A file, a folder, a glob or a list, in any format that is one array of ids.
        dtype: What the tokens are stored as. A bare array needs it; the others state their own.
    """

    def __init__(self, path: Paths, seq_len: int, dtype: DTypeLike | None = None) -> None:
        self.seq_len = check_int("seq_len", seq_len, 1)
        paths, hints = check_paths("path", path), Source(path, dtype=dtype).hints
        for remote in filter(is_remote, paths):
            raise ConfigError(
                f"{remote}: only a local file can be mapped. Download it, or read it where it lies "
                "with tokenlane.Documents or tokenlane.Loader."
            )
        catalog = Catalog(Access(None, None), paths, [(None, _core.Role.TOKENS)], hints)
        self._arrays = [_Array(file) for file in catalog.files if file.tokens]
        self._starts = [0, *itertools.accumulate(array.tokens for array in self._arrays)]
        self._mapped = Lru(_MOST_MAPPED)
        if not len(self):
            raise DataError(
                f"{catalog.where}: has {self.num_tokens:,} tokens, fewer than seq_len={seq_len}. "
                "Check the path, or lower seq_len."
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


class _Array:
    """Where the tokens lie in one file, as it was when it was indexed."""

    def __init__(self, file: _core.IndexedFile) -> None:
        self.path, self.tokens, self._dtype = file.info.path, file.tokens, file.dtype
        if file.reader.name in _NOT_FLAT:
            raise DataError(
                f"{self.path}: is {file.reader.name}, so it cannot be mapped. Read it with "
                "tokenlane.Documents or tokenlane.Loader."
            )
        if file.stored_bytes > file.info.size:
            raise DataError(
                f"{self.path}: is the first of several pieces, so it cannot be mapped. Join them "
                "with `cat`, or read it with tokenlane.Documents or tokenlane.Loader."
            )
        self._offset = file.info.size - file.stored_bytes  # Only a header comes before the ids.
        self._version = file.info.size, file.info.version

    def map(self) -> NDArray[Any]:
        """It holds a file descriptor for as long as it lives."""
        try:
            with open(self.path, "rb") as file:
                status = os.fstat(file.fileno())
                memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (OSError, ValueError) as error:
            raise StorageError(f"{self.path}: cannot be mapped ({error}). Restore it.") from None
        if (status.st_size, str(status.st_mtime_ns)) != self._version:
            raise StorageError(
                f"{self.path}: has changed since this dataset was made. Make it again."
            )
        return np.frombuffer(memory, self._dtype, self.tokens, self._offset)
