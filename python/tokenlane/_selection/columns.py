"""What is known of a file's rows apart from their tokens, as Arrow tables."""

import contextlib
import functools
import re
import textwrap
import urllib.parse
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._storage.access import StoreFile
from tokenlane.errors import DataError

_ROWS_AT_ONCE = 2**20
_TOKENS_AT_ONCE = 2**24  # Where a list is read, which may be as long as the row.
_LONGEST_DESCRIPTION = 2000
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

Partitions = dict[str, pa.Scalar]
Batches = Callable[..., Iterable[pa.RecordBatch]]  # Takes the rows wanted at once, and `columns=`.


def partitions_of(paths: Sequence[str]) -> list[Partitions]:
    """What folders such as `year=2024` say. A key has integers if all its values are written so."""
    written = [dict(re.findall(r"/([^/=]+)=([^/]*)(?=/)", path)) for path in paths]
    keys = dict.fromkeys(key for it in written for key in it)
    partitions: list[Partitions] = [{} for _ in paths]
    for key in keys:
        texts = [it.get(key, _NULL_PARTITION) for it in written]
        values = [None if it == _NULL_PARTITION else urllib.parse.unquote(it) for it in texts]
        column = pa.array(values, pa.string())
        if all(it is None or re.fullmatch(r"-?[0-9]{1,18}", it) for it in values):
            column = column.cast(pa.int64())
        for of_file, value in zip(partitions, column, strict=True):
            of_file[urllib.parse.unquote(key)] = value
    return partitions


class FileColumns:
    """A file's own columns, its partitions, and `_tokens`, `_file` and `_row`."""

    def __init__(self, store: _core.Store, file: _core.IndexedFile, partitions: Partitions) -> None:
        self.path, self.rows = file.info.path, file.rows
        self._file = file
        with self._reading("its schema"):
            own, self._stored = _open(file.reader.name, StoreFile(store, file.info))
        self._constants = {name: it for name, it in partitions.items() if name not in own.names}
        self._constants["_file"] = pa.scalar(self.path.encode(errors="replace").decode())
        added = {name: it.type for name, it in self._constants.items()}
        added |= {"_tokens": pa.int64(), "_row": pa.int64()}
        # Of two columns with the very same name, neither can be the one that is meant.
        self._own = [it for it in own.names if it not in added and own.get_field_index(it) >= 0]
        self.schema = pa.schema([*(it for it in own if it.name in self._own), *added.items()])

    def describe(self) -> str:
        listed = ", ".join(f"{it.name} ({it.type})" for it in self.schema)
        return f"Its columns are {textwrap.shorten(listed, _LONGEST_DESCRIPTION)}."

    def tables(self, names: Collection[str], lengths: NDArray[np.int64]) -> Iterator[pa.Table]:
        """Those columns and `_row`, some rows at a time."""
        first = 0
        for batch in self._batches([name for name in self._own if name in names]):
            count = batch.num_rows if batch else min(_ROWS_AT_ONCE, len(lengths) - first)
            if first + count > len(lengths):
                break
            columns = dict(zip(batch.schema.names, batch.columns, strict=True)) if batch else {}
            columns |= {
                name: pa.repeat(it, count) for name, it in self._constants.items() if name in names
            }
            columns["_tokens"] = lengths[first : first + count]
            yield pa.table(columns | {"_row": np.arange(first, first + count)})
            first += count
        if first != len(lengths):
            raise DataError(f"{self.path}: its columns differ in their rows. Restore it.")

    def _batches(self, names: list[str]) -> Iterator[pa.RecordBatch | None]:
        file = self._file
        if not names:
            yield from [None] * -(-file.rows // _ROWS_AT_ONCE)
            return
        types = [self.schema.field(name).type for name in names]
        is_wide = any(not pa.types.is_primitive(it) for it in types)
        rows = _TOKENS_AT_ONCE * file.rows // (file.tokens + 1) + 1 if is_wide else _ROWS_AT_ONCE
        with self._reading(str(names)):
            yield from filter(None, self._stored(min(rows, _ROWS_AT_ONCE), columns=names))

    @contextlib.contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            if not type(error).__module__.startswith(("pyarrow", "builtins")):
                raise
            raise DataError(f"{self.path}: cannot read {what}: {error}. Restore it.") from None


def _open(format_name: str, file: StoreFile) -> tuple[pa.Schema, Batches]:
    if format_name == "Parquet":
        from pyarrow import parquet

        reader = parquet.ParquetFile(
            file, buffer_size=2**22, pre_buffer=False, page_checksum_verification=True
        )
        return reader.schema_arrow, functools.partial(reader.iter_batches, use_threads=False)
    if format_name == "Arrow":
        return _open_arrow(file)
    return pa.schema([]), lambda _, columns: ()


def _open_arrow(file: StoreFile) -> tuple[pa.Schema, Batches]:
    has_footer = file.read(6) == b"ARROW1"  # Only that says where such a file's messages lie.

    def reader(fields: list[int] | None = None) -> Any:
        file.seek(0)
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        return (pa.ipc.open_file if has_footer else pa.ipc.open_stream)(file, options=options)

    def batches(rows: int, columns: list[str]) -> Iterator[pa.RecordBatch]:
        stored = reader(list(map(schema.get_field_index, columns)))
        if has_footer:
            stored = map(stored.get_batch, range(stored.num_record_batches))
        for batch in stored:
            yield from (batch.slice(first, rows) for first in range(0, len(batch), rows))

    schema = reader().schema
    return schema, batches
