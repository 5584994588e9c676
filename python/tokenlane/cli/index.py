"""Make the passes over a run's data ahead: selections, best-fit bins and seek tables.

The result goes into the cache, or with --output into a file for the loader's index=. If it is
killed, run it again: what it has done is kept.
"""

import argparse
import os
from typing import TYPE_CHECKING

from tokenlane._config.job_array import choose_part
from tokenlane._config.paths import check_paths, is_remote
from tokenlane._support.units import format_bytes
from tokenlane.cli._loader_options import add_loader_options, add_part_option, open_loader
from tokenlane.cli._output import add_json_option, print_json, say
from tokenlane.errors import ConfigError

if TYPE_CHECKING:
    from tokenlane._catalog.catalog import Catalog


def configure(parser: argparse.ArgumentParser) -> None:
    add_loader_options(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="default: the recipe's index, else into the cache")
    add_part_option(parser)
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    from tokenlane._catalog.passes import Unfinished, working_on

    output, part = _choose_output(args), choose_part(args.part)
    # An index that is there already may know files that are lost, so it is the starting point.
    is_new = isinstance(args.index, str) and not (
        is_remote(args.index) or os.path.exists(args.index)
    )
    try:
        with working_on(part):
            loader = open_loader(args, **{"index": None} if is_new else {})
            sources = loader._run.sources.values()
            documents = [it.count_documents() for it in sources]
    except Unfinished:
        if args.json:
            print_json({"finished": False, "part": part.number, "parts": part.parts})
        else:
            say(f"Part {part.number} of {part.parts} is done. Once all are, run it without --part.")
        return 0

    is_of_run = len(sources) > 1 or args.recipe.path is not None or args.index is not None
    if output and is_of_run:
        loader.save_index(output)
    written = []
    for (name, source), count in zip(loader._run.sources.items(), documents, strict=True):
        path, files = output or str(source.catalog.cache.path), len(source.catalog.files)
        if not (output and is_of_run):
            _save_alone(source.catalog, path)
        written.append({"index": path, "files": files, "documents": count, "tokens": source.tokens})
        left_out = source.selections.left_out(source.given.selection)
        if left_out is not None:
            written[-1]["left_out"] = left_out
        if not args.json:
            say(
                f"{name}: " * (len(sources) > 1)
                + f"Indexed {files:,} files with {source.tokens:,} tokens into {path} "
                + f"({format_bytes(os.path.getsize(path))})."
                + ("" if left_out is None else f" without= matches {left_out:,} rows.")
            )
    if args.json:
        print_json(written if args.source else written[0])
    return 0


def _save_alone(catalog: "Catalog", path: str) -> None:
    """A loader goes on if it cannot write the cache. This must not."""
    from tokenlane import _core

    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    except OSError as error:
        raise ConfigError(
            f"{path}: cannot be written ({error.strerror}). Give --output or --cache-dir."
        ) from None
    _core.save_sidecar(catalog.index, path)


def _choose_output(args: argparse.Namespace) -> str | None:
    from tokenlane._catalog.run_index import refuse_other_file

    if args.output is None and (not isinstance(args.index, str) or is_remote(args.index)):
        return None
    (path,) = check_paths("--output", args.output or args.index)
    if is_remote(path):
        raise ConfigError(f"--output is {path}; write a local file, and copy it there.")
    refuse_other_file(path)
    return path
