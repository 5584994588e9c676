"""Tokens lost or repeated by a resume, counted on data in which no id comes twice."""

from typing import Any

import numpy as np

from contest import trials
from contest.entrant import Entrant
from contest.host import TrialError
from contest.job import BATCH_SIZE, SEQ_LEN, Dataset, Ids

RANKS_BEFORE = 2
RANKS_AFTER = (2, 4)
CUTS = (0.3, 0.6)  # Of the epoch.

_STEP_TOKENS = BATCH_SIZE * SEQ_LEN  # Of all ranks together, however many.


def check_resumes(entrant: Entrant, origins: Dataset) -> dict[str, Any]:
    """Run one epoch unbroken, then again from each checkpoint. Ranks run one after another."""
    steps = [max(1, int(cut * origins.tokens / _STEP_TOKENS)) for cut in CUTS]
    unbroken = [
        _record(entrant, origins, it, RANKS_BEFORE, None, steps) for it in range(RANKS_BEFORE)
    ]
    expected = counts([ids for ids, _ in unbroken], origins.tokens)
    cases = []
    for ranks in RANKS_AFTER:
        for cut, step in zip(CUTS, steps, strict=True):
            if any(step not in states for _, states in unbroken):
                raise TrialError(f"a rank's epoch ended before step {step}")
            had = [ids[: step * _STEP_TOKENS // RANKS_BEFORE] for ids, _ in unbroken]
            case: dict[str, Any] = {"ranks": ranks, "cut": cut}
            try:
                for rank in range(ranks):
                    state = unbroken[rank % RANKS_BEFORE][1][step]
                    had.append(_record(entrant, origins, rank, ranks, state, [])[0])
                case |= damage(expected, counts(had, origins.tokens))
            except TrialError as error:
                case["refused"] = str(error)
            cases.append(case)
    return {"left_out_unbroken": int((expected == 0).sum()), "cases": cases}


def counts(runs: list[Ids], tokens: int) -> Ids:
    """How often each id from 1 to `tokens` came."""
    return np.bincount(np.concatenate(runs), minlength=tokens + 1)[1:]


def damage(expected: Ids, found: Ids) -> dict[str, int]:
    """What the unbroken epoch itself drops or repeats is not the resume's doing."""
    return {
        "lost": int(((expected > 0) & (found == 0)).sum()),
        "repeated": int((found - np.maximum(expected, 1)).clip(0).sum()),
    }


def _record(
    entrant: Entrant, origins: Dataset, rank: int, ranks: int, state: bytes | None, steps: list[int]
) -> tuple[Ids, dict[int, bytes]]:
    job = entrant.job(origins, rank=rank, world_size=ranks, batch_size=BATCH_SIZE // ranks)
    out = entrant.scratch / "recorded"
    states = entrant.run(trials.record, job, state, steps, out)
    return np.fromfile(out, np.int32), states
