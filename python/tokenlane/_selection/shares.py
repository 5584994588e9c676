"""Which rows are held out, sampled or copied. Each depends on the row's own file alone.

Checkpoints depend on these rules, which docs/formats.md has.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._config.source_parts import HoldoutRule
from tokenlane._state.fingerprint import FileMark
from tokenlane._support import splitmix

Numbers = NDArray[np.int64]
DENSE_LAYERS = 4  # With `times`, each document's first copies go round so many.
_MOST_RUNS = 2**14
_SAMPLED_TOKENS = 2**20  # In a row. Reading them takes about a page more.
_FINE_SAMPLE = 2**27  # A small file, which is cheap to read, has this over its tokens as runs.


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
            mark, rows = mark_of(files[number]), files[number].rows
            key = splitmix.key_of(*mark)
            draws = splitmix.draws(key, min(rows, _MOST_RUNS))
            return _first_runs(rows, self.share_of(mark), key, draws)

        return of_file


class PartOf:
    """Of each run that a rule holds out, the rows from one share of its length up to another."""

    def __init__(self, rule: HoldoutRule, start: Fraction, stop: Fraction) -> None:
        self._rule, self._shares = rule, (start, stop)
        self.key, self.counts_empty_rows = (
            f"{rule.key} from {start} to {stop}",
            rule.counts_empty_rows,
        )

    def alone(self) -> HoldoutRule:
        return self._rule.alone()

    def edges_in(self, files: Sequence[_core.IndexedFile]) -> Callable[[int], Numbers]:
        whole = self._rule.edges_in(files)

        def of_file(number: int) -> Numbers:
            starts, ends = whole(number).reshape(-1, 2).T
            before = np.cumsum([0, *(ends - starts)])
            # Rounding goes on from run to run and differs by file, so single rows are shared too.
            phase = int(splitmix.key_of(*mark_of(files[number]), 3)[0] >> np.uint64(48)) / 2**16
            cuts = (np.floor(before * float(it) + phase).astype(np.int64) for it in self._shares)
            first, end = (starts + np.diff(it) for it in cuts)
            return np.setxor1d(first[first < end], end[first < end], assume_unique=True)

        return of_file


def mark_of(file: _core.IndexedFile) -> FileMark:
    return file.info.size, file.content_hash


def sample_of(file: _core.IndexedFile, share: Fraction) -> Numbers:
    """Where each run of the sampled documents begins and ends. The runs lie evenly apart."""
    runs = max(file.tokens // _SAMPLED_TOKENS, _FINE_SAMPLE // max(file.tokens, 1), 1)
    key = splitmix.key_of(*mark_of(file), 1)
    golden = key + np.arange(min(runs, file.documents), dtype=np.uint64) * splitmix.GAMMA
    return _first_runs(file.documents, share, key, golden)


def layers_of(file: _core.IndexedFile, times: NDArray[np.float64]) -> list[NDArray[np.bool_]]:
    """Which rows each layer has a copy of.

    A row's first copies go round the dense layers, from one that its hash picks, and each further
    copy into a layer after those.
    """
    draws = splitmix.draws(splitmix.key_of(*mark_of(file), 2), len(times))
    copies = (times + (draws >> np.uint64(32)) / 2**32).astype(np.int8)
    first = (draws % np.uint64(DENSE_LAYERS)).astype(np.int8)
    dense = [(layer - first) % DENSE_LAYERS < copies for layer in range(DENSE_LAYERS)]
    return dense + [layer < copies for layer in range(DENSE_LAYERS, copies.max(initial=0))]


def _first_runs(rows: int, share: Fraction, key: splitmix.Words, draws: splitmix.Words) -> Numbers:
    """The edges of that share of the rows, in equal runs that come in the order of their draws."""
    held, runs = int(rows * share + Fraction(int(key[0]), 2**64)), len(draws)
    if not held:
        return np.empty(0, np.int64)
    # Only the first runs of the order are sorted: enough of them even if all are short.
    enough = min(-(-held // (rows // runs)), runs)
    first = np.argpartition(draws, enough - 1)[:enough]
    first = first[np.argsort(draws[first])]
    starts, ends = rows * first // runs, rows * (first + 1) // runs
    ends -= np.maximum(np.cumsum(ends - starts) - held, 0)
    is_used = starts < ends
    return np.setxor1d(starts[is_used], ends[is_used], assume_unique=True)  # Joins runs that touch.
