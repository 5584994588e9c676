"""Say which documents a step of a run held, with their text if asked.

Give the run's --recipe, or a --checkpoint, which holds its settings and its changes of course.
With both, the checkpoint tells the steps before it, and the recipe those after.
"""

import argparse
import dataclasses
import itertools
import logging
from collections.abc import Callable
from typing import Any

from tokenlane import _core
from tokenlane._checks.watch import Watch
from tokenlane._config.kinds import count
from tokenlane._run.tokens import TokenRun
from tokenlane._spec.loader import LoaderSpec
from tokenlane._spec.recipe import Arguments, Recipe, overridden
from tokenlane._support.warn import warn
from tokenlane.checkpoint import NO_EOS, Checkpoint
from tokenlane.cli._loader_options import add_run_options, open_checked, recipe_of, spec_of
from tokenlane.cli._output import add_json_option, print_json, print_table, say
from tokenlane.cli._saved_states import add_key_option, read_checkpoint
from tokenlane.errors import CheckpointError, ConfigError
from tokenlane.pretokenize._encode.encoder import open_decoder

_BATCH_SIZES = {"batch_size", "global_batch_size"}


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)
    add = parser.add_argument
    add("--step", required=True, type=count, metavar="N", help="the job's, or with --rank a rank's")
    add("--checkpoint", metavar="FILE", help="needed if the settings changed at a resume")
    add_key_option(parser)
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
    opened = _open(recipe) if args.checkpoint is None else _reopen(args, recipe)
    ranks = 1 if rank is None or world_size is None else world_size
    traced = opened.batch_at(args.step, rank, ranks, trace=True)
    Watch().see_damage(opened, traced)
    pieces = [piece._asdict() for piece in opened.documents(traced)]
    if decode:
        _add_texts(pieces, traced, decode)
    if args.json:
        print_json(pieces)
    elif not pieces:
        say("The batch is all padding.")
    else:
        print_table([list(pieces[0]), *([str(it) for it in row.values()] for row in pieces)])
    return 0


def _open(recipe: Recipe) -> TokenRun:
    if "seq_len" not in recipe.settings or _BATCH_SIZES.isdisjoint(recipe.settings):
        raise ConfigError(
            "give a --checkpoint of the run, or all of its settings, with seq_len and the batch "
            "size, as a --recipe or as flags."
        )
    return open_checked(spec_of(recipe))


def _reopen(args: argparse.Namespace, recipe: Recipe) -> TokenRun:
    """The checkpoint supplies the settings that were not given, and checks those that were."""
    saved = read_checkpoint(args.checkpoint, args.key)
    if saved.settings.get("packing") == "table":
        raise ConfigError(f"{args.checkpoint}: is a table's checkpoint, and explain is for tokens.")
    settings: Arguments = {
        key: it for key, it in saved.settings.items() if key in LoaderSpec.settings
    }
    settings |= {"seq_len": saved.seq_len, "on_damage": "pad"}
    settings |= {"lanes": "auto"} if "join_row_groups" in saved.settings else {}  # Its bins.
    settings["order"] = saved.order
    settings.setdefault("truncate", settings["packing"] == "rows")
    if _BATCH_SIZES.isdisjoint(recipe.settings):
        settings["global_batch_size"] = _last_step_size(args, saved)
    settings = overridden(settings, recipe.settings)
    if "batch_size" not in settings:  # Then the ranks do not count, and may not suit every step.
        settings["world_size"] = 1
    whole = dataclasses.replace(recipe, sources=_sources(args, recipe, saved), settings=settings)
    # Giving a source that the run has dropped, for the sake of earlier steps, is no news.
    logging.getLogger("tokenlane").addHandler(logging.NullHandler())
    try:
        allow_changes = args.allow_changes or args.step < saved.step
        opened = open_checked(spec_of(whole))
        return opened.resumed(saved, allow_changes=allow_changes, partly_read="rest")
    except CheckpointError as error:
        advice = str(error).replace("resume with allow_changes=True", "give --allow-changes")
        raise CheckpointError(f"{args.checkpoint}: {advice}") from None


def _last_step_size(args: argparse.Namespace, saved: Checkpoint) -> int:
    remedy = "give the run's --recipe or --global-batch-size"
    if not saved.phases:
        raise ConfigError(f"{args.checkpoint}: is of step 0, so {remedy} too.")
    step_size = saved.phases[-1].step_size
    if args.step >= saved.step:
        warn(
            f"the checkpoint ends before step {saved.step:,}, so later steps are taken to have "
            f"{step_size} sequences too. If the batch size changed, {remedy}."
        )
    return step_size


def _sources(args: argparse.Namespace, recipe: Recipe, saved: Checkpoint) -> dict[str, Arguments]:
    given, live = recipe.sources, saved.weights.values[0].keys()
    if args.data and len(live) == 1:
        given = dict.fromkeys(live, *given.values())
    if args.step >= saved.step and recipe.path:
        return given
    needed = saved.sources.keys() if args.step < saved.step else live
    # A recipe may have gained a source since, which has no part in these steps.
    if not needed <= given.keys() or not (recipe.path or given.keys() <= saved.sources.keys()):
        raise ConfigError(
            f"give --source NAME=DATA for each of the run's sources: {', '.join(needed)}."
        )
    sources, is_whole = {}, "whole_epochs" in saved.settings and "epoch_of" not in saved.settings
    is_mixed = saved.settings["repeat"] and not is_whole
    for name in needed:
        record = saved.sources[name]
        weight = {key: it.get(name, 0) for key, it in saved.weights.points()}
        sources[name] = {
            "weight": weight if is_mixed else None,
            "max_epochs": record.max_epochs,
            "column": vars(args).get("column") or record.column,
            "eos": False if record.eos == NO_EOS else record.eos,
            **given[name],
        }
    return sources


def _add_texts(
    pieces: list[dict[str, Any]], packed: _core.TokenBatch, decode: Callable[[list[int]], str]
) -> None:
    rows: dict[int, Any] = dict(
        zip(packed.sequences.tolist(), memoryview(packed.tokens).tolist(), strict=True)
    )
    for sequence, in_row in itertools.groupby(pieces, lambda piece: piece["sequence"]):
        tokens = iter(rows[sequence])
        for piece in in_row:
            piece["text"] = decode(list(itertools.islice(tokens, piece["end"] - piece["start"])))
