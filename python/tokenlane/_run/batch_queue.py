"""A prefetcher's life: started when first needed, replaced after a move, an error or a fork."""

import os
import threading
import weakref
from typing import Any

from tokenlane import _core
from tokenlane._run.run import Run
from tokenlane._run.tokens import TokenRun
from tokenlane._storage.access import at_exit
from tokenlane.errors import TokenlaneError

# Unlike a WeakSet, this can be copied while another thread adds to it.
_queues: "set[weakref.ref[BatchQueue]]" = set()


class BatchQueue:
    """Gives any step of any run, and reads ahead for the steps that follow.

    It holds no position. Call `get` under `lock`; any thread may call the other methods.
    """

    def __init__(self) -> None:
        self.meter = _core.Meter()
        self.lock = threading.RLock()
        self._is_closed = False
        self._prefetcher: _core.Prefetcher | None = None
        self._run: Run | None = None
        self._ahead = range(0)  # The steps that the prefetcher has yet to give.
        _queues.add(weakref.ref(self, _queues.discard))

    def get(self, run: Run, step: int) -> Any:
        """The batch as it was packed."""
        try:
            prefetcher = self._prefetcher
            if prefetcher is None or run is not self._run or step not in self._ahead[:1]:
                prefetcher = self._start(run, step)
            packed = prefetcher.next()
            self._ahead = self._ahead[1:]
        except BaseException:
            self.stop()  # Ctrl-C may have come with a batch in hand.
            _end_if_abandoned()
            raise
        return packed

    def steer(self, old: Run, new: TokenRun, step: int) -> None:
        """Go on from `step` with a run that has other weights, and keep what has been read."""
        if (prefetcher := self._prefetcher) and old is self._run and step in self._ahead[:1]:
            order, steps = new.ahead_of(step)
            self._run, self._ahead = new, steps
            if steps and prefetcher.steer(order, _core.Range(steps.start, steps.stop)):
                return
        self.stop()

    def _start(self, run: Run, step: int) -> _core.Prefetcher:
        self.stop()
        self.refuse_closed()
        prefetcher, until = run.prefetch(self.meter, step)
        self._prefetcher, self._run, self._ahead = prefetcher, run, range(step, until)
        self.refuse_closed()  # Another thread's close() may have come too early to see it.
        return prefetcher

    def refuse_closed(self) -> None:
        if self._is_closed:
            _end_if_abandoned()
            raise TokenlaneError(
                "the loader is closed. Make a new one, and resume it from this one's checkpoint()."
            )

    @property
    def resident_bytes(self) -> int:
        prefetcher = self._prefetcher
        return 0 if prefetcher is None else prefetcher.resident_bytes

    def stop(self) -> None:
        """Free the buffers. A `get` that is waiting raises."""
        prefetcher, self._prefetcher = self._prefetcher, None
        if prefetcher is not None:
            prefetcher.close()

    def close(self) -> None:
        self._is_closed = True
        self.stop()


def _end_if_abandoned() -> None:
    """A daemon thread that still takes batches at exit ends without a traceback."""
    if threading.current_thread().daemon and not threading.main_thread().is_alive():
        raise SystemExit


def _live_queues() -> list[BatchQueue]:
    return [queue for reference in _queues.copy() if (queue := reference()) is not None]


def _forget_the_parents_threads() -> None:
    for queue in _live_queues():
        queue.lock, queue._prefetcher = threading.RLock(), None


@at_exit.callback
def _close_all_queues() -> None:
    for queue in _live_queues():
        queue.close()


os.register_at_fork(after_in_child=_forget_the_parents_threads)
