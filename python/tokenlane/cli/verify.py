"""Decode every token of a dataset, and list each fault by file, row group and row."""

import argparse
import os
import sys
from typing import Any

from tokenlane import _core
from tokenlane._catalog.catalogs import Catalogs
from tokenlane._catalog.discovery import Found, list_files
from tokenlane._catalog.formats import survey
from tokenlane._config.checks import MAX_ID, check_int
from tokenlane._config.kinds import count
from tokenlane._config.paths import is_remote
from tokenlane._run.file_refusals import refuse_files
from tokenlane._run.stored import StoredSource
from tokenlane._spec.loader import LoaderSpec
from tokenlane._storage.access import Access
from tokenlane.cli._loader_options import add_run_options, recipe_of, spec_of
from tokenlane.cli._output import add_json_option, print_json, progress_bar, say
from tokenlane.cli._whole_files import index_fault, list_fault, shard_faults
from tokenlane.errors import ConfigError, DataError, StorageError, TokenlaneError
from tokenlane.source import Source


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser, ["column", "extra_columns", "index", "cache_dir", "storage_options"])
    add = parser.add_argument
    add("--vocab-size", type=count, default=MAX_ID + 1, metavar="N", help="ids must be under this")
    meaning = 'no row may be longer, as for packing="rows"'
    add("--seq-len", dest="longest_row", type=count, metavar="N", help=meaning)
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    recipe = recipe_of(args)
    index = recipe.settings.get("index")
    # As for `tokenlane index`, a recipe may name the index that is still to be built.
    if isinstance(index, str) and not (
        "index" in args or is_remote(index) or os.path.exists(index)
    ):
        print(f"{index} is not built yet, so the files are listed.", file=sys.stderr)
        index = None
    spec = spec_of(recipe, batch_size=1, rank=0, world_size=1, index=index)
    vocabulary = check_int("--vocab-size", args.vocab_size, 1, MAX_ID + 1)
    must_fit = spec.packing == "rows" and not spec.truncate and "seq_len" in recipe.settings
    longest_row = spec.seq_len * must_fit
    if args.longest_row is not None:
        longest_row = check_int("--seq-len", args.longest_row, 1)
    access = Access(spec.cache_dir, spec.storage_options)
    # Sources with the same files share a catalog.
    distinct = {getattr(it, "catalog", str(it)): (name, it) for name, it in _open(spec, access)}
    reports = [
        _verify(spec, spec.source[name], opened, access, (vocabulary, longest_row))
        for name, opened in distinct.values()
    ]
    report = {key: sum(it[key] for it in reports) for key in ("files", "documents", "tokens")}
    report["faults"] = [fault for it in reports for fault in it["faults"]]
    report["faults"] += [_fault(it, path) for path, it in _side_faults(spec, access).items() if it]
    if args.json:
        print_json(report)
    else:
        for fault in report["faults"]:
            say(fault["message"])
        say(
            f"{report['files']:,} files, {report['documents']:,} documents, {report['tokens']:,} "
            f"tokens. Faults: {len(report['faults']) or 'none'}."
        )
    return 1 if report["faults"] else 0


def _open(spec: LoaderSpec, access: Access) -> list[tuple[str, StoredSource | TokenlaneError]]:
    """The sources as the run has them, which is by its saved index if there is one."""
    catalogs = Catalogs(access, spec.index or ())
    catalogs.expect(spec.source)
    opened: dict[str, StoredSource | TokenlaneError] = {}
    for name in spec.source:
        try:
            opened[name] = StoredSource(name, spec, catalogs, False)
        except (DataError, StorageError) as error:
            opened[name] = error
    if all(isinstance(it, StoredSource) for it in opened.values()):
        catalogs.prepare([])  # Which refuses an index of other data.
    return list(opened.items())


def _side_faults(spec: LoaderSpec, access: Access) -> dict[str, str | None]:
    """Those of the run's saved indexes and of its lists for `without`, by path."""
    faults = {path: index_fault(access.storage, path) for path in spec.index or ()}
    for source in spec.source.values():
        storage, path = access.using(source.storage_options).storage, source.paths[0]
        if path.endswith(".index"):
            faults[path] = index_fault(storage, path)
        if isinstance(keys := source.selection.without, str) and keys not in faults:
            faults[keys] = list_fault(storage, keys)
    return faults


def _verify(
    spec: LoaderSpec,
    source: Source,
    opened: StoredSource | TokenlaneError,
    access: Access,
    limits: tuple[int, int],
) -> dict[str, Any]:
    """If the source does not open, it looks at each of its files, to find all that is wrong."""
    access = access.using(source.storage_options)
    listing: list[Found] | _core.Index
    if isinstance(opened, StoredSource):
        listing, aligned = opened.catalog.index, list(opened.aligned)
        column, *others = listing.columns
    else:
        listing, aligned = list_files(access, source.paths), list(spec.extra_columns or ())
        column, others = source.column or spec.column or "", aligned
    store: _core.Store = access.storage
    if isinstance(listing, _core.Index):
        column, store = column or listing.columns[0], _core.PinnedStore(access.storage, listing)
    columns = [_core.WantedColumn(column, _core.Role.TOKENS)]
    columns += [
        _core.WantedColumn(it, _core.Role.ALIGNED if it in aligned else _core.Role.TOKENS)
        for it in others
    ]
    vocabulary, longest_row = limits
    if longest_row and source.fim:
        longest_row = max(longest_row - _core.SENTINELS, 1)
    faults: list[dict[str, object]] = []
    unreadable = 0

    def examine(files: list[_core.ListedFile]) -> list[_core.IndexedFile | None]:
        nonlocal unreadable
        demands = _core.Demands(columns, vocabulary, longest_row)
        with progress_bar("verifying") as show:
            verdicts = _core.verify_files(store, files, demands, lambda it: show(it, len(files)))
        for file, verdict in zip(files, verdicts, strict=True):
            path = file.info.path
            faults.extend(
                _fault(it.message, path, it.row_group, it.row, it.position) for it in verdict.faults
            )
            unreadable += verdict.file is None
        return [verdict.file for verdict in verdicts]

    of_the_source: list[Any] = []
    found = survey(listing, source.paths[0], source.hints, examine, of_the_source)
    if isinstance(opened, StoredSource) and not faults:
        try:
            refuse_files(opened.catalog)
        except (ConfigError, DataError) as refusal:
            of_the_source.append(refusal)
    files = found.data
    if not (faults or of_the_source) and isinstance(opened, TokenlaneError):
        of_the_source.append(opened)
    for error in of_the_source:
        named = str(error).partition(": ")[0]
        is_whole = named in source.paths or "/" not in named
        faults.append(_fault(str(error), None if is_whole else named))
    sound = {it.info.path for it in files} - {it["file"] for it in faults}
    faults += [_fault(it, path) for path, it in shard_faults(access.storage, sound).items()]
    tokens = sum(file.tokens for file in files)
    if not tokens and not faults:
        faults.append(_fault(f"{source.paths[0]}: holds no token. Check the path and the column."))
    return {
        "files": len(files) + unreadable,
        "documents": sum(file.documents for file in files),
        "tokens": tokens,
        "faults": faults,
    }


def _fault(
    message: str, file: str | None = None, row_group: int = -1, row: int = -1, position: int = -1
) -> dict[str, object]:
    where = {"row_group": row_group, "row": row, "position": position}
    return {
        "file": file,
        **{k: it if it >= 0 else None for k, it in where.items()},
        "message": message,
    }
