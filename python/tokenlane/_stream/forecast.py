"""What a run will cost and how well it will mix, from the index alone."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._stream.token_run import TokenRun

_MOST_REGIONS = 20
_MOST_SAMPLES = 200


@dataclass(frozen=True)
class Cost:
    """Estimates for one rank."""

    lanes: int
    memory_bytes: int
    enough_budget: int  # With which no part is read again.
    reads_of_a_part: float
    job_reads: float  # The bytes that all ranks read in an epoch, over the column's bytes.
    epoch_bytes: int  # That the rank reads in an epoch of each source.


@dataclass(frozen=True)
class Mixing:
    """How far some steps are from the true mix of regions, in total variation."""

    regions: list[str]  # Each is a source, or a run of one source's files.
    steps: list[int]
    shares: list[list[float]]  # Of each region in each of those steps.
    distances: list[float]
    shuffle_distances: list[float]  # Of as many sequences drawn independently.


def forecast_cost(run: TokenRun) -> Cost:
    settings, (order, steps) = run.settings, run.course.order_at(0)
    found = _core.forecast(
        order,
        run.packer(settings.seq_len),
        run.share(steps, settings.rank, settings.world_size),
        run.units_in_sequence(settings.seq_len),
        settings.memory_budget,
    )
    stored = [sum(file.stored_bytes for file in it.catalog.files) for it in run.sources.values()]
    # A lane reads past both ends of its stretch, and comes back to the part that it began in.
    reads = [
        again * (1 + 1.5 * settings.lanes_used / blocks.blocks)
        for again, blocks in zip(found.part_reads, run.blocks, strict=True)
    ]
    epoch_bytes = int(np.dot(stored, reads) * found.lanes / settings.lanes_used)
    return Cost(
        lanes=found.lanes,
        memory_bytes=min(found.part_bytes, settings.memory_budget),
        enough_budget=found.enough_budget,
        reads_of_a_part=float(np.average(found.part_reads, weights=stored)),
        job_reads=epoch_bytes * settings.world_size / sum(stored),
        epoch_bytes=epoch_bytes,
    )


def forecast_mixing(run: TokenRun, end_step: int) -> Mixing:
    regions = _Regions(run)
    steps = sorted({end_step * i // _MOST_SAMPLES for i in range(_MOST_SAMPLES)})
    # The last step of a run or of a whole epoch may be mostly filler.
    steps = [it for it in steps if it + 1 < run.course.order_at(it)[1].stop] or [0]
    random = np.random.default_rng(0)
    mixing = Mixing(regions.names, steps, [], [], [])
    for step in steps:
        span = _core.Range(*map(run.timeline.first_sequence, (step, step + 1)))
        located = _core.locate(run.course.order_at(step)[0], [span])
        found = [regions.of(*block) for block in located]
        shares = np.bincount(found, minlength=len(regions.names)) / len(found)
        true_mix = regions.true_mix(step)
        drawn = random.multinomial(len(found), true_mix) / len(found)
        mixing.shares.append(shares.tolist())
        mixing.distances.append(float(np.abs(shares - true_mix).sum() / 2))
        mixing.shuffle_distances.append(float(np.abs(drawn - true_mix).sum() / 2))
    return mixing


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
        return file.documents if self._run.settings.packing == "rows" else file.tokens
