"""Timing contenders in turns, so that only figures of one run are compared."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

T = TypeVar("T")

ROUNDS = 3


class Timing(NamedTuple):
    tokens_per_second: float
    cpu_ns_a_token: float  # Of all the process's threads.


def timed(work: Callable[[], int]) -> Timing:
    """`work` returns how many tokens it went through."""
    wall, cpu = time.perf_counter(), time.process_time()
    tokens = work()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return Timing(tokens / wall, cpu / tokens * 1e9)


def in_turns(contenders: Mapping[str, Callable[[], int]], rounds: int) -> dict[str, Timing]:
    """Each one's medians."""
    timings = [{name: timed(work) for name, work in contenders.items()} for _ in range(rounds)]
    return {
        name: Timing(*map(statistics.median, zip(*(it[name] for it in timings), strict=True)))
        for name in contenders
    }


def medians(measure: Callable[..., Sequence[float]], *arguments: object) -> list[float]:
    """Of each figure that `measure` gives, over some rounds."""
    rounds = [measure(*arguments) for _ in range(ROUNDS)]
    return [statistics.median(it) for it in zip(*rounds, strict=True)]


def report(what: str, figure: float, goal: float, *, at_most: bool = False) -> None:
    met = figure <= goal if at_most else figure >= goal
    print(f"{what}: {figure:.3g} (goal {goal:g}: {'met' if met else 'MISSED'})", flush=True)


def in_new_process(work: Callable[..., T], *arguments: object) -> T:
    """For figures of memory and of a cold start."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def peak_memory() -> int:
    """This process's, in bytes. getrusage() would count that of the process that started it."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
