"""Decode every token of a dataset, and list each fault by file, row group and row."""

import argparse
from typing import Any

from tokenlane._config.checks import MAX_ID, check_int, check_name, check_optional_int
from tokenlane._config.paths import check_paths
from tokenlane._support.progress import counter
from tokenlane.cli._loader_options import add_storage_options, count, names
from tokenlane.cli._output import add_json_option, print_json, progress_bar, say
from tokenlane.errors import DataError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help="folders, files, globs or URLs")
    parser.add_argument("--vocab-size", type=count, metavar="N", help="ids must be under this")
    parser.add_argument("--seq-len", type=count, help='no row may be longer, as for packing="rows"')
    parser.add_argument("--extra-columns", type=names, default=[], metavar="A,B", help="check too")
    add_storage_options(parser)
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    report = _verify(args)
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


def _verify(args: argparse.Namespace) -> dict[str, Any]:
    from tokenlane import _core
    from tokenlane._catalog.catalog import check_listing
    from tokenlane._catalog.discovery import list_files
    from tokenlane._storage.access import Access

    vocabulary = MAX_ID + 1 if args.vocab_size is None else args.vocab_size
    check_int("--vocab-size", vocabulary, 1, MAX_ID + 1)
    access = Access(args.cache_dir, dict(args.storage_option))
    listing = list_files(access, check_paths("DATA", args.data))
    column = args.column or (listing.saved_index.columns[0] if listing.saved_index else "")
    columns = [_core.WantedColumn(column and check_name("--column", column), _core.Role.TOKENS)]
    for name in args.extra_columns:
        columns.append(_core.WantedColumn(check_name("--extra-columns", name), _core.Role.ALIGNED))
    longest_row = check_optional_int("--seq-len", args.seq_len, 1) or 0
    demands = _core.Demands(columns, vocabulary, longest_row)
    with progress_bar("verifying"):
        verdicts = _core.verify_files(
            access.storage, listing.files, demands, counter(len(listing.files))
        )
    faults = [
        _fault(fault.message, listed.info.path, fault.row_group, fault.row, fault.position)
        for listed, verdict in zip(listing.files, verdicts, strict=True)
        for fault in verdict.faults
    ]
    files = [verdict.file for verdict in verdicts if verdict.file]
    tokens = sum(file.tokens for file in files)
    if len(files) == len(verdicts):
        try:
            check_listing(access.storage, listing, files, args.data[0])
        except DataError as error:
            faults.append(_fault(str(error)))
    if not tokens and not faults:
        faults.append(_fault(f"{args.data[0]}: holds no token. Check the path and the column."))
    return {
        "files": len(verdicts) - sum(not file.is_data for file in files),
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
