"""Trials for tokenlane alone."""

import itertools
import pickle
import statistics
import time
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from contest import trials
from contest.job import SEQ_LEN, Job
from tokenlane import Loader

PHASES = ("read", "decompress", "decode", "pack")

# World sizes, each with its lanes. With None the loader picks them.
_JOBS = [(1, None), (8, None), (64, None), (256, None), (1024, None)]
_GLOBAL_BATCH_SIZE = 1024
_RANKS_SAMPLED = 4
_MIXING_BATCH_SIZE = 512
_TRAINING_STEP_SECONDS = 300e-6


def leap(adapter: ModuleType, job: Job, steps: list[int]) -> tuple[list[bytes], int]:
    """As `trials.walk`, but memory is watched for twice the first step, and the rest is sought."""
    _, peak = trials.walk(adapter, job, [2 * steps[0]])
    stream, states = adapter.Stream(job, None), []
    for step in steps:
        stream.loader.seek(step)
        states.append(pickle.dumps(stream.state()))
    return states, peak


def phases(adapter: ModuleType, job: Job, tokens: float) -> dict[str, float]:
    """Nanoseconds a token: the threads' in each phase, and the consumer's CPU in taking batches."""
    loader = adapter.Stream(job, None).loader
    steps = max(1, int(tokens) // (job.batch_size * SEQ_LEN))
    start = time.thread_time()
    for batch in itertools.islice(loader.stream(), steps):
        np.from_dlpack(batch.tokens)
    hand_over, stats = time.thread_time() - start, loader.stats
    seconds = {name: getattr(stats, f"{name}_seconds") for name in PHASES}
    seconds["hand-over"] = hand_over
    return {name: it / (steps * job.batch_size * SEQ_LEN) * 1e9 for name, it in seconds.items()}


def ready_next(adapter: ModuleType, job: Job, calls: int) -> dict[str, float]:
    """Microseconds in `next()`, for a consumer that is busy between calls, if it did not wait."""
    loader = adapter.Stream(job, None).loader
    batches, times = loader.stream(), []
    for _ in range(calls):
        waited, busy_until = loader.stats.wait_seconds, time.perf_counter() + _TRAINING_STEP_SECONDS
        while (start := time.perf_counter()) < busy_until:
            pass
        batch = next(batches)
        took = time.perf_counter() - start
        np.from_dlpack(batch.tokens).max()
        del batch
        if loader.stats.wait_seconds == waited:
            times.append(took * 1e6)
    if not times:
        raise ValueError("no batch was ready when asked for")
    median, p99 = np.percentile(times, [50, 99]).tolist()
    return {"median": median, "p99": p99, "ready_share": len(times) / calls}


def reads(adapter: ModuleType, job: Job) -> list[dict[str, Any]]:
    """Bytes that a job reads in an epoch over the files' bytes, from a few ranks' epochs."""
    stored = sum(file.stat().st_size for file in job.folder.iterdir())

    def epoch_bytes(rank: int, world_size: int, lanes: int | None) -> int:
        with Loader(
            job.folder,
            SEQ_LEN,
            global_batch_size=_GLOBAL_BATCH_SIZE,
            column=job.dataset.column,
            rank=rank,
            world_size=world_size,
            lanes=lanes,
            cache_dir=job.cache,
        ) as loader:
            for _ in loader:
                pass
            return loader.stats.bytes_read

    found = []
    for world_size, lanes in _JOBS:
        ranks = range(0, world_size, max(8, world_size // _RANKS_SAMPLED))
        each = statistics.mean(epoch_bytes(rank, world_size, lanes) for rank in ranks)
        found.append(
            {
                "ranks": world_size,
                "lanes": lanes,
                "ranks_run": len(ranks),
                "bytes_a_rank": each,
                "times_the_data": each * world_size / stored,
            }
        )
    return found


def mixing(adapter: ModuleType, folder: Path, shares: list[float], steps: int) -> dict[str, Any]:
    """Steps' distance from the true mix of sources in total variation, on average and at worst."""

    def summary(mixes: Any) -> dict[str, float]:
        distances = np.abs(np.array(mixes) - shares).sum(axis=1) / 2
        return {"mean": float(distances.mean()), "worst": float(distances.max())}

    with Loader(folder, SEQ_LEN, _MIXING_BATCH_SIZE) as loader:
        chosen = np.linspace(0, len(loader) - 1, steps).astype(int).tolist()
        batches = (np.from_dlpack(loader.batch_at(step).tokens).ravel() for step in chosen)
        mixes = [np.bincount(ids, minlength=len(shares)) / len(ids) for ids in batches]
    drawn = np.random.default_rng(0).multinomial(_MIXING_BATCH_SIZE, shares, steps)
    return {
        "tokens": loader.num_tokens,
        "sources": len(shares),
        "batch_size": _MIXING_BATCH_SIZE,
        "steps": steps,
        "tokenlane": summary(mixes),
        "perfect_shuffle": summary(drawn / _MIXING_BATCH_SIZE),
    }
