"""Decode every token of a dataset, and list each fault by file, row group and row."""

import argparse
from typing import Any

from tokenlane import _core
from tokenlane._catalog.discovery import list_files
from tokenlane._catalog.formats import survey
from tokenlane._checks.files import warn_of_files
from tokenlane._config.checks import MAX_ID, check_int
from tokenlane._config.kinds import count
from tokenlane._spec.loader import LoaderSpec
from tokenlane._storage.access import Access
from tokenlane.cli._loader_options import add_run_options, recipe_of, spec_of
from tokenlane.cli._output import add_json_option, print_json, progress_bar, say
from tokenlane.errors import DataError
from tokenlane.source import Source


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser, ["column", "extra_columns", "cache_dir", "storage_options"])
    add = parser.add_argument
    add("--vocab-size", type=count, default=MAX_ID + 1, metavar="N", help="ids must be under this")
    meaning = 'no row may be longer, as for packing="rows"'
    add("--seq-len", dest="longest_row", type=count, metavar="N", help=meaning)
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    recipe = recipe_of(args)
    spec = spec_of(recipe, batch_size=1, rank=0, world_size=1)
    vocabulary = check_int("--vocab-size", args.vocab_size, 1, MAX_ID + 1)
    must_fit = spec.packing == "rows" and not spec.truncate and "seq_len" in recipe.settings
    longest_row = spec.seq_len * must_fit
    if args.longest_row is not None:
        longest_row = check_int("--seq-len", args.longest_row, 1)
    distinct = {(it.paths, it.column, it.hints): it for it in spec.source.values()}
    reports = [_verify(spec, source, vocabulary, longest_row) for source in distinct.values()]
    report = {key: sum(it[key] for it in reports) for key in ("files", "documents", "tokens")}
    report["faults"] = [fault for it in reports for fault in it["faults"]]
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


def _verify(spec: LoaderSpec, source: Source, vocabulary: int, longest_row: int) -> dict[str, Any]:
    access = Access(spec.cache_dir, spec.storage_options).using(source.storage_options)
    listing = list_files(access, source.paths)
    column = source.column or spec.column or ""
    store: _core.Store = access.storage
    if isinstance(listing, _core.Index):
        column, store = column or listing.columns[0], _core.PinnedStore(access.storage, listing)
    faults: list[dict[str, object]] = []
    unreadable = 0

    def examine(files: list[_core.ListedFile]) -> list[_core.IndexedFile | None]:
        nonlocal unreadable
        columns = [_core.WantedColumn(column, _core.Role.TOKENS)]
        columns += [
            _core.WantedColumn(name, _core.Role.ALIGNED) for name in spec.extra_columns or ()
        ]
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

    of_the_source: list[DataError] = []
    found = survey(listing, source.paths[0], source.hints, examine, of_the_source)
    warn_of_files(found, source.paths[0])
    files = found.data
    for error in of_the_source:
        named = str(error).partition(": ")[0]
        faults.append(_fault(str(error), None if named in source.paths else named))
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
