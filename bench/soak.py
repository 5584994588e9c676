"""A long run on a mixture of formats and stores, with faults, kills and changing world sizes.

    python bench/soak.py [--minutes 20]

Two jobs read Parquet from MinIO, Megatron's files from a web server and Arrow from the disk. The
run has selections, exclusions and a damaged row group. Proxies fail requests at random, and at
times all of them. One job is killed with SIGKILL again and again, and resumed from an earlier
checkpoint on another number of ranks. The other lives throughout, and is watched for leaks.

Every step that either finishes is compared with an unbroken run on the local copy, and neither may
go for a minute without one. The exit code is 1 if a check fails.
"""

import argparse
import json
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
import time
import warnings
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import soak_run
import tokenlane
from soak_run import Reference
from tokenlane.checkpoint import Checkpoint

# The helpers there are imported where they are used, so that the ranks start without them.
sys.path += [str(Path(__file__).parents[1] / "tests" / it) for it in ("", "formats", "stores")]

STEP_SECONDS = 0.05
LONGEST_PAUSE = 60  # Seconds. An outage has 10, and the last pause before a retry up to 5.
# How far a late peak may lie above an early one. A connection has three descriptors.
ALLOWED_GROWTH = {"resident_mib": 8, "threads": 0, "descriptors": 3}
LEAST_MINUTES_FOR_LEAKS = 5  # In a shorter run, buffers and connections are still filling up.


@dataclass(frozen=True)
class Progress:
    sequences: int = 0
    state: bytes | None = None


def run_rank(start: Progress, settings: dict[str, Any], out: Connection) -> None:
    warnings.filterwarnings("ignore", ".*what cannot be read becomes padding")
    with soak_run.open_loader(**settings) as loader:
        if start.state:
            loader.resume(start.state)
        for checksums in soak_run.steps(loader, start.sequences, settings["global_batch_size"]):
            out.send((checksums, loader.checkpoint()))
            time.sleep(STEP_SECONDS)


class Job:
    """A process for each rank."""

    def __init__(self, start: Progress, **settings: Any) -> None:
        spawn = multiprocessing.get_context("spawn")
        self.progress = start
        self.ranks = []
        self.pauses: list[float] = []  # Before each step that was seen. The first is the start.
        self._last_seen = time.monotonic()
        self._step_size = settings["global_batch_size"]
        self._pipes = []
        for rank in range(settings["world_size"]):
            ours, theirs = spawn.Pipe(duplex=False)
            arguments = start, settings | {"rank": rank}, theirs
            self.ranks.append(spawn.Process(target=run_rank, args=arguments, daemon=True))
            self.ranks[-1].start()
            self._pipes.append(ours)

    def check_step(self, reference: Reference) -> bool:
        """The next, if all ranks have finished it."""
        if not all(rank.is_alive() for rank in self.ranks):
            sys.exit("a rank ended by itself")
        pause = time.monotonic() - self._last_seen
        if not all(pipe.poll() for pipe in self._pipes):
            if pause > LONGEST_PAUSE:
                sys.exit(f"{len(self.ranks)} ranks stalled at sequence {self.progress.sequences}")
            return False
        self.pauses.append(pause)
        self._last_seen += pause
        shares, states = zip(*(pipe.recv() for pipe in self._pipes), strict=True)
        numbers = range(self.progress.sequences, self.progress.sequences + self._step_size)
        found = sorted(pair for share in shares for pair in share.items())
        if found != list(reference.of(numbers).items()):
            sys.exit(f"the step of sequences {numbers} differs from the reference")
        self.progress = Progress(numbers.stop, tokenlane.merge(states))
        return True

    def kill(self) -> None:
        for rank in self.ranks:
            rank.kill()
            rank.join()


class Weather:
    """The proxies' rule."""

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


class Soak:
    def __init__(self, settings: dict[str, Any], reference: Reference, seed: int) -> None:
        self._settings, self._reference, self._dice = settings, reference, random.Random(seed)
        self._steady = Job(Progress(), world_size=1, global_batch_size=24, **settings)
        self._saved = Progress()
        self._killed: list[Job] = []
        self._samples: list[dict[str, float]] = []
        self._next_tick = 0.0

    def live_once(self, longest: float) -> None:
        """Most lives are counted from their first step, so that a slow start cannot use them up."""
        dice, start = self._dice, self._saved
        size = dice.choice([it for it in soak_run.STEP_SIZES if start.sequences % it == 0])
        ranks = dice.choice([1, 2, 3, 4, 6])
        job = Job(start, world_size=ranks, global_batch_size=size, **self._settings)
        if len(self._killed) % 5 == 4:
            self._watch(job, dice.uniform(0, 3))  # It is killed as it starts.
        else:
            while not job.pauses:
                self._watch(job, 0.25)
            self._saved = job.progress
            self._watch(job, dice.uniform(0.02, 1) * longest)
        job.kill()
        self._killed.append(job)
        print(f"killed {ranks} ranks; going on from {self._saved.sequences}", file=sys.stderr)

    def _watch(self, job: Job, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (now := time.monotonic()) < end:
            if not sum(it.check_step(self._reference) for it in (self._steady, job)):
                time.sleep(STEP_SECONDS)
            if now > self._next_tick:
                self._next_tick = now + 0.25
                if self._dice.random() < 0.25:
                    self._saved = job.progress
                if self._steady.pauses:
                    self._samples.append(usage_of(self._steady.ranks[0].pid))

    def finish(self) -> dict[str, Any]:
        self._steady.kill()
        if len(self._samples) < 4:
            sys.exit("the jobs got nowhere; give them more --minutes")
        jobs, saved = [self._steady, *self._killed], Checkpoint.from_bytes(self._saved.state)
        lost = [it for counts in saved.lost.values() for it in counts.values()]
        return {
            "kills": len(self._killed),
            "resumes_that_finished_a_step": sum(bool(it.pauses) for it in self._killed),
            "world_sizes": sorted({len(it.ranks) for it in self._killed}),
            "sequences_of_killed_job": saved.sequences,
            "sequences_of_steady_job": self._steady.progress.sequences,
            "exclusions": len({it.step for it in saved.exclusions}),
            "excluded_tokens": sum(it.excluded for it in lost),
            "damaged_tokens": sum(it.damaged for it in lost),
            "longest_start_seconds": round(max(it.pauses[0] for it in jobs if it.pauses), 1),
            "longest_pause_seconds": round(max(p for it in jobs for p in it.pauses[1:]), 1),
            "early_and_late_peaks": peaks(self._samples),
        }


def main() -> None:
    from sites import Web

    from fault_proxy import FaultProxy
    from making import spoil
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
        Web(Path(scratch)) as web,
    ):
        minio.become_the_only_s3()
        os.environ.update(AWS_ENDPOINT_URL=proxy.endpoint, XDG_CACHE_HOME=scratch)
        whole, damaged = Path(scratch, "whole"), Path(scratch, "damaged")
        soak_run.write_files(whole)
        spoil(shutil.copytree(whole, damaged) / soak_run.DAMAGED[0], soak_run.DAMAGED[1])
        on_s3 = minio.upload(damaged)
        roots = {"web": on_s3, "code": on_s3, "books": web.upload(damaged), "wiki": str(damaged)}
        settings = {"roots": roots, "storage_options": {"read_timeout": 1}, "on_damage": "pad"}
        settings["memory_budget"] = "4MiB"  # With room to keep the sources, a rank stops reading.
        soak_run.open_loader(batch_size=1, **settings).save_index(Path(scratch, "run.index"))

        weather = Weather(args.seed)
        for it in (proxy, web.proxy):
            it.calls, it.rule = deque(maxlen=0), weather
        soak = Soak(settings | {"index": Path(scratch, "run.index")}, Reference(whole), args.seed)
        end = time.monotonic() + 60 * args.minutes
        while (left := end - time.monotonic()) > 0:
            soak.live_once(min(args.longest_life, left))
        report = soak.finish()
    print(json.dumps({**report, "requests_by_fault": weather.counts}))
    for name, (early, late) in report["early_and_late_peaks"].items():
        if args.minutes >= LEAST_MINUTES_FOR_LEAKS and late - early > ALLOWED_GROWTH[name]:
            sys.exit(f"{name} grew from {early} to {late}")


if __name__ == "__main__":
    main()
