"""What a loader keeps watch on while it streams: damage that it goes past, and waits."""

import math
import time
from typing import Any, NamedTuple

from tokenlane._run.batch_queue import BatchQueue
from tokenlane._run.run import Run
from tokenlane._run.tokens import TokenRun
from tokenlane._support.units import format_bytes
from tokenlane._support.warn import warn
from tokenlane.errors import DataError

MAX_DAMAGED = 100
MOST_WAITING = 0.05
# Each period is twice as long as the last, so that one hiccup in a long run is no news.
FIRST_SECONDS, MOST_SECONDS = 60.0, 600.0
_FULL = 0.8  # Of the budget. The rest is kept for reads.


class _Totals(NamedTuple):
    seconds: float
    waiting: float
    reading: float
    working: float
    bytes_read: float
    retries: float


class Watch:
    def __init__(self) -> None:
        self.due = 0.0  # When to look at the waits next. Time counts from the first batch.
        self._before: _Totals | None = None
        self._period = FIRST_SECONDS
        self._damaged: set[tuple[str, int]] = set()  # Row groups.

    def see(self, run: Run, packed: Any, queue: BatchQueue) -> None:
        """A batch that is about to be handed out."""
        if isinstance(run, TokenRun) and run.spec.on_damage == "pad":
            self.see_damage(run, packed)
        if time.monotonic() > self.due:
            self._look_at_waits(run, queue)

    def see_damage(self, run: TokenRun, packed: Any) -> None:
        """Raises DataError past the limit."""
        for source, file, row_group, _, damage in packed.losses():
            place = run.data[source].paths[file], row_group
            if not damage or place in self._damaged:
                continue
            if len(self._damaged) == MAX_DAMAGED:
                raise DataError(
                    f"{damage} This rank has padded {MAX_DAMAGED} damaged row groups already, so "
                    "more is wrong than a few pages. Find them all with `tokenlane verify`, and "
                    "restore or exclude() them."
                )
            self._damaged.add(place)
            warn(f'{damage} With on_damage="pad", what cannot be read becomes padding.')

    def _look_at_waits(self, run: Run, queue: BatchQueue) -> None:
        """One warning, with the likely cure, if training spends much of its time waiting."""
        meter, storage, before = queue.meter, run.storage, self._before
        working = meter.decompress_seconds + meter.decode_seconds + meter.pack_seconds
        times = time.monotonic(), meter.wait_seconds, meter.read_seconds, working
        now = self._before = _Totals(*times, storage.bytes_read, storage.retries)
        self.due, self._period = now.seconds + self._period, min(2 * self._period, MOST_SECONDS)
        if before is None:
            return
        spent = _Totals(*(one - other for one, other in zip(now, before, strict=True)))
        if spent.waiting > MOST_WAITING * spent.seconds:
            self.due = math.inf
            warn(
                f"rank {run.rank} has waited for batches for "
                f"{spent.waiting / spent.seconds:.0%} of the last {spent.seconds:.0f} s. "
                f"{_cure(run, spent, queue.resident_bytes)} `tokenlane bench` tries other "
                "settings with no training."
            )


def _cure(run: Run, spent: _Totals, resident_bytes: int) -> str:
    if isinstance(run.spec.lanes, int) and run.world_size > run.spec.lanes:
        return f"Ranks share lanes={run.lanes}, and so read the same data: start with more lanes."
    if resident_bytes > _FULL * run.spec.memory_budget:
        return f"Its memory_budget of {format_bytes(run.spec.memory_budget)} is full: raise it."
    if spent.working > spent.reading:
        return (
            f"Most of its work is decoding, on threads={run.threads}: give it more, and the cores "
            "for them (--cpus-per-task)."
        )
    return (
        f"The storage is slow: {format_bytes(int(spent.bytes_read / spent.seconds))} a second, "
        f"with {spent.retries:.0f} retries. Raise threads for a mounted disk, or "
        "requests_in_flight for a remote store."
    )
