"""A run of preference pairs.

It is a run of tokens whose documents are the chosen completions, one in each row. So selections,
mixtures, exclusions and checkpoints work as for any documents. Only the packer differs: it reads
the other columns of the same rows, and gives a table's batches.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tokenlane import _core
from tokenlane._catalog.catalog import Catalog
from tokenlane._catalog.passes import BY_A_LOADER
from tokenlane._config.ranks import Ranks
from tokenlane._config.targets import MARGIN
from tokenlane._map.keys import Int64s
from tokenlane._run.layout import DEFAULT_BLOCK_VALUES
from tokenlane._run.orders import token_layout
from tokenlane._run.run import Position
from tokenlane._run.sources import Corpus, OpenSource, open_corpus
from tokenlane._run.table_columns import plan_columns
from tokenlane._run.tokens import TokenRun
from tokenlane._spec.pairs import PairSpec
from tokenlane.column import Column


def open_pairs(spec: PairSpec, ranks: Ranks) -> "PairRun":
    """Without weights, a new run has whole epochs, as a table has."""
    opened = open_corpus(spec, BY_A_LOADER)
    layout = opened.layout
    if spec.whole_epochs is None and not any(it.weight for it in spec.source.values()):
        layout = token_layout(replace(layout.spec, whole_epochs=True), None, list)
    return PairRun(PairCorpus(spec, opened.catalogs, opened.sources, layout), ranks, layout)


def schema_of(catalog: Catalog) -> Any:
    """To judge by its first file."""
    from tokenlane._selection.columns import FileColumns  # It imports pyarrow.

    return FileColumns(catalog.store, next(it for it in catalog.files if it.rows), {}).schema


def row_lengths(catalog: Catalog, column: str) -> Int64s:
    """Of a list of ids in all of the catalog's rows. It takes a pass, which reads no id."""
    files = _indexed(catalog, [column], _core.Role.TOKENS)
    return np.concatenate(_core.read_row_lengths(catalog.store, files))


@dataclass(frozen=True)
class PairCorpus(Corpus):
    spec: PairSpec

    @functools.cached_property
    def lengths(self) -> dict[str, Int64s]:
        """Of each list of ids, in the pairs that the sources choose."""
        chosen = [(it.catalog, _chosen_rows(it)) for it in self.sources.values()]
        return {
            name: np.concatenate([row_lengths(catalog, name)[rows] for catalog, rows in chosen])
            for name in self.spec.columns
            if name != MARGIN
        }

    @functools.cached_property
    def columns(self) -> dict[str, Column]:
        """Each list is as long as its longest row."""
        return {
            name: Column((), dtype="float32")
            if name == MARGIN
            else Column((int(self.lengths[name].max(initial=1)),), side="right", dtype="int64")
            for name in self.spec.columns
        }

    @functools.cached_property
    def tables(self) -> list[_core.Table]:
        """Each has a file for each of its source's entries."""
        tables = []
        for it in self.sources.values():
            files = _indexed(it.catalog, self.spec.columns, _core.Role.TABLE)
            index = _core.Index(self.spec.columns, [files[entry.file] for entry in it.entries])
            tables.append(_core.Table(it.catalog.store, index, DEFAULT_BLOCK_VALUES))
        return tables


class PairRun(TokenRun):
    corpus: PairCorpus

    def prefetch(self, meter: _core.Meter, step: int) -> tuple[_core.Prefetcher, int]:
        self.check_sources()
        tables, (order, steps) = self.corpus.tables, self.ahead_of(step)
        shapes = [plan_columns(self.corpus.columns, it, self.largest_batch) for it in tables]
        sources = list(map(_core.KeyedSource, self.blocks, tables))
        packer = _core.KeyedPacker(self.packer(step, trace=True), sources, shapes[0])
        self.spec.check_budget(packer.least_budget(self.largest_batch, 1))
        resources = _core.Resources(self.threads, self.spec.memory_budget)
        share = self.share(steps, self.ranks)
        return _core.Prefetcher(order, packer, share, resources, meter), steps.stop

    def after(self, position: Position, packed: Any) -> Position:
        return super().after(position, packed.keys)


def _indexed(catalog: Catalog, names: Sequence[str], role: _core.Role) -> list[_core.IndexedFile]:
    wanted = [_core.WantedColumn(it, role) for it in names]
    return _core.build_index(catalog.store, catalog.files, wanted, _core.Index(), None).files


def _chosen_rows(source: OpenSource) -> Int64s:
    """By their numbers among all of its files' rows, once for each copy in an epoch."""
    catalog = source.catalog
    if not source.selection:
        return np.arange(catalog.fingerprint.rows)
    firsts = np.cumsum([0, *(it.rows for it in catalog.files)])
    layers = zip(source.entries, _core.read_row_lengths(catalog.store, source.files), strict=True)
    return np.concatenate([firsts[entry.file] + np.flatnonzero(it) for entry, it in layers])
