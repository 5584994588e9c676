"""A source's index, and the cache that spares building it again."""

import contextlib
import functools
import hashlib
import json
import time
from collections.abc import Sequence
from pathlib import Path

from tokenlane import _core
from tokenlane._catalog.discovery import list_files
from tokenlane._catalog.survey import survey
from tokenlane._config.hints import NO_HINTS, Hints
from tokenlane._state.fingerprint import Fingerprint
from tokenlane._storage.access import Access
from tokenlane._support.progress import counter
from tokenlane.errors import TokenlaneError

# A column's name, or None for the default one, and what it is wanted for.
Wanted = tuple[str | None, _core.Role]

_ABANDONED_SECONDS = 24 * 3600


class Catalog:
    """The files that some paths name, indexed for some columns."""

    def __init__(
        self,
        access: Access,
        paths: Sequence[str],
        columns: Sequence[Wanted],
        hints: Hints = NO_HINTS,
    ) -> None:
        self.where = paths[0] if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more"
        listing = list_files(access, paths)
        saved = listing if isinstance(listing, _core.Index) else None
        if saved is not None and saved.columns and columns[0][0] is None:
            columns = [(saved.columns[0], columns[0][1]), *columns[1:]]
        self.cache_file = access.cache_dir / _cache_name(paths, columns, hints, saved)
        known = self._load_cache() or saved or _core.Index()
        store = access.storage if saved is None else _core.PinnedStore(access.storage, saved)
        names = [name or "" for name, _ in columns]

        def examine(files: list[_core.ListedFile]) -> list[_core.IndexedFile]:
            wanted = [
                _core.WantedColumn(it, role) for it, (_, role) in zip(names, columns, strict=True)
            ]
            index = _core.build_index(store, files, wanted, known, counter(len(files)))
            names[:] = index.columns  # The first file with rows has chosen the default column.
            return index.files

        found = survey(listing, self.where, hints, examine)
        self.shard_indexes = found.shard_indexes
        self._data_files = len(found.data)
        # The files that are not data are kept too, so that the next loader need not look at them.
        self.index = _core.Index(names, found.data + found.others)
        self.store = _core.PinnedStore(access.storage, self.index)
        if not self.index.same_as(known):
            self._save_cache()

    @property
    def files(self) -> list[_core.IndexedFile]:
        """The data files, in storage order. They come first in the index."""
        return self.index.files[: self._data_files]

    @functools.cached_property
    def fingerprint(self) -> Fingerprint:
        # Rows that a delimiter parts may be counted on one rank and not on another.
        rows = sum(1 if file.is_delimited else file.rows for file in self.files)
        return Fingerprint.of(self.file_marks(), rows=rows)

    def file_marks(self) -> list[tuple[int, int]]:
        return [(file.info.size, file.content_hash) for file in self.files]

    def prepare(self, cut: _core.Cut, *, seek_tables: bool = False) -> _core.Index:
        """The index with what `cut` needs, which may take a pass over the files."""
        known = self.index
        self.index = _core.prepare_index(
            self.store, known, cut, seek_tables, counter(len(known.files))
        )
        if not self.index.same_as(known):
            self._save_cache()
        return self.index

    def blocks(self, cut: _core.Cut) -> _core.Blocks:
        return _core.Blocks(self.store, self.prepare(cut), cut)

    def _load_cache(self) -> _core.Index | None:
        storage = _core.Storage()  # Apart, since a loader's counts are of the data alone.
        with contextlib.suppress(TokenlaneError):
            if entry := storage.find(str(self.cache_file)):
                return _core.load_sidecar(storage, entry.info)
        return None

    def _save_cache(self) -> None:
        with contextlib.suppress(TokenlaneError, OSError):
            self.cache_file.parent.mkdir(parents=True, exist_ok=True)
            _core.save_sidecar(self.index, str(self.cache_file))
            _remove_abandoned_drafts(self.cache_file)


def _cache_name(
    paths: Sequence[str], columns: Sequence[Wanted], hints: Hints, saved: _core.Index | None
) -> str:
    # Naming the usual column finds the index that was built without naming it.
    names = [(None if it in ("input_ids", "tokens") else it, role.name) for it, role in columns]
    key = json.dumps(
        [paths, names, saved and saved.prepared, *([] if hints == NO_HINTS else [vars(hints)])]
    )
    return f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.index"


def _remove_abandoned_drafts(cache_file: Path) -> None:
    """A writer that was killed leaves one."""
    for draft in cache_file.parent.glob(f"{cache_file.name}.*.tmp"):
        if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
            draft.unlink()
