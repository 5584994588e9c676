"""A prefetcher's life: started when first needed, replaced after a move, an error or a fork."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

from tokenlane import _core
from tokenlane._storage.access import at_exit
from tokenlane.errors import TokenlaneError

# Unlike a WeakSet, this can be copied while another thread adds to it.
_feeds: "set[weakref.ref[Feed]]" = set()


class Feed:
    """Hands out batches from `step` on. Several threads may take them, and any may close it."""

    def __init__(self, start: Callable[[int], tuple[_core.Prefetcher, int]], step: int = 0) -> None:
        """`start(step)` gives a prefetcher that begins at that step, and where it stops."""
        self.step = step
        self.closed = False
        self._start = start
        self._prefetcher: _core.Prefetcher | None = None
        self._until = step
        self._kept: Any = None  # The next batch, if it was looked at.
        self._taking = threading.Lock()
        _feeds.add(weakref.ref(self, _feeds.discard))

    def take(self, end: int, *, keep: bool = False) -> Any:
        """The next batch, or None at step `end`. With `keep`, or if it raises, it is still next."""
        with self._taking:
            if self.closed:
                _end_if_abandoned()
                raise TokenlaneError(
                    "the loader is closed. Make a new one, and resume it from this one's "
                    "checkpoint()."
                )
            if self.step >= end:
                return None
            try:
                batch = self._next() if self._kept is None else self._kept
            except BaseException:
                # Ctrl-C may have come with a batch in hand, and a failed read may work next time.
                self._stop()
                _end_if_abandoned()
                raise
            self._kept = batch if keep else None
            self.step += not keep
            return batch

    def _next(self) -> Any:
        prefetcher = self._prefetcher
        if prefetcher is None or self.step == self._until:
            self._stop()
            prefetcher, self._until = self._start(self.step)
            self._prefetcher = prefetcher
            if self.closed:  # That close() came too early to see it.
                prefetcher.close()
        return prefetcher.next()

    @property
    def resident_bytes(self) -> int:
        prefetcher = self._prefetcher
        return 0 if prefetcher is None else prefetcher.resident_bytes

    def close(self) -> None:
        self.closed = True
        self._stop()

    def _stop(self) -> None:
        prefetcher, self._prefetcher = self._prefetcher, None
        if prefetcher is not None:
            prefetcher.close()


def _end_if_abandoned() -> None:
    """A daemon thread that still takes batches at exit ends without a traceback."""
    if threading.current_thread().daemon and not threading.main_thread().is_alive():
        raise SystemExit


def _live_feeds() -> list[Feed]:
    return [feed for reference in _feeds.copy() if (feed := reference()) is not None]


def _forget_the_parents_threads() -> None:
    for feed in _live_feeds():
        feed._taking = threading.Lock()
        feed._prefetcher = feed._kept = None


@at_exit.callback
def _close_all_feeds() -> None:
    for feed in _live_feeds():
        feed.close()


os.register_at_fork(after_in_child=_forget_the_parents_threads)
