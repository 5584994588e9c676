"""The list that `without` gives: an Arrow table, or a Parquet or CSV file, read in parts."""

import codecs
import contextlib
import functools
import hashlib
import io
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import compute, csv, parquet

from tokenlane import _core
from tokenlane._config.source_parts import MAX_KEYS
from tokenlane._storage.access import StoreFile, find_file
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError, StorageError

_ROWS_AT_ONCE = 2**16
_BYTES_AT_ONCE = 2**21
# A quotation mark counts only at the start of a value.
_LINE = rb'(?:(?:[^"\r\n]++|(?<![^,\r\n])"(?:[^"]++|"")*+"|(?<=[^,\r\n])")*+[\r\n])'
_INDEX_OF_PANDAS = re.compile(r"__index_level_\d+__|")  # In Parquet, and in a CSV.


class KeyList:
    """Raises ConfigError at once if a table or a footer shows that it is too long."""

    def __init__(self, without: str | pa.Table, storage: _core.Storage) -> None:
        self._table: pa.Table | None = None
        self._parquet: parquet.ParquetFile | None = None
        if isinstance(without, pa.Table):
            self.name, self._table = "the table given as without", without
            self._check_count(without.num_rows)
            return
        if not (info := find_file(storage, without)):
            raise StorageError(
                f"{without}: there is no such file. Give without= a Parquet or CSV file."
            )
        self.name, self._open = without, functools.partial(StoreFile, storage, info)
        if self._open().read(4) == b"PAR1":
            with self._parsing():
                self._parquet = parquet.ParquetFile(
                    self._open(),
                    buffer_size=_BYTES_AT_ONCE,
                    pre_buffer=False,
                    page_checksum_verification=True,
                )
            self._check_count(self._parquet.metadata.num_rows)

    def digest(self) -> str:
        """Saved indexes go by it, so it never changes."""
        if self._table is None:
            return self._open().sha256()
        sink = _HashingSink()
        with pa.ipc.new_stream(sink, self._table.schema) as writer:
            writer.write_table(self._table.combine_chunks())
        return sink.hash.hexdigest()

    @functools.cached_property
    def names(self) -> list[str]:
        """Those of its columns."""
        with self._parsing():
            if self._table is not None:
                names: list[str] = self._table.column_names
            elif self._parquet:
                names = self._parquet.schema_arrow.names
            else:
                names = next(self._csv_parts([])).column_names
        names = [it for it in names if not _INDEX_OF_PANDAS.fullmatch(it)]
        if not names or len(set(names)) < len(names):
            raise ConfigError(f"{self.name}: has the columns {quoted(names)}. Give each name once.")
        return names

    def batches(self) -> Iterator[pa.RecordBatch]:
        with self._parsing():
            if self._table is not None:
                yield from self._table.to_batches(_ROWS_AT_ONCE)
            elif self._parquet:
                yield from self._parquet.iter_batches(_ROWS_AT_ONCE, use_threads=False)
            else:
                yield from self._csv_batches()

    def _csv_batches(self) -> Iterator[pa.RecordBatch]:
        count = 0
        for table in self._csv_parts(self.names):
            self._check_count(count + len(table))
            for column in table.columns:
                is_spaced = compute.not_equal(column, compute.utf8_trim_whitespace(column))
                if (row := compute.index(is_spaced, True).as_py()) >= 0:
                    raise ConfigError(
                        f"{self.name}, row {count + row + 2}: {quoted(column[row].as_py())} has "
                        "white space at an end, so it would hardly match. Remove that, or if it is "
                        "meant, use Parquet."
                    )
            count += len(table)
            yield from table.to_batches(_ROWS_AT_ONCE)

    def _csv_parts(self, names: list[str]) -> Iterator[pa.Table]:
        """Arrow's own streaming would read ahead on a thread, which can hang Python at its exit."""
        # As text, so that the id 007 stays what it is until a file says what type it has.
        as_text = csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            include_columns=names,
        )
        reading = csv.ReadOptions(use_threads=False, block_size=2 * _BYTES_AT_ONCE)
        for lines in _whole_lines(self._open()):
            owned = pa.BufferOutputStream()
            owned.write(lines)
            parsing = csv.ParseOptions(newlines_in_values=True)
            yield csv.read_csv(owned.getvalue(), reading, parsing, as_text)

    def _check_count(self, rows: int) -> None:
        if rows > MAX_KEYS:
            raise ConfigError(
                f"{self.name}: has more than {MAX_KEYS:,} rows, which is the limit. For more, "
                "store a flag beside the tokens, and use where=."
            )

    @contextlib.contextmanager
    def _parsing(self) -> Iterator[None]:
        try:
            yield
        except StorageError:
            raise
        except (pa.ArrowException, UnicodeError, OSError) as error:
            raise ConfigError(
                f"{self.name}: is neither Parquet nor CSV in UTF-8: {error}. Save it as one."
            ) from None


def _whole_lines(file: StoreFile) -> Iterator[bytes]:
    """A CSV in parts, each of which begins with its first line."""
    header, rest = b"", file.read(_BYTES_AT_ONCE).removeprefix(codecs.BOM_UTF8).lstrip(b"\r\n")
    while True:
        more = file.read(_BYTES_AT_ONCE)
        rest += b"" if more else b"\n"
        end = _end_of(_LINE + b"*+", rest)
        if not end or (end < len(rest) and not more):
            raise pa.ArrowInvalid("a line or a quotation has no end")
        yield header + rest[:end]
        if not more:
            return
        header, rest = header or rest[: _end_of(_LINE, rest)], rest[end:] + more


def _end_of(pattern: bytes, text: bytes) -> int:
    return found.end() if (found := re.match(pattern, text)) else 0


class _HashingSink(io.RawIOBase):
    def __init__(self) -> None:
        self.hash = hashlib.sha256()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.hash.update(data)
        return len(data)
