"""What `tokenlane tokenize` and `save_to_disk` record of a whole folder."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from tokenlane import _core
from tokenlane._catalog.discovery import Found, series_of
from tokenlane.errors import DataError

_LARGEST = 2**28
_DATASETS_CACHE = re.compile(r".*/cache-[0-9a-f]{16}[^/]*\.arrow", re.DOTALL)


@dataclass(frozen=True)
class ShardIndex:
    """An index.json of `tokenlane tokenize`."""

    path: str
    sizes: dict[str, int]  # Of each file that it lists, by path.
    eos: int | None
    tokenizer_name: str
    tokenizer_mark: str  # Empty if 0.1.0 wrote it.
    chat_template: str | dict[str, str] | None  # As a tokenizer holds it.

    def unlisted(self, paths: Iterable[str]) -> list[str]:
        """Those that are named as its shards are, and are none."""
        shapes = set(map(series_of, self.sizes))
        return [it for it in paths if it not in self.sizes and series_of(it) in shapes]

    def check(self, found: Found) -> None:
        """Refuse a copy that lacks shards, unless a glob or a list has picked some."""
        if self.path not in {file.path for file in found.side_files}:
            return
        for path, size in self.sizes.items():
            file = found.neighbour(path)
            if file is None or file.size != size:
                raise DataError(
                    f"{path}: index.json lists it with {size:,} bytes, but it "
                    f"{f'has {file.size:,}' if file else 'is missing'}. Copy it again, or give a "
                    "glob of the shards that you want."
                )


def shard_indexes(found: Found) -> Iterator[ShardIndex]:
    """Those beside the files. A lone Parquet shard needs none, since its footer has the EOS."""
    if found.is_one_file and not found.where.endswith(".npy"):
        return
    yield from indexes_beside(found)


def indexes_beside(found: Found) -> Iterator[ShardIndex]:
    files = [*found.files, *found.side_files]
    for folder in dict.fromkeys(it.path.rpartition("/")[0] for it in files):
        file = found.neighbour(f"{folder}/index.json")
        if file is None or b'"tokenlane-shards"' not in (text := _read(found, file)):
            continue
        with _parsing(file):
            yield _parse_shard_index(file.path, json.loads(text))


def _parse_shard_index(path: str, content: dict[str, Any]) -> ShardIndex:
    folder, sizes = path.rpartition("/")[0], {}
    for shard in content["shards"]:
        sizes[f"{folder}/{shard['file']}"] = int(shard["bytes"])
        if "offsets" in shard:
            sizes[f"{folder}/{shard['offsets']}"] = int(shard["offsets_bytes"])
    eos, tokenizer = content.get("eos"), content.get("tokenizer", {})
    eos = None if eos is None else int(eos)
    name, mark = (str(tokenizer.get(it, "")) for it in ("name", "mark"))
    return ShardIndex(path, sizes, eos, name, mark, content.get("chat", {}).get("template"))


def as_saved_by_datasets(found: Found) -> Found:
    """With the Arrow files of each `save_to_disk` folder as its state.json lists them.

    `map` and `shuffle` leave their own Arrow files in such a folder, which are no part of it.
    """
    files = found.files
    for side in found.side_files:
        folder, _, name = side.path.rpartition("/")
        if name == "state.json" and b'"_data_files"' in (text := _read(found, side)):
            files = _with_shards(files, folder, _saved_shards(found, side, text))
    cached = [file.path for file in files if _DATASETS_CACHE.fullmatch(file.path)]
    if cached and not found.is_one_file:
        raise DataError(
            f"{cached[0]}: is in a cache of Hugging Face datasets, which holds every stage of the "
            "work side by side. Give the Dataset object itself, or a folder of its save_to_disk()."
        )
    return replace(found, files=files)


def _with_shards(
    files: list[_core.FileInfo], folder: str, shards: list[_core.FileInfo]
) -> list[_core.FileInfo]:
    """The folder's Arrow files give way to `shards`, where the first of them stood."""
    own = [it.path.endswith(".arrow") and it.path.rpartition("/")[0] == folder for it in files]
    others = [file for file, is_own in zip(files, own, strict=True) if not is_own]
    first = own.index(True) if any(own) else 0
    return others[:first] + shards + others[first:]


def _saved_shards(found: Found, state: _core.FileInfo, text: bytes) -> list[_core.FileInfo]:
    folder, shards = state.path.rpartition("/")[0], []
    with _parsing(state):
        paths = [f"{folder}/{entry['filename']}" for entry in json.loads(text)["_data_files"]]
    for path in paths:
        if (shard := found.neighbour(path)) is None:
            raise DataError(
                f"{path}: state.json lists it, but it is missing. Copy it again, or give a glob of "
                "the shards that you want."
            )
        shards.append(shard)
    return shards


def saved_splits(found: Found) -> Iterator[str]:
    """The folders of the splits of each saved `DatasetDict` that was taken whole."""
    for listing in found.side_files:
        folder, _, name = listing.path.rpartition("/")
        if name != "dataset_dict.json":
            continue
        with _parsing(listing):
            paths = [f"{folder}/{split}" for split in json.loads(_read(found, listing))["splits"]]
        for path in paths:
            if not found.neighbour(f"{path}/state.json"):
                raise DataError(
                    f"{path}: dataset_dict.json lists this split, but it is missing. Copy it "
                    "again, or give the folder of the split that you want."
                )
        yield from paths


def _read(found: Found, file: _core.FileInfo) -> bytes:
    return found.storage.read(file, 0, min(file.size, _LARGEST))


@contextlib.contextmanager
def _parsing(file: _core.FileInfo) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DataError(f"{file.path}: is damaged ({error}). Copy it again.") from None
