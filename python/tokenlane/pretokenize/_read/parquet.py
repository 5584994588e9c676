"""Texts or examples in the columns of a Parquet file."""

import bisect
import itertools
import statistics
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from tokenlane.pretokenize._read.files import LFS_POINTER, READ_BYTES, File, look_up
from tokenlane.pretokenize._read.records import (
    BadFileError,
)
from tokenlane.pretokenize._read.stream import find_unpacker
from tokenlane.pretokenize._read.table import TableReader, pick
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


class ParquetReader(TableReader):
    def __init__(self, file: File, spec: TokenizeSpec) -> None:
        self._file = _open(file)
        no_rows = pa.Table.from_batches([], self._file.schema_arrow)
        metadata = self._file.metadata
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        if not any(group.num_rows for group in groups):  # Writers give these any schema, or none.
            wanted = [spec.column or "messages", "chosen", "rejected", *spec.kept_names]
            no_rows = pa.schema(dict.fromkeys(wanted, pa.null())).empty_table()
            groups = []
        super().__init__(file, spec, no_rows)
        self._rest = pick(no_rows, self._columns)

        least_row_bytes = self._typical_text_bytes() if groups else 1
        sizes = [max(self._bytes_in(group), group.num_rows * least_row_bytes) for group in groups]
        self._first_rows = [0, *itertools.accumulate(group.num_rows for group in groups)]
        self._positions = [0, *itertools.accumulate(sizes)]

        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._row = 0  # The first of `_rest`.
        self._group = -1  # The one that `_batches` is in.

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
            texts = self._stored_texts(pick(pa.table(batch), columns))
            return max(1, statistics.median_low(len(text or b"") for text in texts))
        return 1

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
                self._rest = pick(pa.table(batch), self._columns)
            tables.append(self._rest.slice(first - self._row, last - first))
            first += len(tables[-1])
        return pa.concat_tables(tables)

    def close(self) -> None:
        self._file.close(force=True)
