"""A source's documents as a map-style dataset."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._catalog.catalogs import Catalogs
from tokenlane._catalog.selections import Need, Selections
from tokenlane._config.checks import check_bool, check_column
from tokenlane._config.paths import PathName, Paths, check_cache_dir, check_paths, is_remote
from tokenlane._config.ranks import default_threads
from tokenlane._config.source_parts import Selection
from tokenlane._map.keys import Indices, Int64s, check_index, check_indices
from tokenlane._map.lru import Lru
from tokenlane._run.file_refusals import refuse_files
from tokenlane._run.holdouts import is_by_file, with_holdouts
from tokenlane._run.stored import StoredSource
from tokenlane._spec.loader import LoaderSpec
from tokenlane._spec.stream import ORDERS
from tokenlane._storage.access import Access
from tokenlane._storage.options import given_options
from tokenlane._support.units import parse_bytes
from tokenlane.errors import ConfigError, StorageError
from tokenlane.source import LONE_NAME, OneSource, Source

# About a Parquet page. Less would save no reading, and more would decode unwanted tokens.
_BLOCK_TOKENS = 2**18
_MOST_READS_AT_ONCE = 16
_ENTRY_BYTES = 512  # What Python takes for an entry of the cache, beside its arrays.

Tokens = NDArray[np.int32]


class Documents:
    """Each row that has a token, in storage order, as an int32 array.

    A document that is not in the cache costs reading and decoding the data round it, up to a
    megabyte or more. For whole passes, `Loader` is far faster.

    Args:
        source: As a `Source` takes it, or a `Source`, whose selection then holds.
        column: By default `input_ids`, else `tokens`, else the only list of integers.
        index: What a loader's `save_index()` wrote.
        order: 1 is for a run that began before 0.2.0, as for a loader. It gives that run's holdout,
            and takes a list of files that repeats data.
        stored_targets: False takes the ids as they are. Otherwise padding that an `attention_mask`
            marks is dropped, and `Windows` refuses files whose labels or masks mark prompts.
        cache_bytes: A cap on the decoded tokens and lengths that each process keeps.
        cache_dir: Where the index is cached. By default in the user's cache folder.
        storage_options: For a URL's store, where its usual variables and files do not suffice.
    """

    _order: int | None = 1  # For one that was pickled before order 2.
    _column_of_prompts: str | None = None

    def __init__(
        self,
        source: OneSource,
        *,
        column: str | None = None,
        index: Paths | None = None,
        order: Literal[1, 2] | None = None,
        stored_targets: bool = True,
        cache_bytes: int | str = "256MiB",
        cache_dir: PathName | None = None,
        storage_options: Mapping[str, object] | None = None,
    ) -> None:
        given = self._source = source if isinstance(source, Source) else Source(source)
        adds_eos = given.eos is not None and given.eos is not False
        of_a_run = given.weight, given.max_epochs, given.times, given.boundaries, given.fim
        if adds_eos or any(of_a_run):
            raise ConfigError(
                "Documents gives each document as it is stored. Leave eos and weight out, and "
                "max_epochs, times, boundaries and fim."
            )
        self._column = given.column or (None if column is None else check_column("column", column))
        self._cache = Lru(0 if cache_bytes == 0 else parse_bytes("cache_bytes", cache_bytes))
        self._indexes = () if index is None else check_paths("index", index)
        self._order = None if order is None else ORDERS.check("order", order)
        self._cache_dir = check_cache_dir(cache_dir)
        self._storage_options = given_options(storage_options)
        self._blocks: _Blocks | None = self._open(check_bool("stored_targets", stored_targets))
        self._length = int(self._blocks.starts[-1])
        self._digest = self._blocks.digest
        self._holds_out_by_file = is_by_file(self._blocks.selection)  # A sampler's state has it.

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: SupportsIndex) -> Tokens:
        return self.__getitems__([check_index(index, self._length)])[0]

    def __getitems__(self, indices: Indices) -> list[Tokens]:
        """Reads each block that they need once, and several side by side."""
        blocks, numbers = self._opened(), check_indices(indices, self._length)
        found: dict[int, Tokens] = {}
        for positions, within, (tokens, offsets) in self._look_up(
            numbers, blocks.starts, blocks.read_documents
        ):
            for position, number in zip(positions.tolist(), within.tolist(), strict=True):
                found[position] = tokens[offsets[number] : offsets[number + 1]].astype(np.int32)
        return [found[position] for position in range(len(numbers))]

    def lengths(self, indices: Indices | None = None) -> Int64s:
        """The tokens in each of those documents, or in all, mostly without reading any."""
        blocks, numbers = self._opened(), check_indices(indices, self._length)
        found = np.empty(numbers.size, np.int64)
        for positions, within, (lengths,) in self._look_up(
            numbers.ravel(), blocks.span_starts, blocks.read_lengths
        ):
            found[positions] = lengths[within]
        return found.reshape(numbers.shape)

    @property
    def resident_bytes(self) -> int:
        """What counts against `cache_bytes` in this process."""
        return self._cache.size

    def _look_up(
        self, numbers: Int64s, starts: Int64s, read: Callable[[list[int]], Sequence[Any]]
    ) -> Iterator[tuple[Int64s, Int64s, Any]]:
        """Group documents by the spans that begin at `starts`, which are cached whole.

        Gives, for each span: its documents' positions in `numbers` and in the span, and its arrays.
        """
        spans = np.searchsorted(starts, numbers, side="right") - 1
        by_span = np.argsort(spans, kind="stable")
        groups = (
            np.split(by_span, np.flatnonzero(np.diff(spans[by_span])) + 1) if len(spans) else []
        )
        missing = []
        for positions in groups:
            span = int(spans[positions[0]])
            if (arrays := self._cache.get((read.__name__, span))) is None:
                missing.append((span, positions))
            else:
                yield positions, numbers[positions] - starts[span], arrays
        for first in range(0, len(missing), _MOST_READS_AT_ONCE):
            some = missing[first : first + _MOST_READS_AT_ONCE]
            for (span, positions), arrays in zip(
                some, read([span for span, _ in some]), strict=True
            ):
                size = _ENTRY_BYTES + sum(array.nbytes for array in arrays)
                self._cache.put((read.__name__, span), arrays, size)
                yield positions, numbers[positions] - starts[span], arrays

    def _open(self, finds_targets: bool = False) -> "_Blocks":
        access = Access(self._cache_dir, self._storage_options)
        catalogs = Catalogs(access, self._indexes)
        catalogs.expect({LONE_NAME: self._source})
        selections = catalogs.open(LONE_NAME, [(self._column, _core.Role.TOKENS)])
        if finds_targets:
            spec = LoaderSpec(self._source, 1, 1, column=self._column, stored_targets=False)
            stored = StoredSource(LONE_NAME, spec, catalogs, literal=True)
            stored.find_padding(must_drop=True)
            self._source = self._source._with(unpad=stored.unpad)
            self._column_of_prompts = stored.column_of_prompts()
        access.check_idle_options()
        if self._order != 1:
            refuse_files(selections.catalog)
        (selection,) = with_holdouts([(self._source, selections)], self._order)
        return _Blocks(selections, selection)

    def _opened(self) -> "_Blocks":
        """A copy opens the files at its first read, where a DataLoader passes errors on."""
        if self._blocks is None:
            blocks = self._open()
            if blocks.digest != self._digest:
                raise StorageError(
                    f"{blocks.where}: files were added, removed or rewritten since this dataset "
                    "was made. Restore them, or make it again."
                )
            self._blocks = blocks
        return self._blocks

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_blocks": None}

    def __repr__(self) -> str:
        return f"<{self._length:,} Documents of {', '.join(self._source.paths[:3])}>"


class _Blocks:
    """The open files, cut into the blocks that are read and cached."""

    def __init__(self, selections: Selections, selection: Selection) -> None:
        catalog = selections.catalog
        cut = _core.Cut(_core.Packing.ROWS, _BLOCK_TOKENS, None, 1)
        self._source = selections.blocks(Need(selection, cut))
        self.where, self.selection = catalog.where, selection
        self.digest = catalog.fingerprint.digest + (selections.digest(selection) or "")
        self._first_blocks = _core.span_blocks(self._source)
        self.starts = _core.block_starts(self._source)
        self.span_starts = self.starts[self._first_blocks]
        remote = any(is_remote(file.info.path) for file in catalog.files)
        self._threads = _MOST_READS_AT_ONCE if remote else default_threads()

    def read_documents(self, blocks: list[int]) -> Sequence[tuple[NDArray[Any], ...]]:
        return _core.read_documents(self._source, blocks, self._threads)

    def read_lengths(self, spans: list[int]) -> Sequence[tuple[Int64s]]:
        blocks = self._first_blocks[spans].tolist()
        return [(it,) for it in _core.read_document_lengths(self._source, blocks, self._threads)]
