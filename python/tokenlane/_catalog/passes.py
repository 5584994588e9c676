"""A pass over a source's files, which several processes can share and a later one can go on with.

What a few files give is saved as a part, in a folder that is named for the pass. Whoever finds
every file in some part puts them together. Two processes may do the same files, to no harm.
"""

import contextlib
import functools
import itertools
import os
import secrets
import shutil
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tokenlane import _core
from tokenlane._config.ranks import ArrayPart, advise
from tokenlane._support.atomic import written_whole
from tokenlane._support.units import format_bytes
from tokenlane.errors import ConfigError

LARGE_PASS_BYTES = 4 * 2**30
_MOST_FILES_AT_ONCE = 32
_MOST_ROWS_AT_ONCE = 2**24

# What some files give, by their numbers: for each, bytes by name.
Work = Callable[[list[int]], Sequence[Mapping[str, bytes]]]


class Indexing(NamedTuple):
    """How this process makes its passes.

    Args:
        part: For `tokenlane index`, this task's share. What it does is then always saved.
        progress: Told how many files are done, and of how many.
        lists_anew: Whether a saved index only spares work, and does not stand for the files.
    """

    part: ArrayPart | None = None
    progress: Callable[[int, int], None] | None = None
    lists_anew: bool = False

    def counter(self, total: int) -> Callable[[int], None] | None:
        progress = self.progress
        return progress and (lambda done: progress(done, total))

    def refuse_unwritable(self, folder: Path, error: OSError) -> None:
        """A loader goes on in memory. The command would have worked for nothing."""
        if self.part is not None:
            raise ConfigError(
                f"{folder}: cannot be written ({error.strerror}). Give --cache-dir."
            ) from None


BY_A_LOADER = Indexing()


class Unfinished(Exception):
    """This task has done its part, and others have not."""


class Overtaken(Exception):
    """Another process has finished the pass, and removed its parts."""


class Pass:
    """Over some `files`, by their numbers. `where` names their source."""

    def __init__(
        self, folder: Path, files: Mapping[int, _core.IndexedFile], where: str, indexing: Indexing
    ) -> None:
        self._folder, self._where = folder, where
        self._numbers, self._files = list(files), list(files.values())
        self._indexing, self._job = indexing, indexing.part
        self._held: dict[range, Sequence[Mapping[str, bytes]]] = {}
        self._saves = False

    def run(self, work: Work, *, reads_all: bool = True) -> None:
        """Raises Unfinished or Overtaken, unless `results()` then has every file."""
        saved = self._saved_parts()
        lacking = self._lacking(saved)
        left = sum(map(_bytes_to_read, itertools.compress(self._files, lacking)))
        is_large = reads_all and left > LARGE_PASS_BYTES
        if is_large and self._job is None:
            advise(
                f"{self._where}: this process starts a pass over {format_bytes(left)} before its "
                "first batch, as does each rank. To pay for it once, run `tokenlane index` with "
                "the run's --recipe first; --part I/N shares it among a job array."
            )
        self._saves = is_large or self._job is not None or bool(saved)
        if self._saves:
            with self._unless_unwritable():
                self._folder.mkdir(parents=True, exist_ok=True)
        batches = [it for it in self._batches(lacking) if it]
        if self._saves and self._job is None and batches:  # So that ranks help each other.
            start = secrets.randbelow(len(batches))
            batches = batches[start:] + batches[:start]
        show = self._indexing.counter(sum(map(len, batches)))
        for batch, done in zip(batches, itertools.accumulate(map(len, batches)), strict=True):
            if not (self._saves and self._path_of(batch).exists()):
                self._keep(batch, work([self._numbers[it] for it in batch]))
            if show:
                show(done)
        if any(self._lacking([*self._saved_parts(), *self._held])):
            is_shared = self._job and self._job.parts > 1
            raise Unfinished if is_shared and os.path.isdir(self._folder) else Overtaken

    def results(self) -> Iterator[tuple[int, Callable[[str], bytes]]]:
        """Each file's number, in order, and a way to what it gave. Raises Overtaken."""
        done = 0
        for part in sorted({*self._saved_parts(), *self._held}, key=lambda it: it.start):
            if part.start > done:
                break
            with self._opened(part) as read:
                for at in range(done, part.stop):
                    yield self._numbers[at], functools.partial(read, at)
            done = max(done, part.stop)
        if done < len(self._files):
            raise Overtaken

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _batches(self, lacking: list[bool]) -> Iterator[range]:
        """This task's share of those files, a few in a row at a time. Some batches may be empty."""
        job = self._job or ArrayPart(0, 1)
        starts = list(
            itertools.accumulate((_bytes_to_read(it) + 1 for it in self._files), initial=0)
        )
        batch, rows = range(0), 0
        for at, file in enumerate(self._files):
            if not lacking[at] or starts[at] * job.parts // starts[-1] != job.number:
                continue
            rows += file.rows
            if at > batch.stop or len(batch) == _MOST_FILES_AT_ONCE or rows > _MOST_ROWS_AT_ONCE:
                yield batch
                batch, rows = range(at, at), file.rows
            batch = range(batch.start, at + 1)
        yield batch

    def _lacking(self, parts: Sequence[range]) -> list[bool]:
        lacking = [True] * len(self._files)
        for part in parts:
            lacking[part.start : part.stop] = [False] * len(part)
        return lacking

    def _saved_parts(self) -> list[range]:
        with contextlib.suppress(OSError):
            return [range(*map(int, it.stem.split("-"))) for it in self._folder.glob("*.zip")]
        return []

    def _path_of(self, part: range) -> Path:
        return self._folder / f"{part.start}-{part.stop}.zip"

    def _keep(self, part: range, results: Sequence[Mapping[str, bytes]]) -> None:
        self._held[part] = results
        if not self._saves:
            return
        with self._unless_unwritable():
            try:
                with written_whole(self._path_of(part)) as file, zipfile.ZipFile(file, "w") as out:
                    for at, of_file in zip(part, results, strict=True):
                        for name, data in of_file.items():
                            out.writestr(f"{at}/{name}", data)
            except FileNotFoundError:
                raise Overtaken from None
            del self._held[part]

    @contextlib.contextmanager
    def _opened(self, part: range) -> Iterator[Callable[[int, str], bytes]]:
        if part in self._held:
            yield lambda at, name: self._held[part][at - part.start][name]
            return
        with self._unless_spoilt(part):
            saved = zipfile.ZipFile(self._path_of(part))

        def read(at: int, name: str) -> bytes:
            with self._unless_spoilt(part):
                return saved.read(f"{at}/{name}")

        with saved:
            yield read

    @contextlib.contextmanager
    def _unless_spoilt(self, part: range) -> Iterator[None]:
        """A part that is gone or damaged is done again."""
        try:
            yield
        except (FileNotFoundError, zipfile.BadZipFile):
            self._path_of(part).unlink(missing_ok=True)
            raise Overtaken from None

    @contextlib.contextmanager
    def _unless_unwritable(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._indexing.refuse_unwritable(self._folder, error)
            self._saves = False


def _bytes_to_read(file: _core.IndexedFile) -> int:
    """Most formats keep their rows' lengths apart from the tokens."""
    return file.stored_bytes if file.reader.has_row_groups or file.is_delimited else 8 * file.rows
