"""The files of real writers give their expected values."""

import hashlib
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from table_kit import assert_column, open_table, read_all

import needs
from tokenlane import Column, DataError

PUBLIC = needs.corpus() / "public"
EXPECTED = json.loads((PUBLIC / "expected.json").read_text())["files"]
WRITERS = needs.corpus() / "writers"


def digest_of_values(values):
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), np.nan, values.astype(np.float64))
    elif values.dtype.kind != "b" and values.dtype != np.uint64:
        values = values.astype(np.int64)
    return hashlib.sha256(values.tobytes()).hexdigest()


def list_columns(path):
    """Each list or list of lists of numbers: its name, cells, depth and type, by pyarrow."""
    table = pq.ParquetFile(path, page_checksum_verification=True).read().flatten()
    for name, kind in zip(table.column_names, table.schema.types, strict=True):
        depth = 0
        while isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
            kind, depth = kind.value_type, depth + 1
        if depth in (1, 2) and (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
            yield name, table[name].to_pylist(), depth, kind.to_pandas_dtype()


@pytest.mark.parametrize("name", EXPECTED)
def test_public_files_give_their_expected_values(name):
    path, expected = PUBLIC / name, EXPECTED[name]
    flat = {name: it for name, it in expected["columns"].items() if it["kind"] == "flat"}
    if expected.get("expect") == "refuse" or not expected["rows"]:
        with pytest.raises(DataError, match="checksum" if expected["rows"] else "no row"):
            read_all(path, list(flat))
        return

    found = read_all(path, list(flat), 512, shuffle=False, block_values=5000) if flat else {}
    for column, wanted in flat.items():
        values, mask = found[column], found[f"{column}_mask"]
        assert str(pa.from_numpy_dtype(values.dtype)) == wanted["type"]
        assert hashlib.sha256(mask.tobytes()).hexdigest() == wanted["sha256_valid"], column
        assert digest_of_values(values[mask]) == wanted["sha256_values"], column

    checked = set(flat)
    for column, cells, depth, dtype in list_columns(path):
        shape = Column((4, 12)[-depth:])
        assert_column(read_all(path, {column: shape}, shuffle=False), column, cells, shape, dtype)
        checked.add(column)
    assert checked >= expected["columns"].keys()
    times = {it.name for it in pq.read_schema(path) if pa.types.is_timestamp(it.type)}
    for column in times:
        wanted = pq.read_table(path, columns=[column])[column].cast(pa.int64()).fill_null(0)
        assert read_all(path, [column], shuffle=False)[column].tolist() == wanted.to_pylist()
    tables = [table := pq.read_table(path), table.flatten(), table.flatten().flatten()]
    for column in expected["other_columns"].keys() - checked - times:
        stored = next(it[column] for it in tables if column in it.column_names)
        if re.fullmatch(r"(list<\w+: )?string( not null)?>?", str(stored.type)):
            (batch,) = open_table(path, [column], batch_size=len(stored), shuffle=False)
            is_list = pa.types.is_list(stored.type)
            assert batch[column] == [it or [] if is_list else it for it in stored.to_pylist()]
            continue
        with pytest.raises(DataError, match=f'column "{column}" is .* but a table takes numbers'):
            read_all(path, [column])


@pytest.mark.full
def test_token_files_of_real_writers_are_tables_too():
    """Some of them have rows that span pages."""
    compared = 0
    for path in sorted(WRITERS.rglob("*.parquet")):
        try:
            columns = list(list_columns(path))[:1] if path.is_file() else []
        except (pa.ArrowException, OSError):
            continue
        for column, cells, depth, dtype in columns:
            if cells:
                shape = Column((4, 12)[-depth:])
                found = read_all(path, {column: shape}, shuffle=False, block_values=3000)
                assert_column(found, column, cells, shape, dtype)
                compared += 1
    assert compared > 80
