"""Say which documents a step of a run held, with their text if asked.

Give the run's --recipe, or a --checkpoint, which holds its settings and its changes of course.
With both, the checkpoint tells the steps before it, and the recipe those after.
"""

import argparse
import itertools
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tokenlane._recipe.recipe import Arguments
from tokenlane._support.warn import warn
from tokenlane.checkpoint import NO_EOS, Checkpoint
from tokenlane.cli import _loader_options
from tokenlane.cli._loader_options import count
from tokenlane.cli._output import add_json_option, print_json, print_table, progress_bar, say
from tokenlane.cli._saved_states import add_key_option, read_checkpoint
from tokenlane.errors import CheckpointError, ConfigError
from tokenlane.source import Source

if TYPE_CHECKING:
    from tokenlane.batch import Batch
    from tokenlane.loader import Loader


def configure(parser: argparse.ArgumentParser) -> None:
    _loader_options.add_loader_options(parser, default_sizes=False)
    add = parser.add_argument
    add("--step", required=True, type=count, metavar="N")
    add("--checkpoint", metavar="FILE", help="needed if the settings changed at a resume")
    add_key_option(parser)
    add("--allow-changes", action="store_true", help="the run changed course at the checkpoint")
    add("--tokenizer", metavar="NAME", help="a Hub name or a tokenizer.json, to show the text")
    add("--rank", type=count, help="with --world-size, one rank's batch (default: the job's)")
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    if args.batch_size is not None and args.world_size is None:
        raise ConfigError("batch_size is for each rank, so give the run's --world-size too.")
    decode = _decoder(args.tokenizer) if args.tokenizer else None
    with _open(args) if args.checkpoint is None else _reopen(args) as loader:
        ranks = 1 if args.rank is None or args.world_size is None else args.world_size
        batch = args.step, args.rank, ranks
        pieces = [piece._asdict() for piece in loader.documents(*batch)]
        if decode:
            _add_texts(pieces, loader.batch_at(*batch), decode)
    if args.json:
        print_json(pieces)
    elif not pieces:
        say("The batch is all padding.")
    else:
        print_table([list(pieces[0]), *([str(it) for it in row.values()] for row in pieces)])
    return 0


def _open(args: argparse.Namespace) -> "Loader":
    if args.seq_len is None or not _has_batch_size(args):
        raise ConfigError(
            "give a --checkpoint of the run, or all of its settings, with seq_len and the batch "
            "size, as a --recipe or as flags."
        )
    return _loader_options.open_loader(args)


def _reopen(args: argparse.Namespace) -> "Loader":
    """The checkpoint supplies the settings that were not given, and checks those that were."""
    from tokenlane.loader import Loader

    saved = read_checkpoint(args.checkpoint, args.key)
    if saved.settings.get("packing") == "table":
        raise ConfigError(f"{args.checkpoint}: is a table's checkpoint, and explain is for tokens.")
    settings: Arguments = {**saved.settings, "seq_len": saved.seq_len, "rank": 0, "world_size": 1}
    settings.setdefault("truncate", settings["packing"] == "rows")
    settings["on_damage"] = "pad"
    if not _has_batch_size(args):
        settings["global_batch_size"] = _last_step_size(args, saved)
    settings |= _loader_options.loader_settings(args)
    if args.batch_size is None:  # Then the ranks do not count, and may not suit every step.
        settings |= {"rank": 0, "world_size": 1}
    with progress_bar("indexing"):
        loader = Loader(_sources(args, saved), **settings)
    # Giving a source that the run has dropped, for the sake of earlier steps, is no news.
    logging.getLogger("tokenlane").addHandler(logging.NullHandler())
    try:
        loader.resume(saved.to_bytes(), args.allow_changes or args.step < saved.step)
    except CheckpointError as error:
        advice = str(error).replace("resume with allow_changes=True", "give --allow-changes")
        raise CheckpointError(f"{args.checkpoint}: {advice}") from None
    return loader


def _has_batch_size(args: argparse.Namespace) -> bool:
    return args.batch_size is not None or args.global_batch_size is not None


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


def _sources(args: argparse.Namespace, saved: Checkpoint) -> dict[str, Source]:
    given = _loader_options.source_arguments(args)
    live = saved.weights.values[0].keys()
    if args.data and len(live) == 1:
        given = dict.fromkeys(live, *given.values())
    if args.step >= saved.step and args.recipe.sources:
        return _loader_options.make_sources(args, given)
    needed = saved.sources.keys() if args.step < saved.step else live
    # A recipe may have gained a source since, which has no part in these steps.
    if not needed <= given.keys() <= saved.sources.keys() | args.recipe.sources.keys():
        raise ConfigError(
            f"give --source NAME=DATA for each of the run's sources: {', '.join(needed)}."
        )
    sources, is_mixed = {}, saved.settings["repeat"] and "whole_epochs" not in saved.settings
    for name in needed:
        record = saved.sources[name]
        weight = {key: it.get(name, 0) for key, it in saved.weights.points()}
        sources[name] = {
            "weight": weight if is_mixed else None,
            "max_epochs": record.max_epochs,
            "column": args.column or record.column,
            "eos": False if record.eos == NO_EOS else record.eos,
            **given[name],
        }
    return _loader_options.make_sources(args, sources)


def _decoder(tokenizer: str) -> Callable[[list[int]], str]:
    from tokenlane.pretokenize._encode.encoder import open_decoder

    return open_decoder(tokenizer)


def _add_texts(
    pieces: list[dict[str, Any]], batch: "Batch", decode: Callable[[list[int]], str]
) -> None:
    rows: dict[int, Any] = dict(
        zip(batch.sequence_ids.tolist(), memoryview(batch.tokens).tolist(), strict=True)
    )
    for sequence, in_row in itertools.groupby(pieces, lambda piece: piece["sequence"]):
        tokens = iter(rows[sequence])
        for piece in in_row:
            piece["text"] = decode(list(itertools.islice(tokens, piece["end"] - piece["start"])))
