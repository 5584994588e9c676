"""Which of the files that a source names are its data, and in which format.

Each path of the source has one format. That is Parquet if any of its files has a footer, and
otherwise the first format of the extension's registry that its names show, by what each reader
declares.
"""

import contextlib
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tokenlane import _core
from tokenlane._catalog.card import not_for_training
from tokenlane._catalog.discovery import (
    Found,
    claims_parquet,
    denies_tokens,
    is_side_file,
    is_visible,
    no_data,
    shape_of,
)
from tokenlane._catalog.folder import Folder
from tokenlane._catalog.logged_tables import refuse_logged_table
from tokenlane._catalog.manifests import (
    ShardIndex,
    as_saved_by_datasets,
    indexes_beside,
    saved_splits,
    shard_indexes,
)
from tokenlane._catalog.members import ANY_ARRAY, BY_NAME, PARQUET, Member, members, other_data
from tokenlane._catalog.repeats import Shard
from tokenlane._config.paths import is_remote
from tokenlane._config.source_parts import Hints
from tokenlane._storage.globs import matches
from tokenlane._support.side_by_side import side_by_side
from tokenlane.errors import ConfigError, DataError

_LONG_SERIES = 8
_SHARD = re.compile(r"/shard-\d+\.parquet$")
# A pair of Megatron's is named for the key that it was made from.
_KEY_OF_NO_TOKENS = re.compile(r"_(masks?|labels?|rewards?|position_ids)_document\.bin$")

# Formats that are not read: how a file of each is named, what it is, and what reads it.
_UNREAD = [
    (r"shard\.\d+\.mds(\.\w+)?", "MosaicML's MDS", "streaming.StreamingDataset"),
    (r"chunk-\d+-\d+(\.\w+)?\.bin", "litdata", "litdata.StreamingDataset"),
    (r"shard_ledger\.json", "a Levanter cache", "Levanter's TreeCache"),
]
# Indexes files. It gives None for one that it found at fault, if it does not raise.
Examine = Callable[[list[_core.ListedFile]], Sequence[_core.IndexedFile | None]]


def may_be_parquet(found: Found) -> list[_core.FileInfo]:
    """All its files, but for long series of another format, whose two ends answer for them."""
    endings = tuple(it for reader in BY_NAME for it in (*reader.suffixes, *reader.partners))
    by_shape = defaultdict(list)
    for file in found.files:
        if file.path.endswith(endings):
            by_shape[shape_of(file.path)].append(file)
    others = {
        file.path
        for series in by_shape.values()
        if len(series) >= _LONG_SERIES
        and not any(found.head(it).startswith(b"PAR1") for it in (series[0], series[-1]))
        for file in series
    }
    return [file for file in found.files if file.path not in others]


def refuse_unread_formats(found: Found) -> None:
    for file in (*found.files, *found.side_files):
        folder, _, name = file.path.rpartition("/")
        for pattern, what, its_reader in _UNREAD:
            # Anybody may name bare arrays as litdata names its chunks, but not with its index.
            if re.fullmatch(pattern, name) and (
                not name.endswith(".bin") or found.neighbour(f"{folder}/index.json")
            ):
                raise DataError(
                    f"{file.path}: is {what}, which tokenlane does not read. Read it with "
                    f"{its_reader} and write the ids to Parquet, as a list for each document; or "
                    "run `tokenlane tokenize` on the text that it was made from. If it lies among "
                    "other data, leave it out with a glob."
                )


def not_parquet(found: Found, file: _core.FileInfo) -> DataError:
    """For a file that is named as Parquet, and has no trace of it."""
    head = found.head(file)
    if not head:
        cause = "is empty (0 bytes), not Parquet. Copy it again, or remove it"
    elif head.startswith((b"\x1f\x8b", b"\x28\xb5\x2f\xfd")):
        cause = "is compressed as a whole, so it cannot be read in ranges. Decompress it first"
    elif head.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        cause = "is an Arrow file, not Parquet. Name it X.arrow"
    else:
        cause = (
            'is not a Parquet file: it neither starts nor ends with "PAR1". If it is text, '
            "`tokenlane tokenize` makes Parquet of it; otherwise restore it or leave it out"
        )
    return DataError(f"{file.path}: {cause}.")


class Taken(NamedTuple):
    """What is taken of one path of a source."""

    found: Found
    paths: list[str]  # Of its data files, in storage order.
    partners: set[str]
    shard_indexes: list[ShardIndex]
    folder: Folder | None = None  # Unless the path is one file.


@dataclass
class Survey:
    data: list[_core.IndexedFile] = field(default_factory=list)  # In storage order.
    others: list[_core.IndexedFile] = field(default_factory=list)  # Looked at, and not data.
    taken: list[Taken] = field(default_factory=list)

    @functools.cached_property
    def shard_indexes(self) -> list[ShardIndex]:
        """Also those beside shards that were named one by one."""
        named = (it.found for it in self.taken if it.found.is_one_file)
        folders = {it.where.rpartition("/")[0]: it for it in named if _SHARD.search(it.where)}
        indexes = [it for of in self.taken for it in of.shard_indexes]
        return indexes + [it for found in folders.values() for it in indexes_beside(found)]


def survey(
    listing: list[Found] | _core.Index,
    where: str,
    hints: Hints,
    examine: Examine,
    faults: list[DataError] | None = None,
) -> Survey:
    """Index a source's data.

    Args:
        faults: If given, what is wrong with the source as a whole goes here, and is not raised.
    """
    if isinstance(listing, _core.Index):
        result = Survey([it for it in examine([it for it in listing.files if it.is_data]) if it])
    else:
        result = _Surveyor(hints, examine, faults).run(listing, where)
    _check_delimiter(hints, result.data, where)
    return result


class _Surveyor:
    def __init__(self, hints: Hints, examine: Examine, faults: list[DataError] | None) -> None:
        self._hints = hints
        self._examine = examine
        self._faults = faults
        self._named: set[str] = set()  # The paths of all the source's files.
        self._entries: dict[str, _core.IndexedFile | None] = {}  # By path.
        self._by_name: dict[str, _core.ListedFile] = {}  # The data that is not Parquet.
        self._further: set[str] = set()  # Its masks and later pieces, which are no data themselves.
        self._strays: dict[str, _core.FileInfo] = {}  # By their names, these hold no tokens.

    def run(self, listing: list[Found], where: str) -> Survey:
        named = [file for found in listing for file in found.files]
        self._named = {file.path for file in named}
        remote = any(is_remote(found.where) for found in listing)
        with self._noting_faults():
            for found in listing:
                refuse_logged_table(found)
        probed = itertools.chain(*side_by_side(may_be_parquet, listing, remote))
        self._index([_core.ListedFile(it, PARQUET, [], _core.Hints()) for it in probed])
        data = side_by_side(self._data_in, listing, remote)
        left_out = self._further | self._strays.keys()
        paths = dict.fromkeys(path for it in data for path in it.paths if path not in left_out)
        by_name = [self._by_name[path] for path in paths if path in self._by_name]
        # The first file chooses the default column, and formats that name theirs come first.
        self._index(sorted(by_name, key=lambda it: BY_NAME.index(it.reader)))
        result = Survey(taken=[self._checked(it) for it in data])
        result.data = [entry for path in paths if (entry := self._entries[path])]
        result.others = [it for path, it in self._entries.items() if it and path not in paths]
        with self._noting_faults():
            if not paths and not self._faults:
                raise no_data(where, named[0].path)
            _refuse_look_alikes(result)
        return result

    def _index(self, files: list[_core.ListedFile]) -> None:
        if files:
            self._entries |= zip([it.info.path for it in files], self._examine(files), strict=True)

    def _data_in(self, found: Found) -> Taken:
        paths = [file.path for file in found.files if self._is_parquet(found, file)]
        indexes: list[ShardIndex] = []
        with self._noting_faults():
            indexes = list(shard_indexes(found))
            for index in indexes:
                index.check(found)
        partners: set[str] = set()
        with self._noting_faults():
            refuse_unread_formats(found)
            if not paths:
                found = as_saved_by_datasets(found)
                taken = members(found, self._named, has_dtype=bool(self._hints.dtype))
                paths = [self._add(member, found, indexes) for member in taken]
                partners = {path for it in taken for path in it.partner_paths + it.further_paths}
        return Taken(found, paths, partners, indexes)

    def _checked(self, taken: Taken) -> Taken:
        found, paths, partners = taken.found, taken.paths, taken.partners
        if found.is_one_file or not paths:
            return taken
        with self._noting_faults():
            folder = self._folder_of(taken)
            taken, read = taken._replace(folder=folder), {*paths, *partners}
            rest = replace(found, files=[it for it in found.files if it.path not in read])
            if others := other_data(rest, read, has_dtype=bool(self._hints.dtype)):
                raise _two_formats(folder, found, others)
            folder.check(for_loader=True)
        return taken

    def _folder_of(self, taken: Taken) -> Folder:
        found = taken.found
        listed = {found.name_of(path): it for path, it in (found.listed or {}).items()}
        shards = {found.name_of(path): self._shard(path) for path in taken.paths}
        rivals = [name for name in listed if not is_side_file(name)]
        rivals += [f"{found.name_of(it)}/" for it in found.passed]
        return Folder(
            found.where,
            found.root,
            shards,
            picks=functools.partial(matches, found.pattern),
            seen=listed,
            rivals={*filter(is_visible, rivals)} - {*map(found.name_of, taken.partners)},
            read=functools.cache(lambda name, *at: hash(found.storage.read(listed[name], *at))),
            splits=None if found.is_split else [*map(found.name_of, saved_splits(found))],
            unlisted=[
                found.name_of(it)
                for index in taken.shard_indexes
                for it in index.unlisted(taken.paths)
            ],
            set_aside=not_for_training(found, list(shards)),
        )

    def _shard(self, path: str) -> Shard:
        if path in self._strays:
            return Shard(self._strays[path].size, 0, array_type="")
        if not (file := self._entries.get(path)) or not file.rows:
            return Shard(0, 0)
        return Shard.of(file)._replace(array_type=file.dtype if file.reader is ANY_ARRAY else None)

    def _is_parquet(self, found: Found, file: _core.FileInfo) -> bool:
        if file.path not in self._entries:
            return False
        entry = self._entries[file.path]
        if entry is None or entry.is_data:
            return True
        if claims_parquet(file.path):
            with self._noting_faults():
                raise not_parquet(found, file)
            self._entries[file.path] = None
        return claims_parquet(file.path)

    def _add(self, member: Member, found: Found, indexes: list[ShardIndex]) -> str:
        assert member.file is not None
        self._further.update(member.further_paths)
        denies = denies_tokens if member.reader is ANY_ARRAY else _KEY_OF_NO_TOKENS.search
        if not found.is_one_file and denies(member.path):
            self._strays[member.path] = member.file
        eos = next((index.eos for index in indexes if member.path in index.sizes), None)
        hints = self._hints
        given = _core.Hints(
            hints.bits,
            hints.is_unsigned,
            *(-1 if it is None else it for it in (hints.ends_with, hints.starts_with, eos)),
        )
        self._by_name[member.path] = _core.ListedFile(
            member.file, member.reader, member.partners + member.further, given
        )
        return member.path

    @contextlib.contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            if self._faults is None:
                raise
            self._faults.append(error)


def _two_formats(folder: Folder, found: Found, others: list[Member]) -> DataError:
    ours, theirs = list(folder.shards), [found.name_of(it.path) for it in others]
    partners = {found.name_of(path) for it in others for path in it.partner_paths}
    folder = replace(folder, rivals=set(folder.rivals) - partners)
    return DataError(
        f"{found.where}: has data in two formats, {ours[0]} and {theirs[0]} "
        f"({others[0].reader.name}). For the first alone, give {folder.source_of(ours)}. For the "
        f"second alone, give {folder.source_of(theirs)}. For both, give "
        f"{folder.source_of(ours, theirs)}."
    )


def _refuse_look_alikes(result: Survey) -> None:
    shapes = {shape_of(file.info.path) for file in result.data if file.reader is PARQUET}
    for file in result.others:
        if shape_of(file.info.path) in shapes:
            raise DataError(
                f"{file.info.path}: is named like the data files beside it, but is not Parquet. "
                "Restore it, or remove it."
            )


def _check_delimiter(hints: Hints, files: list[_core.IndexedFile], where: str) -> None:
    for name in ("ends_with", "starts_with"):
        wanted = getattr(hints, name)
        used = {getattr(file.hints, name) for file in files if file.is_delimited}
        if wanted is not None and files and wanted not in used:
            raise ConfigError(
                f"{where}: {name}={wanted} is for files that store no boundaries. These do, or "
                "were indexed with another setting. Leave it out."
            )
