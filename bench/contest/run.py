"""The stages of a run. Every contender finishes one before any begins the next."""

import contextlib
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import corpora
from contest import closeups, inputs, trials
from contest.entrant import LINKS, Entrant
from contest.host import TrialError
from contest.job import BATCH_SIZE, SEQ_LEN, Dataset, Job
from contest.resumes import check_resumes
from contest.roster import Contender
from timing import Timing

CHECKPOINTS = {"early": 0.05, "late": 0.9}  # Of the epoch.

_COLD_COPIES = 8

# At scale 1.
_TOKENS = 2e9
_RATE_SECONDS = 2.0
_TUNING_SECONDS = 1.5


class Contest:
    def __init__(self, dataset: Dataset, scale: float, rounds: int) -> None:
        self._dataset = dataset
        self._scale = scale
        self._rounds = rounds
        self._cores = len(os.sched_getaffinity(0))
        self._sample = inputs.first_files(dataset, self._cores)
        self._cold = inputs.copied(dataset, _COLD_COPIES)
        self._disk_rates: list[float] = []  # In bytes a second.
        self._origins = inputs.origins(scale)
        self._entrants: list[Entrant] = []
        self._stage_seconds: dict[str, float] = {}

    def run(self, contenders: list[Contender], logs: Path) -> dict[str, Any]:
        self._entrants = everyone = [Entrant(it) for it in contenders]
        with contextlib.ExitStack() as stack:
            self._stage("installing", lambda it: it.start(logs, stack), vital=True)
            self._stage("importing", self._ask_version, vital=True)
            self._stage("converting", self._convert, vital=True)
            os.sync()  # Or the copies would be written out during a timing.
            self._stage("choosing workers", self._choose_workers, vital=True)
            for _ in range(self._rounds):
                self._stage("streaming", self._stream, vital=True)
            self._stage("choosing workers for the disk", self._choose_cold_workers)
            for _ in range(self._rounds):
                self._read_straight_through()
                self._stage("streaming from the disk", self._stream_cold)
            self._stage("starting and resuming", self._time_starts)
            self._stage("checking resumes", self._check_resumes)
            self._stage("looking closer", self._look_closer)
        return {
            "tokens": self._dataset.tokens,
            "bytes": _size_of(self._dataset.folder),
            "dtype": self._dataset.dtype,
            "cold_tokens": self._cold.tokens,
            "cold_bytes": _size_of(self._cold.folder),
            "disk_bytes_per_second": statistics.median(self._disk_rates),
            "linked_tokens": self._dataset.tokens * LINKS,
            "streamed_tokens": int(_TOKENS * self._scale),
            "conversion_tokens": self._sample.tokens,
            "origin_tokens": self._origins.tokens,
            "rounds": self._rounds,
            "stage_seconds": self._stage_seconds,
            "loaders": {it.contender.name: it.figures for it in everyone},
        }

    def _stage(self, name: str, work: Callable[[Entrant], None], *, vital: bool = False) -> None:
        """A failure is noted for the table. After a vital one, the entrant does no more."""
        print(f"{name} ...", file=sys.stderr, flush=True)
        start = time.perf_counter()
        for entrant in self._entrants:
            try:
                work(entrant)
            except TrialError as error:
                print(f"  {entrant.contender.title}: {error}", file=sys.stderr)
                entrant.figures["failures"][name] = str(error)
                if vital:
                    self._entrants = [it for it in self._entrants if it is not entrant]
        self._stage_seconds[name] = self._stage_seconds.get(name, 0) + time.perf_counter() - start

    def _ask_version(self, entrant: Entrant) -> None:
        entrant.figures["version"] = entrant.run(trials.version, entrant.contender.package)

    def _convert(self, entrant: Entrant) -> None:
        """Whole copies are kept between runs, so each run times a fresh one of a file a core."""
        if entrant.contender.converts:
            entrant.figures["copy_bytes"] = _size_of(entrant.folder_of(self._dataset))
            entrant.folder_of(self._cold)
            corpora.warm(self._sample.folder)
            with tempfile.TemporaryDirectory(dir=corpora.DATA) as out:
                seconds = entrant.run(trials.convert, self._sample, Path(out).absolute())
            entrant.figures["conversion_seconds"] = seconds

    def _choose_workers(self, entrant: Entrant) -> None:
        def timing(workers: int) -> Timing:
            job = entrant.job(self._dataset, workers=workers)
            return entrant.run(trials.rate, job, math.inf, _TUNING_SECONDS * self._scale)

        if not entrant.contender.is_ours:
            corpora.warm(entrant.folder_of(self._dataset))
            counts = {0, self._cores, *(2**it for it in range(self._cores.bit_length()))}
            entrant.workers = _best_workers(counts, timing, entrant.figures)

    def _choose_cold_workers(self, entrant: Entrant) -> None:
        """Workers that wait for the disk need no core."""

        def timing(workers: int) -> Timing:
            return self._cold_timing(entrant, workers, _TUNING_SECONDS * self._scale)

        if not entrant.contender.is_ours:
            counts = {entrant.workers, self._cores, 4 * self._cores}
            entrant.cold_workers = _best_workers(counts, timing, entrant.figures["cold"])

    def _stream(self, entrant: Entrant) -> None:
        job = entrant.main_job(self._dataset)
        corpora.warm(job.folder)
        timing = entrant.run(trials.rate, job, _TOKENS * self._scale, self._seconds_for(entrant))
        _add_round(timing, entrant.figures)

    def _stream_cold(self, entrant: Entrant) -> None:
        timing = self._cold_timing(entrant, entrant.cold_workers, self._seconds_for(entrant))
        _add_round(timing, entrant.figures["cold"])

    def _cold_timing(self, entrant: Entrant, workers: int, seconds: float) -> Timing:
        """Of less than an epoch, so that no byte is wanted twice."""
        job = entrant.job(self._cold, workers=workers)
        corpora.chill(job.folder)
        return entrant.run(trials.rate, job, 0.95 * self._cold.tokens, seconds)

    def _read_straight_through(self) -> None:
        corpora.chill(self._cold.folder)
        start = time.perf_counter()
        corpora.warm(self._cold.folder)
        self._disk_rates.append(_size_of(self._cold.folder) / (time.perf_counter() - start))

    def _seconds_for(self, entrant: Entrant) -> float:
        return math.inf if entrant.contender.is_ours else _RATE_SECONDS * self._scale

    def _time_starts(self, entrant: Entrant) -> None:
        dataset, name = self._dataset, entrant.contender.name
        tokens = dataset.tokens * (LINKS if entrant.contender.is_ours else 1)
        found, peak = self._starts(entrant, entrant.main_job(dataset), tokens)
        entrant.figures |= {"start_seconds": found, "peak_bytes": peak}
        # For the goal, these two get the same data, and HF no workers to wait for.
        if name in ("tokenlane", "hf-map"):
            job = entrant.job(dataset, workers=0)
            entrant.figures["like_start_seconds"] = self._starts(entrant, job, dataset.tokens)[0]

    def _starts(self, entrant: Entrant, job: Job, tokens: int) -> tuple[dict[str, float], int]:
        """A first start has no cache of indexes. A resume has the one that the run left."""
        corpora.warm(job.folder)
        steps = [max(1, int(it * tokens / (BATCH_SIZE * SEQ_LEN))) for it in CHECKPOINTS.values()]
        walk = closeups.leap if entrant.contender.is_ours else trials.walk
        states, peak = entrant.run(walk, job, steps)

        def median_seconds(state: bytes | None) -> float:
            seconds: list[float] = []
            for _ in range(self._rounds):
                cache = job.cache if state else Path(tempfile.mkdtemp(dir=entrant.scratch))
                seconds.append(entrant.run(trials.first_batch, replace(job, cache=cache), state))
            return statistics.median(seconds)

        cases = zip(["first", *CHECKPOINTS], [None, *states], strict=True)
        found = {}
        for name, state in cases:
            try:
                found[name] = median_seconds(state)
            except TrialError as error:
                entrant.figures["failures"][f"starting ({name})"] = str(error)
        return found, peak

    def _check_resumes(self, entrant: Entrant) -> None:
        entrant.figures["resumes"] = check_resumes(entrant, self._origins)

    def _look_closer(self, entrant: Entrant) -> None:
        if not entrant.contender.is_ours:
            return
        job, figures, scale = entrant.main_job(self._dataset), entrant.figures, self._scale
        corpora.warm(job.folder)
        rounds = [entrant.run(closeups.phases, job, _TOKENS * scale) for _ in range(self._rounds)]
        figures["phase_ns_a_token"] = {
            phase: statistics.median(it[phase] for it in rounds) for phase in rounds[0]
        }
        if not entrant.contender.converts:
            figures["next_us"] = entrant.run(closeups.ready_next, job, max(500, int(5000 * scale)))
            figures["reads"] = entrant.run(closeups.reads, job)
            folder, shares = inputs.sorted_by_source(scale)
            figures["mixing"] = entrant.run(
                closeups.mixing, folder, shares, max(3, int(20 * scale))
            )


def _best_workers(
    counts: set[int], timing: Callable[[int], Timing], figures: dict[str, Any]
) -> int:
    rates, errors = {}, {}
    for workers in sorted(counts):
        try:
            rates[workers] = timing(workers).tokens_per_second
        except TrialError as error:
            errors[workers] = str(error)
    if not rates:
        raise TrialError(errors[min(errors)])
    best = max(rates, key=rates.__getitem__)
    figures |= {"workers": best, "rate_by_workers": rates | errors}
    return best


def _add_round(timing: Timing, figures: dict[str, Any]) -> None:
    rounds = figures.setdefault("rounds", [])
    rounds.append(timing._asdict())
    for key in timing._fields:
        figures[key] = statistics.median(it[key] for it in rounds)


def _size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
