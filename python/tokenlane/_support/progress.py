"""Lets a command watch the passes over files that happen while it opens a loader."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

# Told how many files are done, and of how many.
Watcher = Callable[[int, int], None]

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextlib.contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def counter(total: int) -> Callable[[int], None] | None:
    """What a pass over `total` files should tell its progress to, if anyone watches."""
    watcher = _watcher.get()
    return None if watcher is None else lambda done: watcher(done, total)
