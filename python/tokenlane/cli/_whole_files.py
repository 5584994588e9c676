"""What `verify` checks of whole files, beside their tokens."""

import json
import posixpath
import zipfile
from collections.abc import Collection, Iterator

from tokenlane import _core
from tokenlane._catalog.run_index import is_run_index
from tokenlane._storage.access import StoreFile, find_file
from tokenlane._support.side_by_side import side_by_side
from tokenlane.errors import ConfigError, StorageError


def shard_faults(storage: _core.Storage, paths: Collection[str]) -> dict[str, str]:
    """By path, for those of the files, and their offsets, that an index.json has otherwise."""

    def fault_of(path: str) -> str | None:
        try:
            info = find_file(storage, path)
            if info and StoreFile(storage, info).sha256() == listed[path]:
                return None
        except StorageError as error:
            return str(error)
        return f"{path}: its SHA-256 is not the one in index.json. Copy it again."

    folders = list(dict.fromkeys(map(posixpath.dirname, paths)))
    found = side_by_side(lambda it: dict(_listed_in(storage, it, paths)), folders, True)
    listed = {path: digest for it in found for path, digest in it.items()}
    faults = side_by_side(fault_of, list(listed), True)
    return {path: fault for path, fault in zip(listed, faults, strict=True) if fault}


def _listed_in(
    storage: _core.Storage, folder: str, paths: Collection[str]
) -> Iterator[tuple[str, str]]:
    try:
        info = find_file(storage, f"{folder}/index.json")
        content = json.loads(StoreFile(storage, info).read()) if info else {}
        shards = content["shards"] if content["format"] == "tokenlane-shards" else []
        for shard in shards:
            if (path := f"{folder}/{shard['file']}") in paths:
                yield path, shard["sha256"]
                if "offsets" in shard:
                    yield f"{folder}/{shard['offsets']}", shard["offsets_sha256"]
    except (StorageError, ValueError, LookupError, TypeError, RecursionError):
        return  # It is another tool's, or is not to be had. Opening the source tells of damage.


def index_fault(storage: _core.Storage, path: str) -> str | None:
    """A run reads the selections in its saved index only when it comes to them."""
    info = find_file(storage, path)
    if not info or not is_run_index(storage, info):
        return None
    try:
        damaged = zipfile.ZipFile(StoreFile(storage, info)).testzip()
    except Exception as error:  # One flipped bit can make zipfile raise almost any kind.
        damaged = str(error)
    return damaged and (
        f"{path}: this saved index is damaged ({damaged}). Restore it, or delete it and build it "
        "again with `tokenlane index`."
    )


def list_fault(storage: _core.Storage, path: str) -> str | None:
    """For the file that `without` names."""
    from tokenlane._selection.key_list import KeyList  # It imports pyarrow.

    try:
        sum(map(len, KeyList(path, storage).batches()))
    except (ConfigError, StorageError) as error:
        return str(error)
    return None
