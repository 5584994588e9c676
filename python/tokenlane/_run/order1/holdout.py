"""The holdouts of order 1. Stored runs depend on the rule, which docs/formats.md has."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core

_MOST_RUNS = 256


class EvenlySpaced:
    """Holds out runs of documents at equal distances over all of a source's files."""

    counts_empty_rows = False

    def __init__(self, share: Fraction) -> None:
        self._share, self.key = share, str(share)

    def alone(self) -> Self:
        return self

    def edges_in(self, files: Sequence[_core.IndexedFile]) -> Callable[[int], NDArray[np.int64]]:
        starts = [0, *itertools.accumulate(file.documents for file in files)]
        total = starts[-1]
        held = min(max(int(total * self._share + Fraction(1, 2)), 1), total)
        runs = min(held, _MOST_RUNS)
        edges = [
            (total - held) * (2 * run + 1) // (2 * runs) + held * edge // runs
            for run in range(runs)
            for edge in (run, run + 1)
        ]

        def of_file(number: int) -> NDArray[np.int64]:
            begin, end = starts[number : number + 2]
            first, last = (bisect.bisect_right(edges, it) for it in (begin, end))
            whole_runs = np.array(edges[first - first % 2 : last + last % 2], np.int64)
            return whole_runs.clip(begin, end) - begin

        return of_file
