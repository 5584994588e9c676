"""Warnings of data that a loader can read, but probably not as it was meant."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from tokenlane import _core
from tokenlane._stream.open_source import OpenSource
from tokenlane._stream.targets import TARGET_COLUMNS, fill_of
from tokenlane._stream.token_run import TokenRun
from tokenlane._support.warn import warn
from tokenlane.errors import DataError, StorageError

_BOUNDARY_COLUMNS = ("seq_lengths", "position_ids")
_HEAVY_PADDING = 0.2
_EARLY_STOP = 0.9


def warn_of_data(run: TokenRun) -> None:
    for source, blocks in zip(run.sources.values(), run.blocks, strict=True):
        _warn_of_padding(run, source, blocks)
        _warn_of_unused_columns(run, source)
        # The batch that needs those rows will raise it.
        with contextlib.suppress(DataError, StorageError):
            _warn_of_first_rows(run, source, blocks)
    _warn_of_early_stops(run)
    _warn_of_shared_files(run.sources)
    _warn_of_two_tokenizers(run.sources)


def _warn_of_padding(run: TokenRun, source: OpenSource, blocks: _core.Blocks) -> None:
    seq_len = run.settings.seq_len
    has_room = (blocks.units - 1) * seq_len * (1 - _HEAVY_PADDING) > source.tokens
    if run.settings.packing == "best_fit" and has_room:
        warn(
            f"{source.catalog.where}: {1 - source.tokens / (blocks.units * seq_len):.0%} of its "
            f"sequences is padding. best_fit fills them from one row group at a time, which here "
            f"has about {source.tokens // blocks.blocks:,} tokens, against seq_len={seq_len}. Try "
            'another seq_len, larger row groups, or packing="concat".'
        )


def _warn_of_unused_columns(run: TokenRun, source: OpenSource) -> None:
    given = source.given
    unused = source.stored_columns - {*source.aligned, given.selection.unpad}
    if run.settings.ignores_columns or not unused:
        return
    remedies = []
    if masks := [it for it in TARGET_COLUMNS if it in unused - {"attention_mask"}]:
        remedies.append(
            f'{" and ".join(masks)} (which tokens are targets: give format="transformers", '
            f"stored_targets=True or extra_columns={masks})"
        )
    if "attention_mask" in unused and not given.selection.unpad and _has_padding(source):
        remedies.append('attention_mask (rows are padded: give Source(unpad="attention_mask"))')
    packed = [it for it in _BOUNDARY_COLUMNS if it in unused]
    if packed and not given.boundaries:
        remedies.append(f'{packed[0]} (rows are packed: give Source(boundaries="{packed[0]}"))')
    if remedies:
        warn(
            f"{source.catalog.where}: has columns that change what its ids mean, and this loader "
            f"does not use them: {'; '.join(remedies)}. If that is meant, give extra_columns=[]."
        )


def _has_padding(source: OpenSource) -> bool:
    store, file = source.catalog.store, next(it for it in source.catalog.files if it.tokens)
    columns = [(source.column, _core.Role.TOKENS), ("attention_mask", _core.Role.ALIGNED)]
    wanted = [_core.WantedColumn(*it) for it in columns]
    with contextlib.suppress(DataError, StorageError):
        index = _core.build_index(store, [file], wanted, _core.Index(), None)
        cut = _core.Cut(_core.Packing.CONCAT, 2**21, None, 1)
        return not _core.Blocks(store, index, cut).first_values(1).all()
    return False


def _warn_of_first_rows(run: TokenRun, source: OpenSource, blocks: _core.Blocks) -> None:
    where, seq_len = source.catalog.where, run.settings.seq_len
    if run.settings.packing == "concat" and blocks.rows_are_packed(seq_len):
        warn(
            f"{where}: its rows have seq_len={seq_len} tokens, so it is packed already. "
            'packing="concat" cuts them at other points; packing="rows" keeps them whole.'
        )
    if source.added_eos is not None and blocks.documents_are_parted_by(source.added_eos):
        warn(
            f"{where}: the id {source.added_eos} already stands between its first documents, and "
            "eos adds it again. Leave eos out, or give this source as Source(..., eos=False)."
        )
    names = [it for it in TARGET_COLUMNS if it in source.aligned]
    marks = [blocks.first_values(source.aligned[it]) != fill_of(it) for it in names]
    if marks and not np.logical_and.reduce(marks).any():
        warn(
            f"{where}: by its {' and '.join(names)}, none of its first {len(marks[0]):,} tokens is "
            "a target, so they teach nothing. Check how it was tokenized: `tokenlane inspect` "
            "gives the share of targets."
        )


def _warn_of_early_stops(run: TokenRun) -> None:
    for name, step in run.course.last_steps().items():
        epochs, limit = run.progress(step)[name][0], run.records[name].max_epochs or 0
        if epochs < limit * _EARLY_STOP:
            warn(
                f"source {name!r} stops after {float(epochs):.2f} of its max_epochs={limit}, since "
                f"it is small for lanes={run.lanes}. Use fewer lanes, or whole_epochs=True."
            )
            return


def _warn_of_shared_files(sources: Mapping[str, OpenSource]) -> None:
    """Selections may share a file, unless together they take more than it has."""
    readers: dict[tuple[str, str], list[str]] = defaultdict(list)
    taken: Counter[tuple[str, str]] = Counter()
    for name, source in sources.items() if len(sources) > 1 else ():
        for stored, chosen in zip(source.catalog.files, source.files, strict=True):
            key = stored.info.path, source.column
            readers[key] += [name] if chosen.tokens else []
            taken[key] += chosen.tokens
            if taken[key] > stored.tokens:
                warn(
                    f"{stored.info.path}: is in both source {readers[key][0]!r} and source "
                    f"{name!r}, so its tokens come twice. If that is not meant, give each a glob "
                    "of its own files, or a where= that the others do not meet."
                )
                return


def _warn_of_two_tokenizers(sources: Mapping[str, OpenSource]) -> None:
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
