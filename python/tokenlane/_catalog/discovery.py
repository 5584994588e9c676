"""From folders, files and globs to a source's files, in storage order, and what their names say."""

import contextlib
import fnmatch
import functools
import os
import re
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field

from tokenlane import _core
from tokenlane._catalog.run_index import load_saved_index
from tokenlane._config.paths import HubAddress, is_on_hub, is_remote
from tokenlane._storage.access import Access
from tokenlane._storage.globs import matches, may_match_within, split_glob
from tokenlane._storage.hub import IN_THE_URL, files_of_split
from tokenlane._support.side_by_side import side_by_side
from tokenlane.errors import ConfigError, DataError, StorageError

_BARE_PREFIX_ENDINGS = (".bin", ".idx")  # Megatron's users name a dataset without them.
_PARQUET = re.compile(
    r".*\.(parquet|parq|pq)(\.(snappy|sz|gzip|gz|zstd|zst|lz4|brotli|br))?",
    re.IGNORECASE | re.DOTALL,
)
_UNFINISHED = re.compile(
    r"(.*)\.(tmp|temp|part|partial|incomplete|inprogress|download|crdownload|_copying_|gstmp)"
    r"|(.*\.parquet)\.[0-9a-f]{8}",  # The AWS CLI downloads to such a name.
    re.IGNORECASE | re.DOTALL,
)
_DENIAL = "HTTP 403|PermissionError|STATUS_ACCESS_DENIED"
_BACKUP = re.compile(r".*(~|\.parquet\.(bak|orig|old))", re.IGNORECASE | re.DOTALL)
_SIDE = re.compile(
    r".*\.(md|rst|txt|html|pdf|png|jpg|json|jsonl|csv|tsv|yaml|yml|toml|py|sh|sbatch|ipynb"
    r"|log|out|err|lock|crc|md5|sha256|metadata)|.*_\$folder\$"
    # The orders that Megatron caches beside its data are arrays of integers, like tokens.
    r"|.*(_indexmap_[^/]*|-(document|sample|shuffle|dataset|dataset_sample)_index)\.npy",
    re.IGNORECASE | re.DOTALL,
)
_NOT_TOKENS = re.compile(
    r"(?<![a-z])(masks?|labels?|offsets|lengths|starts|ends|indices|boundaries)(?![a-z])[^/]*$"
    r"|(?<![a-z])(idx|index|lens|sizes|positions|position_ids)\.\w+$",
    re.IGNORECASE,
)


@dataclass
class Found:
    """What one path of a source names: a file, or the files of a folder or glob."""

    where: str
    storage: _core.Storage
    files: list[_core.FileInfo]  # Those that may be data, in storage order.
    side_files: list[_core.FileInfo] = field(default_factory=list)
    # Every file of the folders that were listed, also those that a glob leaves out.
    listed: dict[str, _core.FileInfo] | None = None
    root: str = ""  # The folder that was walked,
    pattern: str = "**"  # and what was looked for below it.
    passed: list[str] = field(default_factory=list)  # The folders there that were not listed.
    is_split: bool = False  # Whether a dataset's card chose the files.
    _asked: dict[str, _core.FileInfo | None] = field(default_factory=dict)

    @property
    def is_one_file(self) -> bool:
        return self.listed is None

    @property
    def seen(self) -> list[str]:
        return [*(self.listed or ()), *self.passed]

    def name_of(self, path: str) -> str:
        return path[len(self.root) + 1 :]

    def head(self, file: _core.FileInfo) -> bytes:
        return self.storage.read(file, 0, min(file.size, 16))

    def neighbour(self, path: str) -> _core.FileInfo | None:
        """The file at a path beside one of `files`, if there is one."""
        if self.listed is not None:
            return self.listed.get(path)
        if path == self.files[0].path:
            return self.files[0]
        if path not in self._asked:
            self._asked[path] = _file_at(self.storage, path)
        return self._asked[path]

    def paths_beside(self, path: str) -> list[str]:
        """At least those in its folder, if that may be listed."""
        if self.is_one_file:
            with contextlib.suppress(StorageError):
                return [it.info.path for it in self.storage.list(path.rpartition("/")[0], False)]
        return self.seen


def list_files(access: Access, paths: Sequence[str]) -> list[Found] | _core.Index:
    """What each path names, or the saved index that the only one is."""
    access.reach(*paths)
    listing = []
    each = side_by_side(functools.partial(_list, access), paths, any(map(is_remote, paths)))
    for path, found in zip(paths, each, strict=True):
        if isinstance(found, _core.Index):
            if len(paths) > 1:
                raise ConfigError(f"{path}: a saved index is a whole source. Give it alone.")
            return found
        if not found.files:
            raise no_data(found.where, found.side_files[0].path if found.side_files else None)
        listing.append(found)
    _refuse_twins([file.path for found in listing for file in found.files])
    return listing


def _list(access: Access, path: str) -> Found | _core.Index:
    storage = access.storage
    if is_on_hub(path):
        address = HubAddress.of(path)
        root = access.pinned(address)
        if address.config or address.split or not address.path:
            return _list_split(storage, path, root, address)
        path = f"{root}/{address.path}"
    try:
        entry = _find(storage, path)
    except StorageError as error:
        if _is_denial(error, path) and (found := _by_prefix(storage, path)):
            return found
        raise
    if entry is None:
        return _by_prefix(storage, path) or _Walk(storage, *_split(storage, path)).found(path)
    if entry.is_folder:
        found = _Walk(storage, path, "**").found(path)
        # Megatron keeps its own cache in a folder that is named as the prefix is.
        return found if found.files else _by_prefix(storage, path) or found
    saved = None if claims_parquet(path) else load_saved_index(access, entry.info)
    return saved or Found(path, storage, [entry.info])


def _list_split(storage: _core.Storage, url: str, root: str, address: HubAddress) -> Found:
    files = {it.info.path[len(root) + 1 :]: it.info for it in storage.list(root, True)}

    def read(name: str) -> bytes:
        return storage.read(files[name], 0, files[name].size)

    names = files_of_split(url, list(files), read, address.config, address.split, IN_THE_URL)
    return _Walk(storage, root, address.path or "**").found(url, among=set(names))


def _by_prefix(storage: _core.Storage, path: str) -> Found | None:
    for ending in _BARE_PREFIX_ENDINGS:
        if file := _file_at(storage, path + ending):
            return Found(file.path, storage, [file])
    return None


def list_any_files(access: Access, path: str, *, outside: str) -> Found:
    """The files of any format that `path` names, but for one folder's."""
    access.reach(path)
    entry = _find(access.storage, path)
    if entry is not None and not entry.is_folder:
        return Found(path, access.storage, [entry.info], root=path.rpartition("/")[0])
    root, pattern = (path, "**") if entry else _split(access.storage, path)
    walk = _Walk(access.storage, root, pattern, os.path.realpath(outside))
    return walk.found(path, is_side=lambda _: False)


def _find(storage: _core.Storage, path: str) -> _core.Entry | None:
    entry = None if is_remote(path) and "*" in path else storage.find(path)
    if entry is not None and entry.is_broken_link:
        raise _broken_link(path)
    return entry


def _file_at(storage: _core.Storage, path: str) -> _core.FileInfo | None:
    """For a file that need not be there.

    A bucket that may not be listed denies every name that it lacks, and so one that none has.
    """
    try:
        entry = _find(storage, path)
    except StorageError as error:
        if not _is_denial(error, path):
            raise
        try:
            storage.find(f"{path}.absent")
        except StorageError:
            return None
        raise
    return None if entry is None or entry.is_folder else entry.info


def _is_denial(error: StorageError, path: str) -> bool:
    return bool(re.search(_DENIAL, str(error).replace(path, "")))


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
    if folder.endswith("://"):
        raise ConfigError(f"{path}: a bucket's name cannot be a glob. Give a list of URLs.")
    if not is_remote(folder) and not ((entry := storage.find(folder)) and entry.is_folder):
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


def no_data(where: str, other_file: str | None) -> DataError:
    start = f"{where}: there is no Parquet file here, and no other file of tokens"
    if other_file is None:
        return DataError(f"{start}. Check the path.")
    return DataError(
        f"{start}, only others such as {other_file}. If they hold text, `tokenlane tokenize` makes "
        "tokens of it. If they are bare arrays, list them and give dtype=."
    )


def _refuse_hub_cache(folder: str, names: set[str]) -> None:
    if {"blobs", "snapshots"} <= names:
        raise ConfigError(
            f"{folder}: is the top of a Hugging Face cache, which holds each file twice or more. "
            f"Give one of the folders in {folder}/snapshots."
        )


def claims_parquet(name: str) -> bool:
    return bool(_PARQUET.fullmatch(name))


def denies_tokens(path: str) -> bool:
    """Whether an array's name says that it only goes with tokens."""
    return bool(_NOT_TOKENS.search(path))


def is_hidden(name: str) -> bool:
    """Writers keep markers and work in such names. `_day=3` is a hive partition, though."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def is_visible(path: str) -> bool:
    return not any(map(is_hidden, path.split("/")))


def is_side_file(path: str) -> bool:
    return bool(_SIDE.fullmatch(path)) or any(
        _UNFINISHED.fullmatch(it) or _BACKUP.fullmatch(it) for it in path.split("/")
    )


def finished_name(path: str) -> str | None:
    """What a file that is being written or downloaded will be named."""
    found = _UNFINISHED.fullmatch(path)
    return found and (found[1] or found[3])


def shape_of(path: str) -> str:
    """The same for `000001_0` and `000002_0`, as for any two files of one writer."""
    return re.sub(r"[0-9a-f]{8}[0-9a-f-]*|\d+", "#", path.rpartition("/")[2])


def series_of(path: str) -> tuple[str, str]:
    return path.rpartition("/")[0], shape_of(path)


class _Walk:
    """The files below one folder that a pattern names."""

    def __init__(self, storage: _core.Storage, root: str, pattern: str, avoided: str = "") -> None:
        self._storage = storage
        self._root = root
        self._pattern = pattern
        self._parts = pattern.split("/")
        self._avoided = avoided
        self._listed: dict[str, _core.FileInfo] = {}
        self._passed: list[str] = []

    def found(
        self,
        where: str,
        among: Container[str] | None = None,
        is_side: Callable[[str], bool] = is_side_file,
    ) -> Found:
        entries = dict(self._files_in(self._root, ancestors=()))
        walked = self._listed, self._root, self._pattern, self._passed
        found = Found(where, self._storage, [], [], *walked, is_split=among is not None)
        for name in sorted(entries, key=os.fsencode):
            entry = entries[name]
            if among is not None and name not in among:
                continue
            if not is_side(name):
                if entry.is_broken_link:
                    raise _broken_link(entry.info.path)
                found.files.append(entry.info)
            elif not entry.is_broken_link:
                found.side_files.append(entry.info)
        return found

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
            if not (entry.is_folder or entry.is_broken_link):
                self._listed[entry.info.path] = entry.info
            is_visible = self._is_visible(name)
            if entry.is_folder and is_visible and may_match_within(self._pattern, name):
                yield from self._files_in(entry.info.path, (*ancestors, real))
            elif entry.is_folder:
                self._passed.append(entry.info.path)
            elif is_visible and (self._pattern == "**" or matches(self._pattern, name)):
                yield name, entry

    def _is_visible(self, path: str) -> bool:
        """A hidden name shows only to a pattern that spells out its first character."""
        names = path.split("/")
        for depth, name in enumerate(names):
            if is_hidden(name) and not any(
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
