"""A table's order and steps, from its settings and perhaps a checkpoint."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from tokenlane import _core
from tokenlane._catalog.catalog import Catalog
from tokenlane._config.checks import MAX_COUNT
from tokenlane._config.schedule import Schedule
from tokenlane._config.settings import DEFAULT_LANES, StreamSettings, check_budget
from tokenlane._state.sealed import damaged
from tokenlane._state.table_steps import Position, Steps, StepsTaken
from tokenlane._state.timeline import Phase, Weights
from tokenlane._stream.resume import (
    TABLE_PACKING,
    refuse_other_counts,
    refuse_other_data,
    refuse_other_loader,
    refuse_other_settings,
    with_saved_defaults,
)
from tokenlane._support.warn import warn
from tokenlane.checkpoint import Checkpoint, SourceRecord
from tokenlane.column import Column, plan_columns
from tokenlane.errors import CheckpointError, ConfigError, DataError
from tokenlane.source import LONE_NAME

DEFAULT_BLOCK_VALUES = 2**22

_EPOCHS_AT_ONCE = 64  # A prefetcher is told where each of its epochs starts.
_FEWEST_LANES = 16
_WEIGHTS: Weights = {LONE_NAME: Fraction(1)}


@dataclass(frozen=True)
class TableSettings(StreamSettings):
    columns: Mapping[str, Column]
    keys: tuple[str, ...]  # The names of a batch's arrays.
    drop_last: bool
    block_values: int | None  # None leaves it to a checkpoint, or else to the default.

    @property
    def step_size(self) -> int:
        return self.step_sizes.values[0]


class TableRun:
    """The table, its settings and the steps taken so far. Immutable: a resume makes a new one."""

    def __init__(
        self, catalog: Catalog, settings: TableSettings, past: Sequence[StepsTaken] = ()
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
        table = _core.Table(catalog.store, catalog.index, self.block_values)
        self.lanes = settings.lanes or (_default_lanes(table.blocks) if settings.shuffle else 1)

        batch_size = settings.largest_batch
        shapes, self.conversions = plan_columns(settings.columns, table, batch_size)
        self._packer = functools.partial(_core.TablePacker, table, shapes)
        least = self._packer(keep_chunks=False).least_budget(batch_size, 1)
        check_budget(settings.memory_budget, least)
        # Among several ranks, each would end up holding what the others read.
        self._keeps_chunks = (
            settings.world_size == 1
            and (4 * table.decompressed_bytes + least) <= settings.memory_budget
        )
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
            [_core.StepsFrom(*it) for it in self.steps.step_sizes(step, end_epoch)],
            _core.Range(step, end),
            settings.rank,
            settings.world_size,
        )
        resources = _core.Resources(settings.threads, settings.memory_budget)
        packer = self._packer(keep_chunks=self._keeps_chunks)
        return _core.Prefetcher(self._order, packer, share, resources, meter), end

    def checkpoint(self, step: int) -> Checkpoint:
        """As the token loader's, with a row for a sequence of one token."""

        phases = tuple(
            Phase(steps * step_size, step_size, 1, _WEIGHTS)
            for steps, step_size in self.steps.taken_before(step)
        )
        weights = Schedule.of([(0, _WEIGHTS)])
        return Checkpoint(self._order_settings(), 1, weights, {LONE_NAME: self._record()}, phases)

    def rewound(self, step: int) -> Self:
        return type(self)(self.catalog, self.settings, self.steps.taken_before(step))

    def resumed(self, given: TableSettings, saved: Checkpoint) -> Self:
        """The run that goes on from `saved`, with the `given` settings."""
        refuse_other_loader(saved, table=True)
        refuse_other_data(LONE_NAME, saved.sources[LONE_NAME], self._column_names(), self.catalog)
        settings = with_saved_defaults(given, saved, "block_values")
        refuse_other_counts(LONE_NAME, saved.sources[LONE_NAME], self._record(), self.catalog.where)
        # A checkpoint that does not say is of training, or of a single pass in release 0.1.0.
        saved_settings = {"repeat": self.repeat, **saved.settings}
        ours = {"repeat": self.repeat, **type(self)(self.catalog, settings)._order_settings()}
        refuse_other_settings(saved_settings, ours)
        past = [StepsTaken(it.sequences // it.step_size, it.step_size) for it in saved.phases]
        if sum(taken.steps for taken in past) != saved.step or (
            settings.drop_last and any(taken.step_size > self.steps.rows for taken in past)
        ):
            raise damaged("it has steps that this table cannot have given")
        after = type(self)(self.catalog, settings, past)
        if not self.repeat and "repeat" not in saved.settings:
            _doubt_single_pass(after.steps.start)
        return after

    def _record(self) -> SourceRecord:
        rows = self.steps.rows
        return SourceRecord(self._column_names(), rows, rows, self.catalog.fingerprint)

    def _order_settings(self) -> dict[str, str | int | bool | None]:
        """The settings that no resume may change."""
        return {
            "packing": TABLE_PACKING,
            "seed": self.settings.seed,
            "shuffle": self.settings.shuffle,
            "drop_last": self.settings.drop_last,
            "lanes": self.lanes,
            "block_values": self.block_values,
            **({} if self.repeat else {"repeat": False}),
        }

    def _column_names(self) -> str:
        """They are part of the order, since their values decide where the blocks are cut."""
        return json.dumps(sorted(self.settings.columns), ensure_ascii=False)


def _doubt_single_pass(start: Position) -> None:
    """For a loader with repeat=False, and a checkpoint that does not say that it had that too."""
    if (start.epoch, start.rows) > (1, 0):
        raise CheckpointError(
            f"the checkpoint is in epoch {start.epoch} of a run with repeat=True, and this loader "
            "has repeat=False. A loader for evaluation needs no checkpoint of the training."
        )
    if start.step:
        warn(
            "the checkpoint seems to be of a run with repeat=True. This loader has repeat=False, "
            f"and its first pass will leave out the checkpoint's {start.step:,} steps."
        )


def _default_lanes(blocks: int) -> int:
    """More lanes than blocks would cut them into parts that share their pages."""
    return min(max(1 << (blocks.bit_length() - 1), _FEWEST_LANES), DEFAULT_LANES)
