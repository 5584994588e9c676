"""A store's file as one of Python's."""

import io
import os
from typing import Any

from tokenlane import _core


class StoreFile(io.RawIOBase):
    def __init__(self, store: _core.Store, info: _core.FileInfo) -> None:
        self._store = store
        self._info = info
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max((0, self._position, self._info.size)[whence] + offset, 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(self._info.size - self._position, 0)
        count = left if size < 0 else min(size, left)
        data = self._store.read(self._info, self._position, count) if count else b""
        self._position += count
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
