"""One warning, with the likely cure, if training spends much of its time waiting for batches."""

import math
import time
from typing import NamedTuple

from tokenlane import _core
from tokenlane._config.settings import StreamSettings
from tokenlane._support.units import format_bytes
from tokenlane._support.warn import warn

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


class Waits:
    """Call `look` after a batch once the clock is past `due`. Time counts from the first batch."""

    def __init__(
        self, meter: _core.Meter, storage: _core.Storage, settings: StreamSettings
    ) -> None:
        self.due = 0.0
        self._meter, self._storage, self._settings = meter, storage, settings
        self._before: _Totals | None = None
        self._period = FIRST_SECONDS

    def look(self, lanes: int, resident_bytes: int) -> None:
        meter, storage, before = self._meter, self._storage, self._before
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
                f"rank {self._settings.rank} has waited for batches for "
                f"{spent.waiting / spent.seconds:.0%} of the last {spent.seconds:.0f} s. "
                f"{self._cure(spent, lanes, resident_bytes)} `tokenlane bench` tries other "
                "settings with no training."
            )

    def _cure(self, spent: _Totals, lanes: int, resident_bytes: int) -> str:
        settings = self._settings
        if settings.world_size > lanes:
            return f"Ranks share lanes={lanes}, and so read the same data: start with more lanes."
        if resident_bytes > _FULL * settings.memory_budget:
            return f"Its memory_budget of {format_bytes(settings.memory_budget)} is full: raise it."
        if spent.working > spent.reading:
            return (
                f"Most of its work is decoding, on threads={settings.threads}: give it more, and "
                "the cores for them (--cpus-per-task)."
            )
        return (
            f"The storage is slow: {format_bytes(int(spent.bytes_read / spent.seconds))} a second, "
            f"with {spent.retries:.0f} retries. Raise threads for a mounted disk, or "
            "requests_in_flight for a remote store."
        )
