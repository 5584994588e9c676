"""`without`: rows to leave out, by key. It is an anti-join, of a few rows at a time."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from tokenlane._config.ranks import advise
from tokenlane._selection.columns import FileColumns
from tokenlane._selection.key_list import KeyList
from tokenlane._selection.named_files import ends_of, plain_name, stray_names
from tokenlane._storage.access import Access
from tokenlane._support.cover import distinct
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError

_ROWS_AT_ONCE = 2**16
_ROW_MASK = 2**26 - 1  # A key's number fits into these bits of its hash.
_PLAIN_TYPES = {
    pa.float16(): pa.float32(),
    pa.string(): pa.large_string(),
    pa.string_view(): pa.large_string(),
    pa.binary(): pa.large_binary(),
    pa.binary_view(): pa.large_binary(),
}


class Keys:
    """A table of rows to leave out. A file of them is parsed only when a pass needs it."""

    def __init__(self, without: str | pa.Table, access: Access) -> None:
        self._list, self._storage = KeyList(without, access.storage), access.storage
        self.identity = self._list.digest()
        self._files: dict[str, int] = {}  # The values of `_file`, which the keys have by number.
        self._by_types: dict[tuple[pa.DataType, ...], _Lookup] = {}
        self._has_told = False

    @property
    def is_empty(self) -> bool:
        return not any(self._list.batches())

    @property
    def names_files(self) -> bool:
        return "_file" in self._list.names

    def may_match(self, path: str) -> bool:
        """Whether any of its keys can be of that file."""
        is_named = bool(self._table.num_rows and self._files.keys() & ends_of(path))
        return is_named or not self.names_files

    def check_files(self, paths: Sequence[str]) -> None:
        """Raises ConfigError if some `_file` could mean several of those, or a copy of one."""
        if not self.names_files or not self._table.num_rows:
            return
        if strays := stray_names(self._list.name, self._files, paths, self._storage):
            self._tell(f"its _file {quoted(strays[0])} names no file")

    def columns(self, file: FileColumns) -> list[str]:
        """Those that it goes by, but for `_file`. Raises ConfigError unless the file has each."""
        for name in self._list.names:
            if name not in file.schema.names or pa.types.is_nested(file.schema.field(name).type):
                raise ConfigError(
                    f"{self._list.name}: has the column {quoted(name)}, and {file.path} has no "
                    "such column of plain values. Keep only the columns to match by. A CSV names "
                    "them in its first line, spelt exactly, with only commas between. "
                    + file.describe()
                )
        return [name for name in self._list.names if name != "_file"]

    def matches(self, table: pa.Table, file: FileColumns) -> NDArray[np.bool_]:
        columns = {name: _plain(table[name]) for name in self.columns(file)}
        found = np.zeros(table.num_rows, bool)
        if any(it.type == pa.null() for it in columns.values()) or not self._table.num_rows:
            return found
        lookup = self._lookup({name: it.type for name, it in columns.items()}, file)
        if not self.names_files:
            found[lookup.find(pa.table(columns))] = True
        for name in self._files.keys() & ends_of(file.path):
            for row in lookup.extreme_rows.get(self._files[name], ()):
                if not 0 <= row < file.rows:
                    raise ConfigError(
                        f"{self._list.name}: has _row {row} of {name}, whose rows are 0 to "
                        f"{file.rows - 1}, so it may number them otherwise, or be for another "
                        "version of that file. Correct it. If the rest is right, remove such rows."
                    )
            number = pa.repeat(pa.scalar(self._files[name], pa.int32()), table.num_rows)
            found[lookup.find(pa.table(columns | {"_file": number}))] = True
        return found

    @functools.cached_property
    def _table(self) -> pa.Table:
        """The rows that have no null, which as in SQL would equal nothing."""
        tables, lines = [], 0
        number_of = functools.cache(
            lambda name: self._files.setdefault(plain_name(str(name)), len(self._files))
        )
        for batch in filter(None, self._list.batches()):
            table = pa.table({it: _plain(batch[it]) for it in self._list.names}).drop_null()
            if self.names_files:
                numbers = np.fromiter(map(number_of, _values(table["_file"])), np.int32)
                table = table.drop_columns("_file").append_column("_file", pa.array(numbers))
            tables.append(table)
            lines += len(batch)
        if lost := lines - sum(map(len, tables)):
            self._tell(f"has a null or an empty cell in {lost:,} of its {lines:,} rows")
        return pa.concat_tables(tables).combine_chunks() if tables else pa.table({})

    def _lookup(self, types: dict[str, pa.DataType], file: FileColumns) -> "_Lookup":
        """Of the keys, in the `types` that the file has."""
        if (key := tuple(types.values())) not in self._by_types:
            table = self._table
            for name, kind in types.items():
                try:
                    column = table[name].cast(kind)
                except pa.ArrowException as error:
                    raise ConfigError(
                        f"{self._list.name}: its column {quoted(name)} does not fit {kind}, which "
                        f"that of {file.path} is: {error}. Correct it."
                    ) from None
                table = table.set_column(table.column_names.index(name), name, column)
            self._by_types[key] = _Lookup(table)
        return self._by_types[key]

    def _tell(self, cause: str) -> None:
        """Of the first rows that cannot match. The rest of the list holds all the same."""
        if not self._has_told:
            self._has_told = True
            advise(f"{self._list.name}: {cause}. Such rows match nothing. Correct or remove them.")


class _Lookup:
    """Keys in the order of their hashes, so that a join need take only those that may match."""

    def __init__(self, keys: pa.Table) -> None:
        pa.default_memory_pool().release_unused()  # What the list took while it was in parts.
        self._keys, self._sorted = keys, _hashes(keys)
        self._sorted |= np.arange(len(keys), dtype=np.int32)
        self._sorted.sort()

    def find(self, rows: pa.Table) -> NDArray[np.int64]:
        """The numbers of the rows that equal a key."""
        names = self._keys.column_names
        numbered = rows.select(names).append_column("\0", pa.array(np.arange(len(rows))))
        numbered = numbered.drop_null()
        hashes = distinct(_hashes(numbered.select(names)))
        first = self._sorted.searchsorted(hashes)
        counts = self._sorted.searchsorted(hashes | _ROW_MASK, "right") - first
        places = np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        likely = self._keys.take(self._sorted[places] & _ROW_MASK)
        joined = numbered.join(likely, names, join_type="left semi", use_threads=False)
        return np.asarray(joined["\0"])

    @functools.cached_property
    def extreme_rows(self) -> dict[int, tuple[int, int]]:
        """The least and the greatest `_row` of each `_file`."""
        if "_row" not in self._keys.column_names:
            return {}
        found = self._keys.group_by("_file", use_threads=False).aggregate(
            [("_row", "min"), ("_row", "max")]
        )
        return {it["_file"]: (it["_row_min"], it["_row_max"]) for it in found.to_pylist()}


def _plain(column: Any) -> Any:
    """In a type that a join takes, and that is the same however a writer has stored it."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        kind = _wide(kind.value_type)
        column = column.cast(pa.dictionary(pa.int64(), kind))  # Views cannot be decoded.
    column = column.cast(_wide(kind))
    if pa.types.is_floating(kind):  # A join compares bits. So NaN becomes null, and -0.0 is 0.0.
        return compute.if_else(
            compute.is_nan(column), None, compute.add(column, pa.scalar(0, pa.int8()))
        )
    return column


def _wide(kind: pa.DataType) -> pa.DataType:
    kind = getattr(kind, "storage_type", kind)
    return _PLAIN_TYPES.get(kind, kind)


def _values(column: Any) -> list[Any]:
    """Many times as fast as `to_pylist`."""
    values: list[Any] = column.to_numpy(zero_copy_only=False).tolist()
    return values


def _hashes(table: pa.Table) -> NDArray[np.int64]:
    """They hold only in this process. The bits of `_ROW_MASK` are clear."""
    hashes = np.empty(len(table), np.int64)
    for first in range(0, len(table), _ROWS_AT_ONCE):
        rows = zip(*map(_values, table.slice(first, _ROWS_AT_ONCE).columns), strict=True)
        hashes[first : first + _ROWS_AT_ONCE] = np.fromiter(map(hash, rows), np.int64)
    hashes &= ~_ROW_MASK
    return hashes
