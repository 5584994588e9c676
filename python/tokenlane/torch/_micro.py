"""Cutting a rank's share of a step into micro-batches."""

import itertools

import numpy as np
from numpy.typing import NDArray

from tokenlane._run.tokens import TokenRun
from tokenlane.batch import Batch


def attention_costs(batch: Batch) -> NDArray[np.int64]:
    """For each row, the sum of its pieces' squared lengths."""
    (count, width), edges = batch.tokens.shape, batch.cu_seqlens
    squares = np.diff(edges).astype(np.int64) ** 2
    return np.add.reduceat(squares, np.searchsorted(edges, np.arange(count) * width))


def micro_batches(batch: Batch, size: int) -> list[Batch]:
    """The costliest rows first, so that ranks meet theirs together. Filler comes last."""
    is_filler = np.array([it is None for it in batch.sources])
    rows = np.lexsort((-attention_costs(batch), is_filler)).tolist()
    return [batch._rows(rows[at : at + size]) for at in range(0, len(rows), size)]


def count_micro_batches(run: TokenRun, steps: range, size: int) -> int:
    firsts, sizes = zip(*((step, it) for step, _, it in run.timeline.step_sizes), strict=True)
    spans = itertools.pairwise([*firsts, steps.stop])
    return sum(
        len(range(max(start, steps.start), min(stop, steps.stop)))
        * -(-rows // run.world_size // size)
        for (start, stop), rows in zip(spans, sizes, strict=True)
    )
