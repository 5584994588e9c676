"""What `tokenlane bench` found: for one rank, and for the ranks of a job together."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from tokenlane._support.units import format_bytes
from tokenlane.cli._output import print_table, say
from tokenlane.errors import DataError

_LEAST_OVERLAP = 0.8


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
    """The results of all its ranks, in order."""

    ranks: list[Result]

    @property
    def nodes(self) -> int:
        return len({it.host for it in self.ranks})

    @property
    def slowest(self) -> Result:
        return min(self.ranks, key=lambda it: it.tokens_per_second)

    @property
    def tokens_per_second(self) -> float:
        return sum(it.tokens_per_second for it in self.ranks)

    @property
    def lockstep_tokens_per_second(self) -> float:
        """What a trainer can count on, since each step waits for every rank."""
        return self.slowest.tokens_per_second * len(self.ranks)

    @property
    def bytes_per_second(self) -> float:
        return sum(it.bytes_read / it.seconds for it in self.ranks)

    @property
    def overlap(self) -> float:
        """The share of the longest run during which all the ranks were running."""
        start = max(it.started_at for it in self.ranks)
        end = min(it.started_at + it.seconds for it in self.ranks)
        return min(max((end - start) / max(it.seconds for it in self.ranks), 0.0), 1.0)

    def summary(self) -> dict[str, object]:
        return {
            "nodes": self.nodes,
            "world_size": len(self.ranks),
            "tokens_per_second": self.tokens_per_second,
            "lockstep_tokens_per_second": self.lockstep_tokens_per_second,
            "bytes_per_second": self.bytes_per_second,
            "overlap": self.overlap,
            "ranks": [vars(it) for it in self.ranks],
        }


def read_job(path: str) -> Job:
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
    return Job(sorted(ranks, key=lambda it: it.rank))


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


def print_result(it: Result) -> None:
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
    for note in _notes([it]):
        say(note)


def print_jobs(jobs: Sequence[Job]) -> None:
    """A row for each rank of one job, or for each of several jobs."""
    head = ("Mtokens/s", "read/s", "first batch", "longest wait", "retries", "peak memory")
    if len(jobs) == 1:
        job = jobs[0]
        rows = [(it.rank, it.host, *_cells(Job([it]))) for it in job.ranks]
        print_table([("rank", "host", *head), *rows, ("all", "", *_cells(job))])
        say(
            f"At the pace of its slowest rank, {job.slowest.rank}, the job gets "
            f"{_millions(job.lockstep_tokens_per_second)} million tokens/s."
        )
    else:
        rows = [
            (it.nodes, len(it.ranks), *_cells(it), _millions(it.lockstep_tokens_per_second))
            for it in jobs
        ]
        print_table([("nodes", "ranks", *head, "Mtokens/s in lockstep"), *rows])
    for note in _notes([it for job in jobs for it in job.ranks]):
        say(note)
    for job in jobs:
        if job.overlap < _LEAST_OVERLAP:
            say(
                f"The {len(job.ranks)} ranks were all running for only {job.overlap:.0%} of the "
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


def _notes(ranks: Sequence[Result]) -> list[str]:
    notes = []
    if (epochs := max(it.epochs for it in ranks)) > 1:
        notes.append(
            f"The run covered {epochs:,.1f} epochs, so it may have measured caches and not the "
            "storage. Give more data or fewer --seconds."
        )
    if any(it.simd == "scalar" for it in ranks):
        notes.append("This build decodes without SIMD. The conda package is faster.")
    return notes


def _millions(number: float) -> str:
    return f"{number / 1e6:,.{1 if number >= 1e7 else 3}f}"
