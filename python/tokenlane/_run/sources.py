"""A run's sources, indexed, and cut into blocks."""

import functools
from dataclasses import dataclass, replace

from tokenlane import _core
from tokenlane._catalog.catalogs import Catalogs
from tokenlane._catalog.passes import Indexing
from tokenlane._catalog.selections import BY_DOCUMENT, Entry, Need
from tokenlane._config.paths import check_cache_dir
from tokenlane._config.source_parts import Selection
from tokenlane._run.answers import count_answers
from tokenlane._run.data import Data, cut_for
from tokenlane._run.filling import filling_of, ids_at_edges
from tokenlane._run.holdouts import is_by_file, share_withheld, with_holdouts
from tokenlane._run.layout import Cut, Layout, Sized
from tokenlane._run.orders import token_layout
from tokenlane._run.stored import StoredSource
from tokenlane._selection.shares import DENSE_LAYERS
from tokenlane._spec.loader import LoaderSpec, Packing
from tokenlane._state.records import Filling
from tokenlane._storage.access import Access
from tokenlane._support.side_by_side import side_by_side
from tokenlane.checkpoint import Checkpoint, SourceRecord
from tokenlane.errors import ConfigError, StorageError

_PIECE_COST = 8  # What it takes to describe a piece that is held, in tokens.


@dataclass(frozen=True)
class Corpus:
    """All that a spec names, opened. It depends on neither the ranks nor a checkpoint."""

    spec: LoaderSpec
    catalogs: Catalogs
    sources: dict[str, "OpenSource"]
    layout: Layout[LoaderSpec]  # That of a new run.

    @functools.cached_property
    def transform(self) -> _core.Transform | None:
        kernel, spared = (
            self.spec.transform,
            {id_ for it in self.sources.values() for id_ in it.spared},
        )
        return kernel.load(check_cache_dir(self.spec.cache_dir), spared) if kernel else None

    @property
    def holds_out_by_file(self) -> bool:
        return any(is_by_file(it.selection) for it in self.sources.values())

    def as_read_by(self, saved: Checkpoint) -> "Corpus":
        """A source that the stored run took nothing from the files for goes on so."""
        sources = dict(self.sources)
        for name in sources.keys() & saved.sources.keys():
            source, literal = sources[name], not saved.sources[name].inferred
            if source.inferred if literal else source.is_literal:
                sources[name] = OpenSource(name, self.spec, self.catalogs, literal)
        if sources == self.sources:
            return self
        _select(list(sources.values()), self.spec)
        self.catalogs.choose((it.selections, it.selection) for it in sources.values())
        return replace(self, sources=sources)


def open_corpus(spec: LoaderSpec, indexing: Indexing) -> Corpus:
    """Build the index of a spec's sources, with all the passes that it needs.

    Raises:
        Unfinished: This task has done its part of a pass, and others have not.
    """
    access = Access(spec.cache_dir, spec.storage_options)
    catalogs = Catalogs(access, spec.index or (), indexing)
    apart = catalogs.expect(spec.source)
    opened = side_by_side(
        lambda name: OpenSource(name, spec, catalogs, spec.order == 1), list(spec.source), apart
    )
    _select(opened, spec)

    def count_tokens() -> list[int]:
        catalogs.choose((it.selections, it.selection) for it in opened)
        return [it.stored_tokens for it in opened]

    packing = spec.packing or _packing_for(opened, spec)
    layout = token_layout(replace(spec, packing=packing), None, count_tokens)
    try:
        catalogs.prepare([(it.selections, it.need(layout, spec.seq_len)) for it in opened])
    except StorageError as error:
        if not spec.index or packing != "best_fit":
            raise
        raise StorageError(
            f"{error} It is read because the index has no bins for these settings. To go on "
            "without a lost file, give the block_tokens that `tokenlane checkpoint show` has. For "
            'a run in order 1 also give order=1, and the lanes that it began with, "auto" or not.'
        ) from None
    for it in opened if indexing.part is not None and packing != "concat" else ():
        if it.answer_columns:  # So that no loader has to.
            count_answers(it, it.selection, spec.seq_len)
    access.check_idle_options()
    return Corpus(spec, catalogs, dict(zip(spec.source, opened, strict=True)), layout)


def _select(sources: list["OpenSource"], spec: LoaderSpec) -> None:
    given = [(it.given._with(unpad=it.unpad), it.selections) for it in sources]
    for source, selection in zip(sources, with_holdouts(given, spec.order), strict=True):
        source.selection = selection


def _packing_for(sources: list["OpenSource"], spec: LoaderSpec) -> Packing:
    """That of a new run which names none."""
    stays_whole = spec.max_documents or any(it.answer_columns or it.is_packed for it in sources)
    return "best_fit" if stays_whole and not spec.lookahead and spec.order != 1 else "concat"


class OpenSource(StoredSource):
    """Its counts may take a pass over the files, which `open_corpus` shares among sources."""

    selection: Selection  # It depends on the other sources' holdouts, so `open_corpus` sets it.

    def __init__(self, name: str, spec: LoaderSpec, catalogs: Catalogs, literal: bool) -> None:
        super().__init__(name, spec, catalogs, literal)
        self._data: dict[object, Data] = {}

    @property
    def files(self) -> list[_core.IndexedFile]:
        """As its selection leaves them. With `times`, then their further layers."""
        return self.selections.files(self.selection)

    @functools.cached_property
    def entries(self) -> list[Entry]:
        """What each of those is."""
        return self.selections.entries(self.selection)

    @property
    def digest(self) -> str | None:
        return self.selections.digest(self.selection)

    @property
    def chosen_by(self) -> dict[str, str] | None:
        return self.selections.described(self.selection)

    @functools.cached_property
    def stored_tokens(self) -> int:
        """Those that are chosen, with no added EOS."""
        return sum(file.tokens for file in self.files)

    @functools.cached_property
    def _stored_documents(self) -> int:
        """Without those that an id parts, whose count depends on whether a pass was made."""
        stored, files = self.catalog.files, zip(self.files, self.entries, strict=True)
        return sum(chosen.documents for chosen, it in files if not stored[it.file].is_delimited)

    @functools.cached_property
    def tokens(self) -> int:
        return self.stored_tokens + (0 if self.added_eos is None else self.count_documents())

    def cut(self, layout: Layout[LoaderSpec]) -> Cut:
        return layout.cut(self.name, self.has_huge_pages, self.bulk)

    def filling(self, layout: Layout[LoaderSpec]) -> Filling | None:
        """What a stored run took from the files is not taken again."""
        if not (fim := self.given.fim):
            return None
        saved = layout.saved_filling(self.name)
        bos, eos = (saved.bos, saved.eos) if saved else self._ids_at_edges
        return filling_of(fim, self, layout.spec, bos, eos)

    @functools.cached_property
    def _ids_at_edges(self) -> tuple[int | None, int | None]:
        return ids_at_edges(self)

    def need(self, layout: Layout[LoaderSpec], seq_len: int) -> Need:
        cut = cut_for(layout.spec, self.cut(layout), seq_len, self.added_eos, self.filling(layout))
        return Need(self.selection, cut)

    def data(self, layout: Layout[LoaderSpec], seq_len: int) -> Data:
        """A resume may bring other blocks than those that it was opened for."""
        spec, fim = layout.spec, self.filling(layout)
        bins = seq_len, spec.truncate, spec.piece_multiple, spec.max_documents
        key = self.cut(layout), spec.packing, spec.packing != "concat" and bins, fim
        if key not in self._data:
            self._refuse_packed_rows(spec)
            blocks = self.selections.blocks(self.need(layout, seq_len))
            self._data[key] = Data(self.catalog, blocks, self.entries, self.added_eos, fim)
        return self._data[key]

    def _refuse_packed_rows(self, spec: LoaderSpec) -> None:
        """Bins know nothing of the documents inside them."""
        if self.given.fim:
            fault = "have no room for the sentinels of fim. Leave it out for this source"
        elif spec.max_documents and spec.packing != "rows":
            fault = (
                f"max_documents={spec.max_documents} cannot hold. If none of them has more "
                'documents, give packing="rows". Else leave it out'
            )
        else:
            return
        if self.joins_documents(self.files):
            raise ConfigError(
                f"{self.catalog.where}: by its {self.boundaries or 'attention_mask'}, its rows are "
                f"packed already, and {fault}."
            )

    def sized(self, layout: Layout[LoaderSpec], blocks: _core.Blocks) -> Sized:
        spec = layout.spec
        rows = blocks.units // spec.seq_len if spec.packing == "concat" else blocks.units
        cost = self.tokens * self.bulk + _PIECE_COST * (rows + self._stored_documents)
        visits = None
        if self.given.times and spec.visits:
            # The layers spread the documents as visits do, but only visits spread one's rows.
            for_rows = min(rows // self.count_documents(), spec.visits)
            visits = max(-(-spec.visits // DENSE_LAYERS), for_rows)
        return Sized(blocks, self.tokens, self.cut(layout).block_tokens, cost, visits)

    def count_documents(self) -> int:
        """Where a delimiter parts them, the first count takes a pass over the tokens."""
        self.catalog.prepare(BY_DOCUMENT)
        return sum(file.documents for file in self.files)

    def record(self, layout: Layout[LoaderSpec], blocks: _core.Blocks) -> SourceRecord:
        return SourceRecord(
            column=self.column,
            tokens=self.tokens,
            units=blocks.units,
            fingerprint=self.catalog.fingerprint,
            eos=self.own_eos,
            selection=self.digest,
            max_epochs=self.given.max_epochs if self._spec.repeat else None,
            holdout=share_withheld(self.selection),
            inferred=tuple(self.inferred) or None,
            fim=self.filling(layout),
            chosen_by=self.chosen_by if layout.spec.order == 2 else None,
        )
