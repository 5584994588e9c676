"""A source's index, and the cache that spares reading its footers again."""

import contextlib
import functools
import hashlib
import json
import time
from collections.abc import Sequence
from pathlib import Path

from tokenlane import _core
from tokenlane._catalog.discovery import Listing, list_files, no_parquet
from tokenlane._catalog.file_names import shape_of
from tokenlane._catalog.manifests import check_manifest
from tokenlane._state.fingerprint import Fingerprint
from tokenlane._storage.access import Access
from tokenlane._support.progress import counter
from tokenlane.errors import DataError, TokenlaneError

# A column's name, or None for the default one, and what it is wanted for.
Wanted = tuple[str | None, _core.Role]

_ABANDONED_SECONDS = 24 * 3600


class Catalog:
    """The files that some paths name, indexed for some columns."""

    def __init__(self, access: Access, paths: Sequence[str], columns: Sequence[Wanted]) -> None:
        self.storage = access.storage
        self.where = paths[0] if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more"
        listing = list_files(access, paths)
        saved = listing.saved_index
        if saved is not None and saved.columns and columns[0][0] is None:
            columns = [(saved.columns[0], columns[0][1]), *columns[1:]]
        self.cache_file = access.cache_dir / _cache_name(paths, columns, saved)
        known = self._load_cache() or saved or _core.Index()
        self.index = _core.build_index(
            self.storage,
            listing.files,
            [_core.WantedColumn(name or "", role) for name, role in columns],
            known,
            counter(len(listing.files)),
        )
        if not self.index.same_as(known) or not listing.files:
            check_listing(self.storage, listing, self.index.files, self.where)
            self._save_cache()

    @property
    def files(self) -> list[_core.IndexedFile]:
        """Without those that turned out not to be Parquet."""
        return [file for file in self.index.files if file.is_data]

    @functools.cached_property
    def fingerprint(self) -> Fingerprint:
        files = self.files
        return Fingerprint.of(self.file_marks(), rows=sum(file.rows for file in files))

    def file_marks(self) -> list[tuple[int, int]]:
        return [(file.info.size, file.content_hash) for file in self.files]

    def prepare(self, cut: _core.Cut, *, seek_tables: bool = False) -> _core.Index:
        """The index with what `cut` needs, which may take a pass over the files."""
        known = self.index
        self.index = _core.prepare_index(
            self.storage, known, cut, seek_tables, counter(len(known.files))
        )
        if not self.index.same_as(known):
            self._save_cache()
        return self.index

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


def check_listing(
    storage: _core.Storage, listing: Listing, files: Sequence[_core.IndexedFile], where: str
) -> None:
    """Refuse a source that lacks files, now that it is known which of them are Parquet."""
    sizes = {file.info.path: file.info.size for file in files}
    for manifest in listing.manifests:
        check_manifest(storage, manifest, sizes)
    shapes = {shape_of(file.info.path) for file in files if file.is_data}
    if not shapes:
        raise no_parquet(where, files[0].info.path if files else None)
    for file in files:
        if not file.is_data and shape_of(file.info.path) in shapes:
            raise DataError(
                f"{file.info.path}: is named like the data files beside it, but is not Parquet. "
                "Restore it, or remove it."
            )


def _cache_name(paths: Sequence[str], columns: Sequence[Wanted], saved: _core.Index | None) -> str:
    # Naming the usual column finds the index that was built without naming it.
    names = [(None if it in ("input_ids", "tokens") else it, role.name) for it, role in columns]
    key = json.dumps([paths, names, saved and saved.prepared])
    return f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.index"


def _remove_abandoned_drafts(cache_file: Path) -> None:
    """A writer that was killed leaves one."""
    for draft in cache_file.parent.glob(f"{cache_file.name}.*.tmp"):
        if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
            draft.unlink()
