"""Where the units that an order deals out lie among a file's stored tokens.

Stored tokens count through the whole file, with each added EOS. They are what all versions of a
source have in common, whatever each has chosen and however it is packed.
"""

import copy
import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from tokenlane import _core
from tokenlane._support.cover import Cover, Numbers, running

_UNITS_IN_A_BLOCK = 2**32  # At most.


class _Parts(NamedTuple):
    """Documents, or parts of them, among the chosen tokens. Each lies whole in one row or bin."""

    begins: Numbers
    ends: Numbers
    units: Numbers  # As `Placement.units` counts them.


class Placement:
    """Of one layer of a file, which is the entry of that number in `blocks`.

    Runs come from a tape: three numbers for each, which are its block and its two edges there.

    Args:
        numbers: Those of its blocks.
        rows: Gives the edges of the file's rows. It may read the file, and "concat" needs none.
    """

    def __init__(
        self,
        blocks: _core.Blocks,
        entry: int,
        numbers: range,
        rows: Callable[[], Numbers],
    ) -> None:
        self.numbers = numbers.start, numbers.stop
        self._blocks, self._rows, self._is_concat = blocks, rows, blocks.is_concat
        self._begins, ends = blocks.stored_runs(entry).reshape(-1, 2).T
        self._starts = running(ends - self._begins)  # Of those runs, among the chosen tokens.
        self.chosen = Cover.of(self._begins, ends)

    def within(self, begin: int, end: int) -> Self:
        """Only its blocks that have any of those stored tokens."""
        edges, part = self._block_edges, copy.copy(self)
        run = np.searchsorted(self._begins, [begin, end], "right") - 1
        chosen = np.minimum(
            self._starts[run] + [begin, end] - self._begins[run], self._starts[run + 1]
        )
        low, high = np.where(run < 0, 0, chosen)
        first = int(np.searchsorted(edges, low, "right")) - 1
        stop = max(int(np.searchsorted(edges, high)), first)
        part.numbers = self.numbers[0] + first, self.numbers[0] + stop
        part._block_edges = edges[first : stop + 1]
        vars(part).pop("_all_parts", None)
        return part

    def documents(self) -> tuple[Numbers, Numbers]:
        """Where each chosen one begins and ends. That is without any padding that is dropped."""
        return self.chosen.ranges(self._rows())[:2]

    def units(self, runs: Numbers) -> Cover:
        block, begins, ends = runs.reshape(-1, 3).T
        first = self._block_edges[block] if self._is_concat else block * _UNITS_IN_A_BLOCK
        return Cover.of(first + begins, first + ends)

    def tokens_in(self, units: Cover, fragments: Numbers, cut_at: int | None) -> Cover:
        """The stored tokens of those units, on a tape that has those fragments.

        With `cut_at`, without what a truncated document has past so many tokens.
        """
        if not self._is_concat:
            parts = self._parts_with(fragments) if len(fragments) else self._all_parts
            ends = np.minimum(parts.ends, parts.begins + cut_at) if cut_at else parts.ends
            given = np.flatnonzero(levels := units.at(parts.units))
            units = Cover.of(parts.begins[given], ends[given], levels[given])
        if np.array_equal(self._begins, [0]):  # Chosen tokens then count as stored ones do.
            return units
        begins, ends, levels = units.ranges(self._starts)
        run = np.searchsorted(self._starts, begins, "right") - 1
        shift = self._begins[run] - self._starts[run]
        return Cover.of(begins + shift, ends + shift, levels)

    def runs_of(self, tokens: Cover) -> tuple[Numbers, Numbers]:
        """Some of the chosen tokens as runs, and the units that they make in each block."""
        chosen = Cover.of(*map(self.chosen.before, tokens.ranges()[:2]))
        begins, ends, _ = chosen.ranges(edges := self._block_edges)
        block = np.searchsorted(edges, begins, "right") - 1
        counts = np.diff(chosen.before(edges))
        if not self._is_concat:
            blocks, units = np.divmod(self._parts_of(chosen).units, _UNITS_IN_A_BLOCK)
            np.maximum.at(counts := np.zeros_like(counts), blocks, units + self._blocks.units_a_bin)
        return np.stack([block, begins - edges[block], ends - edges[block]], 1), counts

    @functools.cached_property
    def _document_edges(self) -> Numbers:
        rows = self._rows()
        edges = rows if self._starts[-1] == rows[-1] else self.chosen.before(rows)
        is_new = np.append(True, edges[1:] > edges[:-1])
        return edges if is_new.all() else edges[is_new]

    @functools.cached_property
    def _block_edges(self) -> Numbers:
        edges = running(self._blocks.sizes(*self.numbers))
        return edges if self._is_concat else self._document_edges[edges]

    @functools.cached_property
    def _all_parts(self) -> _Parts:
        first, last = np.searchsorted(self._document_edges, self._block_edges[[0, -1]])
        edges = self._document_edges[first : last + 1]
        return self._parts(edges[:-1], edges[1:])

    def _parts_with(self, fragments: Numbers) -> _Parts:
        """Those, and all of each block that has none."""
        (block, begins, ends), edges = fragments.reshape(-1, 3).T, self._block_edges
        whole = np.flatnonzero(np.bincount(block, minlength=len(edges) - 1) == 0)
        some = Cover.of(edges[block] + begins, edges[block] + ends)
        return self._parts_of(some.plus(Cover.of(edges[whole], edges[whole + 1])))

    def _parts_of(self, chosen: Cover) -> _Parts:
        return self._parts(*chosen.ranges(self._document_edges)[:2])

    def _parts(self, begins: Numbers, ends: Numbers) -> _Parts:
        """As the packer makes them of those documents: see line.cpp."""
        firsts = np.searchsorted(begins, self._block_edges)
        block = np.repeat(np.arange(len(firsts) - 1), np.diff(firsts))
        if not self._blocks.has_bins:
            unit = np.arange(len(begins)) - firsts[block]
        else:
            starts, unit = self._blocks.fit(ends - begins, firsts).reshape(-1, 2).T
            if len(unit) > len(begins):  # Documents were split.
                document, later = np.cumsum(starts == 0) - 1, np.flatnonzero(starts)
                block, begins, ends = block[document], begins[document] + starts, ends[document]
                ends[later - 1] = begins[later]
        return _Parts(begins, ends, block * _UNITS_IN_A_BLOCK + unit)
