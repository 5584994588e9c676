"""Which of the files that a source names are its data, and in which format.

Each path of the source has one format. That is Parquet if any of its files has a footer, and
otherwise the first format of the extension's registry that its names show.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from tokenlane import _core
from tokenlane._catalog import formats
from tokenlane._catalog.discovery import Found, no_data
from tokenlane._catalog.file_names import claims_parquet, shape_of
from tokenlane._catalog.manifests import ShardIndex, as_saved_by_datasets, shard_indexes
from tokenlane._catalog.series import check_series
from tokenlane._config.hints import Hints
from tokenlane._config.paths import is_remote
from tokenlane._support.side_by_side import side_by_side
from tokenlane._support.warn import warn
from tokenlane.errors import ConfigError, DataError

_LONG_DOCUMENT = 2**13

# Indexes files. It gives None for one that it found at fault, if it does not raise.
Examine = Callable[[list[_core.ListedFile]], Sequence[_core.IndexedFile | None]]


@dataclass
class Survey:
    data: list[_core.IndexedFile] = field(default_factory=list)  # In storage order.
    others: list[_core.IndexedFile] = field(default_factory=list)  # Looked at, and not data.
    shard_indexes: list[ShardIndex] = field(default_factory=list)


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
        paths = dict.fromkeys(path for its_paths, _ in data for path in its_paths)
        by_name = [self._by_name[path] for path in paths if path in self._by_name]
        # The first file chooses the default column, and formats that name theirs come first.
        self._index(sorted(by_name, key=lambda it: formats.BY_NAME.index(it.reader)))
        result = Survey(shard_indexes=[it for _, indexes in data for it in indexes])
        result.data = [entry for path in paths if (entry := self._entries[path])]
        result.others = [it for path, it in self._entries.items() if it and path not in paths]
        with self._noting_faults():
            if not paths and not self._faults:
                raise no_data(where, named[0].path)
            _refuse_look_alikes(result)
        _warn_of_stray_arrays(result.data, where)
        return result

    def _index(self, files: list[_core.ListedFile]) -> None:
        if files:
            self._entries |= zip([it.info.path for it in files], self._examine(files), strict=True)

    def _data_in(self, found: Found) -> tuple[list[str], list[ShardIndex]]:
        """The paths of its data files, in storage order, and the indexes beside them."""
        paths = [file.path for file in found.files if self._is_parquet(found, file)]
        indexes: list[ShardIndex] = []
        with self._noting_faults():
            indexes = list(shard_indexes(found))
            for index in indexes:
                index.check(found)
        taken = set(paths)
        if not paths:
            with self._noting_faults():
                formats.refuse_unread_formats(found)
                found = as_saved_by_datasets(found)
                members = formats.members(found, self._named)
                paths = [self._add(member, indexes) for member in members]
                taken = {path for it in members for path in (it.path, *it.partner_paths)}
        if paths and not found.is_one_file:
            check_series(found.where, paths + [index.path for index in indexes])
            _warn_of_other_data(found, taken)
        return paths, indexes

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


def _warn_of_other_data(found: Found, taken: set[str]) -> None:
    rest = replace(found, files=[file for file in found.files if file.path not in taken])
    if other := formats.other_data(rest):
        warn(
            f"{found.where}: has data in two formats, and {other[0]} ({other[1]}) is not read. To "
            "read both, give a list with a glob for each; to read one, give its glob."
        )


def _warn_of_stray_arrays(files: list[_core.IndexedFile], where: str) -> None:
    """Any array of integers passes for tokens, but a corpus is written with one type."""
    arrays = {it.column_type(0): it for it in files if it.reader is formats.ANY_ARRAY and it.rows}
    if len(arrays) > 1:
        one, other, *_ = (f"{it.info.path} ({kind})" for kind, it in arrays.items())
        warn(
            f"{where}: {one} and {other} differ in type, and both are read as tokens. If one holds "
            "something else, such as the documents' ends, leave it out with a glob."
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
    delimited = [file for file in files if file.is_delimited]
    if delimited and all(file.rows == 1 and file.tokens > _LONG_DOCUMENT for file in delimited):
        warn(
            f"{where}: the id that should part its documents does not occur early in any file. "
            "Check ends_with or starts_with, and dtype."
        )
