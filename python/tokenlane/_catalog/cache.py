"""One source's index in the cache, and the copies that are kept of it once files vanish."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

from tokenlane import _core
from tokenlane._catalog.run_index import write_run_index
from tokenlane._state.fingerprint import Fingerprint
from tokenlane._support.atomic import written_whole
from tokenlane.errors import TokenlaneError

_DAY = 24 * 3600
_LIFE_SECONDS = {"tmp": _DAY, "kept": 90 * _DAY}  # A writer that was killed leaves a .tmp.


class CachedIndex:
    """A cache that cannot be read or written is as an empty one."""

    def __init__(self, folder: Path, key: str) -> None:
        self._key = key
        self.path = folder / f"{key}.index"

    def load(self) -> _core.Index | None:
        storage = _core.Storage()  # Apart, since a loader's counts are of the data alone.
        with contextlib.suppress(TokenlaneError):
            if entry := storage.find(str(self.path)):
                return _core.load_sidecar(storage, entry.info)
        return None

    def save(self, index: _core.Index) -> bool:
        with contextlib.suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with written_whole(self.path, durable=False) as written:
                written.write(_core.encode_sidecar(index))
            for file in self.path.parent.glob(f"{self._key}.*"):
                if time.time() - file.stat().st_mtime > _LIFE_SECONDS.get(file.suffix[1:], 2**62):
                    file.unlink(missing_ok=True)
            return True
        return False

    def kept(self, digest: str) -> Path:
        """Where the index of the files with that fingerprint is, if it was kept."""
        return self.path.with_suffix(f".{digest[:16]}.kept")

    def keep(self, index: _core.Index) -> Path | None:
        """A run on these files can go on only with their counts."""
        data = _core.Index(index.columns, [file for file in index.files if file.is_data])
        path = self.kept(fingerprint_of(data.files).digest)
        with contextlib.suppress(OSError):
            write_run_index(path, {}, {self._key: data}, {})
            return path
        return None


def fingerprint_of(files: Sequence[_core.IndexedFile]) -> Fingerprint:
    # Rows that a delimiter parts may be counted on one rank and not on another.
    rows = sum(1 if file.is_delimited else file.rows for file in files)
    return Fingerprint.of([(file.info.size, file.content_hash) for file in files], rows=rows)


def way_on(indexes: Sequence[Path], lost: Sequence[str]) -> str:
    """How a run goes on without some of its files."""
    index = str(indexes[0]) if len(indexes) == 1 else [str(it) for it in indexes]
    more = f"  # And {len(lost) - 10:,} more." * (len(lost) > 10)
    return (
        "If files are lost for good, a run can go on without them, from the index that was kept:\n"
        f"    loader = Loader(..., index={index!r})  # Then resume it.\n"
        f"    loader.exclude(files={list(lost[:10])!r}){more}"
    )
