"""Which rows are held out. Checkpoints depend on the rule, which docs/formats.md has."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._state.fingerprint import FileMark
from tokenlane._support import splitmix

Numbers = NDArray[np.int64]
_MOST_RUNS = 2**14


class ByFile:
    """Holds out a share of each file's rows, by a hash of that file alone.

    Args:
        larger: The files of which other sources hold out more than `share`, and how much.
    """

    counts_empty_rows = True  # Which rows are empty depends on the column.

    def __init__(self, share: Fraction, larger: Mapping[FileMark, Fraction]) -> None:
        self.share, self._larger = share, larger
        listed = "".join(f"{size} {content} {it}," for (size, content), it in larger.items())
        self.key = f"{share} by file {hashlib.sha256(listed.encode()).hexdigest()}"

    def share_of(self, mark: FileMark) -> Fraction:
        return self._larger.get(mark, self.share)

    def alone(self) -> Self:
        return type(self)(self.share, {})

    def edges_in(self, files: Sequence[_core.IndexedFile]) -> Callable[[int], Numbers]:
        def of_file(number: int) -> Numbers:
            mark = files[number].info.size, files[number].content_hash
            return _held_out(files[number].rows, mark, self.share_of(mark))

        return of_file


def _held_out(rows: int, mark: FileMark, share: Fraction) -> Numbers:
    key, runs = splitmix.key_of(*mark), min(rows, _MOST_RUNS)
    held = int(rows * share + Fraction(int(key[0]), 2**64))
    if not held:
        return np.empty(0, np.int64)
    # Only the first runs of the order are sorted: enough of them even if all are short.
    draws, enough = splitmix.draws(key, runs), min(-(-held // (rows // runs)), runs)
    first = np.argpartition(draws, enough - 1)[:enough]
    first = first[np.argsort(draws[first])]
    starts, ends = rows * first // runs, rows * (first + 1) // runs
    ends -= np.maximum(np.cumsum(ends - starts) - held, 0)
    is_used = starts < ends
    return np.setxor1d(starts[is_used], ends[is_used], assume_unique=True)  # Joins runs that touch.
