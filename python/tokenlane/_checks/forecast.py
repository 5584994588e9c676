"""From the index alone: what a run will cost, how it could cost less, and how well it will mix."""

import math
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._run.sources import auto_layout
from tokenlane._run.tokens import TokenRun
from tokenlane._support.units import format_bytes
from tokenlane._support.warn import warn

_USUAL_PAGE_BYTES = 2**20
_LARGE_ROW_GROUP = 2**23
_SMALL_ROW_GROUP = 20_000
_HEAVY_REPEATS = 4  # Up to about here, repeated text teaches nearly as much as new text.
_MOST_REGIONS = 20
_MOST_SAMPLES = 200
_SPANS, _FINE_REGIONS, _MOST_SEQUENCES = (1, 10, 100), 2000, 2**22


@dataclass(frozen=True)
class Cost:
    """Estimates for one rank."""

    lanes: int
    memory_bytes: int
    enough_budget: int  # With which no part is read again.
    reads_of_a_part: float
    job_reads: float  # The bytes that all ranks read in an epoch, over the column's bytes.
    epoch_bytes: int  # That the rank reads in an epoch of each source.


def forecast_cost(run: TokenRun) -> Cost:
    spec, (order, steps) = run.spec, run.epochs.order_at(0)
    found = _core.forecast(
        order,
        run.packer(spec.seq_len, kept=run.kept),
        run.share(steps, run.ranks),
        run.epochs.units_in_sequence(spec.seq_len),
        spec.memory_budget,
    )
    stored = [sum(file.stored_bytes for file in it.catalog.files) for it in run.sources.values()]
    own_share = found.lanes / run.lanes
    reads, again = [], []
    for name, blocks, times in zip(run.names, run.blocks, found.part_reads, strict=True):
        # A lane reads past both ends of its stretch, and comes back to the part that it began in.
        parts = blocks.blocks + 1.5 * run.lanes
        in_parts = times * own_share * parts / blocks.blocks
        again.append(1 if name in run.kept else times)
        reads.append(1 if name in run.kept else in_parts * _with_shared_pages(run, name, blocks))
    epoch_bytes = int(np.dot(stored, reads))
    return Cost(
        lanes=found.lanes,
        memory_bytes=min(found.part_bytes + sum(run.kept.values()), spec.memory_budget),
        enough_budget=found.enough_budget,
        reads_of_a_part=float(np.average(again, weights=stored)),
        job_reads=epoch_bytes * run.world_size / sum(stored),
        epoch_bytes=epoch_bytes,
    )


def _with_shared_pages(run: TokenRun, name: str, blocks: _core.Blocks) -> float:
    """What is read for a block, over its own bytes. The index has no pages, so this is a guess."""
    files = [it for it in run.sources[name].catalog.files if it.reader.name == "Parquet"]
    foreign = [it for it in files if not it.writer.startswith("tokenlane")]
    row_groups, size = sum(it.row_groups for it in files), sum(it.stored_bytes for it in foreign)
    if not size or blocks.blocks <= row_groups:
        return 1
    return min(
        1 + _USUAL_PAGE_BYTES * (blocks.blocks - row_groups) / size, blocks.blocks / row_groups
    )


def cost_rows(cost: Cost) -> list[tuple[str, str]]:
    return [
        ("memory a rank", f"about {format_bytes(cost.memory_bytes)}, for {cost.lanes} lanes"),
        ("reads a rank", f"up to about {format_bytes(cost.epoch_bytes)} an epoch"),
        ("reads of the job", f"up to about {cost.job_reads:.2f} times the column's bytes"),
    ]


def cost_advice(run: TokenRun, cost: Cost) -> list[str]:
    advice = []
    if cost.reads_of_a_part > 1.1:
        advice.append(
            f"Within memory_budget each part is read {cost.reads_of_a_part:.1f} times. "
            f"{math.ceil(cost.enough_budget / 2**20)}MiB, or fewer lanes, avoids that."
        )
    sharing = cost.lanes * run.world_size / run.lanes
    if sharing > 1.5:
        advice.append(
            f"About {sharing:.1f} ranks read each lane. That falls to 1 if the world size divides "
            "lanes, and lanes divides the global batch size."
        )
    if run.spec.lanes == "auto":
        return advice + _held_down(run)
    blocks = sum(it.blocks for it in run.blocks)
    if blocks < run.lanes and len(run.kept) < len(run.names):
        advice.append(
            f"The data has {blocks:,} blocks for {run.lanes} lanes, so several lanes "
            "decode the same pages. Fewer lanes read less."
        )
    better = auto_layout(run.spec, [it.stored_tokens for it in run.sources.values()]).lanes
    if better > run.lanes:
        advice.append(
            f'For a new run give lanes="auto". It reads from {better:,} places at once, not '
            f"{run.lanes:,}, which mixes data that is stored by topic much better. "
            "It takes more memory and reads; --lanes auto shows how much."
        )
    return advice + _held_down(run)


def _held_down(run: TokenRun) -> list[str]:
    """Names a source that is too small for the lanes that the others could have."""
    if len(run.sources) < 2:
        return []
    sizes = {name: it.stored_tokens for name, it in run.sources.items()}
    least, others = min(sizes, key=sizes.__getitem__), sorted(sizes.values())[1:]
    lanes = auto_layout(run.spec, list(sizes.values())).lanes
    possible = auto_layout(replace(run.spec, block_tokens=None), [others[0], *others])
    if possible.lanes < 4 * lanes:
        return []
    return [
        f'Source {least!r} is so small that lanes="auto" picks {lanes:,}, not '
        f"{possible.lanes:,}. If the others are stored by topic, give that number with "
        f"block_tokens={possible.block_tokens}, or make it part of a larger source. "
        "More lanes cut its documents more often, and repeat it less evenly."
    ]


def layout_advice(facts: dict[str, Any]) -> list[str]:
    """From what `inspect` has found of a source's files."""
    advice = []
    if facts["files_without_boundaries"]:
        advice.append(
            "A file that stores no boundaries is one document. --ends-with or --starts-with names "
            "the id that parts its documents."
        )
    if "Parquet" not in facts["formats"]:
        return advice
    if facts["largest_row_group"] > _LARGE_ROW_GROUP:
        advice.append(
            "Row groups are large. `tokenlane index` maps their pages ahead, for a quicker start."
        )
        if any(writer.startswith("DuckDB") for writer in facts["writers"]):
            advice.append(
                "DuckDB writes pages of up to 100 MB, each of which is decoded many times. "
                "Writing with ROW_GROUP_SIZE 2048 avoids that."
            )
    if facts["row_groups"] > 1000 and facts["tokens"] < _SMALL_ROW_GROUP * facts["row_groups"]:
        advice.append("Row groups are small, and each is a request. A million tokens is ideal.")
    if slow := {"gzip", "brotli"}.intersection(facts["codecs"]):
        advice.append(f"{' and '.join(sorted(slow))} is slow to decompress. Snappy is quick.")
    return advice


@dataclass(frozen=True)
class Mixing:
    """How far some steps are from the true mix of regions, in total variation."""

    regions: list[str]  # Each is a source, or a run of one source's files.
    steps: list[int]
    shares: list[list[float]]  # Of each region in each of those steps.
    distances: list[float]
    shuffle_distances: list[float]  # Of as many sequences drawn independently.


@dataclass(frozen=True)
class SpanMixing:
    """The same for steps in a row, on average, and with regions as short as a topic may be."""

    steps: int
    regions: int  # Each source has equal ones.
    distance: float
    shuffle_distance: float


def warn_of_repeats(run: TokenRun, end_step: int) -> None:
    for name, (epochs, _) in run.progress(end_step).items():
        if epochs > _HEAVY_REPEATS:
            warn(
                f"source {name!r} repeats {float(epochs):,.1f} times. Lower its weight, or add "
                "data."
            )


def forecast_mixing(run: TokenRun, end_step: int) -> Mixing:
    """Its regions are a few runs of files, so that a step can hold some of each."""
    names, shares, sizes = [], [], []
    for name, source in run.sources.items():
        files = source.files
        size = math.ceil(len(files) / max(1, _MOST_REGIONS // len(run.names)))
        firsts = range(0, len(files), size)
        for group in (files[it : it + size] for it in firsts):
            more = f" and {len(group) - 1} more" if len(group) > 1 else ""
            names.append(f"{name}: {group[0].info.path.rpartition('/')[2]}{more}")
        weights = [it.documents if run.spec.packing == "rows" else it.tokens for it in files]
        shares.append(np.add.reduceat(weights, firsts) / sum(weights))
        sizes.append(size)

    steps = sorted({end_step * i // _MOST_SAMPLES for i in range(_MOST_SAMPLES)})
    # The last step of a run or of a whole epoch may be mostly filler.
    steps = [it for it in steps if it + 1 < run.epochs.order_at(it)[1].stop] or [0]
    random, samples = np.random.default_rng(0), []
    for one_step in (range(it, it + 1) for it in steps):
        owner, block, _ = _locate(run, one_step)
        pairs = zip(owner.tolist(), block.tolist(), strict=True)
        region = [run.blocks[it].file_of(number) // sizes[it] for it, number in pairs]
        samples.append(_compare(run, one_step, shares, owner, region, random))
    return Mixing(names, steps, *map(list, zip(*samples, strict=True)))


def forecast_spans(run: TokenRun, end_step: int) -> list[SpanMixing]:
    """For each of the spans that the run has room for."""
    # The index does not say where in its block a sequence lies, so no region is smaller than one.
    counts = np.clip(_FINE_REGIONS // len(run.names), 1, [it.blocks for it in run.blocks])
    shares = [np.full(it, 1 / it) for it in counts]
    units = np.array([it.units for it in run.blocks])
    random, spans = np.random.default_rng(0), []
    for length in _SPANS:
        most = min(_MOST_SEQUENCES // (length * max(run.step_sizes.values)), 16)
        starts = {max(end_step - length, 0) * i // most for i in range(most)}
        samples = []
        for steps in (range(it, it + length) for it in sorted(starts)):
            if steps.stop <= end_step and steps.stop < run.epochs.order_at(steps.start)[1].stop:
                source, _, unit = _locate(run, steps)
                region = (unit / units[source] * counts[source]).astype(np.int64)
                samples.append(_compare(run, steps, shares, source, region, random))
        if samples:
            _, ours, perfect = zip(*samples, strict=True)
            spans.append(SpanMixing(length, int(counts.sum()), fmean(ours), fmean(perfect)))
    return spans


def _locate(run: TokenRun, steps: range) -> NDArray[np.int64]:
    """Three rows: each sequence's source, its block and about its unit."""
    sequences = _core.Range(*map(run.timeline.first_sequence, (steps.start, steps.stop)))
    return _core.locate(run.epochs.order_at(steps.start)[0], sequences).reshape(-1, 3).T


def _compare(
    run: TokenRun,
    steps: range,
    shares: list[NDArray[np.float64]],
    source: NDArray[np.int64],
    region: list[int] | NDArray[np.int64],
    random: np.random.Generator,
) -> tuple[list[float], float, float]:
    """Each region's share of those steps, their distance from the true mix, and a shuffle's.

    Args:
        shares: For each source, its regions' shares of it.
        source, region: Of each sequence. Each source counts its regions from 0.
    """
    phases = [run.timeline.phase_at(it) for it in steps]
    weights = [sum(it.step_size * float(it.weights[n]) for it in phases) for n in run.names]
    true_mix = np.concatenate([it * of for it, of in zip(weights, shares, strict=True)])
    true_mix /= true_mix.sum()
    firsts = np.cumsum([0, *map(len, shares)], dtype=np.int64)
    found = np.bincount(firsts[source] + region, minlength=len(true_mix)) / len(source)
    drawn = random.multinomial(len(source), true_mix) / len(source)
    ours, perfect = (float(np.abs(it - true_mix).sum() / 2) for it in (found, drawn))
    return found.tolist(), ours, perfect
