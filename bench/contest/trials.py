"""What is asked of every loader. Each function runs in a fresh process: see `Host.run`."""

import importlib.metadata
import pickle
import time
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from contest import usage
from contest.job import SEQ_LEN, Dataset, Ids, Job
from timing import Timing

_MEMORY_INTERVAL = 0.25


def version(adapter: ModuleType, package: str) -> str:
    if package == "tokenlane":  # It may be run from a checkout, uninstalled.
        return importlib.import_module(package).__version__
    return importlib.metadata.version(package)


def convert(adapter: ModuleType, dataset: Dataset, out: Path) -> float:
    start = time.perf_counter()
    adapter.convert(dataset, out)
    return time.perf_counter() - start


def rate(adapter: ModuleType, job: Job, tokens: float, seconds: float) -> Timing:
    """Read every token of every batch, until so many tokens or seconds have gone by.

    The clock stops from the end of an epoch to the first batch of the next: real epochs are long.
    """
    stream = adapter.Stream(job, None)
    had, wall, cpu = 0, 0.0, 0.0
    while had < tokens and wall < seconds:
        batches, had_before = iter(stream), had
        _first(batches, job).max()
        cpu -= usage.workers_cpu_seconds()
        cpu -= time.process_time()
        start = time.perf_counter() - wall
        for batch in batches:
            batch.max()
            had += batch.size
            wall = time.perf_counter() - start
            if had >= tokens or wall >= seconds:
                break
        cpu += time.process_time()
        cpu += usage.workers_cpu_seconds()
        if had == had_before:
            raise ValueError("an epoch has only one batch; give more data")
    return Timing(had / wall, cpu / had * 1e9)


def walk(adapter: ModuleType, job: Job, steps: list[int]) -> tuple[list[bytes], int]:
    """The state after each of those steps, and the most memory seen on the way."""
    stream = adapter.Stream(job, None)
    states, peak, due = [], 0, 0.0
    for step, batch in enumerate(stream, 1):
        batch.max()
        if step in steps or time.perf_counter() > due:
            peak = max(peak, usage.memory_bytes())
            due = time.perf_counter() + _MEMORY_INTERVAL
        states += [pickle.dumps(stream.state()) for it in steps if it == step]
        if len(states) == len(steps):
            return states, peak
    raise ValueError(f"the epoch ended before step {steps[-1]}")


def first_batch(adapter: ModuleType, job: Job, state: bytes | None) -> float:
    """Seconds from the constructor's call until a batch has been read."""
    saved = state and pickle.loads(state)
    start = time.perf_counter()
    stream = adapter.Stream(job, saved)
    batches = iter(stream)
    _first(batches, job).max()
    return time.perf_counter() - start


def record(
    adapter: ModuleType, job: Job, state: bytes | None, steps: list[int], out: Path
) -> dict[int, bytes]:
    """Write the rest of the epoch's ids to `out`, and give the state after each of those steps."""
    stream = adapter.Stream(job, state and pickle.loads(state))
    states = {}
    with out.open("wb") as file:
        for step, batch in enumerate(stream, 1):
            file.write(np.ascontiguousarray(batch, np.int32).data)
            if step in steps:
                states[step] = pickle.dumps(stream.state())
    return states


def _first(batches: Any, job: Job) -> Ids:
    batch = next(batches, None)
    if batch is None:
        raise ValueError("it gave no batch")
    if batch.shape != (job.batch_size, SEQ_LEN) or batch.itemsize < 4:
        raise ValueError(f"it gave a batch of {batch.dtype} in the shape {batch.shape}")
    return batch
