"""Order 1's lanes and blocks, which are the same for all of a run's sources."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tokenlane import _core
from tokenlane._catalog.catalog import Catalog
from tokenlane._run.layout import Cut, Layout, SpecT
from tokenlane._run.order1.epochs import RunningRings, WholeRings
from tokenlane._spec.loader import LoaderSpec
from tokenlane._spec.table import TableSpec
from tokenlane._state.sealed import damaged
from tokenlane.checkpoint import Checkpoint, SourceRecord

_LANES, _FEWEST_TABLE_LANES = 256, 16
_BLOCK_TOKENS = 2**21


class RingLayout(Layout[SpecT]):
    """Its `spec` has numbers for `lanes` and for the size of a block."""

    running, whole = RunningRings, WholeRings

    def __init__(self, spec: SpecT, *, joins: bool = False) -> None:
        super().__init__(spec, None)
        self._joins = joins

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | ({"join_row_groups": True} if self._joins else {})

    def cut(self, name: str, has_huge_pages: bool, bulk: int) -> Cut:
        return Cut(self.settings["block_tokens"], self._joins, rounds=False)

    def with_lanes(self, records: Mapping[str, SourceRecord], *_: Any) -> dict[str, SourceRecord]:
        return dict(records)

    def count_lanes(self, records: Mapping[str, SourceRecord]) -> int:
        return int(self.settings["lanes"])


def of_tokens(
    spec: LoaderSpec, saved: Checkpoint | None, count_tokens: Callable[[], Sequence[int]]
) -> RingLayout[LoaderSpec]:
    if saved and not isinstance(spec.lanes, int):
        raise damaged("it has no number of lanes")
    lanes, block_tokens = spec.lanes or (_LANES if spec.shuffle else 1), _BLOCK_TOKENS
    joins = saved is not None and "join_row_groups" in saved.settings
    if lanes == "auto":
        (lanes, block_tokens), joins = _auto(spec, count_tokens()), spec.packing == "best_fit"
    spec = replace(spec, lanes=lanes, block_tokens=spec.block_tokens or block_tokens)
    return RingLayout(spec, joins=joins)


def of_table(spec: TableSpec, catalog: Catalog) -> RingLayout[TableSpec]:
    if isinstance(spec.lanes, int):
        return RingLayout(spec)
    blocks = _core.Table(catalog.store, catalog.index, spec.block_values or 0).blocks
    lanes = _clamp(_power_of_two(blocks), _FEWEST_TABLE_LANES, _LANES)
    return RingLayout(replace(spec, lanes=lanes if spec.shuffle else 1))


def _auto(spec: LoaderSpec, tokens: Sequence[int]) -> tuple[int, int]:
    """The lanes and the block size that lanes="auto" picks for sources of so many tokens."""
    seq_len = spec.seq_len
    held = _clamp(_power_of_two(sum(tokens) // 32), 2**30, 2**35) // len(tokens)
    least, most = (2**18, 2**26) if spec.packing == "best_fit" else (2**17, _BLOCK_TOKENS)
    smallest = _clamp(32 * seq_len, least, most)
    room = min(held // smallest, sum(tokens) // (32 * seq_len), min(tokens) // (4 * seq_len))
    lanes = _clamp(_power_of_two(room), _LANES, 8192) if spec.shuffle else 1
    return lanes, _clamp(held // lanes, smallest, max(smallest, _BLOCK_TOKENS))


def _power_of_two(number: int) -> int:
    """The largest that is no larger, or 0."""
    return 1 << number.bit_length() >> 1


def _clamp(number: int, least: int, most: int) -> int:
    return max(least, min(number, most))
