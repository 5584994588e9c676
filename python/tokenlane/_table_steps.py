"""Which rows each step of a table takes. Arithmetic only.

The order's sequences from `epoch * rows` on are that epoch's rows, and each epoch begins a fresh
step. A last step that is filled up runs on into the sequences of the next epoch, which then takes
them again.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from tokenlane._timeline import Pace


class Stint(NamedTuple):
    """Steps in a row of one size."""

    steps: int
    step_size: int


class Position(NamedTuple):
    """Where a job stands before a step."""

    step: int
    epoch: int
    rows: int  # Those of the epoch that the job has had. Never all of them.


@dataclass(frozen=True)
class Steps:
    """The steps from `start` on. Without `drop_last`, or with enough rows, each epoch has one."""

    rows: int
    step_size: int
    drop_last: bool
    past: tuple[Stint, ...] = ()
    start: Position = Position(0, 0, 0)  # noqa: RUF009

    @classmethod
    def after(cls, past: Sequence[Stint], rows: int, step_size: int, drop_last: bool) -> Self:
        at = Position(0, 0, 0)
        for stint in past:
            at = cls(rows, stint.step_size, drop_last, start=at).position(at.step + stint.steps)
        return cls(rows, step_size, drop_last, tuple(past), at)

    def stints_before(self, step: int) -> list[Stint]:
        stints, left = [], step
        for stint in (*self.past, Stint(step, self.step_size)):
            if steps := min(stint.steps, left):
                stints.append(Stint(steps, stint.step_size))
                left -= steps
        return [
            Stint(sum(stint.steps for stint in alike), size)
            for size, alike in itertools.groupby(stints, lambda stint: stint.step_size)
        ]

    def position(self, step: int) -> Position:
        start = self.start
        later = step - self.end_of(start.epoch)
        if later < 0:
            return Position(step, start.epoch, start.rows + (step - start.step) * self.step_size)
        epochs, steps = divmod(later, self._steps_for(self.rows))
        return Position(step, start.epoch + 1 + epochs, steps * self.step_size)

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

    def paces(self, step: int, end_epoch: int) -> list[Pace]:
        """For the dealer, from `step` up to the start of `end_epoch`."""
        _, first, rows = self.position(step)
        return [Pace(step, first * self.rows + rows, self.step_size)] + [
            Pace(self.end_of(epoch - 1), epoch * self.rows, self.step_size)
            for epoch in range(first + 1, end_epoch)
        ]

    def _first_step_of_start_epoch(self) -> int:
        step, _, rows = self.start
        for stint in reversed(self.past):
            steps = min(stint.steps, rows // stint.step_size)
            step, rows = step - steps, rows - steps * stint.step_size
        return step

    def _steps_for(self, rows: int) -> int:
        return rows // self.step_size if self.drop_last else -(-rows // self.step_size)
