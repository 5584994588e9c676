"""Say which documents a step of a run held, with their text if asked.

Give the run's --recipe, or a --checkpoint, which holds its settings and its changes of course.
With both, the checkpoint tells the steps before it, and the recipe those after.
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np

from tokenlane import _core
from tokenlane._checks.watch import Watch
from tokenlane._config.kinds import count
from tokenlane._run.tokens import TokenRun
from tokenlane._spec.recipe import Recipe
from tokenlane._state.omissions import Exclusion
from tokenlane._support.warn import warn
from tokenlane.cli._loader_options import add_run_options, open_checked, recipe_of, spec_of
from tokenlane.cli._output import add_json_option, print_json, print_table, say
from tokenlane.cli._resuming import (
    BATCH_SIZES,
    add_checkpoint_options,
    as_saved,
    read_saved,
    resumed,
)
from tokenlane.errors import ConfigError, StorageError
from tokenlane.pretokenize._encode.encoder import open_decoder
from tokenlane.provenance import Piece


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)
    add = parser.add_argument
    add("--step", required=True, type=count, metavar="N", help="the job's, or with --rank a rank's")
    add_checkpoint_options(parser, "needed if the settings changed at a resume")
    add("--allow-changes", action="store_true", help="the run changed course at the checkpoint")
    add("--tokenizer", metavar="NAME", help="a Hub name or a tokenizer.json, to show the text")
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    recipe = recipe_of(args)
    rank, world_size = recipe.settings.pop("rank", None), recipe.settings.get("world_size")
    if "batch_size" in recipe.settings and world_size is None:
        raise ConfigError("batch_size is for each rank, so give the run's --world-size too.")
    if rank and world_size is None:
        raise ConfigError(f"--rank is {rank}, so give the run's --world-size too.")
    decode = open_decoder(args.tokenizer) if args.tokenizer else None
    opened = _open(recipe, args.step) if args.checkpoint is None else _reopen(args, recipe)
    ranks = 1 if rank is None or world_size is None else world_size
    opened = opened.as_of(args.step)
    traced, lost = _traced(opened, args.step, rank, ranks)
    Watch().see_damage(opened, traced)
    pieces = [piece._asdict() for piece in opened.documents(traced)]
    if decode:
        _add_texts(pieces, traced, decode)
    if args.json:
        print_json(pieces + lost)
        return 0
    if pieces:
        print_table([list(pieces[0]), *([str(it) for it in row.values()] for row in pieces)])
    for it in lost:
        say(
            "It held {tokens:,} tokens of {file}, row group {row_group}, which is lost.".format(
                **it
            )
        )
    if not (pieces or lost):
        say("The batch is all padding.")
    return 0


def _open(recipe: Recipe, step: int) -> TokenRun:
    if "seq_len" not in recipe.settings or BATCH_SIZES.isdisjoint(recipe.settings):
        raise ConfigError(
            "give a --checkpoint of the run, or all of its settings, with seq_len and the batch "
            "size, as a --recipe or as flags."
        )
    run = open_checked(spec := spec_of(recipe))
    has_weights = any(it.weight for it in spec.source.values())
    may_differ = len(run.names) > 1 or step + 1 >= run.first_step_of(1)
    if may_differ and spec.whole_epochs is None and spec.repeat and not has_weights:
        warn("if a trainer counted this run's epochs, give --whole-epochs or a --checkpoint.")
    return run


def _reopen(args: argparse.Namespace, recipe: Recipe) -> TokenRun:
    saved = read_saved(args)
    is_past = args.step < saved.step
    if not is_past and BATCH_SIZES.isdisjoint(recipe.settings) and saved.phases:
        warn(
            f"the checkpoint ends before step {saved.step:,}, so later steps are taken to have "
            f"{saved.phases[-1].step_size} sequences too. If the batch size changed, give the "
            "run's --recipe or --global-batch-size."
        )
    recipe = as_saved(args, recipe, saved, is_past=is_past)
    if (
        "batch_size" not in recipe.settings
    ):  # Then the ranks do not count, and may not suit every step.
        recipe.settings["world_size"] = 1
    opened = open_checked(spec_of(recipe, on_damage="pad"))
    choice = args.partly_read or "rest"
    return resumed(args, opened, saved, is_allowed=args.allow_changes or is_past, choice=choice)


def _traced(
    run: TokenRun, step: int, rank: int | None, ranks: int
) -> tuple[_core.TokenBatch, list[dict[str, Any]]]:
    """The batch, and what it had of files that can no longer be read."""
    gone: set[str] = set()
    while True:
        try:
            traced = run.batch_at(step, rank, ranks, trace=True)
            break
        except StorageError as error:
            lost = [
                Exclusion(step, data.catalog.fingerprint.digest, frozenset([it.file]), source=name)
                for name, data in zip(run.names, run.data, strict=True)
                for it, path in zip(data.entries, data.paths, strict=True)
                if path not in gone and str(error).startswith(f"{path}: ")
            ]
            if not lost:
                raise
            gone |= {
                it for data in run.data for it in data.paths if str(error).startswith(f"{it}: ")
            }
            run = run.omitting(run.omissions.excluding(lost))
    return traced, [
        dict.fromkeys(Piece._fields)
        | {"source": run.names[source], "file": path, "row_group": group, "tokens": tokens}
        for source, file, group, tokens, _ in traced.losses()
        if (path := run.data[source].paths[file]) in gone
    ]


def _add_texts(
    pieces: list[dict[str, Any]], packed: _core.TokenBatch, decode: Callable[[list[int]], str]
) -> None:
    tokens, edges = np.ravel(packed.tokens), packed.boundaries
    for piece, number in zip(pieces, np.flatnonzero(packed.origins[:, 0] >= 0), strict=True):
        piece["text"] = decode(tokens[edges[number] : edges[number + 1]].tolist())
