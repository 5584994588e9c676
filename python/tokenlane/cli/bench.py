"""Measure the loader on your own data and storage.

Under srun or torchrun each process measures its own rank. Alone, with --world-size, it plays rank
0 of so large a job. The rate counts from the request for the first batch, so it includes the start.
"""

import argparse
import json
import math
import os
import resource
import socket
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Self

from tokenlane import _core
from tokenlane._config.checks import check_optional_int
from tokenlane._config.kinds import count
from tokenlane._config.ranks import find_ranks
from tokenlane._support.units import format_bytes
from tokenlane.cli._loader_options import add_run_options, recipe_of, spec_of
from tokenlane.cli._output import add_json_option, print_json, print_table, say
from tokenlane.errors import ConfigError, DataError
from tokenlane.loader import Loader

_SECONDS = 10.0
_LEAST_OVERLAP = 0.8
# What a result takes from the loader's `Stats`.
_OF_STORAGE = ("bytes_read", "requests", "retries")
_OF_THREADS = ("read_seconds", "decompress_seconds", "decode_seconds", "pack_seconds")


@dataclass(frozen=True)
class Result:
    """One rank's. The fields are the keys of `--json`; docs/clusters.md explains them."""

    host: str
    rank: int
    world_size: int
    threads: int
    simd: str
    dataset_tokens: int
    open_seconds: float
    started_at: float
    seconds: float
    steps: int
    tokens: int
    tokens_per_second: float
    epochs: float
    first_batch_seconds: float
    wait_seconds: float
    longest_wait_seconds: float
    bytes_read: int
    requests: int
    retries: int
    cpu_seconds: float
    read_seconds: float
    decompress_seconds: float
    decode_seconds: float
    pack_seconds: float
    peak_memory_bytes: int


@dataclass(frozen=True)
class Job:
    """The results of all its ranks. The fields are the keys of `--merge --json`."""

    nodes: int
    world_size: int
    tokens_per_second: float
    # What a trainer can count on, since each step waits for every rank.
    lockstep_tokens_per_second: float
    bytes_per_second: float
    overlap: float  # The share of the longest run during which all the ranks were running.
    ranks: list[Result]  # In order.

    @classmethod
    def of(cls, ranks: list[Result]) -> Self:
        rates = [it.tokens_per_second for it in ranks]
        start = max(it.started_at for it in ranks)
        end = min(it.started_at + it.seconds for it in ranks)
        return cls(
            nodes=len({it.host for it in ranks}),
            world_size=len(ranks),
            tokens_per_second=sum(rates),
            lockstep_tokens_per_second=min(rates) * len(ranks),
            bytes_per_second=sum(it.bytes_read / it.seconds for it in ranks),
            overlap=min(max((end - start) / max(it.seconds for it in ranks), 0.0), 1.0),
            ranks=ranks,
        )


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
        if args.data or args.named:
            raise ConfigError("--merge only reads results, so leave the data out.")
        jobs = [_read_job(path) for path in args.merge]
        if args.json:
            print_json(list(map(asdict, jobs)))
        else:
            _print_jobs(jobs)
    elif args.json:
        print(json.dumps(asdict(_measure(args))))  # On one line, as ranks share an output.
    else:
        _print_result(_measure(args))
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
            cpu_seconds=cpu_seconds,
            peak_memory_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
            **{it: getattr(after, it) - getattr(before, it) for it in _OF_STORAGE},
            **{it: getattr(after, it) for it in _OF_THREADS},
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


def _read_job(path: str) -> Job:
    """From a file with a line for each rank, in any order."""
    lines = Path(path).read_text("utf-8-sig", errors="replace").splitlines()
    ranks = [_parse(it, f"{path}, line {n}") for n, it in enumerate(lines, 1) if it.strip()]
    if not ranks:
        raise DataError(f"{path} is empty. See the job's log for why no rank finished.")
    counts = Counter(it.rank for it in ranks)
    if len({(it.world_size, it.dataset_tokens) for it in ranks}) > 1 or len(counts) < len(ranks):
        raise DataError(f"{path} holds the results of several jobs. Give each a file of its own.")
    size = ranks[0].world_size
    if len(ranks) < size:
        first = next(rank for rank in range(size) if rank not in counts)
        raise DataError(
            f"{path} lacks {size - len(ranks)} of {size} ranks, the first being rank {first}. "
            "See the job's log for why."
        )
    return Job.of(sorted(ranks, key=lambda it: it.rank))


def _parse(line: str, where: str) -> Result:
    try:
        found = json.loads(line)
        result = Result(**{it.name: it.type(found[it.name]) for it in fields(Result)})  # type: ignore[operator]
        if result.seconds > 0 and 0 <= result.rank < result.world_size:
            return result
    except (ValueError, TypeError, KeyError, OverflowError):
        pass
    raise DataError(
        f"{where}: it is no result of `tokenlane bench --json`. Keep the job's standard error and "
        "other output out of this file."
    )


def _print_result(it: Result) -> None:
    share = f"{it.tokens:,} tokens in {it.steps:,} steps and {it.seconds:.1f} s"
    reads = f"{format_bytes(it.bytes_read)} in {it.requests:,} requests, {it.retries:,} retries"
    work = (
        f"{it.read_seconds:.2f} s reading, {it.decompress_seconds:.2f} s decompressing, "
        f"{it.decode_seconds:.2f} s decoding, {it.pack_seconds:.2f} s packing"
    )
    say(f"Rank {it.rank} of {it.world_size}, on {it.host}")
    rows = [
        ("rate", f"{_millions(it.tokens_per_second)} million tokens/s ({share})"),
        ("start", f"{it.open_seconds:.2f} s to open, {it.first_batch_seconds:.2f} s to a batch"),
        ("later waits", f"{it.wait_seconds:.2f} s, the longest {it.longest_wait_seconds:.3f} s"),
        ("storage", f"{format_bytes(it.bytes_read / it.seconds)}/s ({reads})"),
        ("CPU", f"{it.cpu_seconds / it.seconds:.2f} cores ({it.threads} threads, {it.simd})"),
        ("threads' time", work),
        ("peak memory", format_bytes(it.peak_memory_bytes)),
    ]
    print_table(rows, indent="  ")
    _say_notes([it])


def _print_jobs(jobs: Sequence[Job]) -> None:
    """A row for each rank of one job, or for each of several jobs."""
    head = ("Mtokens/s", "read/s", "first batch", "longest wait", "retries", "peak memory")
    if len(jobs) == 1:
        job = jobs[0]
        slowest = min(job.ranks, key=lambda it: it.tokens_per_second)
        rows = [(it.rank, it.host, *_cells(Job.of([it]))) for it in job.ranks]
        print_table([("rank", "host", *head), *rows, ("all", "", *_cells(job))])
        say(
            f"At the pace of its slowest rank, {slowest.rank}, the job gets "
            f"{_millions(job.lockstep_tokens_per_second)} million tokens/s."
        )
    else:
        rows = [
            (it.nodes, it.world_size, *_cells(it), _millions(it.lockstep_tokens_per_second))
            for it in jobs
        ]
        print_table([("nodes", "ranks", *head, "Mtokens/s in lockstep"), *rows])
    _say_notes([it for job in jobs for it in job.ranks])
    for job in jobs:
        if job.overlap < _LEAST_OVERLAP:
            say(
                f"The {job.world_size} ranks were all running for only {job.overlap:.0%} of the "
                "time, which flatters the storage. Raise --seconds."
            )


def _cells(job: Job) -> tuple[object, ...]:
    return (
        _millions(job.tokens_per_second),
        format_bytes(job.bytes_per_second),
        f"{max(it.first_batch_seconds for it in job.ranks):.2f} s",
        f"{max(it.longest_wait_seconds for it in job.ranks):.3f} s",
        sum(it.retries for it in job.ranks),
        format_bytes(max(it.peak_memory_bytes for it in job.ranks)),
    )


def _say_notes(ranks: Sequence[Result]) -> None:
    if (epochs := max(it.epochs for it in ranks)) > 1:
        say(
            f"The run covered {epochs:,.1f} epochs, so it may have measured caches and not the "
            "storage. Give more data or fewer --seconds."
        )
    if any(it.simd == "scalar" for it in ranks):
        say("This build decodes without SIMD. The conda package is faster.")


def _millions(number: float) -> str:
    return f"{number / 1e6:,.{1 if number >= 1e7 else 3}f}"
