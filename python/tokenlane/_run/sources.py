"""A run's sources, indexed, and cut into blocks."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._catalog.catalog import Catalog, Wanted
from tokenlane._catalog.catalogs import Catalogs
from tokenlane._catalog.passes import Indexing
from tokenlane._catalog.selections import BY_DOCUMENT, Need
from tokenlane._config.source_parts import Selection
from tokenlane._config.targets import TARGET_COLUMNS
from tokenlane._run.holdouts import is_by_file, share_withheld, with_holdouts
from tokenlane._run.layout import Cut, Layout, Sized, has_huge_pages
from tokenlane._run.orders import token_layout
from tokenlane._spec.loader import LoaderSpec
from tokenlane._storage.access import Access
from tokenlane._support.side_by_side import side_by_side
from tokenlane.checkpoint import NO_EOS, SourceRecord
from tokenlane.errors import ConfigError, DataError, StorageError

_PIECE_COST = 8  # What it takes to describe a piece that is held, in tokens.


@dataclass(frozen=True)
class Corpus:
    """All that a spec names, opened. It depends on neither the ranks nor a checkpoint."""

    spec: LoaderSpec
    catalogs: Catalogs
    sources: dict[str, "OpenSource"]
    layout: Layout[LoaderSpec]  # That of a new run.
    transform: _core.Transform | None

    @property
    def by_digest(self) -> dict[str, Catalog]:
        """Sources with the same files have one digest, and share their exclusions."""
        return {it.catalog.fingerprint.digest: it.catalog for it in self.sources.values()}

    @property
    def holds_out_by_file(self) -> bool:
        return any(is_by_file(it.selection) for it in self.sources.values())


def open_corpus(spec: LoaderSpec, indexing: Indexing) -> Corpus:
    """Build the index of a spec's sources, with all the passes that it needs.

    Raises:
        Unfinished: This task has done its part of a pass, and others have not.
    """
    access = Access(spec.cache_dir, spec.storage_options)
    catalogs = Catalogs(access, spec.index or (), indexing)
    transform = spec.transform.load(access.cache_dir) if spec.transform else None
    apart = catalogs.expect(spec.source)
    opened = side_by_side(lambda name: OpenSource(name, spec, catalogs), list(spec.source), apart)
    given = [(it.given, it.selections) for it in opened]
    for source, selection in zip(opened, with_holdouts(given, spec.order), strict=True):
        source.selection = selection

    def count_tokens() -> list[int]:
        catalogs.choose((it.selections, it.selection) for it in opened)
        return [it.stored_tokens for it in opened]

    layout = token_layout(spec, None, count_tokens)
    try:
        catalogs.prepare([(it.selections, it.need(layout, spec.seq_len)) for it in opened])
    except StorageError as error:
        if not spec.index or spec.packing != "best_fit":
            raise
        raise StorageError(
            f"{error} It is read because the index has no bins for these settings. To go on "
            "without a lost file, give the block_tokens that `tokenlane checkpoint show` has. For "
            'a run in order 1 also give order=1, and the lanes that it began with, "auto" or not.'
        ) from None
    access.check_idle_options()
    return Corpus(spec, catalogs, dict(zip(spec.source, opened, strict=True)), layout, transform)


class OpenSource:
    """Its counts may take a pass over the files, which `open_corpus` shares among sources."""

    selection: Selection  # It depends on the other sources' holdouts, so `open_corpus` sets it.

    def __init__(self, name: str, spec: LoaderSpec, catalogs: Catalogs) -> None:
        self.name, source = name, spec.source[name]
        self.given = source
        self._spec, self._named = spec, spec.extra_columns or {}
        self.stored_targets: list[str] = []  # The columns that it reads without being named.
        self._open(name, catalogs)
        self.stored_columns = self._list_columns()
        if spec.stored_targets:
            self._open_with_targets(name, catalogs)
        files = [file for file in self.catalog.files if file.tokens]
        eos = spec.eos if source.eos is None else None if source.eos is False else source.eos
        self._own_eos = None if eos == spec.eos else NO_EOS if eos is None else eos
        self.added_eos, self.has_huge_pages = eos_to_add(files, eos), has_huge_pages(files)
        self.boolean_columns = {
            name
            for name, number in self.aligned.items()
            if all("bool" in file.column_type(number).rpartition(":")[2] for file in files)
        }
        self._blocks: dict[tuple[Cut, int], _core.Blocks] = {}

    @property
    def files(self) -> list[_core.IndexedFile]:
        """As its selection leaves them."""
        return self.selections.files(self.selection)

    @functools.cached_property
    def stored_tokens(self) -> int:
        """Those that are chosen, with no added EOS."""
        return sum(file.tokens for file in self.files)

    @functools.cached_property
    def _stored_documents(self) -> int:
        """Without those that an id parts, whose count depends on whether a pass was made."""
        files = zip(self.files, self.catalog.files, strict=True)
        return sum(chosen.documents for chosen, stored in files if not stored.is_delimited)

    @functools.cached_property
    def tokens(self) -> int:
        return self.stored_tokens + (0 if self.added_eos is None else self.count_documents())

    @property
    def has_targets(self) -> bool:
        """Whether its files mark tokens that are only there to be read, such as a prompt."""
        return not self.stored_columns.isdisjoint(set(TARGET_COLUMNS) - {"attention_mask"})

    @functools.cached_property
    def is_padded(self) -> bool:
        """Whether its first rows come with padding that is stored."""
        if "attention_mask" not in self.stored_columns or self.given.unpad:
            return False
        return not self.first_rows("attention_mask")[0].all()

    def first_rows(self, column: str) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """A list's values for the first stored tokens, and their positions in their rows.

        Both are empty if it cannot be read beside the tokens.
        """
        store, file = self.catalog.store, next(it for it in self.catalog.files if it.tokens)
        columns = [(self.column, _core.Role.TOKENS), (column, _core.Role.ALIGNED)]
        wanted = [_core.WantedColumn(*it) for it in columns]
        with contextlib.suppress(DataError, StorageError):
            index = _core.build_index(store, [file], wanted, _core.Index(), None)
            blocks = _core.Blocks(store, index, _core.Cut(_core.Packing.CONCAT, 2**21, None, 1))
            return blocks.first_values(1), blocks.first_positions()
        return np.empty(0, np.int32), np.empty(0, np.int32)

    def cut(self, layout: Layout[LoaderSpec]) -> Cut:
        return layout.cut(self.name, self.has_huge_pages)

    def need(self, layout: Layout[LoaderSpec], seq_len: int) -> Need:
        spec = self._spec
        size, *rules = self.cut(layout)
        packing, bins = _core.Packing[spec.packing.upper()], (spec.truncate, spec.piece_multiple)
        return Need(
            self.selection, _core.Cut(packing, size, self.added_eos, seq_len, *bins, *rules)
        )

    def blocks(self, layout: Layout[LoaderSpec], seq_len: int) -> _core.Blocks:
        """A resume may bring other blocks than those that it was opened for."""
        length = 0 if self._spec.packing == "concat" else seq_len
        key = self.cut(layout), length
        if key not in self._blocks:
            self._blocks[key] = self.selections.blocks(self.need(layout, seq_len))
        return self._blocks[key]

    def sized(self, layout: Layout[LoaderSpec], blocks: _core.Blocks) -> Sized:
        spec = self._spec
        rows = blocks.units // spec.seq_len if spec.packing == "concat" else blocks.units
        cost = self.tokens + _PIECE_COST * (rows + self._stored_documents)
        return Sized(blocks, self.tokens, self.cut(layout).block_tokens, cost)

    def count_documents(self) -> int:
        """Where a delimiter parts them, the first count takes a pass over the tokens."""
        self.catalog.prepare(BY_DOCUMENT)
        return sum(file.documents for file in self.files)

    def record(self, blocks: _core.Blocks) -> SourceRecord:
        return SourceRecord(
            column=self.column,
            tokens=self.tokens,
            units=blocks.units,
            fingerprint=self.catalog.fingerprint,
            eos=self._own_eos,
            selection=self.selections.digest(self.selection),
            max_epochs=self.given.max_epochs if self._spec.repeat else None,
            holdout=share_withheld(self.selection),
        )

    def reading(
        self,
        blocks: _core.Blocks,
        columns: Mapping[str, int],
        exclusions: _core.Exclusions,
        keeps: bool,
    ) -> _core.Reading:
        """Where its files do not say otherwise, each token is a target, and so is an added EOS."""
        aligned = []
        for name, fill in columns.items():
            if name in self._named:
                aligned.append(_core.Aligned(self.aligned[name], fill))
            elif name == "labels":
                aligned.append(_core.Aligned(self.aligned.get(name, 0), self.added_eos or 0))
            else:
                aligned.append(_core.Aligned(self.aligned.get(name, _core.ONES), 1))
        return _core.Reading(blocks, aligned, self._boundaries, exclusions, keeps)

    def _open(self, name: str, catalogs: Catalogs) -> None:
        source, names = self.given, [*self._named, *self.stored_targets]
        self.aligned = {it: number for number, it in enumerate(names, 1)}  # In the index.
        columns: list[Wanted] = [(source.column or self._spec.column, _core.Role.TOKENS)]
        columns += [(it, _core.Role.ALIGNED) for it in names]
        self._boundaries = _core.Boundaries.NONE
        if source.boundaries and "position" in source.boundaries.lower():
            self._boundaries = _core.Boundaries.POSITIONS
            columns.append((source.boundaries, _core.Role.ALIGNED))
        elif source.boundaries:
            self._boundaries = _core.Boundaries.LENGTHS
            columns.append((source.boundaries, _core.Role.TOKENS))
        self.selections = catalogs.open(name, columns)
        self.catalog = self.selections.catalog
        self.column = self.catalog.index.columns[0]

    def _open_with_targets(self, name: str, catalogs: Catalogs) -> None:
        taken = {*self._named, self.given.unpad}
        self.stored_targets = [it for it in TARGET_COLUMNS if it in self.stored_columns - taken]
        try:
            self._open(name, catalogs)
        except DataError as error:
            raise DataError(
                f"{error} The targets are taken from {', '.join(self.stored_targets)}; to train on "
                "every token instead, give extra_columns=[] and no stored_targets."
            ) from None

    def _list_columns(self) -> set[str]:
        """The other lists in any of its files. An index before version 3 does not name them."""
        files = [it for it in self.catalog.files if it.tokens]
        found = {name for it in files for name in it.list_columns}
        wanted, store = [_core.WantedColumn(self.column, _core.Role.TOKENS)], self.catalog.store
        for file in [it for it in files[:4] if it.reader.name in ("Parquet", "Arrow")]:
            with contextlib.suppress(DataError, StorageError):  # The run may go on without it.
                if not found:
                    (again,) = _core.build_index(store, [file], wanted, _core.Index(), None).files
                    found = {self.column, *again.list_columns}
        return found - {self.column}


def eos_to_add(files: list[_core.IndexedFile], eos: int | None) -> int | None:
    """None where `tokenlane tokenize` has ended each document with it already."""
    recorded = {file.recorded_eos: file.info.path for file in files}
    if eos is None or recorded.keys() <= {-1}:
        return eos
    for other, path in recorded.items():
        if other not in (eos, -1):
            raise ConfigError(
                f"{path}: its documents already end with the EOS {other}, and eos is {eos}. "
                "Leave eos out, give this source as Source(..., eos=False), or check the tokenizer."
            )
    if -1 in recorded:
        raise ConfigError(
            f"{recorded[eos]} already ends its documents with the EOS, and {recorded[-1]} does "
            "not. Make them two sources."
        )
    return None
