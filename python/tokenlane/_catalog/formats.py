"""Which of the files that a source names are its data, and in which format.

Each path of the source has one format. That is Parquet if any of its files has a footer, and
otherwise the first format of the extension's registry that its names show, by what each reader
declares.
"""

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tokenlane import _core
from tokenlane._catalog.discovery import Found, claims_parquet, denies_tokens, no_data, shape_of
from tokenlane._catalog.manifests import ShardIndex, as_saved_by_datasets, shard_indexes
from tokenlane._config.paths import is_remote
from tokenlane._config.source_parts import Hints
from tokenlane._support.side_by_side import side_by_side
from tokenlane.errors import ConfigError, DataError

# The first is told by its content, and the last takes any array.
PARQUET, *BY_NAME = _core.readers()
ANY_ARRAY = BY_NAME[-1]

_LONG_SERIES = 8

# Formats that are not read: how a file of each is named, what it is, and what reads it.
_UNREAD = [
    (r"shard\.\d+\.mds(\.\w+)?", "MosaicML's MDS", "streaming.StreamingDataset"),
    (r"chunk-\d+-\d+(\.\w+)?\.bin", "litdata", "litdata.StreamingDataset"),
    (r"shard_ledger\.json", "a Levanter cache", "Levanter's TreeCache"),
]
# Indexes files. It gives None for one that it found at fault, if it does not raise.
Examine = Callable[[list[_core.ListedFile]], Sequence[_core.IndexedFile | None]]


class Member(NamedTuple):
    """A data file and its partners, any of which may be missing."""

    reader: _core.Reader
    path: str
    partner_paths: list[str]
    file: _core.FileInfo | None
    partners: list[_core.FileInfo | None]

    @property
    def is_whole(self) -> bool:
        return all([self.file, *self.partners[: self.reader.required_partners]])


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
        and not any(_head(found, it).startswith(b"PAR1") for it in (series[0], series[-1]))
        for file in series
    }
    return [file for file in found.files if file.path not in others]


def members(found: Found, named: Container[str]) -> list[Member]:
    """Those of the first format that has a whole one here. Empty if none has.

    A partner stands for its data file, unless that is among the paths `named` by the source.
    """
    for reader in BY_NAME:
        some = list(_members_of(reader, found))
        if any(member.is_whole for member, _ in some):
            _refuse_missing([member for member, _ in some], found)
            return [member for member, itself in some if itself or member.path not in named]
    for reader in reversed(BY_NAME):  # The plainest format that explains a stray partner.
        _refuse_missing([it for it, _ in _members_of(reader, found) if not it.file], found)
    if not found.is_one_file:
        return []
    file = found.files[0]
    head = _head(found, file)
    reader = next((it for it in BY_NAME if head.startswith(tuple(it.magics))), ANY_ARRAY)
    return [Member(reader, file.path, [], file, [])]


def other_data(found: Found) -> tuple[str, str] | None:
    """A file that would be read if it lay by itself, and its format."""
    whole = (it for reader in BY_NAME for it, _ in _members_of(reader, found) if it.is_whole)
    return next(((member.path, member.reader.name) for member in whole), None)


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
                    "run `tokenlane tokenize` on the text that it was made from."
                )


def not_parquet(found: Found, file: _core.FileInfo) -> DataError:
    """For a file that is named as Parquet, and has no trace of it."""
    head = _head(found, file)
    if not head:
        cause = "is empty (0 bytes), not Parquet. Copy it again, or remove it"
    elif head.startswith((b"\x1f\x8b", b"\x28\xb5\x2f\xfd")):
        cause = "is compressed as a whole, so it cannot be read in ranges. Decompress it first"
    else:
        cause = (
            'is not a Parquet file: it neither starts nor ends with "PAR1". If it is text, '
            "`tokenlane tokenize` makes Parquet of it; otherwise restore it or leave it out"
        )
    return DataError(f"{file.path}: {cause}.")


def _head(found: Found, file: _core.FileInfo) -> bytes:
    return found.storage.read(file, 0, min(file.size, 16))


def _members_of(reader: _core.Reader, found: Found) -> Iterator[tuple[Member, bool]]:
    """Each once, in storage order, with whether the data file itself was found."""
    suffixes, partners = reader.suffixes, reader.partners
    endings = sorted([*suffixes, *partners], key=len, reverse=True)
    if reader is ANY_ARRAY:  # It must not take what is left of another format's member.
        endings = [it for other in BY_NAME for it in other.partners] + endings
    paths, seen = {file.path for file in found.files}, set()
    for file in found.files:
        ending = next((it for it in endings if file.path.endswith(it)), None)
        if ending is None or ending not in (*suffixes, *partners):
            continue
        stem = file.path.removesuffix(ending)
        path = file.path if ending in suffixes else stem + suffixes[0]
        if path in seen or (path != file.path and path in paths):
            continue
        seen.add(path)
        partner_paths = [stem + it for it in partners]
        beside = [found.neighbour(it) for it in partner_paths]
        yield Member(reader, path, partner_paths, found.neighbour(path), beside), path in paths


def _refuse_missing(all_members: list[Member], found: Found) -> None:
    # A first partner that is optional holds the boundaries, so all files have it or none.
    some_have_first = any(any(member.partners[:1]) for member in all_members)
    for member in all_members:
        needed = max(member.reader.required_partners, some_have_first)
        paths = [member.path, *member.partner_paths]
        files = [member.file, *member.partners]
        there = next(path for path, file in zip(paths, files, strict=True) if file)
        for path, file in list(zip(paths, files, strict=True))[: 1 + needed]:
            if file is None:
                raise DataError(
                    f"{path}: is missing, and {there} needs it as {member.reader.name} data. Copy "
                    "it again, or leave that file out with a glob."
                )
        is_guess = member.reader is ANY_ARRAY and not found.is_one_file
        if is_guess and denies_tokens(member.path):
            raise DataError(
                f"{member.path}: by its name it holds no token ids. Leave it out with a glob, or "
                "give a list of the files to read."
            )


class Taken(NamedTuple):
    """What is taken of one path of a source."""

    found: Found
    paths: list[str]  # Of its data files, in storage order.
    partners: set[str]
    shard_indexes: list[ShardIndex]


@dataclass
class Survey:
    data: list[_core.IndexedFile] = field(default_factory=list)  # In storage order.
    others: list[_core.IndexedFile] = field(default_factory=list)  # Looked at, and not data.
    taken: list[Taken] = field(default_factory=list)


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

    def run(self, listing: list[Found], where: str) -> Survey:
        named = [file for found in listing for file in found.files]
        self._named = {file.path for file in named}
        remote = any(is_remote(found.where) for found in listing)
        probed = itertools.chain(*side_by_side(may_be_parquet, listing, remote))
        self._index([_core.ListedFile(it, PARQUET, [], _core.Hints()) for it in probed])
        data = side_by_side(self._data_in, listing, remote)
        paths = dict.fromkeys(path for it in data for path in it.paths)
        by_name = [self._by_name[path] for path in paths if path in self._by_name]
        # The first file chooses the default column, and formats that name theirs come first.
        self._index(sorted(by_name, key=lambda it: BY_NAME.index(it.reader)))
        result = Survey(taken=data)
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
        if not paths:
            with self._noting_faults():
                refuse_unread_formats(found)
                found = as_saved_by_datasets(found)
                taken = members(found, self._named)
                paths = [self._add(member, indexes) for member in taken]
                partners = {path for it in taken for path in it.partner_paths}
        return Taken(found, paths, partners, indexes)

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

    def _add(self, member: Member, indexes: list[ShardIndex]) -> str:
        assert member.file is not None
        eos = next((index.eos for index in indexes if member.path in index.sizes), None)
        hints = self._hints
        given = _core.Hints(
            hints.bits,
            hints.is_unsigned,
            *(-1 if it is None else it for it in (hints.ends_with, hints.starts_with, eos)),
        )
        self._by_name[member.path] = _core.ListedFile(
            member.file, member.reader, member.partners, given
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
