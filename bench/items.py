"""What a `Dataset`'s items cost: the training thread's time, and the rate against a `Loader`'s."""

import argparse
import collections
import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

import corpora
import tokenlane
import tokenlane.torch
from timing import in_turns

FORMATS = ("plain", "transformers", "shifted", "megatron")
SHAPES = ((4, 4096), (32, 2048), (64, 8192))
RATE_GOAL, MICROSECONDS_GOAL = 0.8, 60


def take(batches: Iterator[Any], steps: int, tokens_in_one: int) -> int:
    collections.deque(itertools.islice(batches, steps), maxlen=1)
    return steps * tokens_in_one


def compute(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def microseconds_when_ready(items: Iterator[Any], train: Callable[[float], None]) -> float:
    """The median, with freeing the item before. A core that has slept wakes with cold caches."""
    times = []
    for _ in range(100):
        train(0.01)
        start = time.perf_counter()
        _item = next(items)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=2**28, help="in each round")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    folder = corpora.linked(corpora.web())
    corpora.warm(folder)

    print(f"{'':24} {'Mtokens/s':>10} {'of Loader':>10} {'µs an item':>11} {'after a sleep':>14}")
    for rows, seq_len in SHAPES:
        loaders: dict[str, Any] = {"Loader": tokenlane.Loader(folder, seq_len, rows)}
        loaders |= {it: tokenlane.torch.Dataset(folder, seq_len, rows, format=it) for it in FORMATS}
        streams = {name: it.stream() for name, it in loaders.items()}
        size = rows * seq_len
        works = {
            name: functools.partial(take, it, options.tokens // size, size)
            for name, it in streams.items()
        }
        in_turns(works, 1)  # Each lane opens its first block.
        rates = {name: it.tokens_per_second for name, it in in_turns(works, options.rounds).items()}
        for name, rate in rates.items():
            busy, idle = (
                microseconds_when_ready(streams[name], it) for it in (compute, time.sleep)
            )
            print(
                f"{f'{rows} x {seq_len}':10} {name:13} {rate / 1e6:10.0f} "
                f"{rate / rates['Loader']:10.2f} {busy:11.0f} {idle:14.0f}",
                flush=True,
            )
            loaders[name].close()
    print(f"The goals are {RATE_GOAL} of the Loader's rate, and {MICROSECONDS_GOAL} µs.")


if __name__ == "__main__":
    main()
