"""Tables of tokenized documents: the columns of ids, and then the kept ones.

Those are what `--keep` carries along, in one type for all shards, and each example's origin.
"""

import contextlib
import json
from typing import Any

import numpy as np
import pyarrow as pa

from tokenlane._config.targets import MARGIN
from tokenlane.errors import DataError
from tokenlane.pretokenize._encode.encoder import Encoder, Integers
from tokenlane.pretokenize._encode.texts import encode_texts
from tokenlane.pretokenize._read.records import Records
from tokenlane.pretokenize._settings import (
    AS_STRING,
    LABELS_COLUMN,
    ORIGIN,
    PAIR_COLUMNS,
    TokenizeSpec,
)

# What else is found in JSON is stored as text: a struct would drop the fields that come later.
_JSON_TYPES = {
    frozenset([bool]): pa.bool_(),
    frozenset([int]): pa.int64(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
}


def encode_records(records: Records, encoder: Encoder, kept: pa.Schema) -> pa.Table:
    """A row for each text that gives a token. Adds to the bad records."""
    try:
        columns = _encode(records, encoder)
    except DataError as error:
        raise DataError(f"{records.locate(records.positions[0])} or soon after: {error}") from None
    lists = [
        _lists(values, np.concatenate([[0], np.cumsum(lengths)])) for values, lengths in columns
    ]
    if ORIGIN[0] in kept.names and ORIGIN[0] not in records.kept:
        records.kept |= zip(ORIGIN, _origins(records), strict=True)
    others = [_kept_column(records, field) for field in kept]
    table = pa.Table.from_arrays([*lists, *others], [*encoder.spec.written_columns, *kept.names])
    lengths = columns[-1][1]
    return table if lengths.all() else take(table, np.flatnonzero(lengths))


def _encode(records: Records, encoder: Encoder) -> list[tuple[Integers, Integers]]:
    """Each column end to end, with each record's length in it."""
    if encoder.spec.kind == "text":
        return [encode_texts(records, encoder)]
    # This brings in jinja2, which plain text does without.
    from tokenlane.pretokenize._encode.examples import encode_examples

    examples, columns = encode_examples(records, encoder), []
    for number, name in enumerate(encoder.spec.written_columns):
        none = np.empty(0, np.int32 if name == LABELS_COLUMN else encoder.dtype)
        rows = [it[number] if it else none for it in examples]
        lengths = np.array([*map(len, rows)], np.int64)
        columns.append((np.concatenate([none, *rows]).astype(none.dtype), lengths))
    return columns


def _origins(records: Records) -> tuple[Any, Any]:
    """Each record's file and line."""
    name, count = records.file.label.encode(), len(records.positions)
    offsets = np.arange(count + 1, dtype=np.int32) * len(name)
    files = pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(name * count))
    return files, as_arrow(np.array(records.positions, np.int64) + records.before())


def take(documents: pa.Table, rows: Integers) -> pa.Table:
    """Arrow takes lists id by id but strings whole, so the ids go through as strings of bytes."""
    name, (ids, offsets) = documents.schema.names[0], ids_and_offsets(documents)
    buffers = [None, pa.py_buffer(offsets * ids.itemsize), pa.py_buffer(ids)]
    strings = pa.Array.from_buffers(pa.large_binary(), len(documents), buffers)
    taken = documents.set_column(0, name, strings).take(as_arrow(rows))
    _, byte_offsets, data = _whole(taken[0]).buffers()
    offsets = np.frombuffer(byte_offsets, np.int64, len(rows) + 1) // ids.itemsize
    return taken.set_column(0, name, _lists(np.frombuffer(data, ids.dtype), offsets))


def ids_and_offsets(documents: pa.Table, column: int = 0) -> tuple[Integers, Integers]:
    """All ids end to end, and where each document begins, with the end as a last entry."""
    lists = _whole(documents[column])
    offsets = np.from_dlpack(lists.offsets)
    return np.from_dlpack(lists.values)[offsets[0] : offsets[-1]], offsets - offsets[0]


def id_columns(documents: pa.Table) -> range:
    return range(len(PAIR_COLUMNS) if documents.schema.names[0] == PAIR_COLUMNS[0] else 1)


def tokens_before(documents: pa.Table) -> Integers:
    """Before each document, and then in all. A pair's prompt counts once."""
    return np.sum([ids_and_offsets(documents, it)[1] for it in id_columns(documents)], axis=0)


def _whole(column: pa.ChunkedArray) -> Any:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _lists(ids: Integers, offsets: Integers) -> Any:
    return pa.LargeListArray.from_arrays(as_arrow(offsets), as_arrow(ids))


def as_arrow(values: Integers) -> Any:
    """As `pa.array`, which would first import pandas if it is installed, in every worker."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def infer_schema(samples: list[Records], spec: TokenizeSpec) -> pa.Schema:
    """Parquet's own types, else what holds the values of the sample."""
    types = {}
    for asked, name in zip(spec.keep, spec.kept_names, strict=True):
        columns = [sample.kept[name] for sample in samples]
        stored = [column.type for column in columns if not isinstance(column, list)]
        stored = [each for each in stored if each != pa.null()]
        values = [value for column in columns if isinstance(column, list) for value in column]
        found = frozenset(type(value) for value in values if value is not None)
        if asked.endswith(AS_STRING):
            types[name] = pa.string()
        elif name == MARGIN and spec.kind == "pairs" and not stored:
            types[name] = pa.float64()
        elif stored:
            types[name] = stored[0]
        elif values and not found:
            raise DataError(
                f'--keep: the first records have no value for "{name}", so it is misspelt or its '
                f"type is unknown. If it comes later, pass --keep {name}{AS_STRING}."
            )
        else:
            types[name] = _JSON_TYPES.get(found, pa.string())
    if spec.kind != "text":
        types |= dict(zip(ORIGIN, (pa.string(), pa.int64()), strict=True))
    return pa.schema(types)


def _kept_column(records: Records, field: pa.Field) -> Any:
    """The kept values in the schema's type. One that would change is an error."""
    values = records.kept[field.name]
    if field.name == MARGIN and field.type == pa.float64() and isinstance(values, list):
        with contextlib.suppress(TypeError, ValueError):  # CSV has them as text.
            values = [None if it in (None, "") else float(it) for it in values]
    if (column := _converted(values, field.type)) is not None:
        return column
    misfits = (at for at in range(len(values)) if not _converted(values[at : at + 1], field.type))
    row = next(misfits, 0)
    raise DataError(
        f'{records.locate(records.positions[row])}: "{field.name}" is {str(values[row])[:40]}, '
        f"which does not fit the {field.type} of the first records. Tokenize into a new folder "
        f"with --keep {field.name}{AS_STRING}."
    )


def _converted(values: Any, wanted: pa.DataType) -> Any:
    """None if a value does not fit."""
    if not len(values):
        return pa.array([], wanted)
    if not isinstance(values, list) and values.type == wanted:
        return values
    with contextlib.suppress(pa.ArrowException, OverflowError, ValueError):
        if wanted in (pa.string(), pa.large_string()):
            listed = values if isinstance(values, list) else values.to_pylist()
            return pa.array(map(_as_text, listed), wanted)
        found = pa.array(values) if isinstance(values, list) else values
        converted = found.cast(wanted)
        # Arrow would turn "007" into 7, round 0.1 to fewer bits and drop a struct's fields.
        if found.type in (wanted, pa.null()) or converted.to_pylist() == found.to_pylist():
            return converted
    return None


def _as_text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)
