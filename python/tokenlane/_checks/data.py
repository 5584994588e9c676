"""Warnings of data that a loader can read, but probably not as it was meant."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from tokenlane import _core
from tokenlane._checks.files import warn_of_files
from tokenlane._config.paths import is_remote
from tokenlane._config.targets import IGNORED_LABEL, TARGET_COLUMNS, fill_of
from tokenlane._run.run import Run
from tokenlane._run.sources import OpenSource
from tokenlane._run.tokens import TokenRun
from tokenlane._spec.loader import LoaderSpec
from tokenlane._spec.stream import StreamSpec
from tokenlane._support.side_by_side import side_by_side
from tokenlane._support.warn import warn
from tokenlane.errors import DataError, StorageError

_HEAVY_PADDING = 0.2


def check_run(run: Run, given: StreamSpec) -> None:
    """Once it is open. What follows from settings that were not given waits for a resume."""
    for catalog in run.catalogs:
        warn_of_files(catalog.survey, catalog.where)
    if isinstance(given.lanes, int):
        warn_of_lanes(run)
    elif given.order == 1:  # A run that stored only a step number has no resume to wait for.
        _warn_of_shortfall(run)
    if isinstance(run, TokenRun):
        _warn_of_tokens(run)


def warn_of_lanes(run: Run) -> None:
    if isinstance(lanes := run.spec.lanes, int) and run.world_size > lanes:
        warn(
            f"{run.world_size} ranks share lanes={lanes}, so the job reads "
            f"{run.world_size / lanes:.3g} times as much. Start a run with more lanes, or leave "
            "that setting out."
        )
    _warn_of_shortfall(run)


def _warn_of_shortfall(run: Run) -> None:
    if isinstance(run, TokenRun) and (shortfall := next(run.epochs.shortfalls(), None)):
        warn(shortfall)


def _warn_of_tokens(run: TokenRun) -> None:
    def look_at(pair: tuple[OpenSource, _core.Blocks]) -> None:
        _warn_of_padding(run, *pair)
        # The batch that needs those rows will raise it.
        with contextlib.suppress(DataError, StorageError):
            warn_of_columns(run.spec, *pair)
            _warn_of_first_rows(run, *pair)

    remote = any(is_remote(it.catalog.where) for it in run.sources.values())
    side_by_side(look_at, list(zip(run.sources.values(), run.blocks, strict=True)), remote)
    _warn_of_shared_files(run.sources)
    _warn_of_two_tokenizers(run.sources)


def _warn_of_padding(run: TokenRun, source: OpenSource, blocks: _core.Blocks) -> None:
    seq_len = run.spec.seq_len
    has_room = (blocks.units - 1) * seq_len * (1 - _HEAVY_PADDING) > source.tokens
    if run.spec.packing == "best_fit" and has_room:
        warn(
            f"{source.catalog.where}: {1 - source.tokens / (blocks.units * seq_len):.0%} of its "
            f"sequences is padding. best_fit fills them from one block at a time, which here "
            f"has about {source.tokens // blocks.blocks:,} tokens, against seq_len={seq_len}. Try "
            "another seq_len" + ("." if source.has_targets else ', or packing="concat".')
        )


def _warn_of_first_rows(run: TokenRun, source: OpenSource, blocks: _core.Blocks) -> None:
    where, seq_len = source.catalog.where, run.spec.seq_len
    if run.spec.packing == "concat" and blocks.rows_are_packed(seq_len):
        warn(
            f"{where}: its rows have seq_len={seq_len} tokens, so it is packed already. "
            'packing="concat" cuts them at other points; packing="rows" keeps them whole.'
        )
    if source.added_eos is not None and blocks.documents_are_parted_by(source.added_eos):
        warn(
            f"{where}: the id {source.added_eos} already stands between its first documents, and "
            "eos adds it again. Leave eos out, or give this source as Source(..., eos=False)."
        )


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
    taken = [it for catalog in catalogs for it in catalog.survey.taken]
    indexes = [it for of in taken for it in of.shard_indexes if it.tokenizer_sha256]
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


def warn_of_columns(spec: LoaderSpec, source: OpenSource, blocks: _core.Blocks) -> None:
    where = source.catalog.where
    names = [it for it in TARGET_COLUMNS if it in source.aligned]
    if spec.extra_columns != {} and (remedies := list(_unused(source))):
        way_out = "" if names else " To take the ids as they are, give extra_columns=[]."
        warn(
            f"{where}: has columns that change what its ids mean, and this loader does not use "
            f"them: {'; '.join(remedies)}.{way_out}"
        )
    if names and (fault := _fault_of_targets(spec, source, blocks, names)):
        warn(f"{where}: {fault}")


def _unused(source: OpenSource) -> Iterator[str]:
    """Each column with its cure."""
    given = source.given
    unused = source.stored_columns - {*source.aligned, given.selection.unpad}
    if masks := [it for it in TARGET_COLUMNS if it in unused - {"attention_mask"}]:
        yield (
            f'{" and ".join(masks)} (which tokens are targets: give format="transformers" or '
            "stored_targets=True, and none of those in extra_columns)"
        )
    # An added EOS would follow the padding.
    if ("attention_mask" in unused or source.added_eos is not None) and source.is_padded:
        yield 'attention_mask (rows are padded: give Source(unpad="attention_mask"))'
    if given.boundaries:
        return
    if "seq_lengths" in unused:
        yield 'seq_lengths (rows are packed: give Source(boundaries="seq_lengths"))'
    elif "position_ids" in unused and not np.array_equal(*source.first_rows("position_ids")):
        yield 'position_ids (rows are packed: give Source(boundaries="position_ids"))'


def _fault_of_targets(
    spec: LoaderSpec, source: OpenSource, blocks: _core.Blocks, names: list[str]
) -> str | None:
    values = {it: blocks.first_values(source.aligned[it]) for it in names}
    targets = np.logical_and.reduce([values[it] != fill_of(it) for it in names])
    positions = blocks.first_positions()
    is_cut = spec.truncate and targets.any()
    if not targets[positions < spec.seq_len if is_cut else slice(None)].any():
        return (
            f"by its {' and '.join(names)}, none of its first {len(targets):,} tokens is a target"
            + (" once rows are cut at seq_len" if is_cut else "")
            + ", so they teach nothing. Check how it was tokenized: `tokenlane inspect` gives the "
            "lengths and the share of targets."
        )
    if not source.stored_targets:  # Whoever names the columns has a use of their own for them.
        return None
    if "labels" in values:
        ids, labels = blocks.first_values(0), values["labels"]
        labelled = np.flatnonzero(labels[:-1] != IGNORED_LABEL)
        as_next, as_own = ((labels[labelled] == ids[labelled + it]).sum() for it in (1, 0))
        if as_next > max(as_own, len(labelled) / 2):
            return (
                "its labels are shifted already, and would be shifted again. Store each token's "
                "own id as its label, as transformers wants."
            )
    # A target that follows context is an answer. A mask that is 0 at first tokens alone has none.
    answers = targets[1:] & ~targets[:-1] & (positions[1:] > 1)
    if spec.packing == "concat" and source.has_targets and answers.any():
        return (
            'its documents have prompts, and packing="concat" cuts many off from their answers. '
            'Give packing="best_fit", which keeps each document whole.'
        )
    return None
