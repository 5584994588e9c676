"""What a run will cost, from the index alone."""

from dataclasses import dataclass

import numpy as np

from tokenlane import _core
from tokenlane._stream.token_run import TokenRun

_USUAL_PAGE_BYTES = 2**20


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
    settings, (order, steps) = run.settings, run.course.order_at(0)
    found = _core.forecast(
        order,
        run.packer(settings.seq_len, kept=run.kept),
        run.share(steps, settings.rank, settings.world_size),
        run.units_in_sequence(settings.seq_len),
        settings.memory_budget,
    )
    stored = [sum(file.stored_bytes for file in it.catalog.files) for it in run.sources.values()]
    own_share = found.lanes / settings.lanes_used
    reads, again = [], []
    for name, blocks, times in zip(run.names, run.blocks, found.part_reads, strict=True):
        # A lane reads past both ends of its stretch, and comes back to the part that it began in.
        parts = blocks.blocks + 1.5 * settings.lanes_used
        in_parts = times * own_share * parts / blocks.blocks
        again.append(1 if name in run.kept else times)
        reads.append(1 if name in run.kept else in_parts * _with_shared_pages(run, name, blocks))
    epoch_bytes = int(np.dot(stored, reads))
    return Cost(
        lanes=found.lanes,
        memory_bytes=min(found.part_bytes + sum(run.kept.values()), settings.memory_budget),
        enough_budget=found.enough_budget,
        reads_of_a_part=float(np.average(again, weights=stored)),
        job_reads=epoch_bytes * settings.world_size / sum(stored),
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
