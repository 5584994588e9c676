"""Telling whether another process has read on from a dataset's position."""

import multiprocessing
import os
import tempfile
import weakref
from multiprocessing.reduction import DupFd
from typing import Any

from tokenlane._support import frameworks

_NO_STAMP = bytes(8)


class Claim:
    """Of a training process and the workers of its plain DataLoaders, one has the true position.

    That is the one that last renewed the claim. Its stamp is in a file with no name, which passes
    to forked and spawned processes. Those may be other ranks, so each rank has a place of its own.
    """

    def __init__(self, file: Any = None, stamp: bytes = _NO_STAMP) -> None:
        if file is None:
            with tempfile.TemporaryFile() as made:
                self._file = os.dup(made.fileno())
        else:
            self._file = file.detach()
        self._stamp = stamp
        weakref.finalize(self, os.close, self._file)

    def holds(self) -> bool:
        return os.pread(self._file, len(_NO_STAMP), _place()) in (self._stamp, _NO_STAMP, b"")

    def renew(self) -> None:
        self._stamp = os.urandom(len(_NO_STAMP))
        os.pwrite(self._file, self._stamp, _place())

    @property
    def step(self) -> int:
        """The one after the last batch that a worker has read."""
        return int.from_bytes(os.pread(self._file, 8, _place() + len(_NO_STAMP)))

    @step.setter
    def step(self, step: int) -> None:
        os.pwrite(self._file, step.to_bytes(8), _place() + len(_NO_STAMP))

    def __reduce__(self) -> tuple[Any, ...]:
        """Any other copy is on its own."""
        return Claim, (DupFd(self._file), self._stamp) if frameworks.is_spawning() else ()


def _place() -> int:
    parent = multiprocessing.parent_process() if frameworks.worker() else None
    return 16 * ((parent and parent.pid) or os.getpid())
