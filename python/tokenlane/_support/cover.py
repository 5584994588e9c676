"""Arithmetic on many ranges of whole numbers at once."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]


def running(sizes: NDArray[Any]) -> Numbers:
    """Where each of those sizes begins if they lie end to end, and then their sum."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def distinct(numbers: Numbers) -> Numbers:
    """As `np.unique`, but many times as fast where they come in rising runs."""
    numbers = np.sort(numbers, kind="stable")
    return numbers.compress(np.diff(numbers, append=numbers[-1:] + 1) != 0)


class Cover(NamedTuple):
    """How often some ranges cover each number from 0 on.

    It is `levels[i]` from `edges[i]` up to the next edge. The first edge is 0, and the last level.
    """

    edges: Numbers
    levels: Numbers

    @classmethod
    def of(cls, begins: Numbers, ends: Numbers, times: Numbers | int = 1) -> Self:
        steps = np.empty((len(begins), 2), np.int64)
        steps[:, 0], steps[:, 1] = times, -times
        return cls._stepping([np.stack([begins, ends], 1).ravel()], [steps.ravel()])

    @classmethod
    def sum(cls, covers: Iterable["Cover"]) -> Self:
        each = [it for it in covers if it.levels.any()]
        if len(each) == 1:
            return cls(*each[0])
        steps = [np.diff(it.levels, prepend=0) for it in each]
        return cls._stepping([it.edges for it in each], steps)

    @classmethod
    def _stepping(cls, places: list[Numbers], steps: list[Numbers]) -> Self:
        edges, levels = (np.concatenate([np.zeros(1, np.int64), *it]) for it in (places, steps))
        order = np.argsort(edges, kind="stable")  # Which is quick where they come in rising runs.
        edges, levels = edges[order], np.cumsum(levels[order])
        is_last = np.append(edges[1:] != edges[:-1], True)
        return cls(edges[is_last], levels[is_last]).with_levels(levels[is_last])

    def with_levels(self, levels: NDArray[Any]) -> Self:
        """One for each edge, in place of its own."""
        changes = np.append(True, levels[1:] != levels[:-1])
        return type(self)(self.edges[changes], levels[changes].astype(np.int64, copy=False))

    def plus(self, other: "Cover") -> Self:
        return self.sum([self, other])

    def minus(self, other: "Cover") -> Self:
        return self.sum([self, Cover(other.edges, -other.levels)])

    def times(self, other: "Cover") -> Self:
        edges = distinct(np.concatenate([self.edges, other.edges]))
        return type(self)(edges, edges).with_levels(self.at(edges) * other.at(edges))

    def positive(self) -> Self:
        return self.with_levels(np.maximum(self.levels, 0))

    def at(self, numbers: Numbers) -> Numbers:
        return self.levels[np.searchsorted(self.edges, numbers, "right") - 1]

    def before(self, numbers: Numbers) -> Numbers:
        """Its sum over all that lies before each of those."""
        sums = running(np.diff(self.edges) * self.levels[:-1])
        last = np.searchsorted(self.edges, numbers, "right") - 1
        return sums[last] + self.levels[last] * (numbers - self.edges[last])

    def ranges(self, cuts: Numbers | None = None) -> tuple[Numbers, Numbers, Numbers]:
        """The beginnings, ends and levels of all that it covers, also parted at the `cuts`."""
        edges, levels = self
        if cuts is not None:
            first, end = np.searchsorted(cuts, [edges[np.argmax(levels != 0)], edges[-1]])
            edges = distinct(np.concatenate([edges, cuts[first:end]]))
            levels = self.at(edges)
        covered = np.flatnonzero(levels)
        return edges[covered], edges[covered + 1], levels[covered]


NOTHING = Cover.sum([])
