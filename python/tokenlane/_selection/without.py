"""`without`: rows to leave out, by key."""

import hashlib
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenlane._selection.columns import FileColumns
from tokenlane._storage.access import Access, StoreFile, find_file
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError, StorageError

MAX_KEYS = 50_000_000


class Keys:
    """A table of rows to leave out. A file of them is parsed only when a pass needs it."""

    def __init__(self, without: str | pa.Table, access: Access) -> None:
        self._table: pa.Table | None = None
        self._by_types: dict[tuple[pa.DataType, ...], dict[str | None, set[Any]]] = {}
        if isinstance(without, str):
            if not (info := find_file(access.storage, without)):
                raise StorageError(
                    f"{without}: there is no such file. Give without= a Parquet or CSV file."
                )
            self._name, self._file = without, StoreFile(access.storage, info)
            self.identity = hashlib.file_digest(self._file, "sha256").hexdigest()
        else:
            self._name, self._table = "the table given as without", without
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, without.schema) as writer:
                writer.write_table(without.combine_chunks())
            self.identity = hashlib.sha256(sink.getvalue()).hexdigest()

    @property
    def is_empty(self) -> bool:
        return not self._read().num_rows

    def check_files(self, paths: Sequence[str]) -> None:
        """Raises ConfigError if some `_file` could mean several of those."""
        if "_file" not in self._read().column_names:
            return
        named = set(map(str, self._read()["_file"].unique().to_pylist()))
        meant: dict[str, str] = {}
        for path in paths:
            for end in named.intersection(_ends_of(path)):
                if meant.setdefault(end, path) != path:
                    raise ConfigError(
                        f"{self._name}: its _file {quoted(end)} names both {meant[end]} and "
                        f"{path}. Give more of the path."
                    )

    def columns(self, file: FileColumns) -> list[str]:
        """Those that it goes by, but for `_file`. Raises ConfigError unless the file has each."""
        names = self._read().column_names
        for name in names:
            if name not in file.schema.names or pa.types.is_nested(file.schema.field(name).type):
                raise ConfigError(
                    f"{self._name}: has the column {quoted(name)}, and {file.path} has no such "
                    "column of plain values. Keep only the columns to match by. A CSV names them "
                    "in its first line, spelt exactly, with only commas between. " + file.describe()
                )
        return [name for name in names if name != "_file"]

    def matches(self, table: pa.Table, file: FileColumns) -> NDArray[np.bool_]:
        names = self.columns(file)
        by_file = self._keys(names, tuple(file.schema.field(name).type for name in names), file)
        found = np.zeros(table.num_rows, bool)
        for keys in filter(None, map(by_file.get, [None, *_ends_of(file.path)])):
            found |= np.fromiter(map(keys.__contains__, _keys_of(table, names)), bool, len(found))
        return found

    def _keys(
        self, names: list[str], types: tuple[pa.DataType, ...], file: FileColumns
    ) -> dict[str | None, set[Any]]:
        """With the types that the file has, by their `_file`, or under None if they have none."""
        if types not in self._by_types:
            table = self._read().drop_null()  # As in SQL, null equals nothing.
            for name, kind in zip(names, types, strict=True):
                plain = kind.value_type if pa.types.is_dictionary(kind) else kind
                try:
                    column = table[name].cast(plain)
                except pa.ArrowException as error:
                    raise ConfigError(
                        f"{self._name}: its column {quoted(name)} does not fit {plain}, which that "
                        f"of {file.path} is: {error}. Correct it."
                    ) from None
                table = table.set_column(table.column_names.index(name), name, column)
            has_files = "_file" in table.column_names
            paths = map(str, table["_file"].to_pylist()) if has_files else itertools.repeat(None)
            by_file: dict[str | None, set[Any]] = {}
            for path, key in zip(paths, _keys_of(table, names), strict=False):
                by_file.setdefault(path, set()).add(key)
            self._by_types[types] = by_file
        return self._by_types[types]

    def _read(self) -> pa.Table:
        if self._table is None:
            try:
                self._table = _read_table(self._file, self._name)
            except (pa.ArrowException, UnicodeError) as error:
                raise ConfigError(
                    f"{self._name}: is neither Parquet nor CSV in UTF-8: {error}. Save it as one."
                ) from None
        if self._table.num_rows > MAX_KEYS or not self._table.num_columns:
            raise ConfigError(
                f"{self._name}: has {self._table.num_columns} columns and {self._table.num_rows:,} "
                f"rows; give at least a column, and up to {MAX_KEYS:,} rows. For more, store a "
                "flag beside the tokens, and use where=."
            )
        if len(set(names := self._table.column_names)) < len(names):
            raise ConfigError(
                f"{self._name}: has the columns {quoted(names)}. Give each name once."
            )
        return self._table


def _ends_of(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[first:]) for first in range(len(parts))]


def _read_table(file: StoreFile, path: str) -> pa.Table:
    from pyarrow import compute, csv, parquet

    file.seek(0)
    content = file.read()
    data = pa.py_buffer(content)
    if content.startswith(b"PAR1"):
        return parquet.ParquetFile(data).read()
    # As text, so that the id 007 stays what it is until a file says what type it has.
    parsing = csv.ParseOptions(newlines_in_values=True)
    names = csv.open_csv(data, parse_options=parsing).schema.names
    as_text = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    table = csv.read_csv(data, parse_options=parsing, convert_options=as_text)
    for column in table.columns:
        is_spaced = compute.not_equal(column, compute.utf8_trim_whitespace(column))
        if (row := compute.index(is_spaced, True).as_py()) >= 0:
            raise ConfigError(
                f"{path}, row {row + 2}: {quoted(column[row].as_py())} has white space at an end, "
                "so it would hardly match. Remove that, or if it is meant, use Parquet."
            )
    return table


def _keys_of(table: pa.Table, names: list[str]) -> Iterable[Any]:
    columns = [table[name].to_pylist() for name in names] or [[()] * table.num_rows]
    return columns[0] if len(columns) == 1 else zip(*columns, strict=True)
