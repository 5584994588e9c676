"""Cutting the input into shards, and each shard into chunks.

The files are laid end to end by their estimated unpacked sizes, and the line is cut evenly. A file
may prove longer or shorter than its estimate: that changes the size of a shard, and loses nothing.
"""

import bisect
import functools
import itertools
import math
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from tokenlane.pretokenize._encode.documents import encode_records, infer_schema
from tokenlane.pretokenize._encode.encoder import Encoder
from tokenlane.pretokenize._encode.texts import refuse_formatted
from tokenlane.pretokenize._read.inputs import Input, open_reader, reading
from tokenlane.pretokenize._read.records import Records
from tokenlane.pretokenize._settings import TokenizeSpec
from tokenlane.pretokenize._write.shards import estimate_bytes

CHUNK_BYTES = 2 << 20  # About what an interruption costs each worker.
_LEAST_CHUNK_BYTES = 16 << 10
_CHUNKS_IN_A_SMALL_SHARD = 16
_SAMPLED_FILES = 4  # Of each kind.
_SAMPLED_BYTES = 256 << 10  # Of each of those files.
_ENCODED_CHARACTERS = 32 << 10  # Of those bytes.


class InputOffset(NamedTuple):
    """A position in one of the input's files."""

    file: int
    position: int


@dataclass(frozen=True)
class Plan:
    """Everything that was estimated. It is saved, so that every later run cuts the same way."""

    sizes: list[int]
    shards: int
    chunks_per_shard: int
    kept: pa.Schema

    @functools.cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(self.sizes)]

    @property
    def chunk_bytes(self) -> int:
        return self._starts[-1] // (self.shards * self.chunks_per_shard)

    def chunks_of(self, shard: int) -> range:
        return range(shard * self.chunks_per_shard, (shard + 1) * self.chunks_per_shard)

    def start_of(self, chunk: int) -> InputOffset:
        """Where a chunk begins, and the one before it ends."""
        offset = self._starts[-1] * chunk // (self.shards * self.chunks_per_shard)
        file = bisect.bisect_right(self._starts, offset) - 1
        return InputOffset(file, offset - self._starts[file])

    def shares_of(self, shard: int) -> dict[int, tuple[int, int, int]]:
        """By each file's number, where a shard starts and stops in it, and the file's size."""
        chunks = self.chunks_of(shard)
        start, stop = self.start_of(chunks.start), self.start_of(chunks.stop)
        return {
            file: (
                start.position if file == start.file else 0,
                stop.position if file == stop.file else self.sizes[file],
                self.sizes[file],
            )
            for file in range(start.file, stop.file + bool(stop.position))
        }

    def checksum_of(self, shard: int, inputs: list[Input]) -> int:
        """Of a shard's share of the stored bytes. Those of all add up to that of the input."""
        shares = self.shares_of(shard).items()
        return sum(inputs[number].file.checksum(number, *share) for number, share in shares)


class _Sample(NamedTuple):
    records: Records
    bytes_read: int
    unpacked_size: int


def make_plan(inputs: list[Input], encoder: Encoder) -> Plan:
    """Plan from the start of a few files, which also finds most mistakes before any work."""
    spec = encoder.spec
    kinds: dict[object, list[int]] = defaultdict(list)
    for number, source in enumerate(inputs):
        kinds[source.kind].append(number)
    sizes = [0] * len(inputs)
    samples: list[_Sample] = []
    for numbers in kinds.values():
        chosen = numbers[:: math.ceil(len(numbers) / _SAMPLED_FILES)]
        sampled = {number: _sample(inputs[number], spec) for number in chosen}
        unpacked = sum(sample.unpacked_size for sample in sampled.values())
        stored = sum(inputs[number].file.size for number in chosen)
        for number in numbers:
            estimate = inputs[number].file.size * (unpacked + 1) // (stored + 1)
            sizes[number] = max(1, sampled[number].unpacked_size if number in sampled else estimate)
        samples += sampled.values()

    for sample in samples if spec.kind == "text" else ():
        refuse_formatted(sample.records, encoder)
    kept = infer_schema([sample.records for sample in samples], spec)
    written = sum(_bytes_from(it.records, encoder, kept) for it in samples)
    rate = written / sum(sample.bytes_read for sample in samples) if written else 0.5
    shards = max(1, round(sum(sizes) * rate / spec.shard_size))
    shards = min(shards, math.ceil(sum(sizes) / 1024))
    shard_bytes = sum(sizes) / shards
    chunk_bytes = min(CHUNK_BYTES, max(_LEAST_CHUNK_BYTES, shard_bytes / _CHUNKS_IN_A_SMALL_SHARD))
    return Plan(sizes, shards, math.ceil(shard_bytes / chunk_bytes), kept)


def _sample(source: Input, spec: TokenizeSpec) -> _Sample:
    with reading(source), closing(open_reader(source, spec)) as reader:
        records = reader.read(0, _SAMPLED_BYTES)
        records.refuse_bad()
        return _Sample(records, reader.position, reader.unpacked_size())


def _bytes_from(records: Records, encoder: Encoder, kept: pa.Schema) -> float:
    """About how many bytes of a shard these records make, judged by the starts of some."""
    characters = sum(map(len, records.texts))
    step = characters // _ENCODED_CHARACTERS + 1
    longest = _ENCODED_CHARACTERS if encoder.spec.kind == "text" else None
    few = Records(encoder.spec, records.file, records.unit, records.before)
    few.texts = [text[:longest] for text in records.texts[::step]]
    few.positions = records.positions[::step]
    few.kept = {name: values[::step] for name, values in records.kept.items()}
    written = estimate_bytes(encode_records(few, encoder, kept), encoder.spec.format)
    few.refuse_bad()
    return written * characters / max(1, sum(map(len, few.texts)))
