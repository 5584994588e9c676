"""The `document_columns` of pieces, which threads read as soon as their tokens are decoded."""

import contextlib
import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import parquet

from tokenlane import _core
from tokenlane._catalog.catalog import Catalog
from tokenlane._map.lru import Lru
from tokenlane._run.data import Data
from tokenlane._run.samples import spread
from tokenlane._selection.columns import FileColumns, Partitions, partitions_of
from tokenlane._spec.loader import LoaderSpec
from tokenlane._storage.access import StoreFile
from tokenlane._support.warn import warn
from tokenlane.errors import ConfigError, DataError, StorageError

_ROWS = 2**14  # A page: so many of a file's rows are read and kept together.
_BYTES_KEPT = 2**28
_ENTRY_BYTES = 2**12
_THREADS = 4

_Page = tuple[Catalog, int, int]  # With the numbers of the file and of the page.
_Arrays = dict[str, pa.Array]


class DocumentColumns:
    """Raises ConfigError at once if no source has a column, to judge by some files of each."""

    def __init__(self, spec: LoaderSpec, catalogs: Sequence[Catalog]) -> None:
        self._names, self._pads = spec.document_columns or [], spec.on_damage == "pad"
        self._kept, self._process = Lru(_BYTES_KEPT), 0
        self._files_in = functools.cache(_files_in)
        files = []
        for catalog in catalogs:
            for number in spread([n for n, it in enumerate(catalog.files) if it.tokens]):
                with contextlib.suppress(DataError, StorageError):  # The run may go on without it.
                    files.append(self._open(catalog, number))
        self._floats = set()
        for name in self._names if files else ():
            types = [kind for it in files if (kind := it.type_of(name))]
            if not types:
                raise ConfigError(
                    f"document_columns has {name!r}, and no source has that column. See "
                    f"{files[0].path}. {files[0].describe()}"
                )
            if any(map(pa.types.is_floating, types)):
                self._floats.add(name)

    def of(
        self, packed: _core.TokenBatch, sources: NDArray[np.int64], data: Sequence[Data]
    ) -> dict[str, NDArray[Any]]:
        """For each piece of a traced batch, which is of one of `sources`."""
        if self._process != os.getpid():
            self._process, self._pool = os.getpid(), ThreadPoolExecutor(_THREADS, "tokenlane")
            self._reading: dict[_Page, Future[_Arrays]] = {}

        def page(source: int, entry: int, number: int) -> _Page:
            return data[source].catalog, data[source].entries[entry].file, number

        files, rows, _ = packed.origins.T
        keys, places = np.stack([sources, files, rows // _ROWS], 1), dict[_Page, list[int]]()
        edges = np.flatnonzero(np.diff(keys, axis=0, prepend=-2, append=-2).any(1)).tolist()
        for start, stop in itertools.pairwise(edges):
            if files[start] >= 0:
                places.setdefault(page(*keys[start].tolist()), []).extend(range(start, stop))
        asked = {it: self._ask_for(it) for it in places}
        for source, file, first, last in packed.take_rows_ahead():
            for number in range(first // _ROWS, last // _ROWS + 1):
                self._ask_for(page(source, file, number))

        columns = {
            it: np.full(len(rows), np.nan if it in self._floats else None) for it in self._names
        }
        for key, arrays in asked.items():
            for name, values in (arrays.result() if isinstance(arrays, Future) else arrays).items():
                taken = values.take(rows[places[key]] % _ROWS)
                columns[name][places[key]] = (
                    taken.to_numpy(zero_copy_only=False)
                    if name in self._floats
                    else taken.to_pylist()
                )
        return columns

    def _ask_for(self, page: _Page) -> _Arrays | Future[_Arrays]:
        found: _Arrays | Future[_Arrays] | None = self._reading.get(page) or self._kept.get(page)
        if found is None:
            found = self._reading[page] = self._pool.submit(self._read, page)
            found.add_done_callback(lambda _: self._reading.pop(page, None))
        return found

    def _read(self, page: _Page) -> _Arrays:
        catalog, file, number = page
        try:
            arrays = self._open(catalog, file).read(self._names, number * _ROWS)
        except DataError as error:
            if not self._pads:
                raise
            warn(f'{error} With on_damage="pad", its document_columns are null.')
            arrays = {}
        self._kept.put(page, arrays, sum(it.nbytes for it in arrays.values()) + _ENTRY_BYTES)
        return arrays

    def _open(self, catalog: Catalog, file: int) -> "_File":
        return _File(catalog.store, *self._files_in(catalog)[file])


def _files_in(catalog: Catalog) -> list[tuple[_core.IndexedFile, Partitions]]:
    files = catalog.files
    return list(zip(files, partitions_of([it.info.path for it in files]), strict=True))


class _File(FileColumns):
    def __init__(self, store: _core.Store, file: _core.IndexedFile, partitions: Partitions) -> None:
        super().__init__(store, file, partitions)
        self._store = store

    def type_of(self, name: str) -> pa.DataType | None:
        if name not in (*self._own, *self._constants):
            return None
        kind = self.schema.field(name).type
        if pa.types.is_nested(kind):
            raise ConfigError(
                f"{self.path}: column {name!r} is {kind}, and document_columns takes one value for "
                "each row. For a value for each token, give extra_columns."
            )
        return kind

    def read(self, names: list[str], first: int) -> _Arrays:
        """The page from that row on, with those of the columns that the file has."""
        rows = min(_ROWS, self.rows - first)
        columns = {
            it: pa.repeat(self._constants[it], rows) for it in names if it in self._constants
        }
        if own := [it for it in names if it not in columns and self.type_of(it)]:
            with self._reading(str(own)):
                table = pa.Table.from_batches(list(self._slices(own, first)))
            # A copy, since a slice holds all that it was cut from.
            columns |= {name: pa.concat_arrays(table[name].chunks) for name in own}
        return columns

    def _slices(self, names: list[str], first: int) -> Iterator[pa.RecordBatch]:
        at, stop, only = 0, first + _ROWS, {}
        if self._file.reader.name == "Parquet":
            footer = parquet.read_metadata(StoreFile(self._store, self._file.info))
            sizes = (footer.row_group(it).num_rows for it in range(footer.num_row_groups))
            edges = [0, *itertools.accumulate(sizes)]
            groups = [n for n in range(len(edges) - 1) if edges[n] < stop and edges[n + 1] > first]
            at, only = edges[groups[0]], {"row_groups": groups}
        for batch in self._stored(_ROWS, columns=names, **only):
            if at + len(batch) > first:
                yield batch.slice(max(first - at, 0), stop - max(first, at))
            if (at := at + len(batch)) >= stop:
                return
