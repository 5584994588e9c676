"""A store's file as one of Python's, and a local file that appears only once it is whole."""

import contextlib
import io
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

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


@contextlib.contextmanager
def written_whole(path: Path) -> Iterator[BinaryIO]:
    """Readers and other writers of `path` never see a part."""
    draft = path.with_name(f"{path.name}.{secrets.token_hex(6)}.tmp")
    try:
        with open(draft, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
