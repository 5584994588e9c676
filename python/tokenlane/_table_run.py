"""A table's order and steps, from its settings and perhaps a checkpoint."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

from tokenlane import _core
from tokenlane._checks import MAX_COUNT, MAX_ID
from tokenlane._indexing import Catalog
from tokenlane._resume import refuse_other_data, refuse_other_settings, saved_count
from tokenlane._schedule import Schedule
from tokenlane._sealed import damaged
from tokenlane._settings import DEFAULT_LANES, MAX_LANES, check_budget
from tokenlane._table_steps import Steps, Stint
from tokenlane._timeline import Phase, Weights
from tokenlane.checkpoint import Checkpoint, SourceRecord
from tokenlane.column import Column, shapes_for
from tokenlane.errors import CheckpointError, ConfigError, DataError
from tokenlane.source import LONE_NAME

DEFAULT_BLOCK_VALUES = 2**22

_EPOCHS_AT_ONCE = 64  # A prefetcher is told where each of its epochs starts.
_FEWEST_LANES = 16
_PACKING = "table"
_WEIGHTS: Weights = {LONE_NAME: Fraction(1)}


@dataclass(frozen=True)
class TableSettings:
    columns: Mapping[str, Column]
    keys: tuple[str, ...]  # Of a batch.
    step_size: int
    rank: int
    world_size: int
    seed: int
    shuffle: bool
    drop_last: bool
    repeat: bool
    lanes: int | None  # None leaves this and the next to a checkpoint, or else to the default.
    block_values: int | None
    memory_budget: int
    threads: int


class TableRun:
    """Immutable."""

    def __init__(
        self, catalog: Catalog, settings: TableSettings, past: Sequence[Stint] = ()
    ) -> None:
        rows = catalog.fingerprint.rows
        if not rows:
            raise DataError(f"{catalog.where}: holds no row. Check the path.")
        if settings.drop_last and rows < settings.step_size:
            raise ConfigError(
                f"{catalog.where}: has {rows:,} rows and a step takes {settings.step_size:,}, so "
                "drop_last=True leaves no step. Lower batch_size."
            )
        self.catalog = catalog
        self.settings = settings
        self.steps = Steps.after(past, rows, settings.step_size, settings.drop_last)
        self.rank, self.world_size = settings.rank, settings.world_size
        self.first_new_step = self.steps.start.step
        self.repeat = settings.repeat
        self.end_step = (MAX_COUNT - 1) // 2 // settings.step_size
        if not self.repeat:
            self.end_step = self.first_new_step if self.steps.start.epoch else self.steps.end_of(0)
        self.block_values = settings.block_values or DEFAULT_BLOCK_VALUES
        table = _core.Table(catalog.storage, catalog.index, self.block_values)
        self.lanes = settings.lanes or (_default_lanes(table.blocks) if settings.shuffle else 1)

        batch_size = settings.step_size // settings.world_size
        shapes = shapes_for(settings.columns, table, batch_size)
        self._packer = functools.partial(_core.TablePacker, table, shapes)
        least = self._packer(keep_pages=False).least_budget(batch_size, 1)
        check_budget(settings.memory_budget, least)
        # Among several ranks, each would end up holding what the others read.
        keeps = (
            settings.world_size == 1 and (4 * table.page_bytes + least) <= settings.memory_budget
        )
        self.kept_bytes = table.page_bytes if keeps else 0
        rest = settings.memory_budget - self.kept_bytes
        self._budget = max(_budget_beside(table.scratch_bytes, rest), least)
        order = _core.OrderSettings(settings.seed, self.lanes, settings.shuffle, stride=1)
        only_stage = _core.Stage(0, 1, [_core.Range(0, _core.CIRCLE)])
        self._order = _core.Order(order, [table.ring(LONE_NAME, order)], [only_stage], False)

    def epoch_of(self, step: int) -> int:
        return self.steps.position(step).epoch if self.repeat else 0

    def epoch_around(self, step: int) -> range:
        if not self.repeat:
            return range(self.end_step)
        epoch = self.epoch_of(step)
        end = self.steps.end_of(epoch)
        return range(end - self.steps.length_of(epoch), end)

    def first_step_of(self, epoch: int) -> int:
        return self.steps.end_of(epoch - 1)

    def progress(self, step: int) -> dict[str, tuple[Fraction, int]]:
        _, epoch, rows = self.steps.position(step)
        return {LONE_NAME: (epoch + Fraction(rows, self.steps.rows), self.steps.rows)}

    def prefetch(self, meter: _core.Meter, step: int) -> tuple[_core.Prefetcher, int]:
        settings, end_epoch = (
            self.settings,
            self.epoch_of(step) + (_EPOCHS_AT_ONCE if self.repeat else 1),
        )
        end = self.first_step_of(end_epoch)
        share = _core.Share(
            [_core.Pace(*pace) for pace in self.steps.paces(step, end_epoch)],
            _core.Range(step, end),
            settings.rank,
            settings.world_size,
        )
        resources = _core.Resources(settings.threads, self._budget)
        packer = self._packer(keep_pages=self.kept_bytes > 0)
        return _core.Prefetcher(self._order, packer, share, resources, meter), end

    def checkpoint(self, step: int) -> Checkpoint:
        """As the token loader's, with a row for a sequence of one token."""
        rows = self.steps.rows
        record = SourceRecord(self._column_names(), rows, rows, self.catalog.fingerprint)
        phases = tuple(
            Phase(steps * step_size, step_size, 1, _WEIGHTS)
            for steps, step_size in self.steps.stints_before(step)
        )
        weights = Schedule.of([(0, _WEIGHTS)])
        return Checkpoint(self._order_settings(), 1, weights, {LONE_NAME: record}, phases)

    def rewound(self, step: int) -> Self:
        return type(self)(self.catalog, self.settings, self.steps.stints_before(step))

    def resumed(self, given: TableSettings, saved: Checkpoint) -> Self:
        """The run that goes on from `saved`, with the `given` settings."""
        if saved.settings.get("packing") != _PACKING or LONE_NAME not in saved.sources:
            raise CheckpointError(
                "the checkpoint is a Loader's, not a TableLoader's. Give it to a tokenlane.Loader."
            )
        refuse_other_data(LONE_NAME, saved.sources[LONE_NAME], self._column_names(), self.catalog)
        settings = replace(
            given,
            lanes=given.lanes or saved_count(saved, "lanes", MAX_LANES),
            block_values=given.block_values or saved_count(saved, "block_values", MAX_ID),
        )
        refuse_other_settings(saved.settings, type(self)(self.catalog, settings)._order_settings())
        past = [Stint(it.sequences // it.step_size, it.step_size) for it in saved.phases]
        if sum(stint.steps for stint in past) != saved.step or (
            settings.drop_last and any(stint.step_size > self.steps.rows for stint in past)
        ):
            raise damaged("it has steps that this table cannot have given")
        return type(self)(self.catalog, settings, past)

    def _order_settings(self) -> dict[str, str | int | bool | None]:
        """Those that no resume may change."""
        return {
            "packing": _PACKING,
            "seed": self.settings.seed,
            "shuffle": self.settings.shuffle,
            "drop_last": self.settings.drop_last,
            "lanes": self.lanes,
            "block_values": self.block_values,
        }

    def _column_names(self) -> str:
        """They are part of the order, since their values decide where the blocks are cut."""
        return json.dumps(sorted(self.settings.columns), ensure_ascii=False)


def _budget_beside(scratch_bytes: int, budget: int) -> int:
    """A prefetcher gives an eighth to reading, and lets one read that needs more go over it."""
    return min(max((budget - scratch_bytes) * 8 // 7, budget // 4), budget)


def _default_lanes(blocks: int) -> int:
    """More lanes than blocks would cut them into parts that share their pages."""
    return min(max(1 << (blocks.bit_length() - 1), _FEWEST_LANES), DEFAULT_LANES)
