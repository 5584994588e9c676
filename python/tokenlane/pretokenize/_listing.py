"""The loader's walk over folders and globs, for files of any format."""

import os
from collections.abc import Iterator
from pathlib import Path

from tokenlane import _core
from tokenlane._discovery import _broken_link, _find, _split, _Walk


def list_any_files(storage: _core.Storage, path: str, outside: Path) -> dict[str, _core.FileInfo]:
    """The files that `path` names, by their names below it, without the folder `outside`."""
    entry = _find(storage, path)
    if entry is not None and not entry.is_folder:
        return {path.rpartition("/")[2]: entry.info}
    root, pattern = (path, "**") if entry else _split(storage, path)
    return _WalkAround(storage, root, pattern, outside).files()


class _WalkAround(_Walk):
    def __init__(self, storage: _core.Storage, root: str, pattern: str, avoided: Path) -> None:
        super().__init__(storage, root, pattern)
        self._avoided = os.path.realpath(avoided)

    def files(self) -> dict[str, _core.FileInfo]:
        found = dict(self._files_in(self._root, ancestors=()))
        for entry in found.values():
            if entry.is_broken_link:
                raise _broken_link(entry.info.path)
        return {name: entry.info for name, entry in found.items()}

    def _files_in(
        self, folder: str, ancestors: tuple[str, ...]
    ) -> Iterator[tuple[str, _core.Entry]]:
        if not ancestors or os.path.realpath(folder) != self._avoided:
            yield from super()._files_in(folder, ancestors)
