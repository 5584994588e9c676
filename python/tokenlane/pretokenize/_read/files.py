"""Input files, on a disk or in any store."""

import functools
import os
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from tokenlane import _core
from tokenlane._catalog.discovery import list_any_files
from tokenlane._config.hub_address import is_on_hub
from tokenlane._config.paths import is_remote
from tokenlane._storage.access import Access, StoreFile
from tokenlane.errors import StorageError

READ_BYTES = 4 << 20  # At a time. In a remote store each read is a request.
LFS_POINTER = {
    b"version https://git-lfs": "is a Git LFS pointer, not the file itself. Run `git lfs pull`"
}


def look_up(table: Mapping[bytes, str], head: bytes) -> str | None:
    """The entry of `table` whose key a file begins with, given its first bytes."""
    return next((value for start, value in table.items() if head.startswith(start)), None)


@dataclass(frozen=True)
class File:
    """A file as it was when listed.

    Attributes:
        path: Where it is, for opening it and for messages.
        name: Its path below the source that named it, which survives a move of the whole input.
        version: Changes when the content does.
    """

    path: str
    name: str
    size: int
    version: str

    def open(self) -> pa.NativeFile:
        raise NotImplementedError

    def check_unchanged(self) -> None:
        """Raise StorageError if what was read so far may not be of the listed version."""


class Store:
    """The loader's way to files, in a form that can be sent to a worker."""

    def __init__(self, options: Mapping[str, object] | None) -> None:
        self._options = options
        self._access = Access(None, options)

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_worker, (pickle.dumps(dict(self._options or {})),)

    def expect(self, sources: Sequence[str]) -> None:
        """Before the first request, so that no store gets credentials that may be another's."""
        self._access.keep_apart(sources)
        self._access.reach(*(it for it in sources if not is_on_hub(it)))

    def reaching(self, path: str) -> _core.Storage:
        self._access.reach(path)
        return self._access.storage

    def list_files(self, source: str, *, outside: Path) -> list[File]:
        if Path(source).is_fifo() or Path(source).is_char_device():
            raise StorageError(
                f"{source} is a pipe or a device, which cannot be read twice. Save it to a file."
            )
        found = list_any_files(self._access, source, outside=os.fspath(outside))
        return [_StoredFile(it.path, name, it.size, it.version, self) for name, it in found.items()]


@functools.lru_cache(1)
def _in_worker(options: bytes) -> Store:
    """One for all of a worker's tasks, since to open a store takes up to seconds."""
    return Store(pickle.loads(options))


@dataclass(frozen=True)
class _StoredFile(File):
    store: Store

    def open(self) -> pa.NativeFile:
        if is_remote(self.path):
            return pa.PythonFile(StoreFile(self.store.reaching(self.path), self._as_listed()), "r")
        try:
            return pa.OSFile(os.fsencode(self.path))
        except OSError as error:
            raise StorageError(
                f"{self.path} cannot be read ({error}). Check the path and its permissions."
            ) from None

    def check_unchanged(self) -> None:
        if not is_remote(self.path):  # There, each read is pinned to the version.
            self._as_listed()

    def _as_listed(self) -> _core.FileInfo:
        now = self.store.reaching(self.path).find(self.path)
        if now is None or (now.info.size, now.info.version) != (self.size, self.version):
            raise StorageError(
                f"{self.path} changed while it was being tokenized. "
                "Once the input is complete, tokenize it into a new folder."
            )
        return now.info
