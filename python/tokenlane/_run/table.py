"""A run of a table's rows.

The order's sequences from `epoch * rows` on are that epoch's rows, and each epoch begins a fresh
step. A last step that is filled up runs on into the sequences of the next epoch, which then takes
them again.
"""

import functools
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple, Self

from tokenlane import _core
from tokenlane._catalog.catalog import Catalog
from tokenlane._config.checks import MAX_COUNT
from tokenlane._config.ranks import Ranks
from tokenlane._config.schedule import Schedule
from tokenlane._run import resume
from tokenlane._run.file_refusals import refuse_files
from tokenlane._run.layout import Layout, Sized
from tokenlane._run.orders import table_layout
from tokenlane._run.run import Run
from tokenlane._run.table_columns import plan_columns
from tokenlane._spec.table import TableSpec
from tokenlane._state.sealed import damaged
from tokenlane._state.timeline import Phase, StepsFrom, Weights
from tokenlane._storage.access import Access
from tokenlane.checkpoint import Checkpoint, SourceRecord
from tokenlane.errors import CheckpointError, ConfigError, DataError
from tokenlane.source import LONE_NAME

_EPOCHS_AT_ONCE = 64  # A prefetcher is told where each of its epochs starts.
_VALUE_COST = 2  # A value may take the memory of two tokens.
_WEIGHTS: Weights = {LONE_NAME: Fraction(1)}


class StepsTaken(NamedTuple):
    """So many steps in a row that the run has taken, all of one size."""

    steps: int
    step_size: int


class Progress(NamedTuple):
    """Where a job stands before a step."""

    step: int
    epoch: int
    rows: int  # How many of the epoch's rows the job has had. Never all of them.


@dataclass(frozen=True)
class Steps:
    """The steps from `start` on. Without `drop_last`, or with enough rows, each epoch has one."""

    rows: int
    step_size: int
    drop_last: bool
    past: tuple[StepsTaken, ...] = ()
    start: Progress = Progress(0, 0, 0)  # noqa: RUF009

    @classmethod
    def after(cls, past: Sequence[StepsTaken], rows: int, step_size: int, drop_last: bool) -> Self:
        at = Progress(0, 0, 0)
        for taken in past:
            at = cls(rows, taken.step_size, drop_last, start=at).position(at.step + taken.steps)
        return cls(rows, step_size, drop_last, tuple(past), at)

    def taken_before(self, step: int) -> list[StepsTaken]:
        before, left = [], step
        for taken in (*self.past, StepsTaken(step, self.step_size)):
            if steps := min(taken.steps, left):
                before.append(StepsTaken(steps, taken.step_size))
                left -= steps
        return [
            StepsTaken(sum(taken.steps for taken in alike), size)
            for size, alike in itertools.groupby(before, lambda taken: taken.step_size)
        ]

    def position(self, step: int) -> Progress:
        start = self.start
        later = step - self.end_of(start.epoch)
        if later < 0:
            return Progress(step, start.epoch, start.rows + (step - start.step) * self.step_size)
        epochs, steps = divmod(later, self._steps_for(self.rows))
        return Progress(step, start.epoch + 1 + epochs, steps * self.step_size)

    def end_of(self, epoch: int) -> int:
        """The first step after an epoch, which must not lie before the start's."""
        start = self.start
        first_end = start.step + self._steps_for(self.rows - start.rows)
        return first_end + (epoch - start.epoch) * self._steps_for(self.rows)

    def length_of(self, epoch: int) -> int:
        """With the steps that the epoch had before the start, whatever their size."""
        if epoch > self.start.epoch:
            return self._steps_for(self.rows)
        return self.end_of(epoch) - self._first_step_of_start_epoch()

    def step_sizes(self, step: int, end_epoch: int) -> list[StepsFrom]:
        """For the dealer, from `step` up to the start of `end_epoch`."""
        _, first, rows = self.position(step)
        return [StepsFrom(step, first * self.rows + rows, self.step_size)] + [
            StepsFrom(self.end_of(epoch - 1), epoch * self.rows, self.step_size)
            for epoch in range(first + 1, end_epoch)
        ]

    def _first_step_of_start_epoch(self) -> int:
        step, _, rows = self.start
        for taken in reversed(self.past):
            steps = min(taken.steps, rows // taken.step_size)
            step, rows = step - steps, rows - steps * taken.step_size
        return step

    def _steps_for(self, rows: int) -> int:
        return rows // self.step_size if self.drop_last else -(-rows // self.step_size)


def open_table(spec: TableSpec, ranks: Ranks) -> "TableRun":
    """Index the data, and give the run from its beginning."""
    access = Access(spec.cache_dir, spec.storage_options)
    catalog = Catalog(access, spec.source, [(name, _core.Role.TABLE) for name in spec.columns])
    access.check_idle_options()
    if not catalog.fingerprint.rows:
        raise DataError(f"{catalog.where}: holds no row. Check the path.")
    return TableRun(spec, catalog, ranks, table_layout(spec, None, catalog))


class TableRun(Run):
    """`given` is the spec without what the layout has filled in."""

    spec: TableSpec

    def __init__(
        self,
        given: TableSpec,
        catalog: Catalog,
        ranks: Ranks,
        layout: Layout[TableSpec],
        past: Checkpoint | None = None,
    ) -> None:
        super().__init__(layout.spec, ranks, past)
        spec, self._given, self._layout = self.spec, given, layout
        rows, step_size = catalog.fingerprint.rows, self.step_sizes.values[0]
        if spec.drop_last and rows < step_size:
            raise ConfigError(
                f"{catalog.where}: has {rows:,} rows and a step takes {step_size:,}, so "
                "drop_last=True leaves no step. Lower batch_size."
            )
        self.catalog, self.catalogs, self.storage = catalog, [catalog], catalog.access.storage
        phases = past.phases if past else ()
        taken = [StepsTaken(it.sequences // it.step_size, it.step_size) for it in phases]
        if sum(it.steps for it in taken) != self.first_new_step or (
            spec.drop_last and any(it.step_size > rows for it in taken)
        ):
            raise damaged("it has steps that this table cannot have given")
        self.steps = Steps.after(taken, rows, step_size, spec.drop_last)
        self.end_step = (MAX_COUNT - 1) // 2 // step_size
        if not spec.repeat:
            self.end_step = self.first_new_step if self.steps.start.epoch else self.steps.end_of(0)
        block_values = spec.block_values or 0
        table = _core.Table(catalog.store, catalog.index, block_values)
        # The columns are part of the order, since their values decide where the blocks are cut.
        columns = json.dumps(sorted(spec.columns), ensure_ascii=False)
        record = SourceRecord(columns, rows, rows, catalog.fingerprint)
        sized = Sized(table, table.values, block_values, _VALUE_COST * table.values + rows)
        weights = Schedule.of([(0, _WEIGHTS)])
        records = layout.with_lanes({LONE_NAME: record}, {LONE_NAME: sized}, weights)
        self.lanes = layout.count_lanes(records)
        # As that of tokens, with a row for a sequence of one token.
        self._start = Checkpoint(_settings_of(layout), 1, weights, records, ())
        self._order, _ = layout.running(self._start, self.step_sizes, {LONE_NAME: table}).order_at(
            0
        )

        shapes = plan_columns(spec.columns, table, self.largest_batch)
        self._packer = functools.partial(_core.TablePacker, table, shapes)
        least = self._packer(keep_chunks=False, epoch_ends={}).least_budget(self.largest_batch, 1)
        spec.check_budget(least)
        # Among several ranks, each would end up holding what the others read.
        self._keeps_chunks = (
            self.world_size == 1 and 4 * table.decompressed_bytes + least <= spec.memory_budget
        )

    def epoch_of(self, step: int) -> int:
        return self.steps.position(step).epoch if self.spec.repeat else 0

    def epoch_around(self, step: int) -> range:
        if not self.spec.repeat:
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
        if not self.first_new_step and self.spec.order != 1:
            refuse_files(self.catalog)
        end_epoch = self.epoch_of(step) + (_EPOCHS_AT_ONCE if self.spec.repeat else 1)
        end = self.first_step_of(end_epoch)
        epochs, rows = self.steps.step_sizes(step, end_epoch), self.steps.rows
        step_sizes = [_core.StepsFrom(*it) for it in epochs]
        ends = {first: (sequence // rows + 1) * rows for first, sequence, _ in epochs}
        share = _core.Share(step_sizes, _core.Range(step, end), *self.ranks)
        resources = _core.Resources(self.threads, self.spec.memory_budget)
        packer = self._packer(keep_chunks=self._keeps_chunks, epoch_ends=ends)
        return _core.Prefetcher(self._order, packer, share, resources, meter), end

    def on_ranks(self, ranks: Ranks) -> Self:
        return type(self)(self._given, self.catalog, ranks, self._layout)

    def rewound(self, step: int) -> Self:
        return type(self)(self._given, self.catalog, self.ranks, self._layout, self.history(step))

    def resumed(self, saved: Checkpoint, *, allow_changes: bool = False) -> Self:
        resume.refuse_other_loader(saved, table=True)
        ours, theirs = self._start.sources[LONE_NAME], saved.sources[LONE_NAME]
        resume.refuse_other_data(LONE_NAME, theirs, ours.column, self.catalog)
        resume.refuse_other_counts(LONE_NAME, theirs, ours, self.catalog.where)
        if not self.spec.repeat and "repeat" not in saved.settings and saved.step:
            raise CheckpointError(
                "the checkpoint does not say that it had repeat=False, as this loader has. A "
                "loader for evaluation needs no checkpoint of the training. If it is that of an "
                f"evaluation with the same batch size, go on with seek({saved.step})."
            )
        layout = table_layout(self._given, saved, self.catalog)
        settings = {"repeat": self.spec.repeat, **saved.settings}
        resume.refuse_other_settings(settings, _settings_of(layout))
        return type(self)(self._given, self.catalog, self.ranks, layout, saved)

    def _steps_before(self, step: int) -> Checkpoint:
        phases = tuple(
            Phase(steps * step_size, step_size, 1, _WEIGHTS)
            for steps, step_size in self.steps.taken_before(step)
        )
        return replace(self._start, phases=phases)


def _settings_of(layout: Layout[TableSpec]) -> dict[str, Any]:
    return layout.settings | {"packing": resume.TABLE_PACKING}
