"""Say which documents a step of a run held, with their text if asked.

The settings come from the checkpoint. Steps after it are taken to go on as its last one did.
"""

import argparse
import itertools
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tokenlane._support.warn import warn
from tokenlane.checkpoint import NO_EOS, Checkpoint
from tokenlane.cli import _loader_options
from tokenlane.cli._loader_options import count
from tokenlane.cli._output import add_json_option, print_json, print_table, progress_bar
from tokenlane.cli.checkpoint import read_checkpoint
from tokenlane.errors import ConfigError
from tokenlane.source import Source

if TYPE_CHECKING:
    from tokenlane.loader import Loader


def configure(parser: argparse.ArgumentParser) -> None:
    _loader_options.add_source_options(parser)
    add = parser.add_argument
    add("--checkpoint", required=True, metavar="FILE", help="any checkpoint of the run")
    add("--step", required=True, type=count, metavar="N")
    add("--tokenizer", metavar="NAME", help="a Hub name or a tokenizer.json, to show the text")
    add("--rank", type=count, help="with --world-size, one rank's batch (default: the job's)")
    add("--world-size", type=count, default=1)
    add("--global-batch-size", type=_loader_options.batch_size, help="after the checkpoint")
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    decode = _decoder(args.tokenizer) if args.tokenizer else None
    with _reopen(args, read_checkpoint(args.checkpoint)) as loader:
        batch = args.step, args.rank, args.world_size
        pieces = [piece._asdict() for piece in loader.documents(*batch)]
        if decode:
            _add_texts(pieces, memoryview(loader.batch_at(*batch).tokens).tolist(), decode)
    if args.json:
        print_json(pieces)
    else:
        print_table([list(pieces[0]), *([str(it) for it in row.values()] for row in pieces)])
    return 0


def _reopen(args: argparse.Namespace, saved: Checkpoint) -> "Loader":
    from tokenlane.loader import Loader

    if saved.settings.get("packing") == "table":
        raise ConfigError(f"{args.checkpoint}: is a table's checkpoint, and explain is for tokens.")
    if not saved.phases and args.global_batch_size is None:
        raise ConfigError(f"{args.checkpoint}: is of step 0, so give --global-batch-size too.")
    step_size = args.global_batch_size
    if step_size is None:
        step_size = saved.phases[-1].step_size
        if args.step >= saved.step:
            warn(
                f"the checkpoint ends before step {saved.step:,}, so later steps are taken to have "
                f"{step_size} sequences too. If the batch size changed, give --global-batch-size."
            )
    settings: dict[str, Any] = {**saved.settings, **_loader_options.storage_settings(args)}
    with progress_bar("indexing"):
        loader = Loader(
            _sources(args, saved),
            saved.seq_len,
            global_batch_size=step_size,
            world_size=1,
            truncate=settings["packing"] == "rows",
            **settings,
        )
    # Giving a source that the run has dropped, for the sake of earlier steps, is no news.
    logging.getLogger("tokenlane").addHandler(logging.NullHandler())
    loader.resume(saved.to_bytes(), allow_changes=args.step < saved.step)
    return loader


def _sources(args: argparse.Namespace, saved: Checkpoint) -> dict[str, Source]:
    paths, columns = _loader_options.source_paths(args), _loader_options.source_columns(args)
    live = saved.weights.values[0].keys()
    if args.data and len(live) == 1:
        paths = dict.fromkeys(live, args.data)
    needed = saved.sources.keys() if args.step < saved.step else live
    if not needed <= paths.keys() <= saved.sources.keys():
        raise ConfigError(
            f"give --source NAME=DATA for each of the run's sources: {', '.join(needed)}."
        )
    sources = {}
    for name in needed:
        weight: Any = {key: it.get(name, 0) for key, it in saved.weights.points()}
        column = columns.get(name) or args.column or saved.sources[name].column
        eos = saved.sources[name].eos
        sources[name] = Source(
            paths[name],
            weight if saved.settings["repeat"] else None,
            column,
            eos=False if eos == NO_EOS else eos,
            **_loader_options.source_hints(args, name, paths),
        )
    return sources


def _decoder(tokenizer: str) -> Callable[[list[int]], str]:
    from tokenlane.pretokenize._encode.encoder import open_decoder

    return open_decoder(tokenizer)


def _add_texts(
    pieces: list[dict[str, Any]], rows: list[Any], decode: Callable[[list[int]], str]
) -> None:
    by_sequence = itertools.groupby(pieces, lambda piece: piece["sequence"])
    for row, (_, in_row) in zip(rows, by_sequence, strict=False):
        tokens = iter(row)
        for piece in in_row:
            piece["text"] = decode(list(itertools.islice(tokens, piece["end"] - piece["start"])))
