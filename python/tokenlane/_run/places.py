"""Places in the data, as users name them: files, their row groups and their rows."""

import functools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from tokenlane import _core
from tokenlane._catalog.catalog import Catalog
from tokenlane._catalog.selections import BY_DOCUMENT
from tokenlane._config.checks import check_int
from tokenlane._config.paths import PathName, check_path, check_paths
from tokenlane._run.sources import Corpus, OpenSource
from tokenlane._state.omissions import MAX_EXCLUDED, Exclusion, Omissions
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError
from tokenlane.provenance import Piece


class FileFinder:
    """A run's files by their paths, or by as much of a path's end as names one file."""

    def __init__(self, catalogs: Iterable[Catalog]) -> None:
        self._holders: dict[str, list[tuple[int, int]]] = {}
        for source, catalog in enumerate(catalogs):
            for number, indexed in enumerate(catalog.files):
                self._holders.setdefault(indexed.info.path, []).append((source, number))
        self._by_normal_path = {os.path.normpath(path): path for path in self._holders}
        self._by_name: dict[str, list[str]] = {}
        for path in self._holders:
            self._by_name.setdefault(os.path.basename(path), []).append(path)

    def holders_of(self, file: PathName) -> list[tuple[int, int]]:
        """The catalogs that have the file, with its number in each."""
        name = check_path("file", file)
        if name not in self._holders:
            self._holders[name] = self._holders[self._path_of(name)]
        return self._holders[name]

    def _path_of(self, name: str) -> str:
        (whole,) = check_paths("file", name)
        if found_path := self._by_normal_path.get(os.path.normpath(whole)):
            return found_path
        namesakes = self._by_name.get(os.path.basename(name), [])
        paths = [path for path in namesakes if path.endswith(f"/{name}")]
        if len(paths) != 1:
            found = f"both {paths[0]} and {paths[1]}" if paths else "none of the loader's files"
            raise ConfigError(f"{name}: names {found}. Give its whole path.")
        return paths[0]


def with_excluded(
    corpus: Corpus, omissions: Omissions, step: int, given: Mapping[str, Iterable[Any]]
) -> Omissions:
    """Also without the given `documents`, `row_groups` and `files`, from `step` on."""
    sources = list(corpus.sources.values())
    finder, blanks = FileFinder(it.catalog for it in sources), blank_exclusions(corpus, step)
    found: dict[Exclusion, dict[str, set[Any]]] = defaultdict(lambda: defaultdict(set))
    counts: dict[tuple[str, int, int], int] = {}
    files_of = functools.cache(lambda source: sources[source].catalog.files)
    for kind, entries in given.items():
        for file, number, is_checked in _entries(kind, entries):
            for source, at in finder.holders_of(file):
                if not is_checked:
                    if (key := (kind, source, at)) not in counts:
                        counts[key] = _count(kind, sources[source], files_of(source)[at])
                    name = f"{file!s}: its {'row' if kind == 'documents' else 'row group'}"
                    number = check_int(name, number, 0, counts[key] - 1)
                found[blanks[sources[source].name]][kind].add(
                    at if kind == "files" else (at, number)
                )
    omissions = omissions.excluding(
        replace(blank, **{kind: frozenset(it) for kind, it in kinds.items()})  # type: ignore[arg-type]
        for blank, kinds in found.items()
    )
    live = {it.dataset for it in blanks.values()}
    documents = sum(len(it.documents) for it in omissions.exclusions if it.dataset in live)
    if documents > MAX_EXCLUDED and any("documents" in it for it in found.values()):
        raise _too_many()
    return omissions


def blank_exclusions(corpus: Corpus, step: int) -> dict[str, Exclusion]:
    """For each source, an empty one. It names the source if another's files only look the same."""
    places = defaultdict(set)
    for catalog in {it.catalog for it in corpus.sources.values()}:
        places[catalog.fingerprint.key].add(catalog.identity)
    digests = {name: it.catalog.fingerprint.key for name, it in corpus.sources.items()}
    return {
        name: Exclusion(step, digest, source=name if len(places[digest]) > 1 else None)
        for name, digest in digests.items()
    }


def _entries(kind: str, entries: Iterable[Any]) -> Iterator[tuple[PathName, int, bool]]:
    """Each one's file and number, and whether the number is known to be right."""
    form = {"documents": "(file, row) or Pieces", "row_groups": "(file, number)", "files": "paths"}
    if isinstance(entries, str | bytes | Piece) or not isinstance(entries, Iterable):
        raise ConfigError(f"{kind} is {quoted(entries)}; give a list of {form[kind]}.")
    seen = set()
    for it in entries:
        if kind == "files":
            entry = it.file if isinstance(it, Piece) else it, 0, True
        elif kind == "documents" and isinstance(it, Piece):
            entry = it.file, it.row, True
        elif kind == "documents" and isinstance(it, list) and len(it) == len(Piece._fields):
            entry = Piece(*it).file, Piece(*it).row, False  # As JSON gives one back.
        elif isinstance(it, tuple | list) and len(it) == 2:
            entry = it[0], it[1], False
        else:
            raise ConfigError(f"{kind} has {quoted(it)}; give a list of {form[kind]}.")
        seen.add(repr(entry[:2]))
        if len(seen) > MAX_EXCLUDED and kind == "documents":
            raise _too_many()
        yield entry


def _count(kind: str, source: OpenSource, file: _core.IndexedFile) -> int:
    catalog = source.catalog
    if kind == "row_groups":
        return file.row_groups
    if file.is_uncounted:
        alone = _core.Index(catalog.index.columns, [file])
        (file,) = _core.prepare_index(catalog.store, alone, BY_DOCUMENT, False, None).files
    return file.rows


def _too_many() -> ConfigError:
    return ConfigError(
        f"a run can exclude up to {MAX_EXCLUDED:,} documents. For more, give them as "
        "Source(without=...), and resume with allow_changes=True."
    )
