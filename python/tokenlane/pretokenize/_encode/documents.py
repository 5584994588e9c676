"""Tables of tokenized documents: the ids, any labels, then the kept columns."""

from typing import Any

import numpy as np
import pyarrow as pa

from tokenlane.errors import DataError
from tokenlane.pretokenize._encode.encoder import Encoder, Integers
from tokenlane.pretokenize._encode.kept import kept_columns
from tokenlane.pretokenize._read.records import Records
from tokenlane.pretokenize._settings import IDS_COLUMN, LABELS_COLUMN, TokenizeSpec

_Encoded = tuple[dict[str, Integers], Integers]  # Columns end to end, and each record's length.

_BECAME_ID = (
    "a special token's spelling in the text became its id. To keep such text as text, tokenize "
    "into a new folder with --literal-special-tokens text. If it is meant, pass "
    "--literal-special-tokens id."
)
_STILL_AN_ID = (
    "a special token's spelling in the text became its id all the same, since the tokenizer's "
    "vocabulary has it as an ordinary piece too. Take it out of the text if it must not."
)


def encode_records(
    records: Records, spec: TokenizeSpec, encoder: Encoder, kept: pa.Schema
) -> pa.Table:
    """A row for each text that gives a token. Adds to the records' warnings and bad ones."""
    encode = _encode_conversations if spec.chat else _encode_texts
    try:
        columns, lengths = encode(records, spec, encoder)
    except DataError as error:
        raise DataError(f"{records.locate(records.positions[0])} or soon after: {error}") from None
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    lists = [_lists(values, offsets) for values in columns.values()]
    table = pa.Table.from_arrays([*lists, *kept_columns(records, kept)], [*columns, *kept.names])
    return table if lengths.all() else take(table, np.flatnonzero(lengths))


def _encode_texts(records: Records, spec: TokenizeSpec, encoder: Encoder) -> _Encoded:
    ids, lengths = encoder.encode(records.texts)
    if encoder.spellings_as_text or spec.literal_special_tokens is None:
        row = encoder.first_with_special_id(records.texts, ids, lengths)
        if row is not None:
            warning = _STILL_AN_ID if encoder.spellings_as_text else _BECAME_ID
            records.warnings[warning] = records.positions[row]
    return {IDS_COLUMN: ids}, lengths


def _encode_conversations(records: Records, spec: TokenizeSpec, encoder: Encoder) -> _Encoded:
    # This brings in jinja2, which plain text does without.
    from tokenlane.pretokenize._encode.conversations import encode_conversations

    ids, labels, lengths = encode_conversations(records, spec, encoder)
    return {IDS_COLUMN: ids, LABELS_COLUMN: labels}, lengths


def take(documents: pa.Table, rows: Integers) -> pa.Table:
    """Arrow takes lists id by id but strings whole, so the ids go through as strings of bytes."""
    ids, offsets = ids_and_offsets(documents)
    buffers = [None, pa.py_buffer(offsets * ids.itemsize), pa.py_buffer(ids)]
    strings = pa.Array.from_buffers(pa.large_binary(), len(documents), buffers)
    taken = documents.set_column(0, IDS_COLUMN, strings).take(as_arrow(rows))
    _, byte_offsets, data = _whole(taken[IDS_COLUMN]).buffers()
    offsets = np.frombuffer(byte_offsets, np.int64, len(rows) + 1) // ids.itemsize
    return taken.set_column(0, IDS_COLUMN, _lists(np.frombuffer(data, ids.dtype), offsets))


def ids_and_offsets(documents: pa.Table) -> tuple[Integers, Integers]:
    """All ids end to end, and where each document begins, with the end as a last entry."""
    lists = _whole(documents[IDS_COLUMN])
    offsets = np.from_dlpack(lists.offsets)
    return np.from_dlpack(lists.values)[offsets[0] : offsets[-1]], offsets - offsets[0]


def _whole(column: pa.ChunkedArray) -> Any:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _lists(ids: Integers, offsets: Integers) -> Any:
    return pa.LargeListArray.from_arrays(as_arrow(offsets), as_arrow(ids))


def as_arrow(values: Integers) -> Any:
    """As `pa.array`, which would first import pandas if it is installed, in every worker."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)
