"""Where a reader stands in a run."""

import collections
from collections.abc import Mapping
from typing import NamedTuple

from tokenlane._state.omissions import Lost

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
