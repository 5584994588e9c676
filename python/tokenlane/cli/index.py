"""Make the passes over a run's data ahead: selections, best-fit bins and seek tables.

The result goes into the cache, or with --output into a file for the loader's index=. If it is
killed, run it again: what it has done is kept.

With --checkpoint it prepares a change of course from there: it lists the files anew, and works out
the rest of each changed source's epoch.
"""

import argparse
import os
from pathlib import Path

from tokenlane._catalog.passes import Indexing, Unfinished
from tokenlane._catalog.run_index import refuse_other_file
from tokenlane._config import kinds
from tokenlane._config.paths import check_paths, is_remote
from tokenlane._config.ranks import choose_part, find_ranks
from tokenlane._run.sources import open_corpus
from tokenlane._run.tokens import open_run
from tokenlane._run.vocabularies import refuse_two_vocabularies
from tokenlane._support.units import format_bytes
from tokenlane.cli._loader_options import add_run_options, recipe_of, spec_of
from tokenlane.cli._output import add_json_option, print_json, progress_bar, say
from tokenlane.cli._resuming import add_checkpoint_options, as_saved, read_saved, resumed
from tokenlane.errors import ConfigError
from tokenlane.source import LONE_NAME


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="default: the recipe's index, else into the cache")
    add("--part", type=kinds.part, metavar="I/N", help="this task's share (default: the array's)")
    add_checkpoint_options(parser, "that the run will go on from, with these settings")
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    recipe, part = recipe_of(args), choose_part(args.part)
    if saved := args.checkpoint and read_saved(args):
        recipe = as_saved(args, recipe, saved, is_past=False)
    index = recipe.settings.get("index")
    local_index = index if isinstance(index, str) and not is_remote(index) else None
    output = (given := args.output or local_index) and _check_output(given)
    # An index that is there already may know files that are lost, so it is the starting point.
    spec = spec_of(recipe, index=None if local_index and not os.path.exists(local_index) else index)
    try:
        with progress_bar("indexing") as progress:
            indexing, after = Indexing(part, progress, lists_anew=bool(saved)), None
            if saved:
                new = open_run(spec, find_ranks(spec.rank, spec.world_size), indexing)
                after = resumed(args, new, saved, is_allowed=True, choice=args.partly_read)
            corpus = after.corpus if after else open_corpus(spec, indexing)
            documents = [it.count_documents() for it in corpus.sources.values()]
    except Unfinished:
        if args.json:
            print_json({"finished": False, "part": part.number, "parts": part.parts})
        else:
            say(f"Part {part.number} of {part.parts} is done. Once all are, run it without --part.")
        return 0
    if not saved and spec.order != 1:  # A loader that is given the index lists no folder.
        refuse_two_vocabularies(it.catalog for it in corpus.sources.values())
    if output:
        (after.save_index if after else corpus.catalogs.save)(Path(output))
    for change in after.changes if after and not args.json else ():
        say(f"Change: {change}.")

    written = []
    for (name, source), count in zip(corpus.sources.items(), documents, strict=True):
        source.data(corpus.layout, spec.seq_len)  # Which refuses a selection of nothing.
        path, files = output or str(source.catalog.cache.path), len(source.catalog.files)
        if not output and not source.catalog.cache.save(source.catalog.index):
            raise ConfigError(f"{path}: cannot be written. Give --output or --cache-dir.")
        written.append({"index": path, "files": files, "documents": count, "tokens": source.tokens})
        left_out = source.selections.left_out(source.selection)
        if left_out is not None:
            written[-1]["left_out"] = left_out
        if not args.json:
            say(
                f"{name}: " * (len(documents) > 1)
                + f"Indexed {files:,} files with {source.tokens:,} tokens into {path} "
                + f"({format_bytes(os.path.getsize(path))})."
                + ("" if left_out is None else f" without= matches {left_out:,} rows.")
            )
    if args.json:
        print_json(written[0] if list(corpus.sources) == [LONE_NAME] else written)
    return 0


def _check_output(given: str) -> str:
    (path,) = check_paths("--output", given)
    if is_remote(path):
        raise ConfigError(f"--output is {path}; write a local file, and copy it there.")
    refuse_other_file(path)
    return path
