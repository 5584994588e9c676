"""Measure the loader on your own data and storage.

Under srun or torchrun each process measures its own rank. Alone, with --world-size, it plays rank
0 of so large a job. The rate counts from the request for the first batch, so it includes the start.
"""

import argparse
import dataclasses
import json
import math
import os
import resource
import socket
import time

from tokenlane import _core
from tokenlane._config.checks import check_optional_int
from tokenlane._config.kinds import count
from tokenlane._config.ranks import find_ranks
from tokenlane.cli._bench_results import Result, print_jobs, print_result, read_job
from tokenlane.cli._loader_options import add_run_options, recipe_of, spec_of
from tokenlane.cli._output import add_json_option, print_json
from tokenlane.errors import ConfigError
from tokenlane.loader import Loader

_SECONDS = 10.0


def seconds(text: str) -> float:
    if not 0 <= float(text) < 1e9:
        raise ValueError(text)
    return float(text)


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)
    add = parser.add_argument
    add("--seconds", type=seconds, help=f"stop after so long (default: {_SECONDS:g})")
    add("--steps", type=count, help="stop after so many batches")
    add("--step-seconds", type=seconds, default=0.0, help="sleep after each batch, as if training")
    add_json_option(parser)
    add(
        "--merge",
        nargs="+",
        metavar="FILE",
        help="measure nothing, and tabulate files that each hold the --json lines of one job",
    )


def run(args: argparse.Namespace) -> int:
    if args.merge:
        return _merge(args)
    result = _measure(args)
    if args.json:
        print(json.dumps(dataclasses.asdict(result)))  # On one line, as ranks share an output.
    else:
        print_result(result)
    return 0


def _merge(args: argparse.Namespace) -> int:
    if args.data or args.named:
        raise ConfigError("--merge only reads results, so leave the data out.")
    jobs = [read_job(path) for path in args.merge]
    if args.json:
        print_json([job.summary() for job in jobs])
    else:
        print_jobs(jobs)
    return 0


def _measure(args: argparse.Namespace) -> Result:
    most_steps = check_optional_int("--steps", args.steps, 1) or math.inf
    most_seconds = args.seconds
    if most_seconds is None:
        most_seconds = math.inf if args.steps else _SECONDS
    recipe, job = recipe_of(args), find_ranks(None, None)
    ranks = {name: recipe.settings.get(name, it) for name, it in job._asdict().items()}
    spec = spec_of(recipe, **ranks)

    start = time.perf_counter()
    with Loader(**vars(spec)) as loader:
        loader._watch.due = math.inf  # Waiting is what it is here for.
        open_seconds, before = time.perf_counter() - start, loader.stats
        started_at, cpu_start = time.time(), time.process_time()
        drain = _Drain(loader, most_steps, most_seconds, args.step_seconds)
        cpu_seconds, after = time.process_time() - cpu_start, loader.stats
        tokens = drain.rows * spec.seq_len - after.padding_tokens
        return Result(
            host=os.environ.get("SLURMD_NODENAME") or socket.gethostname(),
            rank=loader.rank,
            world_size=loader.world_size,
            threads=loader._run.threads,
            simd=_core.SIMD_TARGET,
            dataset_tokens=loader.num_tokens,
            open_seconds=open_seconds,
            started_at=started_at,
            seconds=drain.seconds,
            steps=loader.step,
            tokens=tokens,
            tokens_per_second=tokens / drain.seconds,
            epochs=max(after.epochs.values()),
            first_batch_seconds=drain.first_wait,
            wait_seconds=drain.later_waits,
            longest_wait_seconds=drain.longest_later_wait,
            bytes_read=after.bytes_read - before.bytes_read,
            requests=after.requests - before.requests,
            retries=after.retries - before.retries,
            cpu_seconds=cpu_seconds,
            read_seconds=after.read_seconds,
            decompress_seconds=after.decompress_seconds,
            decode_seconds=after.decode_seconds,
            pack_seconds=after.pack_seconds,
            peak_memory_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        )


class _Drain:
    """Takes batches, one at least, until either limit is reached, and times each wait."""

    def __init__(self, loader: Loader, steps: float, seconds: float, pause: float) -> None:
        self.rows = 0
        self.first_wait = self.later_waits = self.longest_later_wait = 0.0
        start = now = time.perf_counter()
        for taken, batch in enumerate(loader.stream(), 1):
            wait = time.perf_counter() - now
            if taken == 1:
                self.first_wait = wait
            else:
                self.later_waits += wait
                self.longest_later_wait = max(self.longest_later_wait, wait)
            self.rows += batch.tokens.shape[0]
            if pause:
                time.sleep(pause)
            now = time.perf_counter()
            if taken >= steps or now - start >= seconds:
                break
        self.seconds = now - start
