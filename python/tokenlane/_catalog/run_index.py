"""The index of all of a run's sources in one file. docs/formats.md describes it."""

import json
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tokenlane import _core
from tokenlane._selection.chosen import Chosen
from tokenlane._storage.access import Access
from tokenlane._storage.files import StoreFile, written_whole
from tokenlane.errors import ConfigError, DataError, StorageError

_CONTENTS = "tokenlane-index.json"
_VERSION = 1


class RunIndex:
    def __init__(self, access: Access, path: str) -> None:
        access.reach(path)
        entry = access.storage.find(path)
        if entry is None or entry.is_folder or entry.is_broken_link:
            raise StorageError(f"{path}: there is no such index. Check the path.")
        if _core.is_sidecar(access.storage, entry.info):
            raise ConfigError(f"{path}: is the index of one source. Give it as that source's path.")
        self.path, self._access, self._info = path, access, entry.info
        self._file = StoreFile(access.storage, entry.info)
        try:
            self._members = zipfile.ZipFile(self._file)
            contents = json.loads(self._members.read(_CONTENTS))
            if contents["version"] != _VERSION:
                raise ValueError(f"it has version {contents['version']}; this tokenlane reads 1")
            self.sources: Mapping[str, Any] = dict(contents["sources"])
        except (zipfile.BadZipFile, KeyError, ValueError, TypeError, NotImplementedError) as error:
            raise self._unusable(error) from None

    def index(self, key: str) -> _core.Index | None:
        try:
            index = _core.decode_sidecar(self._members.read(f"{key}.index"), self.path)
        except KeyError:
            return None
        except (zipfile.BadZipFile, EOFError, NotImplementedError) as error:
            raise self._unusable(error) from None
        return index

    def selection(self, key: str) -> tuple[_core.FileInfo, range] | None:
        """Where it lies."""
        try:
            member = self._members.getinfo(f"{key}.selection")
            with self._members.open(member):  # Which reads up to its first byte.
                start = self._file.tell()
        except KeyError:
            return None
        except (zipfile.BadZipFile, NotImplementedError) as error:
            raise self._unusable(error) from None
        return self._info, range(start, start + member.file_size)

    def _unusable(self, cause: Exception) -> DataError:
        return DataError(
            f"{self.path}: this saved index cannot be used: {cause}. Build it again with "
            "`tokenlane index`."
        )


def is_run_index(storage: _core.Storage, path: str) -> bool:
    entry = storage.find(path)
    if entry is None or entry.is_folder or entry.is_broken_link:
        return False
    head = StoreFile(storage, entry.info).read(30 + len(_CONTENTS))
    return head.startswith(b"PK") and head.endswith(_CONTENTS.encode())


def refuse_other_file(path: str) -> None:
    """An index may take the place of another, and of nothing else."""
    storage = _core.Storage()
    entry = storage.find(path)
    if entry is None or is_run_index(storage, path):
        return
    if entry.is_folder or (entry.info.size and not _core.is_sidecar(storage, entry.info)):
        raise ConfigError(f"{path}: is there already and is no index. Name another file.")


def write_run_index(
    path: Path,
    sources: Mapping[str, Any],
    indexes: Mapping[str, _core.Index],
    selections: Mapping[str, Chosen],
) -> None:
    """The selections come before the indexes, so that they stay in place when those grow."""

    def add(name: str, pieces: Iterable[bytes]) -> None:
        with out.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
            for piece in pieces:
                member.write(piece)

    with written_whole(path) as file, zipfile.ZipFile(file, "w") as out:
        add(_CONTENTS, [json.dumps({"version": _VERSION, "sources": sources}).encode()])
        for key in sorted(selections):
            add(f"{key}.selection", selections[key].pieces())
        for key in sorted(indexes):
            add(f"{key}.index", [_core.encode_sidecar(indexes[key])])
