"""A long run on S3 with faults, kills and changing world sizes.

    python bench/soak.py [--minutes 20]

Two jobs read from MinIO through a proxy that fails requests at random, and at times all of them.
One is killed with SIGKILL again and again, and resumed from an earlier checkpoint on another number
of ranks. The other lives throughout, and is watched for leaks. Every step that either finishes is
compared with an unbroken run on the local copy. The exit code is 1 if a check fails.
"""

import argparse
import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
import zlib
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

import tokenlane

# The helpers there are imported where they are used, so that the ranks start without them.
sys.path.append(str(Path(__file__).parents[1] / "tests"))

SETTINGS: dict[str, Any] = {"seq_len": 512, "lanes": 24, "eos": 50_256, "block_tokens": 30_000}
STEP_SECONDS = 0.05
# How far a late peak may lie above an early one. A connection has three descriptors.
ALLOWED_GROWTH = {"resident_mib": 8, "threads": 0, "descriptors": 3}
LEAST_MINUTES_FOR_LEAKS = 5  # In a shorter run, buffers and connections are still filling up.

Checksums = dict[int, int]  # Of each sequence's tokens, by its number.


def checksums_of(batch: tokenlane.Batch) -> Checksums:
    rows = np.from_dlpack(batch.tokens)
    return {int(i): zlib.crc32(row) for i, row in zip(batch.sequence_ids, rows, strict=True)}


def run_rank(url: str, state: bytes | None, settings: dict[str, Any], out: Connection) -> None:
    options = {"read_timeout": 1}
    with tokenlane.Loader(url, storage_options=options, **SETTINGS, **settings) as loader:
        if state:
            loader.resume(state)
        for batch in loader.stream():
            out.send((checksums_of(batch), batch.checkpoint()))
            time.sleep(STEP_SECONDS)


class Reference:
    def __init__(self, folder: Path) -> None:
        self._loader = tokenlane.Loader(folder, batch_size=64, threads=1, **SETTINGS)
        self._checksums: Checksums = {}

    def of(self, numbers: range) -> Checksums:
        while len(self._checksums) < numbers.stop:
            self._checksums |= checksums_of(next(self._loader.stream()))
        return {i: self._checksums[i] for i in numbers}


@dataclass(frozen=True)
class Progress:
    sequences: int = 0
    state: bytes | None = None


class Job:
    """A process for each rank."""

    def __init__(self, url: str, start: Progress, world_size: int, batch_size: int) -> None:
        spawn = multiprocessing.get_context("spawn")
        self.progress = start
        self.ranks = []
        self._step_size = world_size * batch_size
        self._pipes = []
        for rank in range(world_size):
            ours, theirs = spawn.Pipe(duplex=False)
            settings = {"rank": rank, "world_size": world_size, "batch_size": batch_size}
            arguments = url, start.state, settings, theirs
            self.ranks.append(spawn.Process(target=run_rank, args=arguments, daemon=True))
            self.ranks[-1].start()
            self._pipes.append(ours)

    def check_steps(self, reference: Reference) -> None:
        """Those that all ranks have finished."""
        if not all(rank.is_alive() for rank in self.ranks):
            sys.exit("a rank ended by itself")
        while all(pipe.poll() for pipe in self._pipes):
            shares, states = zip(*(pipe.recv() for pipe in self._pipes), strict=True)
            numbers = range(self.progress.sequences, self.progress.sequences + self._step_size)
            found = sorted(pair for share in shares for pair in share.items())
            if found != list(reference.of(numbers).items()):
                sys.exit(f"the step of sequences {numbers} differs from the reference")
            self.progress = Progress(numbers.stop, tokenlane.merge(states))

    def kill(self) -> None:
        for rank in self.ranks:
            rank.kill()
            rank.join()


class Weather:
    """The proxy's rule."""

    def __init__(self, seed: int) -> None:
        import fault_proxy as faults

        self.counts: Counter[str] = Counter()
        self._dice = random.Random(seed)
        self._started = time.monotonic()
        self._rules: dict[str, Callable[[Any], None]] = {
            "none": faults.forward,
            "503": faults.refuse(503),
            "500": faults.refuse(500, "InternalError"),
            "stall": faults.halfway(faults.Call.hang),
            "short": faults.halfway(faults.Call.hang_up),
            "reset": faults.halfway(faults.Call.reset),
        }

    def __call__(self, call: Any) -> None:
        if (time.monotonic() - self._started) % 120 > 110:
            name = "503"
        else:
            (name,) = self._dice.choices(list(self._rules), [85, 5, 3, 1, 3, 3])
        self.counts[name] += 1
        self._rules[name](call)


def usage_of(pid: int | None) -> dict[str, float]:
    process = Path(f"/proc/{pid}")
    pages = int((process / "statm").read_text().split()[1])
    return {
        "resident_mib": round(pages * os.sysconf("SC_PAGE_SIZE") / 2**20, 1),
        "threads": len(os.listdir(process / "task")),
        "descriptors": len(os.listdir(process / "fd")),
    }


def peaks(samples: list[dict[str, float]]) -> dict[str, list[float]]:
    """Each measure's highest in the first and in the last third, after the first tenth."""
    settled = samples[len(samples) // 10 :]
    third = len(settled) // 3
    parts = settled[:third], settled[-third:]
    return {name: [max(it[name] for it in part) for part in parts] for name in ALLOWED_GROWTH}


def soak(url: str, reference: Reference, args: argparse.Namespace) -> dict[str, Any]:
    dice = random.Random(args.seed)
    steady = Job(url, Progress(), world_size=1, batch_size=16)
    saved, samples, world_sizes, fruitful = Progress(), [], [], 0
    end = time.monotonic() + 60 * args.minutes
    while time.monotonic() < end:
        world_sizes.append(dice.choice([1, 2, 3, 4, 6]))
        job = Job(url, saved, world_sizes[-1], batch_size=dice.choice([1, 2, 5]))
        start = saved
        kill_at = min(end, time.monotonic() + dice.uniform(0.02, 1) * args.longest_life)
        while time.monotonic() < kill_at:
            time.sleep(0.25)
            steady.check_steps(reference)
            job.check_steps(reference)
            if dice.random() < 0.25:
                saved = job.progress
            if steady.progress.sequences:
                samples.append(usage_of(steady.ranks[0].pid))
        job.kill()
        fruitful += job.progress != start
        print(f"killed {world_sizes[-1]} ranks; going on from {saved.sequences}", file=sys.stderr)
    steady.kill()
    if not saved.sequences or len(samples) < 4:
        sys.exit("the jobs got nowhere; give them more --minutes")
    return {
        "kills": len(world_sizes),
        "resumes_that_finished_a_step": fruitful,
        "world_sizes": sorted(set(world_sizes)),
        "sequences_of_killed_job": saved.sequences,
        "sequences_of_steady_job": steady.progress.sequences,
        "early_and_late_peaks": peaks(samples),
    }


def write_dataset(folder: Path) -> None:
    """Row groups both smaller and larger than a block."""
    import making

    rng = np.random.default_rng(0)
    for number, rows_per_group in enumerate([20, 50, 50, 400, 20, 100]):
        rows = [rng.integers(0, 50_256, length) for length in rng.integers(0, 1000, 1200)]
        making.write(folder / f"{number}.parquet", rows, row_group_size=rows_per_group)


def main() -> None:
    from fault_proxy import FaultProxy
    from minio_server import MinioServer

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--longest-life", type=float, default=60, help="seconds until a kill")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with (
        MinioServer() as minio,
        FaultProxy(minio.port) as proxy,
        tempfile.TemporaryDirectory() as scratch,
    ):
        minio.become_the_only_s3()
        os.environ.update(AWS_ENDPOINT_URL=proxy.endpoint, XDG_CACHE_HOME=scratch)
        folder = Path(scratch, "data")
        write_dataset(folder)
        proxy.calls = deque(maxlen=0)
        proxy.rule = weather = Weather(args.seed)
        report = soak(minio.upload(folder), Reference(folder), args)
    print(json.dumps({**report, "requests_by_fault": weather.counts}))
    for name, (early, late) in report["early_and_late_peaks"].items():
        if args.minutes >= LEAST_MINUTES_FOR_LEAKS and late - early > ALLOWED_GROWTH[name]:
            sys.exit(f"{name} grew from {early} to {late}")


if __name__ == "__main__":
    main()
