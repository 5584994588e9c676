"""Show a checkpoint, or merge the ranks' checkpoints into the job's.

Each may be a file of its own, or lie in what torch.save, torch.distributed.checkpoint or the
Trainer of transformers wrote.
"""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from tokenlane._config.schedule import Schedule
from tokenlane._state.timeline import Weights, count_tokens
from tokenlane._support.atomic import written_whole
from tokenlane.checkpoint import NO_EOS, Checkpoint, SourceRecord, merge
from tokenlane.cli._output import add_json_option, print_json, print_table, say
from tokenlane.cli._saved_states import add_key_option, read_checkpoint
from tokenlane.errors import CheckpointError

if TYPE_CHECKING:
    from tokenlane._run.epochs import EpochPlan


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    show = actions.add_parser("show", help="print where a job stands")
    show.add_argument("file", metavar="FILE", help="or a trainer's folder of one step")
    show.set_defaults(action=_show)
    join = actions.add_parser("merge", help="check that the ranks agree, and write the job's")
    join.add_argument("files", nargs="+", metavar="FILE")
    join.add_argument("-o", "--output", metavar="FILE", help="default: print it")
    join.set_defaults(action=_merge)
    for action in (show, join):
        add_key_option(action)
        add_json_option(action)


def run(args: argparse.Namespace) -> int:
    args.action(args)
    return 0


def _show(args: argparse.Namespace) -> None:
    saved = read_checkpoint(args.file, args.key)
    position = {
        "step": saved.step,
        "sequences": saved.sequences,
        "tokens": count_tokens(saved.phases),
    }
    epochs = _epochs_of(saved)
    accounts = epochs.accounts(saved.step, saved.skipped, saved.lost) if epochs else {}
    if args.json:
        by_source = {name: it._asdict() for name, it in accounts.items()}
        print_json(position | {"accounts": by_source} | json.loads(saved.to_bytes()))
        return
    settings = {"seq_len": saved.seq_len, **saved.settings}
    print_table([*position.items(), *((name, str(value)) for name, value in settings.items())])
    say()
    sources = [
        (name, it.column, it.fingerprint.files, it.tokens, it.fingerprint.digest[:12], _own(it))
        for name, it in saved.sources.items()
    ]
    print_table([("source", "column", "files", "tokens", "fingerprint", "its own"), *sources])
    say()
    phases = [(it.sequences, it.step_size, it.seq_len, _shares(it.weights)) for it in saved.phases]
    print_table([("sequences", "step size", "seq_len", "weights"), *phases])
    if epochs:
        say()
        rows = [(name, *it) for name, it in accounts.items()]
        print_table([("tokens of", "trained", "skipped", "excluded", "damaged"), *rows])
        _show_what_is_left_out(saved)
        _show_changes(epochs)
        ended = (name for name, step in epochs.last_steps().items() if step <= saved.step)
        for name in sorted({*saved.spent, *ended}):
            say(f"Source {name} has had its max_epochs.")


def _own(source: SourceRecord) -> str:
    eos = False if source.eos == NO_EOS else source.eos
    settings = {"eos": eos, "max_epochs": source.max_epochs, "selection": source.selection}
    settings |= {"lanes": source.lanes, "block_tokens": source.block_tokens}
    settings["fim"] = str(float(source.fim.rate)) if source.fim else None
    settings["holdout"] = str(float(source.holdout)) if source.holdout else None
    return ", ".join(f"{name} {it!s:.12}" for name, it in settings.items() if it is not None)


def _epochs_of(saved: Checkpoint) -> "EpochPlan | None":
    from tokenlane._run.orders import plan_epochs

    if saved.settings.get("packing") == "table":
        return None
    step_size = saved.phases[-1].step_size if saved.phases else 1
    return plan_epochs(saved, Schedule.of([(0, step_size)]))


def _show_changes(epochs: "EpochPlan") -> None:
    for name, it, since in ((name, it, it.since) for name, it in epochs.slots if it.since):
        parts = [f"Source {name} changed at step {epochs.timeline.step_of(since.sequence):,}"]
        if since.left is not None:
            parts.append(f"with {since.left * it.tokens // it.units:,} tokens left of its epoch")
        if since.repeats:
            parts.append(f"of which {since.repeats:,} are repeats")
        say(", ".join(parts) + ".")


def _show_what_is_left_out(saved: Checkpoint) -> None:
    if saved.lost or saved.exclusions:
        counters = ", ".join(list(saved.lost)[:4]) + ", and more" * (len(saved.lost) > 4)
        say(f"Each rank counts its own excluded and damaged tokens. Here: {counters or 'none'}.")
        say("For the whole job's, merge the checkpoints of all ranks.")
    for it in saved.exclusions:
        names = [
            name
            for name in saved.sources
            if any(it.is_for(name, of.fingerprint) for of in saved.versions_of(name))
        ]
        say(
            f"Excluded from step {it.step:,} on, of {', '.join(names)}: {len(it.documents):,} "
            f"documents, {len(it.row_groups):,} row groups, {len(it.files):,} files."
        )
    for steps in saved.skipped:
        say(f"Skipped: steps {steps.start:,} to {steps.stop - 1:,}.")


def _shares(weights: Weights) -> str:
    return ", ".join(f"{name} {float(share):.4g}" for name, share in weights.items())


def _merge(args: argparse.Namespace) -> None:
    parts = [read_checkpoint(path, args.key).to_bytes() for path in args.files]
    try:
        merged = merge(parts)
    except CheckpointError as error:
        examples = {part: number for number, part in reversed(list(enumerate(parts)))}
        named = [f"Part {it} is {args.files[it]}." for it in sorted(examples.values())[:5]]
        raise CheckpointError(f"{error} {' '.join(named)}") from None
    if args.output is None:
        print(merged.decode())
        return
    try:
        with written_whole(Path(args.output)) as file:
            file.write(merged)
    except OSError as error:
        raise OSError(error.errno, error.strerror, args.output) from None
    step = Checkpoint.from_bytes(merged).step
    if args.json:
        print_json({"output": args.output, "parts": len(args.files), "step": step})
    else:
        say(f"{len(args.files)} checkpoints agree on step {step:,}. Wrote {args.output}.")
