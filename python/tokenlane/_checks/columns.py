"""Warnings of columns that change what the ids mean, from a look at a source's first rows."""

from collections.abc import Iterator

import numpy as np

from tokenlane import _core
from tokenlane._config.targets import IGNORED_LABEL, TARGET_COLUMNS, fill_of
from tokenlane._run.sources import OpenSource
from tokenlane._spec.loader import LoaderSpec
from tokenlane._support.warn import warn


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
