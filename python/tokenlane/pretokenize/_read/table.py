"""Texts or examples in the columns of Arrow tables."""

import bisect
import contextlib
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tokenlane.errors import DataError
from tokenlane.pretokenize._read.files import File
from tokenlane.pretokenize._read.layouts import MEDIA
from tokenlane.pretokenize._read.records import (
    USE_CHAT,
    Reader,
    Records,
    choose_columns,
    find_column,
)
from tokenlane.pretokenize._settings import TokenizeSpec


def _fields(table: pa.Table) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """The columns, and then the fields of those that are structs, named as in "doc.text"."""
    while table.num_columns:
        yield from zip(table.column_names, table.columns, strict=True)
        structs = [number for number, it in enumerate(table.schema) if pa.types.is_struct(it.type)]
        table = table.select(structs).flatten()


def _names(table: pa.Table) -> list[str]:
    """A column wins over a field of the same name."""
    columns: list[str] = table.column_names
    return columns + [name for name, _ in _fields(table) if find_column(name, columns) is None]


def pick(table: pa.Table, wanted: list[str]) -> pa.Table:
    """Columns and fields side by side."""
    columns = [next(column for name, column in _fields(table) if name == it) for it in wanted]
    return pa.Table.from_arrays(columns, wanted)


class TableReader(Reader):
    """A row's position is as if all rows of its group were equally long.

    A subclass sets each group's first row and position, with the end as a last entry of both.
    """

    _first_rows: list[int]
    _positions: list[int]

    def __init__(self, file: File, spec: TokenizeSpec, no_rows: pa.Table) -> None:
        self._source, self._spec = file, spec
        self._texts, self._kept = choose_columns(file.path, spec, _names(no_rows))
        self._columns = list(dict.fromkeys([*self._texts.values(), *self._kept.values()]))
        if spec.kind == "text":
            self._check_is_text(pick(no_rows, self._columns).schema[0])

    def _read_rows(self, first: int, last: int) -> pa.Table:
        """With the columns `_columns`."""
        raise NotImplementedError

    def _check_is_text(self, field: pa.Field) -> None:
        plain = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        kind = str(plain).removeprefix("large_").removesuffix("_view")
        if kind not in ("string", "binary", "null"):
            advice = f" Or {USE_CHAT}." if "list<" in kind and "struct<" in kind else ""
            raise DataError(
                f'{self._source.path}: column "{field.name}" is {field.type}, not text. '
                f"Pass a column of strings as --text-column, or a field as in doc.text.{advice}"
            )

    def _stored_texts(self, table: pa.Table) -> list[bytes | None]:
        """An example's text is the JSON of the columns that make it."""
        columns = [table[name] for name in self._texts.values()]
        if self._spec.kind == "text":
            return list(columns[0].cast(pa.large_binary()).to_pylist())
        values = [*map(_values, self._texts, columns)]
        rows = (dict(zip(self._texts, row, strict=True)) for row in zip(*values, strict=True))
        texts = (json.dumps(row, ensure_ascii=False, default=str) for row in rows)
        return [text.encode(errors="surrogateescape") for text in texts]

    def _first_row_from(self, position: int) -> int:
        if position >= self._positions[-1]:
            return self._first_rows[-1]
        group = bisect.bisect_right(self._positions, position) - 1
        rows, size = self._extent(group)
        return self._first_rows[group] - (self._positions[group] - position) * rows // size

    def _extent(self, group: int) -> tuple[int, int]:
        return (
            self._first_rows[group + 1] - self._first_rows[group],
            self._positions[group + 1] - self._positions[group],
        )

    def read(self, start: int, stop: int) -> Records:
        first, last = self._first_row_from(start), self._first_row_from(stop)
        table = self._read_rows(first, last)
        records = Records(self._spec, self._source, "row", lambda: 1)
        for row, text in enumerate(self._stored_texts(table), first):
            try:
                records.add(row, text.decode() if text else "")
            except UnicodeDecodeError:
                records.bad.append((row, f'"{self._columns[0]}" is not UTF-8'))
        for name, found in self._kept.items():
            records.kept[name] = table[found].cast(_plain(table[found].type))
        if records.bad:
            good = pa.array([row - first for row in records.positions], pa.int64())
            records.kept = {name: column.take(good) for name, column in records.kept.items()}
        self.position, self.ended = min(stop, self._positions[-1]), last == self._first_rows[-1]
        return records

    def unpacked_size(self) -> int:
        return self._positions[-1]


def _plain(stored: pa.DataType) -> pa.DataType:
    """Without the forms that differ between batches, or whose rows Arrow cannot pick."""
    if pa.types.is_dictionary(stored):
        return _plain(stored.value_type)
    return {"string_view": pa.string(), "binary_view": pa.binary()}.get(str(stored), stored)


def _values(name: str, column: pa.ChunkedArray) -> list[Any]:
    """Of media, only whether there are any."""
    if name in MEDIA:
        return [bool(it) for it in column.to_pylist()]
    return [_as_json(it, column.type) for it in column.to_pylist()]


def _as_json(value: Any, stored: pa.DataType) -> Any:
    """As it was before it was stored: a struct gives each row the other rows' fields, as nulls."""
    if isinstance(value, dict):
        return {
            name: _as_json(field, stored[name].type)
            for name, field in value.items()
            if field is not None or (name == "content" and "role" in value)
        }
    if isinstance(value, list) and pa.types.is_map(stored):
        return {key: _as_json(item, stored.item_type) for key, item in value}
    if isinstance(value, list):
        return [_as_json(item, stored.value_type) for item in value]
    if isinstance(value, str) and isinstance(stored, pa.JsonType):
        with contextlib.suppress(ValueError):
            return json.loads(value)
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
