"""Decode every token of a dataset, and list each fault by file, row group and row."""

import argparse
from typing import Any

from tokenlane._config.checks import MAX_ID, check_int, check_name, check_optional_int
from tokenlane._config.settings import check_extra_columns
from tokenlane._recipe.recipe import Arguments, overridden
from tokenlane._support.progress import counter
from tokenlane.cli import _loader_options
from tokenlane.cli._loader_options import count, names
from tokenlane.cli._output import add_json_option, print_json, progress_bar, say
from tokenlane.errors import DataError
from tokenlane.source import Source


def configure(parser: argparse.ArgumentParser) -> None:
    _loader_options.add_source_options(parser)
    parser.add_argument("--vocab-size", type=count, metavar="N", help="ids must be under this")
    parser.add_argument("--seq-len", type=count, help='no row may be longer, as for packing="rows"')
    parser.add_argument("--extra-columns", type=names, metavar="A,B", help="check too")
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    settings = overridden(args.recipe.settings, _loader_options.storage_settings(args))
    sources = _loader_options.make_sources(args, _loader_options.source_arguments(args))
    distinct = {(it.paths, it.column, it.hints): it for it in sources.values()}
    reports = [_verify(args, settings, source) for source in distinct.values()]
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


def _verify(args: argparse.Namespace, settings: Arguments, source: Source) -> dict[str, Any]:
    from tokenlane import _core
    from tokenlane._catalog.discovery import list_files
    from tokenlane._catalog.survey import survey
    from tokenlane._storage.access import Access

    vocabulary = MAX_ID + 1 if args.vocab_size is None else args.vocab_size
    check_int("--vocab-size", vocabulary, 1, MAX_ID + 1)
    access = Access(settings.get("cache_dir"), settings.get("storage_options"))
    access = access.using(source.storage_options)
    listing = list_files(access, source.paths)
    saved_column = listing.columns[0] if isinstance(listing, _core.Index) else ""
    column = source.column or settings.get("column") or saved_column
    store = (
        _core.PinnedStore(access.storage, listing)
        if isinstance(listing, _core.Index)
        else access.storage
    )
    extra = check_extra_columns(args.extra_columns or settings.get("extra_columns"))
    longest_row = check_optional_int("--seq-len", args.seq_len, 1) or 0
    if not longest_row and settings.get("packing") == "rows" and not settings.get("truncate"):
        longest_row = check_optional_int("seq_len", settings.get("seq_len"), 1) or 0
    faults: list[dict[str, object]] = []
    unreadable = 0

    def examine(files: list[_core.ListedFile]) -> list[_core.IndexedFile | None]:
        nonlocal unreadable
        columns = [_core.WantedColumn(column and check_name("--column", column), _core.Role.TOKENS)]
        columns += [_core.WantedColumn(name, _core.Role.ALIGNED) for name in extra]
        demands = _core.Demands(columns, vocabulary, longest_row)
        with progress_bar("verifying"):
            verdicts = _core.verify_files(store, files, demands, counter(len(files)))
        for file, verdict in zip(files, verdicts, strict=True):
            path = file.info.path
            faults.extend(
                _fault(it.message, path, it.row_group, it.row, it.position) for it in verdict.faults
            )
            unreadable += verdict.file is None
        return [verdict.file for verdict in verdicts]

    of_the_source: list[DataError] = []
    files = survey(listing, source.paths[0], source.hints, examine, of_the_source).data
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
