"""What a worker does: tokenize a chunk into saves, or turn a shard's saves into the shard.

Which worker does what next does not show in the shards. Several workers run in processes of their
own. `multiprocessing` would either fork a process that has threads, or run the user's script again.
"""

import contextlib
import itertools
import os
import subprocess
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NamedTuple

import pyarrow as pa

from tokenlane.errors import TokenlaneError
from tokenlane.pretokenize._encode.documents import encode_records, ids_and_offsets
from tokenlane.pretokenize._encode.encoder import Encoder, one_thread
from tokenlane.pretokenize._job.folder import Folder, Json, Save
from tokenlane.pretokenize._job.plan import CHUNK_BYTES, InputOffset, Plan
from tokenlane.pretokenize._read.inputs import Input, must_be_scanned, open_reader, reading
from tokenlane.pretokenize._read.records import Reader, Records
from tokenlane.pretokenize._settings import TokenizeSpec
from tokenlane.pretokenize._write.shards import shuffled, write_shard

_SCANNING_SPEED_UP = 32  # About how much faster a worker scans text than it tokenizes it.
_GRACE_SECONDS = 5  # For workers to save the chunk in hand when the run is stopped.


@dataclass(frozen=True)
class Job:
    """All that a worker needs to know."""

    inputs: list[Input]
    spec: TokenizeSpec
    encoder: Encoder
    plan: Plan
    folder: Folder


class Task(NamedTuple):
    """Tokenize one chunk of a shard, or with no chunk, write the shard."""

    shard: int
    chunk: int | None


class Done(NamedTuple):
    """The tokens that a task made, those that it found saved, and its worker's warnings so far."""

    task: Task
    new_tokens: int = 0
    saved_tokens: int = 0
    warnings: tuple[tuple[str, str], ...] = ()  # Each with the file and line where it first arose.


class Worker:
    """Keeps its file open between tasks, since the next chunk usually follows the last."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._reader: Reader | None = None
        self._reached = InputOffset(-1, 0)
        self._warnings: dict[str, str] = {}

    def do(self, task: Task) -> Done:
        folder = self._job.folder
        try:
            if task.chunk is not None:
                return self._tokenize(task, task.chunk)
            self._write(task.shard)
        except FileNotFoundError:
            # Another run that finishes the shard first deletes the saves.
            if not (folder.read_receipt(task.shard) or folder.is_finished()):
                raise
        return Done(task)

    def _tokenize(self, task: Task, chunk: int) -> Done:
        job, shard = self._job, task.shard
        job.folder.saves(shard).mkdir(exist_ok=True)
        start, end = job.plan.start_of(chunk), job.plan.start_of(chunk + 1)
        new_tokens = saved_tokens = 0
        while start < end:
            if save := job.folder.read_save(shard, start):
                saved_tokens += len(ids_and_offsets(save.documents)[0])
            else:
                save = self._encode(start, end)
                job.folder.write_save(shard, start, save)
                new_tokens += len(ids_and_offsets(save.documents)[0])
            start = save.stop
        return Done(task, new_tokens, saved_tokens, tuple(self._warnings.items()))

    def _encode(self, start: InputOffset, end: InputOffset) -> Save:
        """From `start` towards `end`, which is far only if a file is longer than its estimate."""
        job = self._job
        tables = []
        room = 2 * CHUNK_BYTES
        empty = bad = 0
        while start < end and room > 0:
            stop = min(end, InputOffset(start.file, start.position + room))
            records, reader = self._read(start, stop)
            count = len(records.texts) + len(records.bad)
            tables.append(encode_records(records, job.spec, job.encoder, job.plan.kept))
            with reading(job.inputs[start.file]):
                if not job.spec.skip_bad:
                    records.refuse_bad()
                for warning, position in records.warnings.items():
                    if warning not in self._warnings:
                        self._warnings[warning] = records.locate(position)
            empty += count - len(records.bad) - len(tables[-1])
            bad += len(records.bad)
            room -= max(0, reader.position - start.position)
            start = min(end, InputOffset(start.file + 1, 0)) if reader.ended else stop
        return Save(pa.concat_tables(tables), start, empty, bad)

    def _read(self, start: InputOffset, stop: InputOffset) -> tuple[Records, Reader]:
        job = self._job
        source = job.inputs[start.file]
        with reading(source):
            if not self._reader or start.file != self._reached.file or start < self._reached:
                self.close()
                self._reader = open_reader(source, job.spec)
            self._reached = stop
            records = self._reader.read(start.position, stop.position)
            source.file.check_unchanged()
            if not job.spec.skip_bad:
                records.refuse_bad()
        return records, self._reader

    def _write(self, shard: int) -> None:
        job, spec = self._job, self._job.spec
        receipt: Json = {"empty": 0, "bad": 0}
        tables = self._saved_documents(shard, receipt)
        if (first := next(tables, None)) is not None:
            tables = itertools.chain([first], tables)
            receipt["shard"] = write_shard(
                shuffled(tables, spec.shuffle_buffer, spec.seed, shard),
                spec.format,
                job.encoder.eos,
                job.folder.stem(shard, job.plan.shards),
                job.folder.saves(shard),
            )
        job.folder.write_receipt(shard, receipt)

    def _saved_documents(self, shard: int, skipped: Json) -> Iterator[pa.Table]:
        """A shard's documents in the input's order. Counts the other records in `skipped`."""
        plan, folder = self._job.plan, self._job.folder
        chunks = plan.chunks_of(shard)
        start, end = plan.start_of(chunks.start), plan.start_of(chunks.stop)
        while start < end:
            save = folder.read_save(shard, start)
            if save is None:
                raise FileNotFoundError(f"saved work has gone from {folder.saves(shard)}")
            skipped["empty"] += save.empty
            skipped["bad"] += save.bad
            if len(save.documents):
                yield save.documents
            start = save.stop

    def close(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None


class Scheduler:
    """Gives each worker a range of chunks in a row, so that it reads its files forwards.

    A worker with none left takes over the second half of the longest range. Whoever finishes a
    shard's last chunk writes the shard.
    """

    def __init__(self, job: Job, shards: list[int], workers: int) -> None:
        self._job = job
        self._shards = shards
        count = len(shards) * job.plan.chunks_per_shard
        self._ranges = [
            range(count * worker // workers, count * (worker + 1) // workers)
            for worker in range(workers)
        ]
        self._chunks_done: Counter[int] = Counter()

    def next_task(self, worker: int, last: Task | None) -> Task | None:
        """What to do after the task `last`. None means that this worker may stop."""
        if last and last.chunk is not None:
            self._chunks_done[last.shard] += 1
            if self._chunks_done[last.shard] == self._job.plan.chunks_per_shard:
                return Task(last.shard, None)
        chunks = self._ranges[worker] or self._take_over()
        self._ranges[worker] = chunks[1:]
        return Task(*self._shard_and_chunk(chunks[0])) if chunks else None

    def _shard_and_chunk(self, number: int) -> tuple[int, int]:
        plan = self._job.plan
        shard = self._shards[number // plan.chunks_per_shard]
        return shard, plan.chunks_of(shard)[number % plan.chunks_per_shard]

    def _take_over(self) -> range:
        job = self._job
        longest = max(self._ranges, key=len)
        half = longest[len(longest) // 2 :]
        if not half:
            return half
        file, position = job.plan.start_of(self._shard_and_chunk(half[0])[1])
        gain = len(half) * job.plan.chunk_bytes * _SCANNING_SPEED_UP
        if must_be_scanned(job.inputs[file], job.spec) and position > gain:
            return range(0)
        self._ranges[self._ranges.index(longest)] = longest[: len(longest) // 2]
        return half


def work_here(job: Job, schedule: Scheduler, report: Callable[[Done], None]) -> None:
    """Be the only worker."""
    with contextlib.closing(Worker(job)) as worker:
        task = None
        while task := schedule.next_task(0, task):
            report(worker.do(task))


def work_in_processes(
    job: Job, schedule: Scheduler, report: Callable[[Done], None], workers: int
) -> None:
    """Return when all tasks are done, or raise the first error. No process is left behind."""
    processes: dict[Connection, subprocess.Popen[bytes]] = {}
    try:
        for _ in range(workers):
            ours, theirs = Pipe()
            with theirs:
                processes[ours] = _start(theirs.fileno())
        numbers = {connection: number for number, connection in enumerate(processes)}
        busy = list(processes)
        while busy:
            ready = wait(busy)
            for connection in [each for each in busy if each in ready]:
                reply = _exchange(processes[connection], connection.recv)
                if isinstance(reply, BaseException):
                    raise reply
                if reply is None:  # It has just started.
                    _exchange(processes[connection], connection.send, job)
                else:
                    report(reply)
                if task := schedule.next_task(numbers[connection], reply and reply.task):
                    _exchange(processes[connection], connection.send, task)
                else:
                    busy.remove(connection)
                    connection.close()
    finally:
        _stop(processes)


def _start(descriptor: int) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({descriptor})"],
        env=os.environ
        | {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        },
        stdin=subprocess.DEVNULL,
        pass_fds=[descriptor],
        process_group=0,  # Ctrl-C goes to the parent alone, which lets the workers save.
    )


def _exchange(process: "subprocess.Popen[bytes]", call: Callable[..., Any], *message: Any) -> Any:
    try:
        return call(*message)
    except (EOFError, ConnectionError):
        raise TokenlaneError(
            f"a worker ended with status {process.wait()}. If it ran out of memory, lower "
            "--workers or --max-document-size. The work so far is saved: run the command again."
        ) from None


def _stop(processes: dict[Connection, "subprocess.Popen[bytes]"]) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    try:
        for connection in processes:
            connection.close()
        for process in processes.values():
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(deadline - time.monotonic())
    finally:
        for process in processes.values():
            process.kill()
            process.wait()


def serve(descriptor: int) -> None:
    """Do the parent's tasks until it hangs up or dies."""
    with contextlib.suppress(EOFError, ConnectionError), Connection(descriptor) as parent:
        parent.send(None)
        with contextlib.closing(Worker(parent.recv())) as worker, one_thread():
            while True:
                task = parent.recv()
                try:
                    reply: Done | Exception = worker.do(task)
                except (TokenlaneError, OSError) as error:
                    reply = error
                except Exception:
                    reply = RuntimeError(f"a worker failed:\n{traceback.format_exc()}")
                parent.send(reply)
