"""A source's files, and what their columns mean."""

import contextlib
import functools
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._catalog.catalog import Wanted
from tokenlane._catalog.catalogs import Catalogs
from tokenlane._config.targets import TARGET_COLUMNS
from tokenlane._run.layout import has_huge_pages
from tokenlane._spec.loader import LoaderSpec
from tokenlane.checkpoint import NO_EOS
from tokenlane.errors import ConfigError, DataError, StorageError


class StoredSource:
    """All of a source that depends on neither a selection nor the order.

    Args:
        literal: For a stored run, which must go on with the tokens and pieces that it had: nothing
            that changes those is taken from the files unless the user named it.

    Attributes:
        unpad: The column by which padding is dropped.
        infers: Whether its tokens or pieces are other than they would be if it were `literal`.
    """

    def __init__(self, name: str, spec: LoaderSpec, catalogs: Catalogs, literal: bool) -> None:
        self.name, source = name, spec.source[name]
        self.given = source
        self.unpad, self.infers = source.unpad, False
        self._spec, self._named = spec, spec.extra_columns or {}
        self.stored_targets: list[str] = []  # The columns that it reads without being named.
        self._open(name, catalogs)
        self.stored_columns = self._list_columns()
        if spec.stored_targets:
            self._open_with_targets(name, catalogs)
        files = [file for file in self.catalog.files if file.tokens]
        eos = spec.eos if source.eos is None else None if source.eos is False else source.eos
        self.own_eos = None if eos == spec.eos else NO_EOS if eos is None else eos
        self.added_eos, self.has_huge_pages = eos_to_add(files, eos), has_huge_pages(files)
        self.boolean_columns = {
            name
            for name, number in self.aligned.items()
            if all("bool" in file.column_type(number).rpartition(":")[2] for file in files)
        }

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
