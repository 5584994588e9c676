"""What the shards and the index hold."""

import datetime
import hashlib
import itertools
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from text_kit import EOS, TEXTS, ids_of, index_of, jsonl, numbered_texts, table_of, texts_of

from tokenlane import DataError


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize("format", ["parquet", "npy"])
def test_the_index_describes_shards_of_about_the_size_asked_for(desk, format):
    texts = numbered_texts(2000)
    source = desk.write("a.jsonl", jsonl(texts))
    summary = desk.tokenize(source, shard_size="100KB", eos=EOS, format=format)
    index = index_of(desk.out)
    assert (index["format"], index["version"]) == ("tokenlane-shards", 1)
    assert (index["output_format"], index["eos"], index["bos"]) == (format, EOS, None)
    assert index["tokenizer"]["sha256"] == sha256(desk.tokenizer)
    assert (index["settings"]["seed"], index["settings"]["shuffle_buffer"]) == (42, 10_000)
    assert index["tokens"] == summary.tokens == sum(len(text.encode()) + 1 for text in texts)
    found = []
    for shard in index["shards"]:
        path = desk.out / shard["file"]
        assert (shard["bytes"], shard["sha256"]) == (path.stat().st_size, sha256(path))
        assert 50_000 < shard["bytes"] < 130_000
        if format == "npy":
            ids, offsets = np.load(path, mmap_mode="r"), np.load(desk.out / shard["offsets"])
            assert (ids.dtype, offsets.dtype, offsets[-1]) == (np.uint16, np.int64, len(ids))
            assert shard["offsets_sha256"] == sha256(desk.out / shard["offsets"])
            documents = [ids[start:stop].tolist() for start, stop in itertools.pairwise(offsets)]
        else:
            documents = pq.read_table(path)["input_ids"].to_pylist()
            assert pq.read_metadata(path).metadata[b"tokenlane.eos"] == b"257"
        assert (shard["documents"], shard["tokens"]) == (len(documents), sum(map(len, documents)))
        found += documents
    assert sorted(found) == sorted([*text.encode(), EOS] for text in texts)


@pytest.mark.parametrize("keep", [[], ["text"]])
def test_row_groups_hold_about_a_million_tokens_in_indexed_and_checksummed_pages(desk, keep):
    texts = [f"{number:04}" + "lane" * 249 for number in range(2200)]
    assert desk.read(desk.write("a.jsonl", jsonl(texts)), keep=keep) == texts
    path = desk.out / "shard-00000.parquet"
    metadata = pq.read_metadata(path)
    columns = [metadata.row_group(group).column(0) for group in range(metadata.num_row_groups)]
    assert [column.num_values for column in columns] == [1_049_000, 1_049_000, 102_000]
    for column in columns:
        assert column.has_offset_index and column.has_dictionary_page and column.is_stats_set
        assert column.compression == "UNCOMPRESSED"
    assert b"tokenlane.eos" not in (metadata.metadata or {})
    damaged = bytearray(path.read_bytes())
    damaged[columns[0].data_page_offset + 5000] ^= 1
    with pytest.raises(OSError, match="CRC"):
        pq.read_table(pa.py_buffer(damaged), page_checksum_verification=True)


def order(desk, count, **settings):
    source = desk.write("numbers.txt", "\n".join(map(str, range(count))))
    out = desk.folder / "-".join(map(str, [count, *settings.values()]))
    desk.tokenize(source, out, **settings)
    return [int(text) for text in texts_of(out)]


@pytest.mark.parametrize("buffer", [2, 7, 100])
def test_the_shuffle_reaches_as_far_as_its_buffer(desk, buffer):
    numbers = order(desk, 1000, shuffle_buffer=buffer)
    assert sorted(numbers) == list(range(1000))
    assert buffer / 2 <= max(number - place for place, number in enumerate(numbers)) < buffer


def test_a_buffer_that_holds_the_shard_mixes_it_by_the_seed(desk):
    first, second = order(desk, 1000, seed=1), order(desk, 1000, seed=2)
    assert np.abs(np.corrcoef([first, second, range(1000)]) - np.eye(3)).max() < 0.12


def test_a_shard_is_the_same_bytes_in_every_release(desk):
    desk.tokenize(desk.write("a.jsonl", jsonl(TEXTS)), eos=EOS)
    assert index_of(desk.out)["shards"][0]["sha256"][:16] == "16bb0d35d4cabfb8"


def test_the_shuffle_is_the_same_in_every_release(desk):
    assert order(desk, 12, shuffle_buffer=6) == [0, 5, 4, 6, 1, 7, 9, 10, 11, 2, 8, 3]


def test_kept_json_fields_stay_with_their_documents(desk):
    records = [
        {"text": str(n) if n % 5 else "", "id": n, "score": [n, 0.5][n % 2], "ok": n % 2 == 0}
        | {"meta": {"é": n} if n % 3 else "none"}
        | ({"URL": f"u{n}"} if n % 4 else {})
        for n in range(50)
    ]
    source = desk.write("a.jsonl", "\n".join(map(json.dumps, records)))
    desk.tokenize(source, keep=["id", "score", "ok", "meta", "url"], shuffle_buffer=8)
    assert sorted(table_of(desk.out).to_pylist(), key=lambda row: row["id"]) == [
        {"input_ids": list(str(n).encode()), "id": n, "score": [n, 0.5][n % 2], "ok": n % 2 == 0}
        | {"meta": f'{{"é": {n}}}' if n % 3 else "none", "url": f"u{n}" if n % 4 else None}
        for n in range(50)
        if n % 5
    ]


def test_kept_csv_fields_stay_text(desk):
    desk.tokenize(desk.write("a.csv", "zip,text\n007,a\n"), keep=["zip", "text"])
    assert table_of(desk.out).to_pylist() == [{"input_ids": [97], "zip": "007", "text": "a"}]


def test_kept_parquet_columns_keep_their_types(desk):
    count = 3000
    table = pa.table(
        {
            "text": [f"{number:04}" * 5 for number in range(count)],
            "day": [datetime.date(2024, 1, 2)] * count,
            "meta": [{"tags": ["a", str(number)]} for number in range(count)],
            "lang": pa.array(["en", "de"] * (count // 2)).dictionary_encode(),
            "view": pa.array(map(str, range(count)), pa.string_view()),
        }
    )
    pq.write_table(table, desk.folder / "a.parquet", row_group_size=700)
    desk.tokenize(desk.folder / "a.parquet", keep=table.column_names)
    found = table_of(desk.out).sort_by("text")
    assert found.drop_columns("input_ids").to_pylist() == table.to_pylist()


@pytest.mark.parametrize("late", ["007", 1.5, 2**70, [1]])
def test_a_kept_value_that_would_change_is_an_error_with_a_remedy(desk, late):
    ids = [*range(1000), late]
    lines = [json.dumps({"text": "a", "id": each, "pad": "x" * 300}) for each in ids]
    source = desk.write("a.jsonl", "\n".join(lines))
    with pytest.raises(DataError, match=r'line 1001: "id" .*int64.*--keep id:string'):
        desk.tokenize(source, desk.folder / "first", keep=["id"])
    desk.tokenize(source, keep=["id:string"], shuffle_buffer=0)
    assert table_of(desk.out)["id"].to_pylist() == list(map(str, ids))
    assert ids_of(desk.out) == [[97]] * 1001


def test_a_misspelt_kept_field_is_an_error(desk):
    with pytest.raises(DataError, match='no value for "idd"'):
        desk.tokenize(desk.write("a.jsonl", '{"text": "a", "id": 1}'), keep=["idd"])
