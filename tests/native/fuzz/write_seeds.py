"""The fuzzers' first inputs: tiny files from real writers."""

import functools
import gzip
import itertools
import json
import random
import re
import struct
import tempfile
from pathlib import Path

import duckdb
import format_kit as kit
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
from checkpoint_sample import chosen_loader, sample_loaders
from ruamel.yaml import YAML

from doc_blocks import ROOT
from tokenlane import _core

MANY = re.MULTILINE | re.DOTALL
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
    for kind in ("float16", "float32", "float64"):
        labels = pa.array(rows, pa.list_(pa.float32())).cast(pa.list_(pa.type_for_alias(kind)))
        write(kind, {"input_ids": rows, "labels": labels})
    top = [row and [[i / 2, i] for i in row] for row in rows]
    write("top_k", {"input_ids": rows, "labels": top})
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
        "strings": pa.array(lists, pa.list_(pa.int64())).cast(pa.list_(pa.string())),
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


def write_bundle(path, format_name, write, dtype=0, delimiter=0, extra_column=0, further=()):
    """As bundle.h reads it. `write(stem)` writes the files, and returns the data's path.

    `further` has the names of the files that follow the format's partners.
    """
    names = [reader.name for reader in _core.readers()]
    reader = _core.readers()[names.index(format_name)]
    content = bytes([names.index(format_name) - 1, dtype, delimiter, extra_column])
    with tempfile.TemporaryDirectory() as folder:
        data = write(Path(folder, "x"))
        endings = [*reader.partners, *further]
        for file in [data, *(Path(folder, f"x{ending}") for ending in endings)]:
            stored = file.read_bytes() if file.exists() else b""
            stored = gzip.decompress(stored) if file.suffix == ".gz" else stored
            content += struct.pack("<H", len(stored)) + stored
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


ROWS = [[(5 * row + i) % 11 for i in range(row * 7 % 23)] for row in range(20)]
MASK = [[token > 3 for token in row] for row in ROWS]


def write_flat(folder):
    def neox(stem):
        kit.write_megatron(stem.with_name("x_label_document"), [[i - 5 for i in it] for it in ROWS])
        return kit.write_megatron(stem.with_name("x_document"), ROWS, "uint16")

    def labelled(stem):
        kit.write_megatron(stem.with_name("x_label"), [[i - 5 for i in it] for it in ROWS])
        return kit.write_megatron(stem, ROWS)

    def masked(stem):
        kit.write_npy(stem.with_name("x_mask"), MASK, "float16")
        return kit.write_dolma(stem, ROWS, "uint16")

    labels = ["_none", "_label.bin", "_label.idx"]
    pieces = [*3 * ["_none"], "-00001-of-00002.bin", "-00002-of-00002.bin"]

    def matrix(stem):
        np.save(path := stem.with_suffix(".npy"), np.arange(60, dtype="i2").reshape(12, 5))
        return path

    for name, format_name, write, *options in [
        ("megatron", "Megatron", lambda it: kit.write_megatron(it, ROWS, "uint16")),
        ("sentences", "Megatron", lambda it: kit.write_megatron(it, ROWS, sentence=9)),
        ("fairseq", "Megatron", lambda it: kit.write_fairseq(it, ROWS)),
        ("pieces", "Megatron", lambda it: kit.write_pieces(it, ROWS), 0, 0, 0, pieces),
        ("labelled", "Megatron", labelled, 0, 0, 1, labels),
        ("masked", "Dolma", masked, 0, 0, 2, ["_mask.npy"]),
        ("neox", "GPT-NeoX", neox, 0, 0, 1),
        ("datatrove", "datatrove", lambda it: kit.write_datatrove(it, ROWS, loss=MASK), 0, 0, 2),
        ("dolma", "Dolma", lambda it: kit.write_dolma(it, ROWS, "uint16")),
        ("shard", "npy shard", lambda it: kit.write_npy_shard(it, ROWS, "uint8")),
        ("npy", "flat array", lambda it: kit.write_npy(it, ROWS, "int32"), 0, 1),
        ("matrix", "flat array", matrix),
        ("llm_c", "flat array", lambda it: kit.write_llm_c(it, ROWS, "uint16"), 0, 2),
        ("bare", "flat array", lambda it: kit.write_bare(it, ROWS, "uint16"), 5),
    ]:
        write_bundle(folder / name, format_name, write, *options)


def write_ipc(folder):
    floats = pa.array(ROWS[:9], pa.list_(pa.float32()))
    top = [row and [[i, i + 1] for i in row] for row in ROWS[:9]]
    fixed = pa.array([None if i % 4 == 1 else [i, 1] for i in range(20)], pa.list_(pa.uint16(), 2))
    for name, rows, options in [
        ("stream", pa.table({"tokens": pa.array([*ROWS, None], pa.list_(pa.int32()))}), {}),
        ("columns", ROWS[:8], {}),
        ("file", pa.table({"a": [{"b": row} for row in ROWS[:8]] + [None]}), {"footer": True}),
        ("fixed", pa.table({"tokens": fixed}), {}),
        ("lz4", pa.table({"tokens": ROWS}), {"compression": "lz4"}),
        ("labels", pa.table({"tokens": ROWS[:9], "labels": MASK[:9]}), {"compression": "zstd"}),
        ("floats", pa.table({"tokens": ROWS[:9], "labels": floats}), {}),
        ("top_k", pa.table({"tokens": ROWS[:9], "labels": top}), {}),
        ("old", pa.table({"tokens": ROWS[:9]}), {"use_legacy_format": True}),
    ]:
        write = functools.partial(kit.write_arrow, rows=rows, batch_rows=11, **options)
        write_bundle(
            folder / name, "Arrow", write, extra_column=name in ("labels", "floats", "top_k")
        )


def write_checkpoints(folder, data):
    folder.mkdir(parents=True, exist_ok=True)
    for number, loader in enumerate(sample_loaders(data)):
        for step in (loader.step, 2, len(loader)):
            loader.seek(max(step, loader.step))
            (folder / f"{number}-{step}").write_bytes(loader.checkpoint())


def write_recipes(folder):
    """As recipe_target.py reads them: those of the manual, and each as JSON."""
    folder.mkdir(parents=True, exist_ok=True)
    pages = "".join(it.read_text() for it in sorted(ROOT.glob("docs/*.md")))
    for number, (kind, text) in enumerate(re.findall(r"^```(yaml|toml)\n(.*?)^```", pages, MANY)):
        (folder / f"{number}").write_text(kind[0] + text)
        if kind == "yaml":
            (folder / f"{number}-json").write_text(json.dumps(YAML(typ="safe").load(text)))


def write_texts(folder):
    """As text_target.py reads them."""
    folder.mkdir(parents=True, exist_ok=True)
    call = {"type": "function", "function": {"name": "f", "arguments": {"a": 1}}}
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [call]}]
    shared = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Ho", "weight": 0}]
    texts = [{"text": 'A "b"\nü', "id": 1}, {"id": [2], "text": None}, {"text": "c"}]
    chats = [
        {"messages": turns, "tools": [call], "chat_template_kwargs": {"a": False}},
        {"conversations": shared, "system": "Be brief"},
        {"prompt": "Hi", "completion": [{"role": "assistant", "content": [{"text": "Ho"}]}]},
        {"instruction": "Add", "input": "1 2", "output": "3", "history": [["a", "b"]]},
    ]
    table = 'A title\n\nid;text\r\n1;"a ""b""\nc"\n2;\n'
    for name, kind, content in [
        ("lines", 0, "\n".join(map(json.dumps, texts)).encode()),
        ("gzip", 1, gzip.compress(json.dumps(texts[0]).encode(), mtime=0)),
        ("array", 2, json.dumps(texts, indent=1).encode()),
        ("csv", 3, table.encode("utf-8-sig")),
        ("tsv", 4, table.replace(";", "\t").encode("utf-16")),
        ("text", 5, b"One\r\ntwo\n\nthree\rfour"),
        ("paragraphs", 6, b"One\r\ntwo\n \nthree\n"),
        *((f"chat-{i}", 7, json.dumps(it).encode()) for i, it in enumerate(chats)),
    ]:
        (folder / name).write_bytes(bytes([kind, 9]) + content)


def write_run_indexes(folder, data):
    folder.mkdir(parents=True, exist_ok=True)
    for number, packing in enumerate(["concat", "best_fit"]):
        chosen_loader(data, packing=packing).save_index(folder / str(number))


def write_seeds(folder):
    write_parquet(folder / "parquet")
    write_tables(folder / "table")
    write_flat(folder / "flat")
    write_ipc(folder / "ipc")
    write_checkpoints(folder / "checkpoint", folder / "checkpoint_data")
    write_recipes(folder / "recipe")
    write_texts(folder / "text")
    write_run_indexes(folder / "run_index", folder / "checkpoint_data")
