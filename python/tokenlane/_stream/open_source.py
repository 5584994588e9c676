"""A source, indexed and cut into blocks for a loader's settings."""

import contextlib
from collections.abc import Mapping

from tokenlane import _core
from tokenlane._catalog.catalog import Catalog, Wanted
from tokenlane._config.settings import DEFAULT_BLOCK_TOKENS, Packing, Settings
from tokenlane._storage.access import Access
from tokenlane._support.warn import warn
from tokenlane.checkpoint import NO_EOS, SourceRecord
from tokenlane.errors import ConfigError, DataError
from tokenlane.source import Source


class OpenSource:
    def __init__(self, source: Source, settings: Settings, access: Access) -> None:
        columns: list[Wanted] = [(source.column or settings.column, _core.Role.TOKENS)]
        columns += [(name, _core.Role.ALIGNED) for name in settings.extra_columns]
        self.weight = source.weight
        self.catalog = Catalog(access, source.paths, columns, source.hints)
        self.column = self.catalog.index.columns[0]
        files = [file for file in self.catalog.files if file.tokens]
        if not files:
            raise DataError(
                f"{self.catalog.where}: holds no token: it has no rows, or only empty ones. "
                "Check the path and the column."
            )
        eos = settings.eos if source.eos is None else None if source.eos is False else source.eos
        self._own_eos = None if eos == settings.eos else NO_EOS if eos is None else eos
        self.added_eos = eos_to_add(files, eos)
        self.boolean_columns = {
            name
            for number, name in enumerate(settings.extra_columns, 1)
            if all("bool" in file.column_type(number).rpartition(":")[2] for file in files)
        }
        self._blocks: dict[tuple[int, int], _core.Blocks] = {}
        self._packing = settings.packing
        blocks = self.blocks(settings.block_tokens_used, settings.seq_len)
        self.tokens = sum(file.tokens for file in files)
        if self.added_eos is not None:
            self.tokens += self.count_documents()
        with contextlib.suppress(DataError):  # The batch that needs those rows will raise it.
            self._warn_of_first_rows(blocks, settings.seq_len)

    def blocks(self, block_tokens: int, seq_len: int) -> _core.Blocks:
        key = block_tokens, 0 if self._packing == "concat" else seq_len
        if key not in self._blocks:
            cut = make_cut(self._packing, block_tokens, self.added_eos, seq_len)
            self._blocks[key] = self.catalog.blocks(cut)
        return self._blocks[key]

    def count_documents(self) -> int:
        """Where a delimiter parts them, the first count takes a pass over the tokens."""
        self.catalog.prepare(make_cut("rows", DEFAULT_BLOCK_TOKENS, None, 1))
        return sum(file.documents for file in self.catalog.files)

    def record(self, blocks: _core.Blocks) -> SourceRecord:
        fingerprint = self.catalog.fingerprint
        return SourceRecord(self.column, self.tokens, blocks.units, fingerprint, self._own_eos)

    def _warn_of_first_rows(self, blocks: _core.Blocks, seq_len: int) -> None:
        where = self.catalog.where
        if self._packing == "concat" and blocks.rows_are_packed(seq_len):
            warn(
                f"{where}: its rows have seq_len={seq_len} tokens, so it is packed already. "
                'packing="concat" cuts them at other points; packing="rows" keeps them whole.'
            )
        if self.added_eos is not None and blocks.documents_are_parted_by(self.added_eos):
            warn(
                f"{where}: the id {self.added_eos} already stands between its first documents, and "
                "eos adds it again. Leave eos out, or give this source as Source(..., eos=False)."
            )


def warn_of_two_tokenizers(sources: Mapping[str, OpenSource]) -> None:
    """By what the files record: a tokenizer's hash, else its name, else the EOS that it wrote."""
    catalogs = [source.catalog for source in sources.values()]
    indexes = [it for catalog in catalogs for it in catalog.shard_indexes if it.tokenizer_sha256]
    files = [file for catalog in catalogs for file in catalog.files]
    for kinds in (
        {
            it.tokenizer_sha256: f"{it.path} has {it.tokenizer_name} ({it.tokenizer_sha256:.8})"
            for it in indexes
        },
        {it.tokenizer: f"{it.info.path} has {it.tokenizer}" for it in files if it.tokenizer},
        {eos: f"{it.info.path} has the EOS {eos}" for it in files if (eos := it.recorded_eos) >= 0},
    ):
        if len(kinds) > 1:
            one, other, *_ = kinds.values()
            warn(
                f"the data seems to come from two different tokenizers: {one}, and {other}. Unless "
                "each id means the same in both, tokenize one of them again."
            )
            return


def warn_of_shared_files(sources: Mapping[str, OpenSource]) -> None:
    readers: dict[tuple[str, str], str] = {}
    for name, source in sources.items() if len(sources) > 1 else ():
        for file in source.catalog.files:
            if (other := readers.setdefault((file.info.path, source.column), name)) != name:
                warn(
                    f"{file.info.path}: is in both source {other!r} and source {name!r}, so its "
                    "tokens come twice. If that is not meant, give each a glob of its own files."
                )
                return


def make_cut(packing: Packing, block_tokens: int, eos: int | None, seq_len: int) -> _core.Cut:
    return _core.Cut(_core.Packing[packing.upper()], block_tokens, eos, seq_len)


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
