"""From the index alone: what a run will cost, and how it could cost less."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._config.paths import is_remote
from tokenlane._config.ranks import Ranks
from tokenlane._run.sources import OpenSource
from tokenlane._run.tokens import TokenRun
from tokenlane._support.units import format_bytes
from tokenlane._support.warn import warn

_USUAL_PAGE_BYTES, _OWN_PAGE_BYTES, _HUGE_PAGE_BYTES = 2**20, 2**16, 2**26
_REMOTE_CHUNK_BYTES = 2**22  # One up to this size is fetched whole.
_LARGE_ROW_GROUP = 2**23
_SMALL_ROW_GROUP = 20_000
_HEAVY_REPEATS = 4  # Up to about here, repeated text teaches nearly as much as new text.
_RANKS_PLANNED, _SEQUENCES_PLANNED = 4, 2**21
_AMPLE_BUDGET = 2**50


@dataclass(frozen=True)
class Cost:
    """Estimates for one rank."""

    lanes: int  # Of the whole job.
    memory_bytes: int
    enough_budget: int
    reads_of_a_part: float  # What it reads, over what it would read with that budget.
    job_reads: float  # The bytes that all ranks read in an epoch, over the column's bytes.
    epoch_bytes: int  # That the rank reads in an epoch.


def forecast_cost(run: TokenRun) -> Cost:
    """It plans the first steps of a few ranks, as they will, and adds up their reads."""
    budget, count = run.spec.memory_budget, min(run.world_size, _RANKS_PLANNED)
    ranks = [(2 * it + 1) * run.world_size // (2 * count) for it in range(count)]
    ample = [_plan(run, rank, _AMPLE_BUDGET) for rank in ranks]
    enough = max(found.enough_budget for found, _ in ample)
    real = ample if enough <= budget else [_plan(run, rank, budget) for rank in ranks]
    epoch_bytes, least = (sum(size for _, size in it) / count for it in (real, ample))
    # Sources may share files.
    stored = {
        (file.info.path, it.column): file.stored_bytes
        for it in run.sources.values()
        for file in it.catalog.files
    }
    return Cost(
        lanes=run.lanes,
        memory_bytes=min(max(it.peak_bytes for it, _ in real) + sum(run.kept.values()), budget),
        enough_budget=enough,
        reads_of_a_part=epoch_bytes / least if least else 1,
        job_reads=epoch_bytes * run.world_size / sum(stored.values()),
        epoch_bytes=int(epoch_bytes),
    )


def _plan(run: TokenRun, rank: int, budget: int) -> tuple[_core.Forecast, float]:
    """With the bytes of an epoch, whose later steps are taken to be like the last ones planned."""
    order, steps = run.ahead_of(first := run.first_new_step)
    epoch = len(run.epoch_around(first))
    planned = min(epoch, max(_SEQUENCES_PLANNED // max(run.step_sizes.values), 2))
    packer = run.packer(kept=run.kept)
    share = run.share(steps, Ranks(rank, run.world_size))
    found = _core.forecast(order, packer, share, planned, budget)
    reads, total = found.reads().reshape(-1, 4), 0.0
    reads = reads[np.argsort(reads[:, 1])]
    by_source = np.split(reads, np.searchsorted(reads[:, 1], range(1, len(run.names))))
    for source, blocks, own in zip(run.sources.values(), run.blocks, by_source, strict=True):
        step, _, block, units = own.T
        stored = sum(file.stored_bytes for file in source.catalog.files)
        size, chunk = _bytes_read(run, source, blocks, block, units)
        if source.name in run.kept:
            total += min(chunk[np.unique(block, return_index=True)[1]].sum(), stored)
        else:
            later = (epoch - planned) / (planned - planned // 2)
            total += size.sum() + later * size[step >= first + planned // 2].sum()
    return found, total


def _bytes_read(
    run: TokenRun,
    source: OpenSource,
    blocks: _core.Blocks,
    block: NDArray[np.int64],
    units: NDArray[np.int64],
) -> tuple[NDArray[Any], NDArray[Any]]:
    """For reads of so many units of those blocks, and the bytes of their row groups.

    A read takes whole pages. The index does not list them, so their size goes by the writer.
    """
    files, starts = source.catalog.files, _core.block_starts(blocks)
    unit_bytes = sum(it.stored_bytes for it in files) / blocks.units
    whole = (starts[block + 1] - starts[block]) * unit_bytes
    chunk = whole * max(blocks.blocks / sum(it.row_groups for it in files), 1)
    largest = max(files, key=lambda it: it.tokens)
    page = _OWN_PAGE_BYTES if largest.writer.startswith("tokenlane") else _USUAL_PAGE_BYTES
    page = _HUGE_PAGE_BYTES if source.has_huge_pages else page
    size = whole if blocks.has_bins else units * unit_bytes
    if largest.reader.name == "Parquet":
        is_whole = is_remote(largest.info.path) & (chunk <= _REMOTE_CHUNK_BYTES)
        size = np.where(is_whole, chunk, np.minimum(size + page, chunk))
    return size, chunk


def cost_rows(cost: Cost) -> list[tuple[str, str]]:
    return [
        ("lanes", f"{cost.lanes:,}"),
        ("memory a rank", f"about {format_bytes(cost.memory_bytes)}"),
        ("reads a rank", f"about {format_bytes(cost.epoch_bytes)} an epoch"),
        ("reads of the job", f"about {cost.job_reads:.2f} times the column's bytes"),
    ]


def cost_advice(run: TokenRun, cost: Cost) -> list[str]:
    advice = []
    if cost.reads_of_a_part > 1.1:
        advice.append(
            f"Within memory_budget a rank reads {cost.reads_of_a_part:.1f} times as much as it "
            f"needs to. {math.ceil(cost.enough_budget / 2**20)}MiB avoids that."
        )
    if len(run.catalogs) < len(run.names) and cost.job_reads > 2 * (run.spec.visits or 1):
        advice.append(
            "Sources that choose rows of the same files each read all of them. Files of their own "
            "would be read less."
        )
    if not run.spec.shuffle and run.world_size > run.lanes:
        advice.append(
            "With shuffle=False each step is consecutive rows, so every rank reads all of the "
            "data. A shuffled epoch has the same tokens, and each rank reads only its share."
        )
    return advice


def warn_of_repeats(run: TokenRun, end_step: int) -> None:
    for name, (epochs, _) in run.progress(end_step).items():
        if epochs > _HEAVY_REPEATS:
            warn(
                f"source {name!r} repeats {float(epochs):,.1f} times. Lower its weight, or add "
                "data."
            )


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
                "DuckDB writes pages of up to 100 MB, so the order has fewer lanes and reads more. "
                "Writing with ROW_GROUP_SIZE 2048 avoids that."
            )
    if facts["row_groups"] > 1000 and facts["tokens"] < _SMALL_ROW_GROUP * facts["row_groups"]:
        advice.append("Row groups are small, and each is a request. A million tokens is ideal.")
    if slow := {"gzip", "brotli"}.intersection(facts["codecs"]):
        advice.append(f"{' and '.join(sorted(slow))} is slow to decompress. Snappy is quick.")
    return advice
