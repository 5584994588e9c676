"""Text in a column of a Parquet file."""

import bisect
import itertools
import statistics
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from tokenlane.errors import DataError
from tokenlane.pretokenize._read.compression import find_unpacker
from tokenlane.pretokenize._read.files import LFS_POINTER, READ_BYTES, File, look_up
from tokenlane.pretokenize._read.records import (
    USE_CHAT,
    BadFileError,
    Records,
    find_column,
    no_such_column,
)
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


def field_names(table: pa.Table) -> list[str]:
    return [name for name, _ in _fields(table)]


def _pick(table: pa.Table, wanted: list[str]) -> pa.Table:
    """Columns and fields side by side. A column wins over a field of the same name."""
    columns = [next(column for name, column in _fields(table) if name == it) for it in wanted]
    return pa.Table.from_arrays(columns, wanted)


class ParquetReader:
    """A row's position is as if all rows of its row group were equally long."""

    def __init__(self, file: File, spec: TokenizeSpec) -> None:
        self._path = file.path
        self._file = _open(file)
        self._max_text_bytes = spec.max_document_size
        no_rows = pa.Table.from_batches([], self._file.schema_arrow)
        metadata = self._file.metadata
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        if not any(group.num_rows for group in groups):  # Writers give these any schema, or none.
            wanted = [spec.column or "messages", *spec.kept_names]
            no_rows = pa.schema(dict.fromkeys(wanted, pa.null())).empty_table()
            groups = []
        self._texts = self._find_texts(no_rows, spec.column)
        self._kept = {it: self._find(no_rows, it, is_text=False) for it in spec.kept_names}
        self._columns = list(dict.fromkeys([*self._texts, *self._kept.values()]))
        self._rest = _pick(no_rows, self._columns)

        least_row_bytes = self._typical_text_bytes() if groups else 1
        sizes = [max(self._bytes_in(group), group.num_rows * least_row_bytes) for group in groups]
        self._first_rows: list[int] = [0, *itertools.accumulate(group.num_rows for group in groups)]
        self._positions: list[int] = [0, *itertools.accumulate(sizes)]

        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._row = 0  # The first of `_rest`.
        self._group = -1  # The one that `_batches` is in.
        self.position = 0
        self.ended = False

    def _find(self, table: pa.Table, wanted: str, *, is_text: bool) -> str:
        names = field_names(table)
        name = find_column(wanted, table.column_names) or find_column(wanted, names)
        if name is None:
            raise DataError(f"{self._path}: {no_such_column(wanted, names, is_text=is_text)}.")
        if table.column_names.count(name) > 1:
            raise DataError(f'{self._path}: two columns are named "{name}". Rename one.')
        return name

    def _find_texts(self, table: pa.Table, wanted: str) -> list[str]:
        """The columns that `_stored_texts` reads."""
        name = self._find(table, wanted, is_text=True)
        found = _pick(table, [name]).schema[0].type
        plain = found.value_type if pa.types.is_dictionary(found) else found
        kind = str(plain).removeprefix("large_").removesuffix("_view")
        if kind not in ("string", "binary", "null"):
            advice = f" Or {USE_CHAT}." if "list<" in kind and "struct<" in kind else ""
            raise DataError(
                f'{self._path}: column "{name}" is {found}, not text. '
                f"Pass a column of strings as --text-column, or a field as in doc.text.{advice}"
            )
        return [name]

    def _stored_texts(self, table: pa.Table) -> list[bytes | None]:
        return list(table[self._texts[0]].cast(pa.large_binary()).to_pylist())

    def _bytes_in(self, group: pq.RowGroupMetaData) -> int:
        chunks = map(group.column, range(group.num_columns))
        return sum(
            chunk.total_uncompressed_size
            for chunk in chunks
            if {chunk.path_in_schema, chunk.path_in_schema.partition(".")[0]} & set(self._columns)
        )

    def _typical_text_bytes(self) -> int:
        """A floor for a row's size, as the footer counts a text that repeats only once."""
        for batch in self._file.iter_batches(_PROBED_ROWS, columns=self._texts, use_threads=False):
            texts = self._stored_texts(_pick(pa.table(batch), self._texts))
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
        records = Records(lambda row: f"{self._path}, row {row + 1}", {}, self._max_text_bytes)
        for row, text in enumerate(self._stored_texts(table), first):
            try:
                records.add(row, text.decode() if text else "")
            except UnicodeDecodeError:
                records.bad.append((row, f'"{self._texts[0]}" is not UTF-8'))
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
