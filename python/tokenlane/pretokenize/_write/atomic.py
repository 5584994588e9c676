"""Files that appear whole or not at all, with no lock."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(
    path: Path, scratch: Path, *, durable: bool = True, first_wins: bool = False
) -> Iterator[BinaryIO]:
    """A file in the folder `scratch` that becomes `path` if the block ends well.

    Args:
        durable: Whether it must survive a power cut. If not, its reader must check it.
        first_wins: Whether a file that is already at `path` stays.
    """
    draft = scratch / f"{uuid.uuid4().hex}.tmp"
    try:
        with draft.open("wb") as file:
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


def write_json(path: Path, scratch: Path, value: object, *, first_wins: bool = False) -> None:
    text = json.dumps(value, indent=1, ensure_ascii=False) + "\n"
    with replacing(path, scratch, first_wins=first_wins) as file:
        # A file name that is not UTF-8 holds surrogates, and this writes them as JSON's escapes.
        file.write(text.encode(errors="backslashreplace"))


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Not every file system can.
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
