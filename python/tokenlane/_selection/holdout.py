"""Which documents a holdout takes. Checkpoints depend on it; docs/order.md has the rule."""

import bisect
import itertools
from collections.abc import Sequence
from fractions import Fraction

_MOST_RUNS = 256


class Holdout:
    """Runs of documents, spread evenly over files that have so many each."""

    def __init__(self, documents: Sequence[int], share: Fraction) -> None:
        self._starts = [0, *itertools.accumulate(documents)]
        total = self._starts[-1]
        held = min(max(int(total * share + Fraction(1, 2)), 1), total)
        runs = min(held, _MOST_RUNS)
        self._edges = [
            (total - held) * (2 * run + 1) // (2 * runs) + held * edge // runs
            for run in range(runs)
            for edge in (run, run + 1)
        ]

    def ranges(self, file: int, *, held_out: bool) -> list[range]:
        """A file's documents that are held out, or those that are not."""
        begin, end = self._starts[file : file + 2]
        first, last = (bisect.bisect_right(self._edges, it) for it in (begin, end))
        edges = [0, *(it - begin for it in self._edges[first:last]), end - begin]
        ranges = list(itertools.starmap(range, itertools.pairwise(edges)))
        return [it for it in ranges[(first + held_out) % 2 :: 2] if it]
