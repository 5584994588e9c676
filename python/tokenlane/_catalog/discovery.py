"""From folders, files and globs to the files of a source, in storage order."""

import fnmatch
import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tokenlane import _core
from tokenlane._catalog import file_names
from tokenlane._config.paths import is_remote
from tokenlane._storage.access import Access
from tokenlane._storage.globs import matches, may_match_within, split_glob
from tokenlane._support.warn import warn
from tokenlane.errors import ConfigError, DataError, StorageError


@dataclass
class Listing:
    files: list[_core.ListedFile] = field(default_factory=list)
    # The index.json of each folder that is read whole, which may be `tokenlane tokenize`'s.
    manifests: list[_core.FileInfo] = field(default_factory=list)
    saved_index: _core.Index | None = None


def list_files(access: Access, paths: Sequence[str]) -> Listing:
    """Files whose names say nothing are listed too. Their footers will tell."""
    listing = Listing()
    for path in paths:
        access.reach(path)
        entry = _find(access.storage, path)
        if entry is None:
            _Walk(access.storage, *_split(access.storage, path)).add_to(listing)
        elif entry.is_folder:
            _Walk(access.storage, path, "**").add_to(listing)
        elif file_names.claims_parquet(path) or not _core.is_sidecar(access.storage, entry.info):
            listing.files.append(_core.ListedFile(entry.info, True))
        elif len(paths) == 1:
            return _pinned(access, _core.load_sidecar(access.storage, entry.info))
        else:
            raise ConfigError(f"{path}: a saved index is a whole source. Give it alone.")
    _refuse_twins([file.info.path for file in listing.files])
    return listing


def list_any_files(access: Access, path: str, *, outside: str) -> dict[str, _core.FileInfo]:
    """The files of any format that `path` names, by their names below it, but for one folder's."""
    access.reach(path)
    entry = _find(access.storage, path)
    if entry is not None and not entry.is_folder:
        return {path.rpartition("/")[2]: entry.info}
    root, pattern = (path, "**") if entry else _split(access.storage, path)
    found = _Walk(access.storage, root, pattern, os.path.realpath(outside)).entries()
    for entry in found.values():
        if entry.is_broken_link:
            raise _broken_link(entry.info.path)
    return {name: entry.info for name, entry in found.items()}


def _pinned(access: Access, index: _core.Index) -> Listing:
    files = [_core.ListedFile(file.info, True) for file in index.files if file.is_data]
    access.reach(max((file.info.path for file in files), key=is_remote, default=""))
    return Listing(files, saved_index=index)


def _find(storage: _core.Storage, path: str) -> _core.Entry | None:
    entry = None if is_remote(path) and "*" in path else storage.find(path)
    if entry is not None and entry.is_broken_link:
        raise _broken_link(path)
    return entry


def _split(storage: _core.Storage, path: str) -> tuple[str, str]:
    """A glob's folder and pattern. A folder that is really named `run[1]` is no pattern."""
    start = 0
    while True:
        folder, pattern = split_glob(path, start)
        if pattern is None:
            raise StorageError(f"{path}: there is no such file or folder. Check the path.")
        start = path.find("/", len(folder))
        if start < 0 or _find(storage, path[:start]) is None:
            break
    if folder == "s3://":
        raise ConfigError(f"{path}: a bucket's name cannot be a glob. Give a list of URLs.")
    if not is_remote(folder) and not os.path.isdir(folder):
        raise StorageError(f"{path}: there is no folder {folder}. Check the path.")
    return folder.removesuffix("/"), pattern


def _broken_link(path: str) -> StorageError:
    return StorageError(f"{path}: is a link that leads nowhere. Restore its target, or remove it.")


def _refuse_twins(paths: Sequence[str]) -> None:
    """Two links to one file are two files, as in the Hugging Face cache. One name twice is not."""
    real_folder = functools.cache(lambda it: it if is_remote(it) else os.path.realpath(it))
    seen: dict[tuple[str, str], str] = {}
    for path in paths:
        folder, _, name = path.rpartition("/")
        real_path = real_folder(folder), name
        if real_path in seen:
            also = "" if seen[real_path] == path else f", also as {seen[real_path]}"
            raise ConfigError(
                f"{path}: is named twice{also}, so its tokens would repeat. Name it once; to "
                "repeat it on purpose, make it a Source with a weight."
            )
        seen[real_path] = path


class _Walk:
    """The files below one folder that a pattern names."""

    def __init__(self, storage: _core.Storage, root: str, pattern: str, avoided: str = "") -> None:
        self._storage = storage
        self._root = root
        self._pattern = pattern
        self._parts = pattern.split("/")
        self._avoided = avoided

    def entries(self) -> dict[str, _core.Entry]:
        return dict(self._files_in(self._root, ancestors=()))

    def add_to(self, listing: Listing) -> None:
        found = self.entries()
        names = []
        for name in sorted(found, key=os.fsencode):
            entry = found[name]
            if not file_names.is_side_file(name):
                if entry.is_broken_link:
                    raise _broken_link(entry.info.path)
                names.append(name)
                listing.files.append(_core.ListedFile(entry.info, file_names.claims_parquet(name)))
            elif f"/{name}".endswith("/index.json") and not entry.is_broken_link:
                listing.manifests.append(entry.info)
        if not names:
            raise self._nothing_in(found)
        file_names.warn_of_splits(self._root, names, lambda it: f'give "{self._root}/{it}"')

    def _nothing_in(self, found: dict[str, _core.Entry]) -> DataError:
        where = self._root if self._pattern == "**" else f"{self._root}/{self._pattern}"
        return no_parquet(where, next(iter(sorted(found)), None))

    def _files_in(
        self, folder: str, ancestors: tuple[str, ...]
    ) -> Iterator[tuple[str, _core.Entry]]:
        real = folder if is_remote(folder) else os.path.realpath(folder or "/")
        if real in ancestors:
            return  # A link back up, whose files have been seen.
        if ancestors and real == self._avoided:
            return
        depth = len(ancestors)
        deep = depth >= len(self._parts) or "**" in self._parts[: depth + 1]
        entries = {
            entry.info.path[len(self._root) + 1 :]: entry
            for entry in self._storage.list(folder or "/", deep)
        }
        if not is_remote(folder):
            _refuse_hub_cache(folder, {name.rpartition("/")[2] for name in entries})
        for name, entry in entries.items():
            if not self._is_visible(name):
                continue
            if entry.is_folder:
                if may_match_within(self._pattern, name):
                    yield from self._files_in(entry.info.path, (*ancestors, real))
            elif self._pattern == "**" or matches(self._pattern, name):
                yield name, entry

    def _is_visible(self, path: str) -> bool:
        """A hidden name shows only to a pattern that spells out its first character."""
        names = path.split("/")
        for depth, name in enumerate(names):
            if file_names.is_hidden(name) and not any(
                part[:1] == name[0] and fnmatch.fnmatchcase(name, part) for part in self._parts
            ):
                self._heed_marker("/".join([self._root, *names[:depth]]), name, depth)
                return False
        return True

    def _heed_marker(self, folder: str, name: str, depth: int) -> None:
        if depth and not may_match_within(self._pattern, folder[len(self._root) + 1 :]):
            return
        if name == "_unfinished":
            raise DataError(
                f"{folder}: `tokenlane tokenize` has not finished here. Run the same command "
                "again to finish it."
            )
        if name == "_delta_log":
            warn(
                f"{folder}: is a Delta table, whose log is not read, so files of its old versions "
                "are read too. Vacuum the table, or give the list of its live files."
            )


def no_parquet(where: str, other_file: str | None) -> DataError:
    if other_file is None:
        return DataError(f"{where}: there is no Parquet file here. Check the path.")
    cure = "If they hold text, `tokenlane tokenize` makes Parquet of it"
    if other_file.endswith(".arrow"):
        cure = "Save them with datasets.load_from_disk(...).to_parquet(...)"
    return DataError(
        f"{where}: there is no Parquet file here, only others such as {other_file}. {cure}."
    )


def _refuse_hub_cache(folder: str, names: set[str]) -> None:
    if {"blobs", "snapshots"} <= names:
        raise ConfigError(
            f"{folder}: is the top of a Hugging Face cache, which holds each file twice or more. "
            f"Give one of the folders in {folder}/snapshots."
        )
