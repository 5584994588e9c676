"""What a worker does: tokenize a chunk into saves, or turn a shard's saves into the shard."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from tokenlane.pretokenize._encode.documents import encode_records, ids_and_offsets
from tokenlane.pretokenize._encode.encoder import Encoder
from tokenlane.pretokenize._encode.shuffle import shuffled
from tokenlane.pretokenize._job.folder import Folder, Save
from tokenlane.pretokenize._job.manifest import Json
from tokenlane.pretokenize._job.plan import CHUNK_BYTES, InputOffset, Plan
from tokenlane.pretokenize._read.inputs import Input
from tokenlane.pretokenize._read.readers import open_reader, reading
from tokenlane.pretokenize._read.records import Reader, Records
from tokenlane.pretokenize._settings import TokenizeSpec
from tokenlane.pretokenize._write.shards import write_shard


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
