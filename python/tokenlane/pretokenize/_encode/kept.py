"""The columns that `--keep` carries along, in one type for all shards."""

import json
from typing import Any

import pyarrow as pa

from tokenlane.errors import DataError
from tokenlane.pretokenize._read.records import Records
from tokenlane.pretokenize._settings import AS_STRING, TokenizeSpec

# What else is found in JSON is stored as text: a struct would drop the fields that come later.
_JSON_TYPES = {
    frozenset([bool]): pa.bool_(),
    frozenset([int]): pa.int64(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
}
_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, ValueError)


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
        elif stored:
            types[name] = stored[0]
        elif values and not found:
            raise DataError(
                f'--keep: the first records have no value for "{name}", so it is misspelt or its '
                f"type is unknown. If it comes later, pass --keep {name}{AS_STRING}."
            )
        else:
            types[name] = _JSON_TYPES.get(found, pa.string())
    return pa.schema(types)


def kept_columns(records: Records, schema: pa.Schema) -> list[Any]:
    """The kept values in the schema's types. One that would change is an error."""
    columns = []
    for field in schema:
        values = records.kept[field.name]
        try:
            columns.append(_convert(values, field.type))
        except _CONVERSION_ERRORS:
            row = next((row for row in range(len(values)) if _misfits(values, row, field.type)), 0)
            where = records.locate(records.positions[row])
            raise DataError(
                f'{where}: "{field.name}" is {str(values[row])[:40]}'
                f", which does not fit the {field.type} of the first records. Tokenize into a new "
                f"folder with --keep {field.name}{AS_STRING}."
            ) from None
    return columns


def _misfits(values: Any, row: int, wanted: pa.DataType) -> bool:
    try:
        _convert(values[row : row + 1], wanted)
    except _CONVERSION_ERRORS:
        return True
    return False


def _convert(values: Any, wanted: pa.DataType) -> Any:
    if not len(values):
        return pa.array([], wanted)
    if not isinstance(values, list) and values.type == wanted:
        return values
    if wanted in (pa.string(), pa.large_string()):
        listed = values if isinstance(values, list) else values.to_pylist()
        return pa.array(map(_as_text, listed), wanted)
    found = pa.array(values) if isinstance(values, list) else values
    converted = found.cast(wanted)
    # Arrow would turn "007" into 7, round 0.1 to fewer bits and drop a struct's fields.
    if found.type not in (wanted, pa.null()) and converted.to_pylist() != found.to_pylist():
        raise ValueError
    return converted


def _as_text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)
