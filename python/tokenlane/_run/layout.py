"""How the order lies over the data: each source's blocks, groups and lanes. See docs/order.md.

A checkpoint holds what is picked here, so a change of these rules never disturbs a stored run.
"""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

from tokenlane import _core
from tokenlane._config.checks import MAX_LANES
from tokenlane._config.schedule import Schedule
from tokenlane._config.spec import order_settings
from tokenlane._run.epochs import Blocks, EpochPlan, RunningEpochs
from tokenlane._run.whole_epochs import WholeEpochs
from tokenlane._selection.shares import DENSE_LAYERS
from tokenlane._spec.stream import StreamSpec
from tokenlane._state.records import Filling
from tokenlane._state.timeline import Weights
from tokenlane.checkpoint import Checkpoint, SourceRecord

SpecT = TypeVar("SpecT", bound=StreamSpec)

DEFAULT_VISITS = 4
DEFAULT_BLOCK_VALUES = 2**22

_BLOCK_TOKENS = 2**20
_LEAST_BLOCK, _LARGEST_BLOCK = 2**15, 2**26
_LEAST_BINS = 32  # In a block. With fewer, many stay half empty.
# These writers leave a row group in a few huge pages, and a visit decompresses a page whole.
_HUGE_PAGE_WRITERS, _HUGE_PAGE_BLOCK = ("DuckDB", "fastparquet"), 2**23
# The tokens in one visit of each of the job's lanes. A little over half of them are in memory at
# any time, so that one rank can hold them in the default budget.
_HELD = 5 * 2**28


class Cut(NamedTuple):
    """How row groups become blocks. `_core.Cut` has the meanings."""

    block_tokens: int
    joins: bool
    rounds: bool


class Sized(NamedTuple):
    """A source's blocks, and how much is in them."""

    blocks: Blocks
    values: int  # Its tokens, or a table's values.
    block_values: int  # That a block should have.
    cost: int  # The memory that all its rows would take, in tokens.
    visits: int | None = None  # If those are not the loader's.


class Layout(Generic[SpecT]):
    """`spec` has the defaults of the order filled in. `saved` is what the run goes on from."""

    running: type[EpochPlan] = RunningEpochs
    whole: type[EpochPlan] = WholeEpochs

    def __init__(self, spec: SpecT, saved: Checkpoint | None) -> None:
        self.spec, self._saved = spec, saved.sources if saved else {}

    @property
    def settings(self) -> dict[str, Any]:
        """For the checkpoint."""
        return order_settings(self.spec)

    def with_given(self: "Layout[Any]", given: Any) -> "Layout[Any]":
        """Settings that only agreed with what was picked must hold if it is picked anew."""
        sizes = {it: getattr(given, it) for it in ("lanes", "block_tokens")}
        lacking = {
            name: it
            for name, it in sizes.items()
            if isinstance(it, int) and not getattr(self.spec, name)
        }
        if not lacking:
            return self
        layout = copy.copy(self)
        layout.spec = replace(self.spec, **lacking)
        return layout

    def anew(self, names: Collection[str]) -> Self:
        """It picks for those sources as for new ones."""
        layout = copy.copy(self)
        layout._saved = {name: it for name, it in self._saved.items() if name not in names}
        return layout

    def saved_filling(self, name: str) -> Filling | None:
        return self._saved[name].fim if name in self._saved else None

    def cut(self: "Layout[Any]", name: str, has_huge_pages: bool, bulk: int) -> Cut:
        """For a source of tokens."""
        spec = self.spec
        has_bins = packs_bins(spec.packing, bool(spec.source[name].fim))
        size = spec.block_tokens or (name in self._saved and self._saved[name].block_tokens)
        if not size:
            for_bins = min(_LEAST_BINS * spec.seq_len, _LARGEST_BLOCK) * has_bins
            usual = _HUGE_PAGE_BLOCK if has_huge_pages else _BLOCK_TOKENS
            usual = max(usual // bulk, _LEAST_BLOCK)
            size = max(usual // (DENSE_LAYERS if spec.source[name].times else 1), for_bins)
        return Cut(size, joins=has_bins, rounds=True)

    def with_lanes(
        self,
        records: Mapping[str, SourceRecord],
        sizes: Mapping[str, Sized],
        weights: Schedule[Weights],
    ) -> dict[str, SourceRecord]:
        """Those sources' records, with all that the order needs of them."""
        units = {
            name: max(it.block_values * records[name].units // it.values, 1)
            for name, it in sizes.items()
        }
        groups = {
            name: _core.Tape(sizes[name].blocks.starts, it).groups for name, it in units.items()
        }
        if isinstance(self.spec.lanes, int):
            wanted, room = groups, self.spec.lanes
        else:
            visits = self.spec.visits or 1
            wanted = {name: it.cost * visits // (it.visits or visits) for name, it in sizes.items()}
            room = _HELD * visits * self.spec.shuffle
        laid = {}
        for name, share in _shared_out(room, wanted, weights).items():
            lanes = min(max(groups[name] * share // wanted[name], 1), MAX_LANES)
            picked: dict[str, Any] = {"lanes": lanes, "group_units": units[name]}
            picked["visits"] = sizes[name].visits
            if saved := self._saved.get(name):
                picked = {it: getattr(saved, it) for it in picked}
            laid[name] = replace(records[name], block_tokens=sizes[name].block_values, **picked)
        return laid

    def count_lanes(self, records: Mapping[str, SourceRecord]) -> int:
        """Of the whole job."""
        return sum(it.lanes or 0 for it in records.values())


def packs_bins(packing: str | None, has_fim: bool) -> bool:
    return packing == "best_fit" or (packing == "concat" and has_fim)


def has_huge_pages(files: Sequence[_core.IndexedFile]) -> bool:
    """Whether most of the tokens seem to lie in such pages. The index does not list the pages."""
    suspects = (it for it in files if it.writer.startswith(_HUGE_PAGE_WRITERS))
    huge = sum(it.tokens for it in suspects if it.tokens > _HUGE_PAGE_BLOCK * it.row_groups)
    return 2 * huge > sum(it.tokens for it in files)


def _shared_out(room: int, wanted: Mapping[str, int], weights: Schedule[Weights]) -> dict[str, int]:
    """Mostly by each source's largest weight. What one does not want goes to the others."""
    claims = {
        name: int(3 * 2**32 * max(it[name] for it in weights.values)) + 2**32 // len(wanted)
        for name in wanted
    }
    shares, claimed = {}, sum(claims.values())
    for name in sorted(wanted, key=lambda it: (wanted[it] * 2**32 // claims[it], it)):
        shares[name] = min(wanted[name], room * claims[name] // claimed)
        room, claimed = room - shares[name], claimed - claims[name]
    return shares
