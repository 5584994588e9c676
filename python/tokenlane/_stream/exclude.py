"""What `Loader.exclude` is given, checked against the files."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from tokenlane import _core
from tokenlane._catalog.selections import BY_DOCUMENT
from tokenlane._config.checks import check_int
from tokenlane._config.paths import PathName
from tokenlane._state.ledger import MAX_EXCLUDED, Exclusion
from tokenlane._stream.open_source import OpenSource
from tokenlane._stream.token_run import TokenRun
from tokenlane.errors import ConfigError
from tokenlane.provenance import FileFinder, Piece


def with_excluded(run: TokenRun, step: int, **given: Iterable[Any]) -> tuple[Exclusion, ...]:
    """All of the run's exclusions, with the given `documents`, `row_groups` and `files`."""
    finder, sources = FileFinder(run), list(run.sources.values())
    found: dict[str, dict[str, set[Any]]] = defaultdict(lambda: defaultdict(set))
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
                dataset = sources[source].catalog.fingerprint.digest
                found[dataset][kind].add(at if kind == "files" else (at, number))
    exclusions = run.ledger.with_exclusions(
        Exclusion(step, dataset, **{kind: frozenset(it) for kind, it in kinds.items()})
        for dataset, kinds in found.items()
    )
    if sum(map(len, exclusions)) > MAX_EXCLUDED:
        raise _too_many()
    return exclusions


def shared_with(run: TokenRun, step: int, added: Collection[str]) -> Iterator[Exclusion]:
    """The exclusions of the run's other sources, for the same files in the `added` ones."""
    catalogs = {it.catalog.fingerprint.digest: it.catalog for it in run.sources.values()}
    paths = functools.cache(lambda dataset: [it.info.path for it in catalogs[dataset].files])
    for dataset in {run.records[name].fingerprint.digest for name in added}:
        numbers = {path: number for number, path in enumerate(paths(dataset))}
        for it in run.ledger.exclusions:
            if it.dataset in catalogs:
                yield it.renumbered(step, dataset, [numbers.get(at) for at in paths(it.dataset)])


def _entries(kind: str, entries: Iterable[Any]) -> Iterator[tuple[PathName, int, bool]]:
    """Each one's file and number, and whether the number is known to be right."""
    form = {"documents": "(file, row) or Pieces", "row_groups": "(file, number)", "files": "paths"}
    if isinstance(entries, str | bytes | Piece) or not isinstance(entries, Iterable):
        raise ConfigError(f"{kind} is {entries!r}; give a list of {form[kind]}.")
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
            raise ConfigError(f"{kind} has {it!r}; give a list of {form[kind]}.")
        seen.add(repr(entry[:2]))
        if len(seen) > MAX_EXCLUDED:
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
        f"a run can exclude up to {MAX_EXCLUDED:,} documents, row groups and files. For more, "
        "start a run with Source(without=...), or exclude whole row groups or files."
    )
