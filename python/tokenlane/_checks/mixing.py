"""From the index alone: how well a run will mix its data, beside a perfect shuffle."""

import math
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._run.tokens import TokenRun

_MOST_REGIONS = 20
_MOST_SAMPLES = 200
_SPANS, _FINE_REGIONS, _MOST_SEQUENCES = (1, 10, 100), 2000, 2**22
_WINDOWS, _ROWS_SAMPLED, _NEIGHBOURS = (100, 1000), 2000, 4  # On each side.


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


@dataclass(frozen=True)
class Neighbours:
    """The share of a row's 8 nearest rows in storage that come within so many steps of it.

    Rows that lie together are alike, so of all these measures this follows the loss best.
    """

    steps: int
    share: float
    shuffle_share: float


def forecast_neighbours(run: TokenRun) -> list[Neighbours]:
    """For rows of the sources' first epochs. Nothing for an order that cannot tell."""
    order, _ = run.epochs.order_at(0)
    length, random = run.epochs.units_in_sequence(run.spec.seq_len), np.random.default_rng(0)
    gaps, spans = np.empty(0), np.empty(0)
    for number, (name, blocks) in enumerate(zip(run.names, run.blocks, strict=True)):
        count = round(_ROWS_SAMPLED * run.timeline.phase_at(0).weights[name])
        if isinstance(order, _core.Order2) and count and blocks.units // length > _NEIGHBOURS:
            firsts = random.integers(blocks.units // length - _NEIGHBOURS, size=(count, 1))
            rows = (firsts + np.arange(_NEIGHBOURS + 1)).ravel().tolist()
            when = order.sequences_of(number, rows).reshape(count, -1)
            own = np.abs(when[:, 1:] - when[:, :1])[(when >= 0).all(axis=1)].ravel()
            gaps, spans = np.append(gaps, own), np.append(spans, np.full(len(own), when.max() + 1))
    found = []
    for steps in _WINDOWS if len(gaps) else ():
        window = steps * run.timeline.phase_at(0).step_size
        perfect = 1 - (1 - np.minimum(window / spans, 1)) ** 2
        found.append(Neighbours(steps, float((gaps < window).mean()), float(perfect.mean())))
    return found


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
        samples.append(_compare(shares, owner, region, random))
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
                samples.append(_compare(shares, source, region, random))
        if samples:
            _, ours, perfect = zip(*samples, strict=True)
            spans.append(SpanMixing(length, int(counts.sum()), fmean(ours), fmean(perfect)))
    return spans


def _locate(run: TokenRun, steps: range) -> NDArray[np.int64]:
    """Three rows: each sequence's source, its block and about its unit."""
    sequences = _core.Range(*map(run.timeline.first_sequence, (steps.start, steps.stop)))
    return _core.locate(run.epochs.order_at(steps.start)[0], sequences).reshape(-1, 3).T


def _compare(
    shares: list[NDArray[np.float64]],
    source: NDArray[np.int64],
    region: list[int] | NDArray[np.int64],
    random: np.random.Generator,
) -> tuple[list[float], float, float]:
    """Each region's share of some sequences, their distance from the true mix, and a shuffle's.

    Both take the sources' shares as they came.

    Args:
        shares: For each source, its regions' shares of it.
        source, region: Of each sequence. Each source counts its regions from 0.
    """
    weights = np.bincount(source, minlength=len(shares))
    true_mix = np.concatenate([it * of for it, of in zip(weights, shares, strict=True)])
    true_mix /= true_mix.sum()
    firsts = np.cumsum([0, *map(len, shares)], dtype=np.int64)
    found = np.bincount(firsts[source] + region, minlength=len(true_mix)) / len(source)
    drawn = np.concatenate(list(map(random.multinomial, weights, shares))) / len(source)
    ours, perfect = (float(np.abs(it - true_mix).sum() / 2) for it in (found, drawn))
    return found.tolist(), ours, perfect
