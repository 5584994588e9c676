"""Writing one shard as Parquet or as NumPy arrays, and shuffling its documents through a buffer."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenlane._support.atomic import written_whole
from tokenlane.pretokenize._encode.documents import id_columns, ids_and_offsets, take, tokens_before
from tokenlane.pretokenize._encode.encoder import Integers
from tokenlane.pretokenize._settings import OutputFormat
from tokenlane.pretokenize._write.ids_writer import IDS_PATH, PAGE_TOKENS, IdsWriter

_ROW_GROUP_TOKENS = 1 << 20


def write_shard(
    tables: Iterable[pa.Table],
    output_format: OutputFormat,
    eos: int | None,
    stem: Path,
    scratch: Path,
) -> dict[str, Any]:
    """Write at least one document to files named after `stem`, and give the index's entry."""
    path = stem.with_name(f"{stem.name}.{output_format}")
    entry: dict[str, Any] = {"file": path.name, "documents": 0, "tokens": 0}
    tables = _counted(tables, entry)
    if output_format == "parquet":
        with written_whole(path, scratch) as file:
            _write_parquet(tables, eos, file)
        return entry | _checksum(path)
    offsets = path.with_suffix(".offsets.npy")
    with written_whole(path, scratch) as file, written_whole(offsets, scratch) as offsets_file:
        _write_npy(tables, file, offsets_file)
    return entry | _checksum(path) | {"offsets": offsets.name} | _checksum(offsets, "offsets_")


def estimate_bytes(documents: pa.Table, output_format: OutputFormat) -> float:
    """About the bytes that these documents add to a large shard."""
    ids, offsets = ids_and_offsets(documents)
    if output_format == "npy":
        return ids.nbytes + offsets.nbytes
    # A row group seldom holds more than 2^16 different ids, whatever the vocabulary.
    token_bytes = 1 if ids.max(initial=0) < 256 else 2.1
    count, tokens = len(id_columns(documents)), int(tokens_before(documents)[-1])
    kept = b"".join(
        pa.record_batch(batch.columns[count:], batch.schema.names[count:]).serialize()
        for batch in documents.to_batches()
        if batch.num_columns > count
    )
    return tokens * token_bytes + 4 * len(documents) + len(pa.compress(kept, "zstd"))


def _counted(tables: Iterable[pa.Table], entry: dict[str, Any]) -> Iterator[pa.Table]:
    for table in tables:
        entry["documents"] += len(table)
        entry["tokens"] += int(tokens_before(table)[-1])
        yield table


def _checksum(path: Path, prefix: str = "") -> dict[str, Any]:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
        return {f"{prefix}bytes": file.tell(), f"{prefix}sha256": digest.hexdigest()}


def _write_parquet(tables: Iterable[pa.Table], eos: int | None, file: BinaryIO) -> None:
    # So that the loader adds no second EOS, even to a lone shard.
    metadata = {} if eos is None else {"tokenlane.eos": str(eos)}
    groups = _row_groups(tables)
    first = next(groups)
    groups, id_type = itertools.chain([first], groups), first[0].type.value_type
    if first.num_columns == 1:
        writer = IdsWriter(file, np.dtype(str(id_type)))
        for group in groups:
            writer.write_row_group(*ids_and_offsets(group))
        writer.finish(metadata)
        return
    # Arrow's writer takes columns of any type. It is set as near to `IdsWriter` as it goes.
    element = pa.field(IDS_PATH[-1], id_type, nullable=False)
    schema, count = first.schema, len(id_columns(first))
    for column, name in enumerate(schema.names[:count]):
        schema = schema.set(column, pa.field(name, pa.list_(element), nullable=False))
    paths = [".".join([name, *IDS_PATH[1:]]) for name in schema.names[:count]]
    with pq.ParquetWriter(
        file,
        schema,
        compression=dict.fromkeys(schema.names[count:], "zstd") | dict.fromkeys(paths, "none"),
        dictionary_pagesize_limit=1 << 30,  # Never fall back to plain pages.
        data_page_size=2 * PAGE_TOKENS,
        data_page_version="2.0",
        write_page_index=True,
        write_page_checksum=True,
    ) as writer:
        writer.add_key_value_metadata(metadata)
        for group in groups:
            writer.write_table(group.cast(schema), row_group_size=len(group))


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Each ends with the document that fills it, and is in one piece, so that its pages are too."""
    held: list[pa.Table] = []
    room = _ROW_GROUP_TOKENS
    for table in tables:
        offsets = tokens_before(table)
        first = 0
        while (last := int(np.searchsorted(offsets, offsets[first] + room))) < len(offsets):
            yield pa.concat_tables([*held, table[first:last]]).combine_chunks()
            held, room, first = [], _ROW_GROUP_TOKENS, last
        if first < len(table):
            held.append(table[first:])
            room -= int(offsets[-1] - offsets[first])
    if held:
        yield pa.concat_tables(held).combine_chunks()


def _write_npy(tables: Iterable[pa.Table], file: BinaryIO, offsets_file: BinaryIO) -> None:
    documents = tokens = 0
    for table in tables:
        ids, offsets = ids_and_offsets(table)
        if not documents:
            _write_npy_header(file, ids.dtype, 0)
            _write_npy_header(offsets_file, offsets.dtype, 0)
            offsets_file.write(offsets[:1].data)
        file.write(ids.data)
        offsets_file.write((offsets[1:] + tokens).data)
        documents += len(table)
        tokens += len(ids)
    _write_npy_header(file, ids.dtype, tokens)
    _write_npy_header(offsets_file, offsets.dtype, documents + 1)


def _write_npy_header(file: BinaryIO, dtype: np.dtype[Any], count: int) -> None:
    """NumPy pads a header so that it takes the same room for any count."""
    file.seek(0)
    header = {"descr": dtype.str, "fortran_order": False, "shape": (count,)}
    np.lib.format.write_array_header_1_0(file, header)


def shuffled(tables: Iterable[pa.Table], buffer: int, seed: int, shard: int) -> Iterator[pa.Table]:
    """Fill the buffer, let a random half out in a random order, and fill it again.

    The order depends on the number of documents, and not on how they are cut into tables.
    """
    if buffer <= 1:
        yield from tables
        return
    orders = (_permutation(f"{seed} {shard} {turn}", buffer) for turn in itertools.count())
    held: list[pa.Table] = []
    count = 0
    for table in tables:
        held.append(table)
        count += len(table)
        while count > buffer:
            documents = pa.concat_tables(held)
            full, order = documents.slice(0, buffer).combine_chunks(), next(orders)
            yield take(full, order[: buffer // 2])
            held = [take(full, order[buffer // 2 :]), documents.slice(buffer)]
            count -= buffer // 2
    if count:
        yield take(pa.concat_tables(held), _permutation(f"{seed} {shard} last", count))


def _permutation(key: str, count: int) -> Integers:
    """From a standard hash, since NumPy's generators may change between its releases."""
    draws = np.frombuffer(hashlib.shake_128(key.encode()).digest(8 * count), "<u8")
    return np.argsort(draws, kind="stable")
