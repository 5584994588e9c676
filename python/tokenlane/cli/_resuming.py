"""A run as it goes on from a --checkpoint, for the commands that take one."""

import argparse
import dataclasses
import logging
from typing import get_args

from tokenlane._run.tokens import TokenRun
from tokenlane._spec.loader import LoaderSpec, PartlyRead
from tokenlane._spec.recipe import Arguments, Recipe, overridden
from tokenlane.checkpoint import NO_EOS, Checkpoint
from tokenlane.cli._saved_states import add_key_option, read_checkpoint
from tokenlane.errors import CheckpointError, ConfigError

BATCH_SIZES = {"batch_size", "global_batch_size"}


def add_checkpoint_options(
    parser: argparse.ArgumentParser, meaning: str, *, resumes: bool = True
) -> None:
    parser.add_argument("--checkpoint", metavar="FILE", required=not resumes, help=meaning)
    add_key_option(parser)
    if resumes:
        parser.add_argument("--partly-read", choices=get_args(PartlyRead), help="as for a resume")


def read_saved(args: argparse.Namespace) -> Checkpoint:
    saved = read_checkpoint(args.checkpoint, args.key)
    if saved.settings.get("packing") == "table":
        raise ConfigError(f"{args.checkpoint}: is a table's checkpoint, and this is for tokens.")
    return saved


def as_saved(
    args: argparse.Namespace, recipe: Recipe, saved: Checkpoint, *, is_past: bool
) -> Recipe:
    """The checkpoint supplies what was not given. For later steps, a file is taken as it is."""
    settings: Arguments = {"seq_len": saved.seq_len, "order": saved.order}
    if is_past or not recipe.path:
        settings |= {key: it for key, it in saved.settings.items() if key in LoaderSpec.settings}
        settings |= {"lanes": "auto"} if "join_row_groups" in saved.settings else {}  # Its bins.
        if (packing := recipe.settings.get("packing", settings["packing"])) != "best_fit":
            settings |= {"truncate": packing == "rows", "max_documents": None}
    if BATCH_SIZES.isdisjoint(recipe.settings):
        if not saved.phases:
            raise ConfigError(
                f"{args.checkpoint}: is of step 0, so give the run's --recipe or "
                "--global-batch-size too."
            )
        settings["global_batch_size"] = saved.phases[-1].step_size
    settings = overridden(settings, recipe.settings)
    sources = _sources(args, recipe, saved, is_past=is_past)
    return dataclasses.replace(recipe, sources=sources, settings=settings)


def resumed(
    args: argparse.Namespace,
    run: TokenRun,
    saved: Checkpoint,
    *,
    is_allowed: bool,
    choice: str | None,
) -> TokenRun:
    logging.getLogger("tokenlane").addHandler(logging.NullHandler())  # No run changes here.
    try:
        return run.resumed(saved, allow_changes=is_allowed, partly_read=choice)
    except CheckpointError as error:
        advice = str(error).replace("resume with allow_changes=True", "give --allow-changes")
        advice = advice.replace("partly_read=", "--partly-read=")
        raise CheckpointError(f"{args.checkpoint}: {advice}") from None


def _sources(
    args: argparse.Namespace, recipe: Recipe, saved: Checkpoint, *, is_past: bool
) -> dict[str, Arguments]:
    given, live = recipe.sources, saved.weights.values[0].keys()
    if args.data and len(live) == 1:
        given = dict.fromkeys(live, *given.values())
    if not is_past and (recipe.path or any("weight" in it for it in given.values())):
        return given
    needed = live | (saved.sources.keys() & given.keys()) if is_past else live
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
            "fim": record.fim and record.fim.arguments,
            **given[name],
        }
    return sources
