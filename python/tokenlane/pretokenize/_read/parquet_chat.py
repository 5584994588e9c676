"""Conversations in the columns of a Parquet file."""

import contextlib
import json
from typing import Any

import pyarrow as pa

from tokenlane.errors import DataError
from tokenlane.pretokenize._read.parquet import ParquetReader, field_names
from tokenlane.pretokenize._read.records import find_chat_columns, no_such_column


class ChatParquetReader(ParquetReader):
    """A row's text is the JSON of the columns that make its conversation."""

    def _find_texts(self, table: pa.Table, wanted: str) -> list[str]:
        names = field_names(table)
        found = find_chat_columns(wanted, names)
        if not found:
            raise DataError(f"{self._path}: {no_such_column(wanted, names, is_text=True)}.")
        self._usual_names = list(found)
        return [self._find(table, name, is_text=True) for name in found.values()]

    def _stored_texts(self, table: pa.Table) -> list[bytes | None]:
        columns = [table[name] for name in self._texts]
        values = [[_as_json(it, column.type) for it in column.to_pylist()] for column in columns]
        rows = (dict(zip(self._usual_names, row, strict=True)) for row in zip(*values, strict=True))
        texts = (json.dumps(row, ensure_ascii=False, default=str) for row in rows)
        return [text.encode(errors="surrogateescape") for text in texts]


def _as_json(value: Any, stored: pa.DataType) -> Any:
    """As it was before it was stored: a struct gives each row the other rows' fields, as nulls."""
    if isinstance(value, dict):
        return {
            name: _as_json(field, stored[name].type)
            for name, field in value.items()
            if field is not None or (name == "content" and "role" in value)
        }
    if isinstance(value, list) and pa.types.is_map(stored):
        return {key: _as_json(item, stored.item_type) for key, item in value}
    if isinstance(value, list):
        return [_as_json(item, stored.value_type) for item in value]
    if isinstance(value, str) and isinstance(stored, pa.JsonType):
        with contextlib.suppress(ValueError):
            return json.loads(value)
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
