"""Forecast a run from the index alone: each source's epochs, the cost, and the mixing."""

import argparse
import dataclasses
from typing import TYPE_CHECKING

from tokenlane._config.checks import check_int
from tokenlane._state.timeline import count_tokens
from tokenlane._support.extras import require
from tokenlane._support.warn import warn
from tokenlane.cli._loader_options import add_loader_options, open_loader, tokens
from tokenlane.cli._output import add_json_option, print_json, print_table, say
from tokenlane.cli._plot import add_legend, drawing

if TYPE_CHECKING:
    from tokenlane._stream.mixing import Mixing

_HEAVY_REPEATS = 4  # Up to about here, repeated text teaches nearly as much as new text.


def configure(parser: argparse.ArgumentParser) -> None:
    add_loader_options(parser)
    parser.add_argument(
        "--tokens", type=tokens, metavar="N", help="such as 100B (default: an epoch)"
    )
    parser.add_argument("--plot", metavar="FILE", help="draw the mixing, as PNG, SVG or PDF")
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    from tokenlane._stream.forecast import forecast_cost
    from tokenlane._stream.mixing import forecast_mixing, forecast_spans
    from tokenlane.cli._cost import cost_advice, cost_rows

    loader = open_loader(args)
    planned, steps = loader._run, len(loader)
    if args.tokens is not None:
        steps = planned.timeline.step_from(
            -(-check_int("--tokens", args.tokens, 1) // args.seq_len)
        )
    steps, last_steps = min(steps, planned.end_step), planned.course.last_steps()
    loader.seek(steps)
    stats, cost, mixing = loader.stats, forecast_cost(planned), forecast_mixing(planned, steps)
    for name, epochs in stats.epochs.items():
        if epochs > _HEAVY_REPEATS:
            warn(f"source {name!r} repeats {epochs:,.1f} times. Lower its weight, or add data.")
    if args.plot:
        _plot(mixing, args.plot)
    advice, spans = cost_advice(planned, cost), forecast_spans(planned, steps)
    if args.json:
        sources = {
            it: {"tokens": stats.tokens[it], "epochs": stats.epochs[it]}
            | ({"runs_out_at_step": last_steps[it]} if it in last_steps else {})
            for it in stats.tokens
        }
        print_json(
            {"steps": steps, "sources": sources, "cost": dataclasses.asdict(cost)}
            | {"mixing": dataclasses.asdict(mixing), "advice": advice}
            | {"mixing_over_steps": list(map(dataclasses.asdict, spans))}
        )
        return 0
    rows = [(name, stats.tokens[name], f"{it:,.2f}") for name, it in stats.epochs.items()]
    print_table([("source", "tokens", "epochs"), *rows])
    for name, step in sorted(last_steps.items(), key=lambda it: it[1]):
        dealt = count_tokens(planned.timeline.before(step))
        say(f"{name} runs out at step {step:,}, after {dealt:,} tokens of the run.")
    if planned.course.runs_out:
        say(f"No source is left at step {planned.end_step:,}, so the run ends there.")
    say()
    sizes = [("lanes", planned.lanes), ("block tokens", planned.settings.block_tokens_used)]
    print_table([("steps", steps), *sizes, *cost_rows(cost)])
    if spans:
        say()
        say(f"Distance from the true mix of {spans[0].regions:,} runs of storage (0 is best):")
        means = [(it.steps, f"{it.distance:.3f}", f"{it.shuffle_distance:.3f}") for it in spans]
        print_table([("over steps", "this order", "a perfect shuffle"), *means], indent="  ")
    for line in advice:
        say(f"Advice: {line}")
    return 0


def _plot(mixing: "Mixing", path: str) -> None:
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
