"""Forecast a run: each source's epochs and share of the targets, the cost, and the mixing.

With --checkpoint it forecasts a change of course from there instead, and reads a few batches.
"""

import argparse
import dataclasses
import functools
import os
from typing import get_args

from tokenlane._checks.change import Outlook, forecast_change
from tokenlane._checks.files import doubts_of_files
from tokenlane._checks.forecast import cost_advice, cost_rows, forecast_cost, warn_of_repeats
from tokenlane._checks.mixing import Mixing, forecast_mixing, forecast_neighbours, forecast_spans
from tokenlane._checks.targets import targets_in_epoch
from tokenlane._config.checks import check_int
from tokenlane._config.paths import is_remote
from tokenlane._run.tokens import TokenRun
from tokenlane._spec.loader import PartlyRead
from tokenlane._state.timeline import count_tokens
from tokenlane._support.extras import require
from tokenlane._support.units import parse_tokens
from tokenlane.cli._loader_options import add_run_options, open_checked, recipe_of, spec_of
from tokenlane.cli._output import add_json_option, add_legend, drawing, print_json, print_table, say
from tokenlane.cli._resuming import add_checkpoint_options, as_saved, read_saved, resumed
from tokenlane.errors import CheckpointError


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)
    parser.add_argument("--tokens", metavar="N", help="such as 100B (default: an epoch)")
    parser.add_argument("--plot", metavar="FILE", help="draw the mixing, as PNG, SVG or PDF")
    add_checkpoint_options(parser, "that the run would go on from, with these settings")
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    if args.checkpoint:
        return _plan_change(args)
    planned = open_checked(spec_of(recipe_of(args)))
    planned.check_sources()
    steps, last_steps = _end_of(planned, args.tokens), planned.epochs.last_steps()
    progress = planned.progress(steps).items()
    targets = {name: int(it * targets_in_epoch(planned, name)) for name, (it, _) in progress}
    sources = {
        name: {"tokens": int(it * size), "epochs": float(it), "targets": targets[name]}
        | {"share_of_targets": targets[name] / max(sum(targets.values()), 1)}
        for name, (it, size) in progress
    }
    cost, mixing = forecast_cost(planned), forecast_mixing(planned, steps)
    warn_of_repeats(planned, steps)
    if args.plot:
        _plot(mixing, args.plot)
    advice, spans = cost_advice(planned, cost), forecast_spans(planned, steps)
    advice += doubts_of_files(planned)
    neighbours = forecast_neighbours(planned)
    if args.json:
        for name, step in last_steps.items():
            sources[name]["runs_out_at_step"] = step
        print_json(
            {"steps": steps, "sources": sources, "cost": dataclasses.asdict(cost)}
            | {"mixing": dataclasses.asdict(mixing), "advice": advice}
            | {"mixing_over_steps": list(map(dataclasses.asdict, spans))}
            | {"neighbours": list(map(dataclasses.asdict, neighbours))}
        )
        return 0
    rows = [
        (name, it["tokens"], f"{it['epochs']:,.2f}", it["targets"], f"{it['share_of_targets']:.1%}")
        for name, it in sources.items()
    ]
    print_table([("source", "tokens", "epochs", "targets", "share of targets"), *rows])
    for name, step in sorted(last_steps.items(), key=lambda it: it[1]):
        dealt = count_tokens(planned.timeline.before(step))
        say(f"{name} runs out at step {step:,}, after {dealt:,} tokens of the run.")
    if planned.runs_out:
        say(f"No source is left at step {planned.end_step:,}, so the run ends there.")
    say()
    print_table([("steps", steps), *cost_rows(cost)])
    if neighbours:
        say()
        say("Share of a row's 8 nearest rows in storage that come close to it (lower is better):")
        shares = [(it.steps, f"{it.share:.2f}", f"{it.shuffle_share:.2f}") for it in neighbours]
        print_table([("within steps", "this order", "a perfect shuffle"), *shares], indent="  ")
    if spans:
        say()
        say(f"Distance from the true mix of {spans[0].regions:,} runs of storage (0 is best):")
        means = [(it.steps, f"{it.distance:.3f}", f"{it.shuffle_distance:.3f}") for it in spans]
        print_table([("over steps", "this order", "a perfect shuffle"), *means], indent="  ")
    for line in advice:
        say(f"Advice: {line}")
    return 0


def _end_of(planned: TokenRun, tokens: str | None) -> int:
    """The step at which it has had so many more tokens, or else at which its epoch ends."""
    first, timeline = planned.first_new_step, planned.timeline
    if tokens is None:
        return min(planned.epoch_around(first).stop, planned.end_step)
    count = check_int("--tokens", parse_tokens("--tokens", tokens), 1)
    sequences = timeline.first_sequence(first) - (-count // planned.spec.seq_len)
    return min(timeline.step_from(sequences), planned.end_step)


def _plan_change(args: argparse.Namespace) -> int:
    """Where `partly_read` must be chosen and is not, it has both choices."""
    saved = read_saved(args)
    recipe = as_saved(args, recipe_of(args), saved, is_past=False)
    index = recipe.settings.get("index")
    is_to_come = isinstance(index, str) and not is_remote(index) and not os.path.exists(index)
    new = open_checked(spec_of(recipe, index=None if is_to_come else index), lists_anew=True)
    go_on = functools.partial(resumed, args, new, saved, is_allowed=True)
    try:
        runs = {args.partly_read: go_on(choice=args.partly_read)}
    except CheckpointError:
        runs = {choice: go_on(choice=choice) for choice in get_args(PartlyRead)}
    plans = []
    for choice, planned in runs.items():
        planned.check_sources()
        end, cost = _end_of(planned, args.tokens), forecast_cost(planned)
        sources = {name: vars(it) for name, it in forecast_change(planned, end).items()}
        warn_of_repeats(planned, end)
        plans.append({"partly_read": choice, "changes": planned.changes, "steps": end - saved.step})
        plans[-1] |= {"sources": sources, "cost": dataclasses.asdict(cost)}
        if args.json:
            continue
        say(
            f"From step {saved.step:,} to {end:,}"
            + (f', with partly_read="{choice}":' if choice else ":")
        )
        for change in planned.changes or ["nothing changes"]:
            say(f"  {change}")
        heads = [it.name.replace("_", " ") for it in dataclasses.fields(Outlook)]
        rows = [(name, *map(_cell, it.values())) for name, it in sources.items()]
        print_table([("source", *heads), *rows])
        print_table(cost_rows(cost))
        say()
    if args.json:
        print_json(plans if len(plans) > 1 else plans[0])
    return 0


def _cell(value: float | None) -> int | str:
    return value if isinstance(value, int) else "" if value is None else f"{value:,.2f}"


def _plot(mixing: Mixing, path: str) -> None:
    colors = require("matplotlib", extra="plot", conda="matplotlib-base").colormaps["tab20"].colors
    with drawing(path, height=7) as figure:
        above, below = figure.subplots(2, sharex=True, height_ratios=(2, 1))
        areas = above.stackplot(mixing.steps, *zip(*mixing.shares, strict=True), colors=colors)
        above.set(ylabel="share of a step", ylim=(0, 1))
        above.margins(x=0)
        add_legend(figure, areas[:20], mixing.regions[:20])
        below.plot(mixing.steps, mixing.shuffle_distances, color="gray", label="a perfect shuffle")
        below.plot(mixing.steps, mixing.distances, label="this order")
        below.set(xlabel="step", ylabel="distance from the true mix", ylim=(0, None))
        below.legend()
