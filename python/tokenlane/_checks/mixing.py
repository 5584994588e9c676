"""How well a run will mix, from the index alone."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._run.tokens import TokenRun
from tokenlane._support.warn import warn

_HEAVY_REPEATS = 4  # Up to about here, repeated text teaches nearly as much as new text.
_MOST_REGIONS = 20
_MOST_SAMPLES = 200
_SPANS, _FINE_REGIONS, _MOST_SEQUENCES = (1, 10, 100), 2000, 2**22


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
    regions = _Regions(run)
    steps = sorted({end_step * i // _MOST_SAMPLES for i in range(_MOST_SAMPLES)})
    # The last step of a run or of a whole epoch may be mostly filler.
    steps = [it for it in steps if it + 1 < run.epochs.order_at(it)[1].stop] or [0]
    random = np.random.default_rng(0)
    mixing = Mixing(regions.names, steps, [], [], [])
    for step in steps:
        found = [regions.of(*it) for it in _locate(run, range(step, step + 1))[:, :2].tolist()]
        shares = np.bincount(found, minlength=len(regions.names)) / len(found)
        true_mix = regions.true_mix(step)
        drawn = random.multinomial(len(found), true_mix) / len(found)
        mixing.shares.append(shares.tolist())
        mixing.distances.append(_distance(shares, true_mix))
        mixing.shuffle_distances.append(_distance(drawn, true_mix))
    return mixing


def forecast_spans(run: TokenRun, end_step: int) -> list[SpanMixing]:
    """For each of the spans that the run has room for."""
    # The index does not say where in its block a sequence lies, so no region is smaller than one.
    counts = np.clip(_FINE_REGIONS // len(run.names), 1, [it.blocks for it in run.blocks])
    firsts, units = np.cumsum(counts) - counts, np.array([it.units for it in run.blocks])
    random, spans = np.random.default_rng(0), []
    for length in _SPANS:
        most = min(_MOST_SEQUENCES // (length * max(run.step_sizes.values)), 16)
        starts = {max(end_step - length, 0) * i // most for i in range(most)}
        ours, perfect = [], []
        for steps in (range(it, it + length) for it in sorted(starts)):
            if steps.stop > end_step or steps.stop >= run.epochs.order_at(steps.start)[1].stop:
                continue
            source, _, unit = _locate(run, steps).T
            found = firsts[source] + (unit / units[source] * counts[source]).astype(np.int64)
            phases = [run.timeline.phase_at(it) for it in steps]
            weights = [sum(it.step_size * float(it.weights[n]) for it in phases) for n in run.names]
            true_mix = np.repeat(weights / counts / sum(weights), counts)
            ours.append(_distance(np.bincount(found, minlength=counts.sum()), true_mix))
            perfect.append(_distance(random.multinomial(len(found), true_mix), true_mix))
        if ours:
            spans.append(SpanMixing(length, int(counts.sum()), fmean(ours), fmean(perfect)))
    return spans


def _locate(run: TokenRun, steps: range) -> NDArray[np.int64]:
    """A row for each sequence: its source, its block and about its unit."""
    sequences = _core.Range(*map(run.timeline.first_sequence, (steps.start, steps.stop)))
    return _core.locate(run.epochs.order_at(steps.start)[0], sequences).reshape(-1, 3)


def _distance(found: NDArray[Any], true_mix: NDArray[np.float64]) -> float:
    return float(np.abs(found / found.sum() - true_mix).sum() / 2)


class _Regions:
    """Storage cut into a few runs of files, so that a step can hold some of each."""

    def __init__(self, run: TokenRun) -> None:
        self._run = run
        self.names: list[str] = []
        self._sizes: list[tuple[str, float]] = []  # Each region's source, and its share of that.
        self._firsts: list[tuple[int, int]] = []  # Each source's first region, and files in one.
        most = max(1, _MOST_REGIONS // len(run.names))
        for name, source in run.sources.items():
            files = source.files
            size = math.ceil(len(files) / most)
            self._firsts.append((len(self.names), size))
            total = sum(map(self._weight_of, files))
            for first in range(0, len(files), size):
                group = files[first : first + size]
                more = f" and {len(group) - 1} more" if len(group) > 1 else ""
                self.names.append(f"{name}: {group[0].info.path.rpartition('/')[2]}{more}")
                self._sizes.append((name, sum(map(self._weight_of, group)) / total))

    def of(self, source: int, block: int) -> int:
        first, size = self._firsts[source]
        return first + self._run.blocks[source].file_of(block) // size

    def true_mix(self, step: int) -> NDArray[np.float64]:
        weights = self._run.timeline.phase_at(step).weights
        mix = np.array([float(weights[name]) * share for name, share in self._sizes])
        return mix / float(mix.sum())

    def _weight_of(self, file: _core.IndexedFile) -> int:
        return file.documents if self._run.spec.packing == "rows" else file.tokens
