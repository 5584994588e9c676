"""Texts or conversations in the columns of a Parquet file."""

import bisect
import contextlib
import itertools
import json
import statistics
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tokenlane.errors import DataError
from tokenlane.pretokenize._read.files import LFS_POINTER, READ_BYTES, File, look_up
from tokenlane.pretokenize._read.records import (
    USE_CHAT,
    BadFileError,
    Reader,
    Records,
    choose_columns,
    find_column,
)
from tokenlane.pretokenize._read.stream import find_unpacker
from tokenlane.pretokenize._settings import TokenizeSpec

_BATCH_BYTES = 1 << 20
_PROBED_ROWS = 32
ENCRYPTED = "is encrypted. Write a copy that is not"
_WHY_NO_FOOTER = {
    b"PAR1": "starts as Parquet but has no footer, so it is truncated or still being written. "
    "Copy it again, or wait for its writer",
    b"PARE": ENCRYPTED,
    **LFS_POINTER,
}


def _open(file: File) -> pq.ParquetFile:
    """A file that is no Parquet is explained as the loader explains it."""
    stored = file.open()
    try:
        return pq.ParquetFile(
            stored, buffer_size=READ_BYTES, pre_buffer=False, page_checksum_verification=True
        )
    except (OSError, pa.ArrowException):
        head, tail = stored.read_at(32, 0), stored.read_at(4, max(0, file.size - 4))
        if tail == b"PAR1" and file.size > len(tail):
            raise
    if not head:
        raise BadFileError("is empty (0 bytes), not Parquet. Copy it again, or remove it")
    if find_unpacker("", head):
        raise BadFileError("is compressed as a whole, so it cannot be read in ranges. Unpack it")
    raise BadFileError(
        look_up(_WHY_NO_FOOTER, head)
        or 'is not a Parquet file: it neither starts nor ends with "PAR1". '
        "Restore it, or name its format with --input-format"
    )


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


def _pick(table: pa.Table, wanted: list[str]) -> pa.Table:
    """Columns and fields side by side."""
    columns = [next(column for name, column in _fields(table) if name == it) for it in wanted]
    return pa.Table.from_arrays(columns, wanted)


class ParquetReader(Reader):
    """A row's position is as if all rows of its row group were equally long."""

    def __init__(self, file: File, spec: TokenizeSpec) -> None:
        self._source = file
        self._file = _open(file)
        self._spec = spec
        no_rows = pa.Table.from_batches([], self._file.schema_arrow)
        metadata = self._file.metadata
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        if not any(group.num_rows for group in groups):  # Writers give these any schema, or none.
            wanted = [spec.column or "messages", "chosen", "rejected", *spec.kept_names]
            no_rows = pa.schema(dict.fromkeys(wanted, pa.null())).empty_table()
            groups = []
        self._texts, self._kept = choose_columns(file.path, spec, _names(no_rows))
        self._columns = list(dict.fromkeys([*self._texts.values(), *self._kept.values()]))
        self._rest = _pick(no_rows, self._columns)
        if spec.kind == "text":
            self._check_is_text(self._rest.schema[0])

        least_row_bytes = self._typical_text_bytes() if groups else 1
        sizes = [max(self._bytes_in(group), group.num_rows * least_row_bytes) for group in groups]
        self._first_rows: list[int] = [0, *itertools.accumulate(group.num_rows for group in groups)]
        self._positions: list[int] = [0, *itertools.accumulate(sizes)]

        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._row = 0  # The first of `_rest`.
        self._group = -1  # The one that `_batches` is in.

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
        values = [[_as_json(it, column.type) for it in column.to_pylist()] for column in columns]
        rows = (dict(zip(self._texts, row, strict=True)) for row in zip(*values, strict=True))
        texts = (json.dumps(row, ensure_ascii=False, default=str) for row in rows)
        return [text.encode(errors="surrogateescape") for text in texts]

    def _bytes_in(self, group: pq.RowGroupMetaData) -> int:
        chunks = map(group.column, range(group.num_columns))
        return sum(
            chunk.total_uncompressed_size
            for chunk in chunks
            if {chunk.path_in_schema, chunk.path_in_schema.partition(".")[0]} & set(self._columns)
        )

    def _typical_text_bytes(self) -> int:
        """A floor for a row's size, as the footer counts a text that repeats only once."""
        columns = list(self._texts.values())
        for batch in self._file.iter_batches(_PROBED_ROWS, columns=columns, use_threads=False):
            texts = self._stored_texts(_pick(pa.table(batch), columns))
            return max(1, statistics.median_low(len(text or b"") for text in texts))
        return 1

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

    def _read_rows(self, first: int, last: int) -> pa.Table:
        tables = [self._rest.slice(0, 0)]
        while first < last:
            group = bisect.bisect_right(self._first_rows, first) - 1
            if group != self._group:
                rows, size = self._extent(group)
                self._batches = self._file.iter_batches(
                    max(1, rows * _BATCH_BYTES // size), [group], self._columns, use_threads=False
                )
                self._group, self._row, self._rest = group, self._first_rows[group], tables[0]
            while self._row + len(self._rest) <= first:
                self._row += len(self._rest)
                batch = next(self._batches, None)
                if batch is None:
                    raise pa.ArrowInvalid(f"row group {group} has fewer rows than the footer says")
                self._rest = _pick(pa.table(batch), self._columns)
            tables.append(self._rest.slice(first - self._row, last - first))
            first += len(tables[-1])
        return pa.concat_tables(tables)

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

    def close(self) -> None:
        self._file.close(force=True)


def _plain(stored: pa.DataType) -> pa.DataType:
    """Without the forms that differ between batches, or whose rows Arrow cannot pick."""
    if pa.types.is_dictionary(stored):
        return _plain(stored.value_type)
    return {"string_view": pa.string(), "binary_view": pa.binary()}.get(str(stored), stored)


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
