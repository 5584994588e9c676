"""What a worker does: tokenize a chunk into saves, or turn a shard's saves into the shard.

Which worker does what next does not show in the shards. Several workers run in processes of their
own. `multiprocessing` would either fork a process that has threads, or run the user's script again.
"""

import contextlib
import os
import subprocess
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NamedTuple

import pyarrow as pa

from tokenlane.errors import TokenlaneError
from tokenlane.pretokenize._encode.documents import encode_records, tokens_before
from tokenlane.pretokenize._encode.encoder import Encoder, one_thread
from tokenlane.pretokenize._job.folder import Folder, Json, Save
from tokenlane.pretokenize._job.plan import CHUNK_BYTES, InputOffset, Plan
from tokenlane.pretokenize._read.inputs import Input, must_be_scanned, open_reader, reading
from tokenlane.pretokenize._read.records import Reader, kind_of_fault
from tokenlane.pretokenize._settings import TokenizeSpec
from tokenlane.pretokenize._write.shards import shuffled, write_shard

_SCANNING_SPEED_UP = 32  # About how much faster a worker scans text than it tokenizes it.
_GRACE_SECONDS = 5  # For workers to save the chunk in hand when the run is stopped.


class Job(NamedTuple):
    """All that a worker needs to know."""

    inputs: list[Input]
    spec: TokenizeSpec
    encoder: Encoder
    plan: Plan
    folder: Folder


@dataclass
class Task:
    """Tokenize one chunk of a shard, or with no chunk, write the shard. A worker adds the rest."""

    shard: int
    chunk: int | None
    tokens: int = 0  # Those that it made, and those that it found saved.
    new_tokens: int = 0


class Worker:
    """Keeps its file open between tasks, since the next chunk usually follows the last."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._reader: Reader | None = None
        self._reached = InputOffset(-1, 0)

    def do(self, task: Task) -> Task:
        folder = self._job.folder
        try:
            if task.chunk is None:
                self._write(task)
            else:
                folder.saves(task.shard).mkdir(exist_ok=True)
                task.tokens = sum(map(_tokens_in, self._saves(task, task.chunk)))
        except FileNotFoundError:
            # Another run that finishes the shard first deletes the saves.
            if not (folder.read_receipt(task.shard) or folder.is_finished()):
                raise
        return task

    def _saves(self, task: Task, chunk: int) -> Iterator[Save]:
        """The chain of a chunk's saves. Any that is missing is made."""
        plan, folder = self._job.plan, self._job.folder
        start, end = plan.start_of(chunk), plan.start_of(chunk + 1)
        while start < end:
            if not (save := folder.read_save(task.shard, start)):
                save = self._encode(start, end)
                folder.write_save(task.shard, start, save)
                task.new_tokens += _tokens_in(save)
            yield save
            start = save.stop

    def _encode(self, start: InputOffset, end: InputOffset) -> Save:
        """From `start` towards `end`, which is far only if a file is longer than its estimate."""
        job = self._job
        tables = []
        room = 2 * CHUNK_BYTES
        empty = 0
        rejected: list[Json] = []
        while start < end and room > 0:
            stop = min(end, InputOffset(start.file, start.position + room))
            with reading(source := job.inputs[start.file]):
                if not self._reader or start.file != self._reached.file or start < self._reached:
                    self.close()
                    self._reader = open_reader(source, job.spec)
                self._reached = stop
                records = self._reader.read(start.position, stop.position)
                source.file.check_unchanged()
                records.refuse_bad()
                count = len(records.texts) + len(records.bad)
                tables.append(encode_records(records, job.encoder, job.plan.kept))
                records.refuse_bad()
                rejected += records.rejected()
            empty += count - len(records.bad) - len(tables[-1])
            room -= max(0, self._reader.position - start.position)
            start = min(end, InputOffset(start.file + 1, 0)) if self._reader.ended else stop
        return Save(pa.concat_tables(tables), start, empty, len(rejected), rejected)

    def _write(self, task: Task) -> None:
        job, spec, shard = self._job, self._job.spec, task.shard
        receipt: Json = {"empty": 0, "bad": 0}
        rejected: list[Json] = []
        tables, stem = (
            self._saved_documents(task, receipt, rejected),
            job.folder.stem(shard, job.plan.shards),
        )
        if (first := next(tables, None)) is not None:
            tables = shuffled(chain([first], tables), spec.shuffle_buffer, spec.seed, shard)
            scratch = job.folder.saves(shard)
            receipt["shard"] = write_shard(tables, spec.format, job.encoder.eos, stem, scratch)
        else:  # Before its input was mended, it may have had documents.
            for stale in stem.parent.glob(f"{stem.name}.*"):
                stale.unlink(missing_ok=True)
        receipt["checksum"] = job.plan.checksum_of(shard, job.inputs)
        receipt["reasons"] = Counter(kind_of_fault(it["reason"]) for it in rejected)
        job.folder.write_receipt(shard, receipt, rejected)

    def _saved_documents(
        self, task: Task, skipped: Json, rejected: list[Json]
    ) -> Iterator[pa.Table]:
        """A shard's documents in the input's order. Notes the records that are skipped."""
        for chunk in self._job.plan.chunks_of(task.shard):
            for save in self._saves(task, chunk):
                skipped["empty"] += save.empty
                skipped["bad"] += save.bad
                rejected += save.rejected
                if len(save.documents):
                    yield save.documents

    def close(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None


def _tokens_in(save: Save) -> int:
    return int(tokens_before(save.documents)[-1])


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

    def tasks_of(self, worker: int) -> Iterator[Task]:
        """Ask for the next only when the last is done. At their end this worker may stop."""
        while chunks := self._ranges[worker] or self._take_over():
            self._ranges[worker] = chunks[1:]
            shard, chunk = self._shard_and_chunk(chunks[0])
            yield Task(shard, chunk)
            self._chunks_done[shard] += 1
            if self._chunks_done[shard] == self._job.plan.chunks_per_shard:
                yield Task(shard, None)

    def _shard_and_chunk(self, number: int) -> tuple[int, int]:
        place, chunk = divmod(number, self._job.plan.chunks_per_shard)
        return self._shards[place], self._job.plan.chunks_of(self._shards[place])[chunk]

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


def work(job: Job, shards: list[int], workers: int, report: Callable[[Task], None]) -> None:
    """Return when all tasks are done, or raise the first error. No process is left behind."""
    schedule = Scheduler(job, shards, workers)
    if workers == 1:  # Be the only worker.
        with contextlib.closing(Worker(job)) as worker:
            for each in schedule.tasks_of(0):
                report(worker.do(each))
        return
    processes: dict[Connection, subprocess.Popen[bytes]] = {}
    try:
        for _ in range(workers):
            ours, theirs = Pipe()
            with theirs:
                processes[ours] = _start(theirs.fileno())
        busy = {it: schedule.tasks_of(number) for number, it in enumerate(processes)}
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
                if task := next(busy[connection], None):
                    _exchange(processes[connection], connection.send, task)
                else:
                    del busy[connection]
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
                    reply: Task | Exception = worker.do(task)
                except (TokenlaneError, OSError) as error:
                    reply = error
                except Exception:
                    reply = RuntimeError(f"a worker failed:\n{traceback.format_exc()}")
                parent.send(reply)
