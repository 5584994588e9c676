"""Files that appear whole or not at all, with no lock."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def written_whole(
    path: Path, scratch: Path | None = None, *, durable: bool = True, first_wins: bool = False
) -> Iterator[BinaryIO]:
    """A file that becomes `path` if the block ends well. Nobody ever sees a part of it.

    Args:
        scratch: The folder in which it lies until then. By default that of `path`.
        durable: Whether it must survive a power cut. If not, its reader must check it.
        first_wins: Whether a file that is already at `path` stays.
    """
    draft = (scratch or path.parent) / f"{path.name}.{uuid.uuid4().hex[:12]}.tmp"
    try:
        with draft.open("xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if first_wins:
            with contextlib.suppress(OSError):  # Not every file system has links.
                os.link(draft, path)
        if not (first_wins and path.exists()):
            draft.replace(path)
        if durable:
            _sync_folder(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # Not every file system can.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
