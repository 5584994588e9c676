"""The fuzzers' first inputs: tiny files from real writers."""

import itertools
import random

import duckdb
import polars
import pyarrow as pa
import pyarrow.parquet as pq
from checkpoint_sample import sample_loaders

SMALL_PAGES = {"data_page_size": 40, "write_batch_size": 16, "store_schema": False}
PLAIN = {"use_dictionary": False}
PYARROW = {
    "dictionary": {},
    "dictionary_v2": {"data_page_version": "2.0"},
    "plain": PLAIN,
    "fallback": {"dictionary_pagesize_limit": 60},
    "delta": PLAIN | {"column_encoding": "DELTA_BINARY_PACKED"},
    "split": PLAIN | {"column_encoding": "BYTE_STREAM_SPLIT", "data_page_version": "2.0"},
    "page_index": {"write_page_index": True},
    "no_statistics": {"write_statistics": False},
    "row_groups": {"row_group_size": 5},
    "checksums": {"write_page_checksum": True},
    "snappy": {"compression": "snappy"},
    "zstd_v2": {"compression": "zstd", "data_page_version": "2.0"},
    "lz4": {"compression": "lz4"},
    "gzip": {"compression": "gzip"},
}


def write_parquet(folder):
    folder.mkdir(parents=True, exist_ok=True)
    chance = random.Random(0)
    lengths = (3, 0, 41, 1, 17, 70, 0, 9, 30, 2)
    rows = [[chance.randrange(40) for _ in range(length)] for length in lengths]
    rows += [None, [7] * 30]

    def write(name, columns, **options):
        options = SMALL_PAGES | {"compression": "none", "data_page_version": "1.0"} | options
        pq.write_table(pa.table(columns), folder / f"{name}.parquet", **options)

    for number, (name, options) in enumerate(PYARROW.items()):
        item = (pa.int32(), pa.int64(), pa.uint16())[number % 3]
        write(name, {"input_ids": pa.array(rows, pa.list_(item))}, **options)
    # The page index is used only for chunks of some size.
    indexed = {"write_page_index": True, "max_rows_per_page": 3}
    write("long_rows", {"input_ids": [row and [row[0]] * 11 * len(row) for row in rows]}, **indexed)
    write("wide_ids", {"tokens": [row and [i * 5000 for i in row] for row in rows]})
    write("null_items", {"input_ids": [*rows, [1, None, 2]]})
    rows_with_nulls = [*rows[:6], [None] * 5 + [1], *rows[6:]]
    write("null_items_v2", {"input_ids": rows_with_nulls}, data_page_version="2.0")
    write("struct", {"a": [{"b": row} for row in rows]})
    write("labels", {"input_ids": rows, "labels": [row and [i - 9 for i in row] for row in rows]})
    write("flags", {"input_ids": rows, "labels": [row and [i > 9 for i in row] for row in rows]})

    table = pa.table({"input_ids": rows})
    polars.from_arrow(table).write_parquet(
        folder / "polars.parquet", compression="uncompressed", data_page_size=300
    )
    duckdb.from_arrow(table).write_parquet(
        str(folder / "duckdb.parquet"), compression="uncompressed"
    )


def write_tables(folder):
    folder.mkdir(parents=True, exist_ok=True)
    numbers = [None if i % 7 == 3 else i * i % 23 for i in range(60)]
    lists = [None if i == 4 else numbers[i : i + i % 9] for i in range(20)]
    columns = {
        "int64": pa.array(numbers),
        "float16": pa.array(numbers, pa.float32()).cast(pa.float16()),
        "bool": pa.array([None if number is None else number > 9 for number in numbers]),
        "required": pa.array(range(60), pa.uint8()),
        "lists": pa.array(lists, pa.list_(pa.float64())),
        "nested": pa.array([lists[i : i + i % 4] for i in range(16)] + [None]),
    }
    layouts = {
        "v1": {"data_page_version": "1.0"},
        "v2": {"data_page_version": "2.0", "row_group_size": 40} | PLAIN,
        "indexed": {"write_page_index": True, "max_rows_per_page": 6},
    }
    for (name, column), layout in itertools.product(columns.items(), layouts):
        schema = pa.schema([pa.field("x", column.type, nullable=name != "required")])
        options = SMALL_PAGES | {"compression": "none"} | layouts[layout]
        pq.write_table(pa.table([column], schema=schema), folder / f"{name}-{layout}", **options)


def write_checkpoints(folder, data):
    folder.mkdir(parents=True, exist_ok=True)
    for number, loader in enumerate(sample_loaders(data)):
        for step in (0, 2, len(loader)):
            loader.seek(step)
            (folder / f"{number}-{step}").write_bytes(loader.checkpoint())


def write_seeds(folder):
    write_parquet(folder / "parquet")
    write_tables(folder / "table")
    write_checkpoints(folder / "checkpoint", folder / "checkpoint_data")
