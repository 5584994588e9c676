"""A source as it was between two changes of course, and what it gave then."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._catalog.catalog import Catalog
from tokenlane._catalog.selections import BY_DOCUMENT
from tokenlane._run.data import Data
from tokenlane._run.epochs import EpochPlan
from tokenlane._run.placement import Placement
from tokenlane._state.records import Shape, SourceRecord
from tokenlane._state.sealed import to_json
from tokenlane._support.cover import NOTHING, Cover, Numbers, running

Rows = Callable[[], Numbers]  # Gives the edges of a file's rows among its stored tokens.
_NO_FRAGMENTS = np.empty(0, np.int64)


class Version:
    """Nothing is opened until it is needed.

    Args:
        plan: Of a run that it is part of, and `slot` its number there.
        open_catalog: Gives its files, which costs far less than its data.
        open_data: Gives what it reads, for rows of some length.
        carry: Gives what it took over of the epoch that it began in.
    """

    def __init__(
        self,
        name: str,
        record: SourceRecord,
        shape: Shape,
        plan: EpochPlan,
        slot: int,
        open_catalog: Callable[[], Catalog],
        open_data: Callable[[int], Data],
        carry: Callable[[], _core.Tape],
    ) -> None:
        self.name, self.record, self.shape = name, record, shape
        self._plan, self.slot = plan, slot
        self._open_catalog, self.data_for, self._carry = open_catalog, open_data, carry
        self._orders: dict[object, _core.SourceOrder] = {}
        self._positions: dict[int, int] = {}
        self._left: dict[int, _core.Tape | _core.Given] = {}

    @functools.cached_property
    def catalog(self) -> Catalog:
        return self._open_catalog()

    @functools.cached_property
    def data(self) -> Data:
        fim = self.record.fim
        return self.data_for(self.shape.seq_len or (fim and fim.seq_len) or 1)

    @property
    def of_blocks(self) -> tuple[object, ...]:
        """What decides a block's units. It is in the keys of saved rests."""
        fim = self.record.fim
        return *self.shape.of_blocks, *(["fim", fim.seq_len] if fim else [])

    @property
    def counts_tokens(self) -> bool:
        """Whether its units are stored tokens, and not rows or bins."""
        return self.shape.packing == "concat" and not self.record.fim

    @functools.cached_property
    def carried(self) -> _core.Tape:
        return self._carry()

    @functools.cached_property
    def whole(self) -> _core.Tape:
        return _core.Tape(self.data.blocks.starts, self.record.group_units or 1)

    @functools.cached_property
    def first_blocks(self) -> list[int]:
        """Of each entry, and then the number of all."""
        firsts: list[int] = self.data.blocks.first_blocks().tolist()
        return firsts

    def position(self, step: int) -> int:
        if step not in self._positions:
            self._positions[step] = self._plan.positions(step)[self.slot]
        return self._positions[step]

    @property
    def stand_in(self) -> _core.Tape:
        """For `whole`, where only its size counts."""
        return _core.Tape(self.record.units, self.record.group_units or 1)

    def first_tape(self, position: int) -> _core.Tape | None:
        """For an order from there on. Once it is used up, only its size still counts."""
        left = self.record.since and self.record.since.left
        if not left:
            return None
        return self.carried if position < self.record.carried_end else _core.Tape(left, left)

    def order(self, step: int, sizes: NDArray[np.uint32] | None = None) -> _core.SourceOrder:
        """It holds from that step on.

        Args:
            sizes: Those of its blocks, which spares opening it. With none in it, the order holds
                only for the rest that it took over.
        """
        position, cuts = self.position(step), self._plan.cuts_of(self.slot, step)
        key = cuts, position < self.record.carried_end, sizes is None
        if key not in self._orders:
            whole = self.whole if sizes is None else self.stand_in
            if sizes is not None and len(sizes):
                whole = _core.Tape(sizes, self.record.group_units or 1)
            settings = self._plan.settings_of(self.slot, whole, self.first_tape(position))
            self._orders[key] = _core.SourceOrder(settings, cuts)
        return self._orders[key]

    def order_until(self, step: int) -> object:
        """All that decides which units it has given by then, but for its data."""
        it, plan, end = self.record, self._plan, self.position(step)
        cuts = [(at, length) for at, length in plan.cuts_of(self.slot, step) if at < end]
        picked = it.lanes, it.group_units, self.shape.visits_of(it), to_json(it.since)
        return self.name, plan.seed, plan.shuffles, picked, cuts, end

    def placements(self, file: int, rows: Rows) -> list[Placement]:
        firsts, blocks = self.first_blocks, self.data.blocks
        return [
            Placement(blocks, it, range(firsts[it], firsts[it + 1]), rows)
            for it in self.data.entries_of[file]
            if firsts[it] < firsts[it + 1]
        ]

    def row_edges(self, lengths: Numbers) -> Numbers:
        """It adds each EOS to the `lengths`."""
        lengths += (lengths > 0) & (self.data.eos is not None)
        return running(lengths)

    def read_lengths(self, files: list[int]) -> list[Numbers]:
        stored = self.catalog.prepare(BY_DOCUMENT).files
        return _core.read_row_lengths(self.catalog.store, [stored[it] for it in files])

    def given(
        self, placement: Placement, step: int, *, since: int, cut_at: int | None = None
    ) -> Cover:
        """How often it has given each stored token before `step`.

        Args:
            since: The position to count from. It is its first, or that at which an epoch begins.
            cut_at: Where a row ends, to leave out what a truncated document has past that.
        """
        position, end, blocks = self.position(step), self.record.carried_end, placement.numbers
        if position == since:
            return NOTHING
        if cut_at and self.record.fim:
            cut_at -= _core.SENTINELS
        if step not in self._left:
            order = self.order(step)
            self._left[step] = order.given_at(position) or order.tape_at(position)
        left, covers = placement.units(self._left[step].runs_in(*blocks)), []
        if since < end:
            units = placement.units(self.carried.runs_in(*blocks))
            units = units.minus(left) if position < end else units
            fragments = self.carried.fragments_in(*blocks)
            covers.append(placement.tokens_in(units, fragments, cut_at))
        if position >= end:
            begun = (position - max(since, end)) // self.record.units + 1
            edges, levels = placement.units(self.whole.runs_in(*blocks))
            units = Cover(edges, levels * begun).minus(left)
            covers.append(placement.tokens_in(units, _NO_FRAGMENTS, cut_at))
        return covers[0] if len(covers) == 1 else Cover.sum(covers)
