"""Which rows each step of a table takes. Arithmetic only.

The order's sequences from `epoch * rows` on are that epoch's rows, and each epoch begins a fresh
step. A last step that is filled up runs on into the sequences of the next epoch, which then takes
them again.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from tokenlane._state.timeline import StepsFrom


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
