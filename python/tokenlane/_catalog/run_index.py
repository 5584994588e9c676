"""The index of all of a run's sources in one file. docs/formats.md describes it."""

import contextlib
import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tokenlane import _core
from tokenlane._selection.chosen import Chosen
from tokenlane._storage.access import Access, StoreFile, find_file
from tokenlane._support.atomic import written_whole
from tokenlane.errors import ConfigError, DataError, StorageError, TokenlaneError
from tokenlane.source import LONE_NAME

_CONTENTS = "tokenlane-index.json"
_VERSION = 1


class RunIndex:
    def __init__(self, storage: _core.Storage, info: _core.FileInfo) -> None:
        self.path, self._info, self._file = info.path, info, StoreFile(storage, info)
        with self._unzipping():
            self._members = zipfile.ZipFile(self._file)
            contents = json.loads(self._members.read(_CONTENTS))
            if contents["version"] != _VERSION:
                raise ValueError(f"it has version {contents['version']}; this tokenlane reads 1")
            self.sources: Mapping[str, Any] = dict(contents["sources"])
            self.aliases: Mapping[str, str] = dict(contents.get("aliases", {}))
            self._names = set(self._members.namelist())

    @property
    def keys(self) -> list[str]:
        """Those of its indexes."""
        return sorted(it.removesuffix(".index") for it in self._names if it.endswith(".index"))

    def has(self, key: str) -> bool:
        return f"{key}.index" in self._names

    def index(self, key: str) -> _core.Index | None:
        if not self.has(key):
            return None
        with self._unzipping():
            return _core.decode_sidecar(self._members.read(f"{key}.index"), self.path)

    def entry_of(self, name: str) -> Any:
        """Its only source goes by any name."""
        if name not in self.sources and len(self.sources) != 1:
            raise ConfigError(
                f"{self.path}: has the sources {', '.join(self.sources)}, and not {name!r}. Name "
                "each as there."
            )
        return self.sources.get(name) or next(iter(self.sources.values()))

    def of_source(self, name: str, *keys: str) -> _core.Index | None:
        """That with one of the `keys`, or else the one that the source last read."""
        all_keys = self.keys
        # 0.1.0 noted no key, but its index of a single source mostly has a single one.
        last = self.entry_of(name).get("index", all_keys[0] if len(all_keys) == 1 else "")
        return self.index(next(filter(self.has, keys), last))

    def selection(self, key: str) -> tuple[_core.FileInfo, range] | None:
        """Where it lies."""
        if (name := f"{key}.selection") not in self._names:
            return None
        with self._unzipping(), self._members.open(name):  # Which reads up to its first byte.
            start = self._file.tell()
            end = start + self._members.getinfo(name).file_size
            if end > self._info.size:
                raise ValueError("a selection goes past its end")
        return self._info, range(start, end)

    @contextlib.contextmanager
    def _unzipping(self) -> Iterator[None]:
        try:
            yield
        except (TokenlaneError, MemoryError):
            raise
        except Exception as error:  # One flipped bit can make zipfile raise almost any kind.
            raise DataError(
                f"{self.path}: this saved index cannot be used: {error}. Restore it, or delete it "
                "and build it again with `tokenlane index`."
            ) from None


def open_run_index(access: Access, path: str) -> RunIndex:
    if not (info := find_file(access.storage, path)):
        raise StorageError(f"{path}: there is no such index. Check the path.")
    if _core.is_sidecar(access.storage, info):
        raise ConfigError(f"{path}: is the index of one source. Give it as that source's path.")
    return RunIndex(access.storage, info)


def is_run_index(storage: _core.Storage, info: _core.FileInfo) -> bool:
    head = StoreFile(storage, info).read(30 + len(_CONTENTS))
    return head.startswith(b"PK") and head.endswith(_CONTENTS.encode())


def load_saved_index(access: Access, file: _core.FileInfo) -> _core.Index | None:
    """That of the one source that the file stands for. None if it is no saved index."""
    if _core.is_sidecar(access.storage, file):  # As 0.1.0 saved a single source's.
        index: _core.Index | None = _core.load_sidecar(access.storage, file)
    elif is_run_index(access.storage, file):
        run = RunIndex(access.storage, file)
        index = run.of_source(LONE_NAME) if len(run.sources) == 1 else None
    else:
        return None
    if index is None:
        raise ConfigError(
            f"{file.path}: is the index of a run. Give it as index=, beside its sources."
        )
    access.reach(*(it.info.path for it in index.files), beside=file.path)
    return index


def refuse_other_file(path: str) -> None:
    """An index may take the place of another, and of nothing else."""
    storage = _core.Storage()
    info = find_file(storage, path)
    is_other = (
        info and info.size and not (is_run_index(storage, info) or _core.is_sidecar(storage, info))
    )
    if is_other or Path(path).is_dir():
        raise ConfigError(f"{path}: is there already and is no index. Name another file.")


def write_run_index(
    path: Path,
    sources: Mapping[str, Any],
    indexes: Mapping[str, _core.Index],
    selections: Mapping[str, Chosen],
    aliases: Mapping[str, str] | None = None,
) -> None:
    """The selections come before the indexes, so that they stay in place when those grow."""

    def add(name: str, pieces: Iterable[bytes]) -> None:
        with out.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
            for piece in pieces:
                member.write(piece)

    with written_whole(path) as file, zipfile.ZipFile(file, "w") as out:
        contents = {"version": _VERSION, "sources": sources}
        contents |= {"aliases": dict(sorted(aliases.items()))} if aliases else {}
        add(_CONTENTS, [json.dumps(contents).encode()])
        for key in sorted(selections):
            add(f"{key}.selection", selections[key].pieces())
        for key in sorted(indexes):
            add(f"{key}.index", [_core.encode_sidecar(indexes[key])])
