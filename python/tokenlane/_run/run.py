"""What runs of tokens and of tables share, and where a reader stands in one."""

import abc
import collections
import copy
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple, Self

from tokenlane import _core
from tokenlane._catalog.catalog import Catalog
from tokenlane._config.ranks import Ranks, default_threads
from tokenlane._spec.stream import StreamSpec
from tokenlane._state.omissions import Lost, Omissions, added_up, counter_name
from tokenlane.checkpoint import Checkpoint

_COUNTS_RECALLED = 4096


class Position(NamedTuple):
    """A place between two batches. Each batch comes with the one after it."""

    step: int
    micro_step: int = 0  # How many of the step's micro-batches lie behind.
    lost: Mapping[str, Lost] = {}  # What this rank's batches have lacked since the run's resume.


class Cursor:
    """A position that moves. It recalls where `lost` has changed, so that it can move back."""

    def __init__(self, position: Position) -> None:
        self.position = position
        self._changes = collections.deque([Position(position.step), position], _COUNTS_RECALLED)

    def commit(self, before: Position, after: Position) -> bool:
        """Move past a batch. False if another thread has moved the cursor in the meantime."""
        if self.position is not before:
            return False
        self.position = after
        if after.lost != before.lost:
            self._changes.append(after)
        return True

    def move(self, position: Position) -> None:
        while len(self._changes) > 1 and self._changes[-1].step > position.step:
            self._changes.pop()
        self.position = position._replace()  # A new object, which `commit` tells from the old.

    def at(self, step: int) -> Position:
        """The start of that step, with the counts that the cursor had, or would have, there."""
        changes = list(self._changes)  # Another thread may be taking batches.
        known = next((it for it in reversed(changes) if it.step <= step), changes[0])
        return Position(step, 0, known.lost)


class Run(abc.ABC):
    """Settings, data and history, from which every batch follows. It never changes.

    Args:
        ranks: They belong to it because `batch_size` times the world size is a step's size.
        past: The checkpoint that it goes on from, if any.
    """

    catalogs: list[Catalog]
    storage: _core.Storage  # It counts for all of them.
    lanes: int
    end_step: int
    runs_out = False  # Whether it ends because every source has had its `max_epochs`.

    def __init__(self, spec: StreamSpec, ranks: Ranks, past: Checkpoint | None) -> None:
        self.spec, self.ranks = spec, ranks
        self.rank, self.world_size = ranks
        self.step_sizes = spec.step_sizes(self.world_size)
        self.largest_batch = max(self.step_sizes.values) // self.world_size
        self.threads = spec.threads or default_threads()
        self.first_new_step = past.step if past else 0
        self.omissions = Omissions(past.exclusions, past.skipped) if past else Omissions()
        self._lost_before = past.lost if past else {}

    @abc.abstractmethod
    def epoch_of(self, step: int) -> int: ...

    @abc.abstractmethod
    def epoch_around(self, step: int) -> range:
        """The steps of the epoch that `step` belongs to. At the run's end, those of the last."""

    @abc.abstractmethod
    def first_step_of(self, epoch: int) -> int: ...

    @abc.abstractmethod
    def progress(self, step: int) -> Mapping[str, tuple[Fraction, int]]:
        """For each source, how often the job has been through it before `step`, and its size."""

    @abc.abstractmethod
    def prefetch(self, meter: _core.Meter, step: int) -> tuple[_core.Prefetcher, int]:
        """Start on this rank's batches from `step` on. Also gives the step that it stops at."""

    @abc.abstractmethod
    def on_ranks(self, ranks: Ranks) -> Self:
        """A new run with the same settings and data."""

    @abc.abstractmethod
    def resumed(self, saved: Checkpoint, *, allow_changes: bool = False) -> Self:
        """The run that goes on from `saved`. Raises CheckpointError if there is none."""

    @abc.abstractmethod
    def rewound(self, step: int) -> Self:
        """The run whose history ends at `step`. Only the size of the later steps may change."""

    @abc.abstractmethod
    def _steps_before(self, step: int) -> Checkpoint:
        """Without what the run has left out."""

    def size_until(self, step: int) -> int:
        """A measure of the steps before that one, by which parts of an epoch compare."""
        return step

    def history(self, step: int) -> Checkpoint:
        """The run up to `step`, with all that it leaves out, now or later."""
        left_out = {**vars(self.omissions), "lost": self._lost_before}
        return replace(self._steps_before(step), **left_out)

    def state(self, position: Position) -> Checkpoint:
        """The checkpoint that resumes there."""
        history = self.history(self.omissions.unskipped(position.step))
        return replace(history, lost=self.lost_at(position))

    def lost_at(self, position: Position) -> Mapping[str, Mapping[str, Lost]]:
        name = counter_name(*self.ranks, self.first_new_step)
        own = added_up([self._lost_before.get(name, {}), position.lost])
        return {**self._lost_before, name: own} if own else self._lost_before

    def after(self, position: Position, packed: Any) -> Position:
        """Where a reader stands once it has had the batch at `position`."""
        return Position(self.omissions.unskipped(position.step + 1), 0, position.lost)

    def omitting(self, omissions: Omissions) -> Self:
        if omissions == self.omissions:
            return self
        run = copy.copy(self)
        run.omissions = omissions
        return run

    def stats_by_source(self, position: Position) -> dict[str, Any]:
        progress = self.progress(position.step).items()
        return {
            "epochs": {name: float(epochs) for name, (epochs, _) in progress},
            "tokens": {name: int(epochs * size) for name, (epochs, size) in progress},
        }
