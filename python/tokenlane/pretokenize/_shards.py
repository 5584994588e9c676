"""Writing one shard, as Parquet or as NumPy arrays."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenlane.pretokenize._atomic import replacing
from tokenlane.pretokenize._documents import ids_and_offsets
from tokenlane.pretokenize._settings import IDS_COLUMN, OutputFormat

_ROW_GROUP_TOKENS = 1 << 20
_PAGE_BYTES = 256 << 10
_IDS_LEAF = f"{IDS_COLUMN}.list.element"


def write_shard(
    tables: Iterable[pa.Table],
    output_format: OutputFormat,
    eos: int | None,
    stem: Path,
    scratch: Path,
) -> dict[str, Any]:
    """Write at least one document to files named after `stem`, and give the index's entry."""
    if output_format == "parquet":
        path = stem.with_name(f"{stem.name}.parquet")
        with replacing(path, scratch) as file:
            documents, tokens = _write_parquet(tables, eos, file)
        return {"file": path.name, "documents": documents, "tokens": tokens, **_checksum(path)}
    path, offsets = (stem.with_name(stem.name + suffix) for suffix in (".npy", ".offsets.npy"))
    with replacing(path, scratch) as file, replacing(offsets, scratch) as offsets_file:
        documents, tokens = _write_npy(tables, file, offsets_file)
    return {
        "file": path.name,
        "documents": documents,
        "tokens": tokens,
        **_checksum(path),
        "offsets": offsets.name,
        **{f"offsets_{key}": value for key, value in _checksum(offsets).items()},
    }


def estimate_bytes(documents: pa.Table, output_format: OutputFormat, largest_id: int) -> float:
    """About the bytes that these documents add to a large shard."""
    ids, offsets = ids_and_offsets(documents)
    if output_format == "npy":
        return ids.nbytes + offsets.nbytes
    # A row group seldom holds more than 2^16 different ids, whatever the vocabulary.
    bits = min(largest_id.bit_length(), 16)
    kept = b"".join(
        pa.record_batch(batch.columns[1:], batch.schema.names[1:]).serialize()
        for batch in documents.to_batches()
        if batch.num_columns > 1
    )
    return len(ids) * bits / 8 + 4 * len(documents) + len(pa.compress(kept, "zstd"))


def _checksum(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
        return {"bytes": file.tell(), "sha256": digest.hexdigest()}


def _write_parquet(tables: Iterable[pa.Table], eos: int | None, file: BinaryIO) -> tuple[int, int]:
    groups = _row_groups(tables)
    group = next(groups)
    ids_type = group.schema.field(0).type.value_type
    ids = pa.field(IDS_COLUMN, pa.list_(pa.field("element", ids_type, False)), False)
    schema = group.schema.set(0, ids)
    documents = tokens = 0
    with pq.ParquetWriter(
        file,
        schema,
        compression=dict.fromkeys(schema.names[1:], "zstd") | {_IDS_LEAF: "none"},
        dictionary_pagesize_limit=1 << 30,  # Never fall back to plain pages.
        data_page_size=_PAGE_BYTES,
        data_page_version="2.0",
        write_page_index=True,
        write_page_checksum=True,
    ) as writer:
        if eos is not None:  # So that the loader adds no second one, even to a lone shard.
            writer.add_key_value_metadata({"tokenlane.eos": str(eos)})
        while group is not None:
            writer.write_table(group.cast(schema), row_group_size=len(group))
            documents += len(group)
            tokens += len(ids_and_offsets(group)[0])
            group = next(groups, None)
    return documents, tokens


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Each ends with the document that fills it, and is in one piece, so that its pages are too."""
    held: list[pa.Table] = []
    room = _ROW_GROUP_TOKENS
    for table in tables:
        offsets = ids_and_offsets(table)[1]
        first = 0
        while (last := int(np.searchsorted(offsets, offsets[first] + room))) < len(offsets):
            yield pa.concat_tables([*held, table[first:last]]).combine_chunks()
            held, room, first = [], _ROW_GROUP_TOKENS, last
        if first < len(table):
            held.append(table[first:])
            room -= int(offsets[-1] - offsets[first])
    if held:
        yield pa.concat_tables(held).combine_chunks()


def _write_npy(
    tables: Iterable[pa.Table], file: BinaryIO, offsets_file: BinaryIO
) -> tuple[int, int]:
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
    return documents, tokens


def _write_npy_header(file: BinaryIO, dtype: np.dtype[Any], count: int) -> None:
    """NumPy pads a header so that it takes the same room for any count."""
    file.seek(0)
    header = {"descr": dtype.str, "fortran_order": False, "shape": (count,)}
    np.lib.format.write_array_header_1_0(file, header)
