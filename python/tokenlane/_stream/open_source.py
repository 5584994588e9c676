"""A source, indexed and cut into blocks for a loader's settings."""

import contextlib
import functools
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._catalog.catalog import Wanted
from tokenlane._catalog.catalogs import Catalogs
from tokenlane._catalog.selections import BY_DOCUMENT, Need
from tokenlane._config.auto import sized_for
from tokenlane._config.settings import TARGET_COLUMNS, Settings
from tokenlane._support.side_by_side import side_by_side
from tokenlane.checkpoint import NO_EOS, SourceRecord
from tokenlane.errors import ConfigError, DataError, StorageError
from tokenlane.source import Source


def open_sources(
    sources: Mapping[str, Source], settings: Settings, catalogs: Catalogs
) -> tuple[Settings, dict[str, "OpenSource"]]:
    """Also gives the settings, with the sizes that lanes="auto" has picked."""

    def open_source(name: str) -> OpenSource:
        return OpenSource(name, sources[name], settings, catalogs)

    apart = catalogs.expect(sources)
    opened = dict(zip(sources, side_by_side(open_source, list(sources), apart), strict=True))
    if settings.is_auto:
        catalogs.choose((it.selections, it.given.selection) for it in opened.values())
        settings = sized_for(settings, [it.stored_tokens for it in opened.values()])
    needs = [(it.selections, it.need(settings, settings.seq_len)) for it in opened.values()]
    try:
        catalogs.prepare(needs)
    except StorageError as error:
        if not settings.indexes or settings.packing != "best_fit":
            raise
        raise StorageError(
            f"{error} It is read because the index has no bins for these settings. To go on "
            'without a lost file, give the lanes that the run began with, "auto" or not, and the '
            "block_tokens that `tokenlane checkpoint show` has."
        ) from None
    return settings, opened


class OpenSource:
    """Its counts may take a pass over the files, which `open_sources` shares among sources."""

    def __init__(self, name: str, source: Source, settings: Settings, catalogs: Catalogs) -> None:
        self.given, self.weight, self._settings = source, source.weight, settings
        self.stored_targets: list[str] = []  # The columns that it reads without being named.
        self._open(name, catalogs)
        self.stored_columns = self._list_columns()
        if settings.stored_targets:
            self._open_with_targets(name, catalogs)
        files = [file for file in self.catalog.files if file.tokens]
        eos = settings.eos if source.eos is None else None if source.eos is False else source.eos
        self._own_eos = None if eos == settings.eos else NO_EOS if eos is None else eos
        self.added_eos = eos_to_add(files, eos)
        self.boolean_columns = {
            name
            for name, number in self.aligned.items()
            if all("bool" in file.column_type(number).rpartition(":")[2] for file in files)
        }
        self._blocks: dict[tuple[int, bool, int], _core.Blocks] = {}

    @property
    def files(self) -> list[_core.IndexedFile]:
        """As its selection leaves them."""
        return self.selections.files(self.given.selection)

    @functools.cached_property
    def stored_tokens(self) -> int:
        """Those that are chosen, with no added EOS."""
        return sum(file.tokens for file in self.files)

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
        if "attention_mask" not in self.stored_columns or self.given.selection.unpad:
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

    def need(self, settings: Settings, seq_len: int) -> Need:
        packing = _core.Packing[settings.packing.upper()]
        bins = seq_len, settings.truncate, settings.piece_multiple, settings.join_row_groups
        cut = _core.Cut(packing, settings.block_tokens_used, self.added_eos, *bins)
        return Need(self.given.selection, cut)

    def blocks(self, settings: Settings, seq_len: int) -> _core.Blocks:
        """A resume may bring other blocks than those that it was opened for."""
        length = 0 if settings.packing == "concat" else seq_len
        key = settings.block_tokens_used, settings.join_row_groups, length
        if key not in self._blocks:
            self._blocks[key] = self.selections.blocks(self.need(settings, seq_len))
        return self._blocks[key]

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
            selection=self.selections.digest(self.given.selection),
            max_epochs=self.given.max_epochs if self._settings.repeat else None,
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
            if name in self._settings.extra_columns:
                aligned.append(_core.Aligned(self.aligned[name], fill))
            elif name == "labels":
                aligned.append(_core.Aligned(self.aligned.get(name, 0), self.added_eos or 0))
            else:
                aligned.append(_core.Aligned(self.aligned.get(name, _core.ONES), 1))
        return _core.Reading(blocks, aligned, self._boundaries, exclusions, keeps)

    def _open(self, name: str, catalogs: Catalogs) -> None:
        source, names = self.given, [*self._settings.extra_columns, *self.stored_targets]
        self.aligned = {it: number for number, it in enumerate(names, 1)}  # In the index.
        columns: list[Wanted] = [(source.column or self._settings.column, _core.Role.TOKENS)]
        columns += [(it, _core.Role.ALIGNED) for it in names]
        self._boundaries = _core.Boundaries.NONE
        if source.boundaries and "position" in source.boundaries.lower():
            self._boundaries = _core.Boundaries.POSITIONS
            columns.append((source.boundaries, _core.Role.ALIGNED))
        elif source.boundaries:
            self._boundaries = _core.Boundaries.LENGTHS
            columns.append((source.boundaries, _core.Role.TOKENS))
        self.selections = catalogs.open(name, source, columns)
        self.catalog = self.selections.catalog
        self.column = self.catalog.index.columns[0]

    def _open_with_targets(self, name: str, catalogs: Catalogs) -> None:
        taken = {*self._settings.extra_columns, self.given.selection.unpad}
        self.stored_targets = [it for it in TARGET_COLUMNS if it in self.stored_columns - taken]
        try:
            self._open(name, catalogs)
        except DataError as error:
            raise DataError(
                f"{error} The targets are taken from {', '.join(self.stored_targets)}; to train on "
                "every token instead, give extra_columns=[]."
            ) from None

    def _list_columns(self) -> set[str]:
        """The other lists in any of its files. An index of release 0.1.0 does not name them."""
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
