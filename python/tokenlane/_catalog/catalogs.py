"""All the catalogs of one loader. Sources with the same files share one, and its passes."""

import os
import posixpath
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

from tokenlane import _core
from tokenlane._catalog.catalog import (
    CachedIndex,
    Catalog,
    Wanted,
    catalog_key,
    fingerprint_of,
    identity_of,
    key_of,
    matches,
    way_on,
)
from tokenlane._catalog.discovery import claims_parquet
from tokenlane._catalog.passes import BY_A_LOADER, Indexing, Unfinished
from tokenlane._catalog.run_index import (
    RunIndex,
    is_run_index,
    load_saved_index,
    open_run_index,
    refuse_other_file,
    write_run_index,
)
from tokenlane._catalog.selections import BY_DOCUMENT, Need, Selections
from tokenlane._config.paths import is_remote
from tokenlane._config.ranks import Ranks, advise
from tokenlane._config.source_parts import NO_HINTS, Hints, Selection
from tokenlane._selection.chosen import Chosen
from tokenlane._state.fingerprint import Fingerprint
from tokenlane._storage.access import Access, find_file
from tokenlane._storage.globs import split_glob
from tokenlane.errors import ConfigError, StorageError
from tokenlane.source import Source

_STARTING_SECONDS = 600  # Within which the ranks of a job resume.


class _Place(NamedTuple):
    """Where a source's files are. If its path is a run's index, that is `saved`."""

    access: Access
    paths: tuple[str, ...]
    hints: Hints
    saved: RunIndex | None = None


class Catalogs:
    """`indexes` are the paths of saved ones. They stand for the files of the sources they know."""

    def __init__(
        self, access: Access, indexes: Sequence[str] = (), indexing: Indexing = BY_A_LOADER
    ) -> None:
        self._access, self.storage, self._indexing = access, access.storage, indexing
        self._indexes = sorted(indexes)
        self._saved: dict[str, RunIndex] = {}  # Those, and the ones that are a source's path.
        self._known: set[str] = set()  # The keys of the catalogs that came from those.
        self._places: dict[str, _Place] = {}  # By source.
        self._keys: dict[str, str] = {}  # By source.
        self._namesakes: set[tuple[str, ...]] = set()  # Paths that may not name the same files.
        self._opened: dict[str, Selections] = {}
        self._is_checked = False
        self._opening: dict[str, threading.Lock] = {}

    def expect(self, sources: Mapping[str, Source]) -> bool:
        """Open the stores and saved indexes. True if threads should `open()` the sources at once.

        All URLs are named before the first request, as `Access` requires. Those in a local index
        count too, so the local sources come first.
        """
        for source in sources.values():
            access = self._access.using(source.storage_options)
            access.reach(*source.paths)
            if isinstance(without := source.selection.without, str):
                access.reach(without, beside=source.paths[0])
        self._access.reach(*self._indexes)
        for name in sorted(sources, key=lambda it: is_remote(sources[it].paths[0])):
            self._places[name] = self._locate(name, sources[name], len(sources) > 1)
        self._saved |= {path: open_run_index(self._access, path) for path in self._indexes}
        first_at: dict[tuple[str, ...], _Place] = {}
        for name, place in self._places.items():
            place = self._places[name] = place._replace(paths=self._as_saved(place.paths))
            # With other options, the same URLs may lead to another server. And two indexes of one
            # folder may each have other files.
            first = first_at.setdefault(place.paths, place)
            if first.access.options != place.access.options or first.saved != place.saved:
                self._namesakes.add(place.paths)
        paths = [path for source in sources.values() for path in source.paths]
        return any(map(is_remote, paths)) and not any(it.endswith(".index") for it in paths)

    def open(self, name: str, columns: Sequence[Wanted]) -> Selections:
        """One of the sources that were expected."""
        access, paths, hints, _ = self._places[name]
        key = catalog_key(paths, columns, hints)
        key = self._keys[name] = key_of(key, name) if paths in self._namesakes else key
        with self._opening.setdefault(key, threading.Lock()):
            if key not in self._opened:
                saved, earlier = self._saved_index(name, columns), None
                if saved is None and (found := self._follow(name, columns)):
                    saved, earlier = found
                if saved:
                    self._known.add(key)
                before = None
                if self._indexing.lists_anew and not self._places[name].saved:
                    before, saved = saved or self._last_read(name), None
                catalog = Catalog(access, paths, columns, hints, saved, key, self._indexing, before)
                if before and fingerprint_of(before.files).key != catalog.fingerprint.key:
                    earlier = None  # Its selections are for other files.
                self._opened[key] = Selections(catalog, list(self._saved.values()), earlier)
        return self._opened[key]

    def recall(self, fingerprint: Fingerprint, now: Selections | None) -> Selections | None:
        """The files that a source once had, if any index knows them. `now` has those of today."""
        if now and now.catalog.fingerprint.is_same(fingerprint):
            return now
        key = key_of("recalled", fingerprint.key, now and now.catalog.key)
        if key not in self._opened and (index := self._index_of(fingerprint, now)):
            files = index.files
            if now and now.catalog.index.columns == index.columns:  # They may have moved since.
                present = now.catalog.files
                for then, at in enumerate(matches(files, present)):
                    if at is not None:
                        bins = files[then].bins  # With none to add, the two share their memory.
                        files[then] = _core.with_bins(present[at], bins) if bins else present[at]
            access, paths = (
                now.catalog.access if now else self._access,
                [it.info.path for it in files],
            )
            access.reach(*paths, beside=next(iter(self._places.values())).paths[0])
            columns = now.catalog.columns if now else [(index.columns[0], _core.Role.TOKENS)]
            saved = _core.Index(index.columns, files)
            catalog = Catalog(access, paths, columns, NO_HINTS, saved, key, self._indexing)
            catalog.recorded_paths = [it.info.path for it in index.files]
            self._opened[key] = Selections(catalog, list(self._saved.values()))
        return self._opened.get(key)

    def _index_of(self, fingerprint: Fingerprint, now: Selections | None) -> _core.Index | None:
        def candidates() -> Iterator[tuple[list[str], list[_core.IndexedFile]]]:
            indexes = (it.index(key) for it in self._saved.values() for key in it.keys)
            cached = CachedIndex(self._access.cache_dir, "").all_kept(fingerprint.key)
            for index in filter(None, chain(indexes, cached)):
                yield index.columns, [it for it in index.files if it.is_data]
            if now:  # It may only have grown: at either end, or by files that are newer.
                files, count = now.catalog.files, fingerprint.files
                oldest = sorted(range(len(files)), key=lambda it: files[it].info.version)[:count]
                for some in (files[:count], files[-count:], [files[it] for it in sorted(oldest)]):
                    yield now.catalog.index.columns, some

        found = (it for it in candidates() if fingerprint_of(it[1]).is_same(fingerprint))
        return next((_core.Index(*it) for it in found), None)

    def _last_read(self, name: str) -> _core.Index | None:
        knowing = (it for it in self._saved.values() if name in it.sources)
        return next((it.of_source(name) for it in knowing), None)

    def claim_files(self, sequence: int, ranks: Ranks) -> None:
        """Refuse files other than those that another rank has just gone on with from there.

        Ranks list a folder at different moments, while a copy into it may be under way.
        """
        for name, key in self._keys.items():
            catalog = self._opened[key].catalog
            alias, digest = key_of(key, sequence, ranks.world_size), catalog.fingerprint.key
            theirs, _, rank = (catalog.cache.noted(alias, _STARTING_SECONDS) or "").partition("by")
            if key in self._known or theirs == digest:
                continue
            if theirs and rank != str(ranks.rank):
                raise StorageError(
                    f"source {name!r} ({catalog.where}) has other files than rank {rank} has just "
                    "found there. Wait until the copy has ended. Then fix the files for all ranks, "
                    "with `tokenlane index --checkpoint` and index=."
                )
            catalog.cache.note(alias, f"{digest}by{ranks.rank}")

    def choose(self, selections: Iterable[tuple[Selections, Selection]]) -> None:
        """Work out the selections alone, for their sizes. May raise Unfinished."""
        needs = ((of, Need(it, BY_DOCUMENT)) for of, it in selections if it)
        self._make_passes(needs, seek_tables=False)

    def prepare(self, needs: Iterable[tuple[Selections, Need]]) -> None:
        """Make the passes that the sources need, once all are open. May raise Unfinished."""
        self._make_passes(needs, seek_tables=self._indexing.part is not None)

    def _make_passes(self, needs: Iterable[tuple[Selections, Need]], *, seek_tables: bool) -> None:
        if not (self._is_checked or self._indexing.lists_anew):
            self._check_saved()
            self._is_checked = True
        grouped: dict[Selections, list[Need]] = {}
        for selections, need in needs:
            grouped.setdefault(selections, []).append(need)
        unfinished = False
        for selections, its_needs in grouped.items():
            try:
                selections.prepare(its_needs)
            except Unfinished:
                unfinished = True
            try:
                if seek_tables:
                    selections.catalog.prepare(its_needs[0].cut.without_bins(), seek_tables=True)
            except Unfinished:
                unfinished = True
        if unfinished:
            raise Unfinished

    def save(self, path: Path) -> None:
        refuse_other_file(str(path))
        indexes = {
            key: _core.Index(it.catalog.index.columns, it.catalog.files)
            for key, it in sorted(self._opened.items())
        }
        chosen = {key: it for of in indexes for key, it in self._opened[of].chosen.items()}
        aliases = {key: it for of in self._opened.values() for key, it in of.aliases.items()}
        digests = {fingerprint_of(it.files).key for it in indexes.values()}
        moved = {key for of in self._opened.values() for key in of.moved}
        for given in self._saved:  # A run that has changed course needs what came before.
            if not (info := find_file(self.storage, given)):  # It may have been written anew, too.
                continue
            saved = RunIndex(self.storage, info)
            for index in filter(None, map(saved.index, saved.keys)):
                if (digest := fingerprint_of(index.files).key) not in digests:
                    indexes.setdefault(key_of("recalled", digest), index)
            for alias, key in saved.aliases.items():
                if key not in moved and (place := saved.selection(key)):
                    aliases.setdefault(alias, key)
                    chosen.setdefault(key, Chosen(self.storage, *place))
        sources = {
            name: {"paths": it.paths, "hints": vars(it.hints), "index": self._keys[name]}
            for name, it in sorted(self._places.items())
        }
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_run_index(path, sources, indexes, chosen, aliases)
        except OSError as error:
            raise StorageError(
                f"{path}: cannot write the index: {error.strerror or error}. Choose a folder that "
                "this user may write to."
            ) from None

    def way_back(self, fingerprints: Iterable[Fingerprint]) -> str:
        """How to get back the files that had those fingerprints, if the cache has kept them."""
        kept: list[Path] = []
        lost: dict[str, None] = {}
        for fingerprint in fingerprints:
            for key, opened in self._opened.items():
                catalog, cached = opened.catalog, opened.catalog.cache.path
                path = next(
                    cached.parent.glob(f"{cached.stem}.{fingerprint.digest[:16]}*.kept"), None
                )
                if path and path not in kept and not fingerprint.is_same(catalog.fingerprint):
                    kept.append(path)
                    earlier = open_run_index(self._access, str(path)).index(key) or _core.Index()
                    lost |= dict.fromkeys(catalog.lacks(earlier))
        if kept:
            return way_on(kept, list(lost))
        if self._indexes:
            return (
                "Or give a copy of the index from the checkpoint's time: this one has other files."
            )
        return (
            "If files are lost for good, give the loader index=, with what save_index() wrote, "
            "and exclude() them."
        )

    def _locate(self, name: str, source: Source, is_in_mixture: bool) -> _Place:
        """A run's index that is given as a path stands for its source of that name."""
        access, path = self._access.using(source.storage_options), source.paths[0]
        if len(source.paths) == 1 and path not in self._saved and _may_be_index(path):
            info = find_file(access.storage, path)
            if info and is_run_index(access.storage, info):
                self._saved[path] = RunIndex(access.storage, info)
            elif info and is_in_mixture and not is_remote(path):
                load_saved_index(access, info)  # For the servers that it names.
        if len(source.paths) > 1 or not (index := self._saved.get(path)):
            return _Place(access, source.paths, source.hints)
        found = index.entry_of(name)
        access.reach(*found["paths"], beside=path)
        given = {hint: it for hint, it in vars(source.hints).items() if it is not None}
        return _Place(access, tuple(found["paths"]), Hints(**found["hints"] | given), index)

    def _saved_index(self, name: str, columns: Sequence[Wanted]) -> _core.Index | None:
        """One that is the source's path stands for its files, whichever columns are wanted."""
        (access, paths, hints, own), key = self._places[name], self._keys[name]
        knowing = [path for path in self._indexes if self._saved[path].has(key)]
        if own and not knowing:
            found = {own.path: own.of_source(name, key, catalog_key(paths, columns, hints))}
        else:
            knowing = knowing or [path for path, it in self._saved.items() if it.has(key)][:1]
            found = {path: self._saved[path].index(key) for path in knowing}
        indexes = {path: it for path, it in found.items() if it}
        pairs = pairwise(it.files for it in indexes.values())
        if any(fingerprint_of(one).key != fingerprint_of(other).key for one, other in pairs):
            raise ConfigError(
                f"{' and '.join(indexes)} each know source {name!r}, with other files. Give only "
                "the index that the run began with."
            )
        if not indexes:
            return None
        path = max(indexes, key=lambda it: indexes[it].prepared)
        access.reach(*(it.info.path for it in indexes[path].files), beside=path)
        return indexes[path]

    def _follow(self, name: str, columns: Sequence[Wanted]) -> tuple[_core.Index, str] | None:
        """The index of a source that has moved, and the identity that its files had before."""
        access, new, hints, _ = self._places[name]
        for saved in self._saved.values():
            old = saved.sources.get(name, {}).get("paths", [])
            index = saved.index(catalog_key(old, columns, hints))
            if index and (there := _moved(index, old, new, access, self._indexing)):
                if self._indexing.part is None:
                    advise(
                        f"{saved.path}: source {name!r} has moved from {old[0]}, so each start "
                        "checks all its files. To spare that, run `tokenlane index` with this "
                        "index, or call save_index()."
                    )
                return there, identity_of(index.files)
        return None

    def _check_saved(self) -> None:
        advice = (
            "Give the paths, columns, dtype and format that it was saved with, or a copy of those "
            "files. For a new run on other data, name another index."
        )
        for path, index in self._saved.items():
            ours = {name for name, key in self._keys.items() if key in self._known}
            is_of_use = bool(ours & index.sources.keys()) or any(map(index.has, self._known))
            is_unused = path in self._indexes and not is_of_use
            for name, found in index.sources.items():
                if name in self._keys and self._keys[name] not in self._known:
                    theirs, mine = found["paths"][0], self._places[name].paths[0]
                    how = f"at {theirs}, not {mine}" if theirs != mine else "with other settings"
                    if is_unused:
                        raise ConfigError(f"{path}: knows source {name!r} {how}. {advice}")
                    advise(f"{path}: knows source {name!r} {how}, so it is indexed anew. {advice}")
            if is_unused:
                raise ConfigError(f"{path}: knows none of this loader's sources. {advice}")

    def _as_saved(self, paths: tuple[str, ...]) -> tuple[str, ...]:
        """The same place may be reached through a link, or from another folder."""
        known = [it["paths"] for index in self._saved.values() for it in index.sources.values()]
        if list(paths) in known:
            return paths
        alike = (it for it in known if len(it) == len(paths) and all(map(_is_same, it, paths)))
        return tuple(next(alike, paths))


def _may_be_index(path: str) -> bool:
    """In a store, a look would cost each source a request. The listing finds any other index."""
    is_readable = os.path.isfile(path) and os.access(path, os.R_OK)
    return path.endswith(".index") or (is_readable and not claims_parquet(path))


def _is_same(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _moved(
    index: _core.Index, old: Sequence[str], new: Sequence[str], access: Access, indexing: Indexing
) -> _core.Index | None:
    """A saved index for a copy of its files in another place, which may lack some of them.

    `old` and `new` are the source's paths. None unless some file is found to have moved.
    """
    if len(old) != len(new):
        return None
    places = dict(zip(map(_place_of, old), map(_place_of, new), strict=True))
    folders = [_folders_of(file.info.path, places) for file in index.files]
    if None in folders:
        return None
    pairs = list(filter(None, folders))
    return _core.move_index(access.storage, index, pairs, indexing.counter(len(pairs)))


def _place_of(path: str) -> str:
    return split_glob(path)[0].rstrip("/")


def _folders_of(path: str, places: Mapping[str, str]) -> tuple[str, str] | None:
    """The folder that the file has moved with, before and after."""
    for own in (path, posixpath.splitext(path)[0]):  # Megatron's files go by their stem too.
        if own in places:
            return posixpath.dirname(own), posixpath.dirname(places[own])
    while path := path.rpartition("/")[0]:
        if path in places:
            return path, places[path]
    return None
