"""What a change of course will do to each source."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tokenlane._run.tokens import TokenRun

_ROWS_SAMPLED = 512


@dataclass(frozen=True)
class Outlook:
    epochs_now: float
    epochs: float  # At the end of the forecast.
    tokens: int  # Up to there.
    left_in_epoch: int
    repeated: int  # The tokens of partly read documents that come again.
    # In the first steps, half of its tokens lie in pieces up to that long, and nine tenths.
    median_piece: int | None
    long_piece: int | None


def forecast_change(run: TokenRun, end_step: int) -> dict[str, Outlook]:
    """From its resume on. It reads a few batches, for their pieces."""
    first, sizes = run.first_new_step, _piece_sizes(run)
    now, then = run.progress(first), run.progress(end_step)
    tokens = run.epochs.tokens_taken(end_step) - run.epochs.tokens_taken(first)
    outlooks = {}
    for name, (epochs, size) in now.items():
        since, own = run.records[name].since, np.sort(sizes[name])
        is_new = since and since.sequence == run.timeline.first_sequence(first)
        shares = np.searchsorted(np.cumsum(own), own.sum() * np.array([0.5, 0.9]))
        outlooks[name] = Outlook(
            float(epochs),
            float(then[name][0]),
            tokens[name],
            int((1 - epochs % 1) * size),
            since.repeats or 0 if since and is_new else 0,
            *(own[shares].tolist() if len(own) else (None, None)),
        )
    return outlooks


def _piece_sizes(run: TokenRun) -> dict[str, list[int]]:
    first, sizes = run.first_new_step, defaultdict(list)
    end = run.timeline.step_from(run.timeline.first_sequence(first) + _ROWS_SAMPLED)
    for step in range(first, min(end, run.end_step)):
        view = run.as_of(step)
        for it in view.documents(view.batch_at(step, 0, 1, trace=True)):
            sizes[it.source].append(it.end - it.start)
    return sizes
