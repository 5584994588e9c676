"""What a training process and its DataLoader workers tell each other."""

import os
import struct
import tempfile
import weakref
from multiprocessing.reduction import DupFd
from typing import Any

# Whether the position is lost, the note's stamp, its checkpoint's size, and its micro-step.
_HEADER = struct.Struct("?8sQQ")


class SharedPosition:
    """The last checkpoint that either side moved to, in a file with no name.

    It passes to a forked or spawned worker. It needs no lock, since the training process writes
    before it starts an iteration, and a worker while that process waits for it.
    """

    def __init__(self) -> None:
        with tempfile.TemporaryFile() as file:
            self._hold(os.dup(file.fileno()))
        self.write(b"", 0)

    def write(self, checkpoint: bytes, micro_step: int) -> None:
        self._seen = os.urandom(8)
        header = _HEADER.pack(False, self._seen, len(checkpoint), micro_step)
        os.pwrite(self._file, header + checkpoint, 0)

    def read_news(self) -> tuple[bytes, int] | None:
        """What another process has written since this one last looked."""
        _, stamp, size, micro_step = self._header()
        if stamp == self._seen:
            return None
        self._seen = stamp
        return (os.pread(self._file, size, _HEADER.size), micro_step) if size else None

    @property
    def lost(self) -> bool:
        """Whether a worker has gone on from the checkpoint with nobody counting its batches."""
        return bool(self._header()[0])

    def mark_lost(self) -> None:
        os.pwrite(self._file, b"\1", 0)

    def _header(self) -> tuple[Any, ...]:
        return _HEADER.unpack(os.pread(self._file, _HEADER.size, 0))

    def _hold(self, file: int) -> None:
        self._file = file
        weakref.finalize(self, os.close, file)

    def __getstate__(self) -> tuple[Any, bytes]:
        return DupFd(self._file), self._seen

    def __setstate__(self, state: tuple[Any, bytes]) -> None:
        self._hold(state[0].detach())
        self._seen = state[1]
