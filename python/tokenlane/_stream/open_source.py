"""A source, indexed and cut into blocks for a loader's settings."""

from collections.abc import Mapping

from tokenlane import _core
from tokenlane._catalog.catalog import Catalog, Wanted
from tokenlane._config.settings import Packing, Settings
from tokenlane._storage.access import Access
from tokenlane._support.warn import warn
from tokenlane.checkpoint import SourceRecord
from tokenlane.errors import ConfigError, DataError
from tokenlane.source import Source


class OpenSource:
    def __init__(self, source: Source, settings: Settings, access: Access) -> None:
        columns: list[Wanted] = [(source.column or settings.column, _core.Role.TOKENS)]
        columns += [(name, _core.Role.ALIGNED) for name in settings.extra_columns]
        self.weight = source.weight
        self.catalog = Catalog(access, source.paths, columns)
        self.column = self.catalog.index.columns[0]
        files = [file for file in self.catalog.files if file.tokens]
        if not files:
            raise DataError(
                f"{self.catalog.where}: holds no token: it has no rows, or only empty ones. "
                "Check the path and the column."
            )
        self.added_eos = eos_to_add(files, settings.eos)
        self.documents = sum(file.documents for file in files)
        self.tokens = sum(file.tokens for file in files)
        if self.added_eos is not None:
            self.tokens += self.documents
        self.boolean_columns = {
            name
            for number, name in enumerate(settings.extra_columns, 1)
            if all("bool" in file.column_type(number).rpartition(":")[2] for file in files)
        }
        self._blocks: dict[tuple[int, int], _core.Blocks] = {}
        self._packing = settings.packing

        seq_len = settings.seq_len
        blocks = self.blocks(settings.block_tokens_used, seq_len)
        if self._packing == "concat" and _rows_are_packed(blocks, seq_len):
            warn(
                f"{self.catalog.where}: its rows have seq_len={seq_len} tokens, so it is packed "
                'already. packing="concat" cuts them at other places; packing="rows" keeps them '
                "whole."
            )

    def blocks(self, block_tokens: int, seq_len: int) -> _core.Blocks:
        key = block_tokens, 0 if self._packing == "concat" else seq_len
        if key not in self._blocks:
            cut = make_cut(self._packing, block_tokens, self.added_eos, seq_len)
            self._blocks[key] = _core.Blocks(self.catalog.storage, self.catalog.prepare(cut), cut)
        return self._blocks[key]

    def record(self, blocks: _core.Blocks) -> SourceRecord:
        return SourceRecord(self.column, self.tokens, blocks.units, self.catalog.fingerprint)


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


def _rows_are_packed(blocks: _core.Blocks, seq_len: int) -> bool:
    try:
        return blocks.rows_are_packed(seq_len)
    except DataError:
        return False  # The batch that needs those rows will raise it.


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
                "Leave eos out, or check the tokenizer."
            )
    if -1 in recorded:
        raise ConfigError(
            f"{recorded[eos]} already ends its documents with the EOS, and {recorded[-1]} does "
            "not. Make them two sources."
        )
    return None
