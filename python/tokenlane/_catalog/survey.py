"""Which of the files that a source names are its data, and in which format.

Each path of the source has one format. That is Parquet if any of its files has a footer, and
otherwise the first format of the extension's registry that its names show.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tokenlane import _core
from tokenlane._catalog import formats
from tokenlane._catalog.discovery import Found, no_data
from tokenlane._catalog.file_names import claims_parquet, shape_of
from tokenlane._catalog.manifests import ShardIndex, as_saved_by_datasets, shard_indexes
from tokenlane._config.hints import Hints
from tokenlane._config.paths import is_remote
from tokenlane._support.side_by_side import side_by_side
from tokenlane.errors import ConfigError, DataError

# Indexes files. It gives None for one that it found at fault, if it does not raise.
Examine = Callable[[list[_core.ListedFile]], Sequence[_core.IndexedFile | None]]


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
        probed = itertools.chain(*side_by_side(formats.may_be_parquet, listing, remote))
        self._index([_core.ListedFile(it, formats.PARQUET, [], _core.Hints()) for it in probed])
        data = side_by_side(self._data_in, listing, remote)
        paths = dict.fromkeys(path for it in data for path in it.paths)
        by_name = [self._by_name[path] for path in paths if path in self._by_name]
        # The first file chooses the default column, and formats that name theirs come first.
        self._index(sorted(by_name, key=lambda it: formats.BY_NAME.index(it.reader)))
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
                formats.refuse_unread_formats(found)
                found = as_saved_by_datasets(found)
                members = formats.members(found, self._named)
                paths = [self._add(member, indexes) for member in members]
                partners = {path for it in members for path in it.partner_paths}
        return Taken(found, paths, partners, indexes)

    def _is_parquet(self, found: Found, file: _core.FileInfo) -> bool:
        if file.path not in self._entries:
            return False
        entry = self._entries[file.path]
        if entry is None or entry.is_data:
            return True
        if claims_parquet(file.path):
            with self._noting_faults():
                raise formats.not_parquet(found, file)
            self._entries[file.path] = None
        return claims_parquet(file.path)

    def _add(self, member: formats.Member, indexes: list[ShardIndex]) -> str:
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
    shapes = {shape_of(file.info.path) for file in result.data if file.reader is formats.PARQUET}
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
