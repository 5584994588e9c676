"""The documents of a short range of the input, saved until their shard is written."""

import json
import zlib
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from tokenlane.pretokenize._job.plan import InputOffset
from tokenlane.pretokenize._write.atomic import replacing


class Save(NamedTuple):
    """Named for where it starts, and telling where it stops, so that saves form a chain."""

    documents: pa.Table
    stop: InputOffset
    empty: int
    bad: int


def _path(folder: Path, start: InputOffset) -> Path:
    return folder / f"{start.file}-{start.position}.save"


def write_save(folder: Path, start: InputOffset, save: Save) -> None:
    notes = {"save": json.dumps([save.stop, save.empty, save.bad])}
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, save.documents.schema.with_metadata(notes)) as writer:
        writer.write_table(save.documents)
    stream = sink.getvalue()
    with replacing(_path(folder, start), folder, durable=False) as file:
        file.write(stream)
        file.write(zlib.crc32(stream).to_bytes(4))


def read_save(folder: Path, start: InputOffset) -> Save | None:
    """None if there is none, or if it was damaged, as by a power cut."""
    try:
        saved = memoryview(_path(folder, start).read_bytes())
    except FileNotFoundError:
        return None
    stream, checksum = saved[:-4], saved[-4:]
    if not stream or zlib.crc32(stream) != int.from_bytes(checksum):
        return None
    table = pa.ipc.open_stream(pa.py_buffer(stream)).read_all()
    stop, empty, bad = json.loads(table.schema.metadata[b"save"])
    return Save(table.replace_schema_metadata(), InputOffset(*stop), empty, bad)
