"""Timing contenders in turns, so that only figures of one run are compared."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple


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


def report(what: str, figure: float, goal: float, *, at_most: bool = False) -> None:
    met = figure <= goal if at_most else figure >= goal
    print(f"{what}: {figure:.3g} (goal {goal:g}: {'met' if met else 'MISSED'})", flush=True)
