"""A source's targets, and how many of its rows would have them cut off from their prompts."""

import contextlib
from typing import NamedTuple

import numpy as np

from tokenlane import _core
from tokenlane._config.paths import is_remote
from tokenlane._config.source_parts import Selection
from tokenlane._run.stored import StoredSource
from tokenlane._support.side_by_side import side_by_side
from tokenlane.errors import DataError

_BY_DOCUMENT = _core.Cut(_core.Packing.ROWS, 2**18, None, 1)


class Answers(NamedTuple):
    """Counts of rows, against some `seq_len`. An added EOS counts as a token."""

    rows: int = 0
    with_targets: int = 0
    too_long: int = 0
    parted: int = 0  # Too long, and with a prompt.
    emptied: int = 0  # Too long, and with all of their targets past `seq_len`.
    longest: int = 0  # The tokens of the longest row.
    targets: int = 0
    early_targets: int = 0  # Those within `seq_len`.

    def plus(self, other: "Answers") -> "Answers":
        total = Answers(*map(sum, zip(self, other, strict=True)))
        return total._replace(longest=max(self.longest, other.longest))


def count_answers(source: StoredSource, selection: Selection, seq_len: int) -> Answers:
    """From one pass over its labels and masks. The index keeps the counts, beside the bins."""
    catalog, total = source.catalog, Answers()
    eos, digest = source.added_eos is not None, source.selections.digest(selection)
    key = f"targets by {source.answer_columns} in {digest}: {seq_len=} {eos=}"
    files = catalog.files
    counts = {n: Answers(*bins[key]) for n, it in enumerate(files) if key in (bins := it.bins)}
    if lacking := [n for n in range(len(files)) if n not in counts]:
        chosen = zip(
            source.selections.entries(selection), source.selections.files(selection), strict=True
        )
        layers = [(entry.file, it) for entry, it in chosen if entry.file not in counts]
        index = _core.Index(catalog.index.columns, [it for _, it in layers])
        blocks = _core.Blocks(catalog.store, index, _BY_DOCUMENT)
        numbers, is_far = range(blocks.blocks), is_remote(files[0].info.path)
        found = side_by_side(lambda it: _count(source, blocks, it, seq_len), numbers, is_far)
        counts |= dict.fromkeys(lacking, Answers())
        for block, it in enumerate(found):
            number, _ = layers[blocks.file_of(block)]
            counts[number] = counts[number].plus(it)
        catalog.update({n: _core.with_bins(files[n], {key: counts[n]}) for n in lacking})
    for it in counts.values():
        total = total.plus(it)
    return total


def _count(source: StoredSource, blocks: _core.Blocks, block: int, seq_len: int) -> Answers:
    with contextlib.suppress(DataError, ValueError):  # The batch that needs the block will raise.
        masks = []
        for name in source.answer_columns:
            values, ends = blocks.read_front(block, source.aligned[name], 2**62)
            masks.append(source.targets_by(name, values))
        targets = np.logical_and.reduce(masks)
        starts, sizes = np.append(0, ends[:-1]), np.diff(ends, prepend=0)
        targets[starts] = False  # Nothing predicts a first token.
        in_row = np.add.reduceat(targets, starts, dtype=np.int64)
        lengths = sizes + (source.added_eos is not None)
        long = np.flatnonzero(lengths > seq_len)
        with_eos = in_row.sum() + len(ends) * (source.added_eos is not None)
        parted = emptied = late = 0
        for start, size in zip(starts[long], sizes[long], strict=True):
            row = targets[start : start + size]
            parted += bool(np.any(row[2:] & ~row[1:-1]))
            emptied += bool(row.any() and not row[:seq_len].any())
            late += int(row[seq_len:].sum()) + (source.added_eos is not None)
        found = len(ends), np.count_nonzero(in_row), len(long), parted, emptied, lengths.max()
        return Answers(*map(int, (*found, with_eos, with_eos - late)))
    return Answers()
