"""Reporting what given settings cost, for `inspect` and `plan`."""

import math
from dataclasses import replace

from tokenlane._config.auto import sized_for
from tokenlane._stream.forecast import Cost
from tokenlane._stream.token_run import TokenRun
from tokenlane._support.units import format_bytes


def cost_rows(cost: Cost) -> list[tuple[str, str]]:
    return [
        ("memory a rank", f"about {format_bytes(cost.memory_bytes)}, for {cost.lanes} lanes"),
        ("reads a rank", f"up to about {format_bytes(cost.epoch_bytes)} an epoch"),
        ("reads of the job", f"up to about {cost.job_reads:.2f} times the column's bytes"),
    ]


def cost_advice(run: TokenRun, cost: Cost) -> list[str]:
    settings, advice = run.settings, []
    if cost.reads_of_a_part > 1.1:
        advice.append(
            f"Within memory_budget each part is read {cost.reads_of_a_part:.1f} times. "
            f"{math.ceil(cost.enough_budget / 2**20)}MiB, or fewer lanes, avoids that."
        )
    sharing = cost.lanes * settings.world_size / settings.lanes_used
    if sharing > 1.5:
        advice.append(
            f"About {sharing:.1f} ranks read each lane. That falls to 1 if the world size divides "
            "lanes, and lanes divides the global batch size."
        )
    if settings.is_auto:
        return advice + _held_down(run)
    blocks = sum(it.blocks for it in run.blocks)
    if blocks < settings.lanes_used and len(run.kept) < len(run.names):
        advice.append(
            f"The data has {blocks:,} blocks for {settings.lanes_used} lanes, so several lanes "
            "decode the same pages. Fewer lanes read less."
        )
    better = sized_for(settings, [it.stored_tokens for it in run.sources.values()]).lanes_used
    if better > settings.lanes_used:
        advice.append(
            f'For a new run give lanes="auto". It reads from {better:,} places at once, not '
            f"{settings.lanes_used:,}, which mixes data that is stored by topic much better. "
            "It takes more memory and reads; --lanes auto shows how much."
        )
    return advice + _held_down(run)


def _held_down(run: TokenRun) -> list[str]:
    """Names a source that is too small for the lanes that the others could have."""
    if len(run.sources) < 2:
        return []
    sizes = {name: it.stored_tokens for name, it in run.sources.items()}
    least, others = min(sizes, key=sizes.__getitem__), sorted(sizes.values())[1:]
    lanes = sized_for(run.settings, list(sizes.values())).lanes_used
    possible = sized_for(replace(run.settings, block_tokens=None), [others[0], *others])
    if possible.lanes_used < 4 * lanes:
        return []
    return [
        f'Source {least!r} is so small that lanes="auto" picks {lanes:,}, not '
        f"{possible.lanes_used:,}. If the others are stored by topic, give that number with "
        f"block_tokens={possible.block_tokens}, or make it part of a larger source. "
        "More lanes cut its documents more often, and repeat it less evenly."
    ]
