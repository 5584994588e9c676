"""The index of one set of files, from the cache or built, and the copies kept once files vanish."""

import contextlib
import functools
import hashlib
import json
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tokenlane import _core
from tokenlane._catalog.discovery import Found, list_files
from tokenlane._catalog.formats import survey
from tokenlane._catalog.passes import BY_A_LOADER, Indexing, Overtaken, Pass, Work
from tokenlane._catalog.run_index import RunIndex, write_run_index
from tokenlane._config.paths import is_remote
from tokenlane._config.source_parts import NO_HINTS, Hints
from tokenlane._selection.shares import mark_of
from tokenlane._state.fingerprint import Fingerprint
from tokenlane._storage.access import Access
from tokenlane._support.atomic import written_whole
from tokenlane.errors import DataError, StorageError, TokenlaneError

# A column's name, or None for the default one, and what it is wanted for.
Wanted = tuple[str | None, _core.Role]
_DAY = 24 * 3600
_LIFE_SECONDS = {"tmp": _DAY, "kept": 90 * _DAY}  # A writer that was killed leaves a .tmp.


class Catalog:
    """The files that some paths name, indexed for some columns.

    Args:
        saved: Their index from an earlier time, which then stands for the paths.
        key: In place of `catalog_key`'s, where other files go by the same paths.
        earlier: An index of the source before it changed, which spares work on the files that stay.
    """

    def __init__(
        self,
        access: Access,
        paths: Sequence[str],
        columns: Sequence[Wanted],
        hints: Hints = NO_HINTS,
        saved: _core.Index | None = None,
        key: str | None = None,
        indexing: Indexing = BY_A_LOADER,
        earlier: _core.Index | None = None,
    ) -> None:
        self.where = paths[0] if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more"
        self.access, self.indexing, self._earlier = access, indexing, earlier
        self.columns = columns
        self.recorded_paths: list[str] = []  # Where its files were, if they are of an earlier time.
        self.key = key or catalog_key(paths, columns, hints)
        self.cache = CachedIndex(access.cache_dir, self.key)
        listing: list[Found] | _core.Index | None = saved
        try:
            listing = saved or list_files(access, paths)
            self._index(listing, columns, hints)
        except (DataError, StorageError) as error:
            known = None if isinstance(listing, _core.Index) else self.cache.load()
            lost = _lost(known, listing, paths, access) if known else []
            is_tokens = columns[0][1] == _core.Role.TOKENS
            if known and lost and is_tokens and (kept := self.cache.keep(known)):
                raise type(error)(f"{error} {way_on([kept], lost)}") from None
            raise

    def _index(
        self, listing: list[Found] | _core.Index, columns: Sequence[Wanted], hints: Hints
    ) -> None:
        storage = self.access.storage
        saved = listing if isinstance(listing, _core.Index) else None
        if saved is not None:
            if saved.columns and columns[0][0] is None:
                columns = [(saved.columns[0], columns[0][1]), *columns[1:]]
            key = key_of(self.key, identity_of(saved.files), saved.prepared)
            self.cache = CachedIndex(self.access.cache_dir, key)
        known = self.cache.load() or saved or self._earlier or _core.Index()
        store = storage if saved is None else _core.PinnedStore(storage, saved)
        names = [name or "" for name, _ in columns]

        def examine(files: list[_core.ListedFile]) -> list[_core.IndexedFile]:
            wanted = [
                _core.WantedColumn(it, role) for it, (_, role) in zip(names, columns, strict=True)
            ]
            index = _core.build_index(
                store, files, wanted, known, self.indexing.counter(len(files))
            )
            names[:] = index.columns  # The first file with rows has chosen the default column.
            return index.files

        found = self.survey = survey(listing, self.where, hints, examine)
        self._data_files = len(found.data)
        # The files that are not data are kept too, so that the next loader need not look at them.
        self.index = _core.Index(names, found.data + found.others)
        self.store = _core.PinnedStore(storage, self.index)
        if not self.index.same_as(known) or known is self._earlier:
            if (data := _data_of(known)) and fingerprint_of(data).key != self.fingerprint.key:
                self.cache.keep(known)
            self.cache.save(self.index)
        if saved is None:
            self.cache.note(self.fingerprint.key, self.key)

    @property
    def files(self) -> list[_core.IndexedFile]:
        """The data files, in storage order. They come first in the index."""
        return self.index.files[: self._data_files]

    @functools.cached_property
    def fingerprint(self) -> Fingerprint:
        return fingerprint_of(self.files)

    @functools.cached_property
    def identity(self) -> str:
        """Unlike the fingerprint, it changes with any file's path or modification time."""
        return identity_of(self.files)

    def file_marks(self) -> list[tuple[int, int]]:
        return list(map(mark_of, self.files))

    def earlier_files(self) -> Iterator[list[_core.IndexedFile]]:
        """The files that it had at other times, as far as they are known. The latest come first."""
        yield from [_data_of(self._earlier)] if self._earlier else []
        yield from (it.files for it in self.cache.all_kept())

    def lacks(self, earlier: _core.Index) -> list[str]:
        """The data files of an earlier index that are gone, or are not the same."""
        now = {(it.info.path, it.info.size, it.content_hash) for it in self.files}
        return [
            it.info.path
            for it in earlier.files
            if it.is_data and (it.info.path, it.info.size, it.content_hash) not in now
        ]

    def prepare(self, cut: _core.Cut, *, seek_tables: bool = False) -> _core.Index:
        """The index with what `cut` needs, which may take a pass over the files."""

        def work(numbers: list[int]) -> list[dict[str, bytes]]:
            some = _core.Index(columns, [lacking[number] for number in numbers])
            done = _core.prepare_index(self.store, some, cut, seek_tables, None).files
            return [{"": _core.encode_sidecar(_core.Index(columns, [file]))} for file in done]

        def finish(done: Pass) -> None:
            parts = ((n, _core.decode_sidecar(read(""), self.where)) for n, read in done.results())
            self.update({number: it.files[0] for number, it in parts})

        columns = self.index.columns
        while lacking := {
            n: it for n, it in enumerate(self.files) if not it.is_prepared(cut, seek_tables)
        }:
            self.make_pass([cut.bins_key, cut.has_bins, seek_tables], lacking, work, finish)
        return self.index

    def make_pass(
        self,
        purpose: Any,
        files: dict[int, _core.IndexedFile],
        work: Work,
        finish: Callable[[Pass], None],
        *,
        reads_all: bool = True,
    ) -> None:
        """If another process finishes it first, this takes what that one has put in the cache."""
        name = key_of(self.key, self.identity, purpose, list(files))
        shared = Pass(self.access.cache_dir / f"{name}.parts", files, self.where, self.indexing)
        try:
            shared.run(work, reads_all=reads_all)
            finish(shared)
            shared.remove()
        except DataError as error:
            raise DataError(
                f"{error} A pass over the rows cannot go past that. A run that is under way needs "
                "no pass if it is given the index= that was saved with the same selection and "
                'packing, and then on_damage="pad" holds. A new run can leave the file out.'
            ) from None
        except Overtaken:
            cached = self.cache.load()
            if cached and identity_of(cached.files[: self._data_files]) == self.identity:
                self.index = cached

    def update(self, files: dict[int, _core.IndexedFile]) -> None:
        """Replace some entries, by their numbers, with ones that know more."""
        known = self.index
        self.index = _core.Index(known.columns, [files.get(*it) for it in enumerate(known.files)])
        self.cache.save(self.index)


def key_of(*facts: Any) -> str:
    """A file's name for something that those facts decide."""
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def catalog_key(paths: Sequence[str], columns: Sequence[Wanted], hints: Hints) -> str:
    """Saved indexes go by it, so it never changes."""
    # Naming the usual column finds the index that was built without naming it.
    names = [(None if it in ("input_ids", "tokens") else it, role.name) for it, role in columns]
    return key_of(paths, names, vars(hints))


def matches(
    files: Sequence[_core.IndexedFile], others: Sequence[_core.IndexedFile]
) -> list[int | None]:
    """Each file's number among the others, if it is there. It may have moved, or been renamed."""
    found: dict[int, int] = {}
    named = [[(mark_of(it), it.info.path.split("/")) for it in all] for all in (files, others)]
    counts = [Counter(mark for mark, _ in it) for it in named]
    if fingerprint_of(files).key == fingerprint_of(others).key:
        return list(range(len(files)))
    # Files of one shape may have one mark. Then as much of the path as they share tells them apart.
    for parts in range(max(len(path) for _, path in named[0]), -1, -1):
        ours, theirs = (defaultdict[Any, list[int]](list) for _ in named)
        for by_end, all_named, done in zip(
            (ours, theirs), named, (found, {*found.values()}), strict=True
        ):
            for number, (mark, path) in enumerate(all_named):
                if number not in done and (parts or counts[0][mark] == counts[1][mark] == 1):
                    by_end[mark, *path[::-1][:parts]].append(number)
        found |= {
            it[0]: theirs[end][0] for end, it in ours.items() if len(it) == 1 == len(theirs[end])
        }
    return [found.get(number) for number in range(len(files))]


def same_files(
    files: Sequence[_core.IndexedFile], others: Sequence[_core.IndexedFile]
) -> list[int | None]:
    """As `matches`, but for another source, whose files may only look the same."""
    numbers = {it.info.path: number for number, it in enumerate(others)}
    return [numbers.get(it.info.path) for it in files]


def _data_of(index: _core.Index) -> list[_core.IndexedFile]:
    return [file for file in index.files if file.is_data]


def identity_of(files: Sequence[_core.IndexedFile]) -> str:
    return key_of([(it.info.path, it.info.size, it.info.version, it.content_hash) for it in files])


def _lost(known: _core.Index, listing: Any, paths: Sequence[str], access: Access) -> list[str]:
    """Data files that were indexed, and are gone or of another size. There may be no `listing`."""
    data = {it.info.path: it.info.size for it in known.files if it.is_data}
    if listing is None:
        return [
            it for it in paths if it in data and not is_remote(it) and not access.storage.find(it)
        ]
    sizes = {file.path: file.size for found in listing for file in found.files}
    return [path for path, size in data.items() if sizes.get(path) != size]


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

    def note(self, alias: str, key: str) -> None:
        """So that what has that key in the cache can be found by another name."""
        if key not in (alias, self.noted(alias, 60)):
            path = self.path.with_name(f"{alias}.key")
            with contextlib.suppress(OSError), written_whole(path, durable=False) as written:
                written.write(key.encode())

    def noted(self, alias: str, within_seconds: float = math.inf) -> str | None:
        with contextlib.suppress(OSError):
            key = (path := self.path.with_name(f"{alias}.key")).read_bytes()
            is_fresh = time.time() - path.stat().st_mtime < within_seconds
            return key.decode() if key.isalnum() and is_fresh else None
        return None

    def all_kept(self, digest: str | None = None) -> Iterator[_core.Index]:
        """Its own, the latest first. Or those of any paths that may have that fingerprint."""
        if digest and (key := self.noted(digest)):  # Where such files were last opened.
            yield from filter(None, [CachedIndex(self.path.parent, key).load()])
        pattern = f"*.{digest[:16]}*.kept" if digest else f"{self._key}.*.kept"
        storage = _core.Storage()
        with contextlib.suppress(OSError):
            for path in sorted(self.path.parent.glob(pattern), key=lambda it: -it.stat().st_mtime):
                with contextlib.suppress(TokenlaneError):
                    if entry := storage.find(str(path)):
                        kept = RunIndex(storage, entry.info)
                        yield from filter(None, map(kept.index, kept.keys))

    def kept(self, digest: str) -> Path:
        """Where the index of the files with that fingerprint is, if it was kept."""
        return self.path.with_suffix(f".{digest}.kept")

    def keep(self, index: _core.Index) -> Path | None:
        """A run on these files can go on only with their counts."""
        data = _core.Index(index.columns, _data_of(index))
        path = self.kept(fingerprint_of(data.files).key)
        with contextlib.suppress(OSError):
            write_run_index(path, {}, {self._key: data}, {})
            return path
        return None


def fingerprint_of(files: Sequence[_core.IndexedFile]) -> Fingerprint:
    # Rows that a delimiter parts may be counted on one rank and not on another.
    rows = sum(1 if file.is_delimited else file.rows for file in files)
    names = (it.info.path.rpartition("/")[2] for it in files)
    return Fingerprint.of(list(map(mark_of, files)), rows, names)


def way_on(indexes: Sequence[Path], lost: Sequence[str]) -> str:
    """How a run goes on without some of its files."""
    index = str(indexes[0]) if len(indexes) == 1 else [str(it) for it in indexes]
    more = f"  # And {len(lost) - 10:,} more." * (len(lost) > 10)
    return (
        "If files are lost for good, a run can go on without them, from the index that was kept:\n"
        f"    loader = Loader(..., index={index!r})  # Then resume it.\n"
        f"    loader.exclude(files={list(lost[:10])!r}){more}"
    )
