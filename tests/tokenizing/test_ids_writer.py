"""Other readers find in a shard's every structure what Arrow's own writer would have put there."""

import itertools
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import needs
import tokenlane
from tokenlane.pretokenize._write import ids_writer
from tokenlane.pretokenize._write.ids_writer import PAGE_TOKENS, IdsWriter


def write(path, dtype, row_groups):
    """Each row group is a list of documents. Gives them as the table that the file should be."""
    tables = []
    with path.open("wb") as file:
        writer = IdsWriter(file, np.dtype(dtype))
        for documents in row_groups:
            ids = np.concatenate(documents).astype(dtype)
            offsets = np.cumsum([0, *map(len, documents)])
            writer.write_row_group(ids, offsets)
            kind = pa.list_(pa.field("element", pa.from_numpy_dtype(ids.dtype), False))
            column = pa.ListArray.from_arrays(offsets, ids, kind)
            tables.append(pa.table([column], pa.schema([pa.field("input_ids", kind, False)])))
        writer.finish({"key": "é"})
    return pa.concat_tables(tables)


def documents(vocabulary, lengths):
    rng = np.random.default_rng(vocabulary)
    return [rng.integers(vocabulary, size=length) for length in lengths]


# On both sides of where a run's length takes another byte, and of a page's end.
EDGES = [1, 1, 2, 64, 65, 8192, 8193, PAGE_TOKENS - 16_518, PAGE_TOKENS, 3 * PAGE_TOKENS + 1, 7]
LAYOUTS = {
    "one token": ("uint8", [[[0]]]),
    "ids as 8-bit indices": ("uint8", [documents(256, EDGES)]),
    "ids as 16-bit indices": ("uint16", [documents(2**16, EDGES * 2), documents(300, EDGES)]),
    "a dictionary of the ids used": ("uint32", [[ids << 16 for ids in documents(2**15, EDGES)]]),
    "24-bit indices": ("int32", [documents(2**31, EDGES)]),
    "64-bit values": ("int64", [documents(2**31, [5, 9]), documents(1000, EDGES)]),
    "many row groups and pages": ("int16", [documents(9, [3])] * 15 + [documents(99, EDGES * 5)]),
}


@pytest.fixture(params=LAYOUTS)
def shard(request, tmp_path):
    path = tmp_path / "shard.parquet"
    return path, write(path, *LAYOUTS[request.param])


def test_arrow_duckdb_and_polars_read_it(shard):
    path, table = shard
    assert pq.read_table(path, page_checksum_verification=True).equals(table)
    polars = needs.module("polars").read_parquet(path, glob=False).to_arrow()
    duckdb = pa.table(needs.module("duckdb").read_parquet(str(path)))
    assert polars.cast(table.schema).equals(table) and duckdb.cast(table.schema).equals(table)


def test_the_loader_reads_it_from_any_place(shard):
    path, table = shard
    ids = table["input_ids"].combine_chunks().values.to_numpy()
    settings = {"seq_len": 1000, "batch_size": 16, "shuffle": False, "block_tokens": 30_011}
    with tokenlane.Loader(path, **settings) as loader:
        found = np.concatenate([np.from_dlpack(batch.tokens).ravel() for batch in loader])
        assert loader.num_tokens == len(ids)
    np.testing.assert_array_equal(found[: len(ids)], ids)


def test_the_footer_tells_the_truth(shard):
    path, _ = shard
    file = pq.ParquetFile(path)
    assert file.metadata.metadata == {b"key": "é".encode()}
    end = 4
    for group in range(file.num_row_groups):
        ids = file.read_row_group(group)["input_ids"].combine_chunks().values.to_numpy()
        column = file.metadata.row_group(group).column(0)
        statistics = column.statistics
        assert (statistics.min, statistics.max, statistics.null_count) == (ids.min(), ids.max(), 0)
        assert (column.num_values, column.dictionary_page_offset) == (len(ids), end)
        assert column.has_offset_index and column.has_column_index
        end += column.total_compressed_size


def test_the_column_index_is_the_one_that_arrow_writes(tmp_path):
    ours, theirs = tmp_path / "ours.parquet", tmp_path / "theirs.parquet"
    pages = [np.arange(PAGE_TOKENS) % 100 + least for least in (5, 900, 1, 70)]
    table = write(ours, "uint16", [np.split(np.concatenate(pages), 32)])
    pq.write_table(table, theirs, max_rows_per_page=8, write_page_index=True)
    common = os.path.commonprefix([after_the_pages(ours), after_the_pages(theirs)])
    assert b"\0\x19\x4c" in common  # Its end, and the start of an offset index of four pages.


def after_the_pages(path):
    size = pq.read_metadata(path).row_group(0).column(0).total_compressed_size
    return path.read_bytes()[4 + size :]


def test_the_page_index_leads_to_a_page_without_those_before_it(tmp_path):
    path, written = tmp_path / "shard.parquet", documents(1000, [PAGE_TOKENS // 4] * 160)
    write(path, "uint16", [written])  # So large that the loader goes by the index.
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(0).column(0).data_page_offset)
        file.write(bytes(100))
    settings = {"seq_len": PAGE_TOKENS // 2, "batch_size": 1, "block_tokens": PAGE_TOKENS}
    with tokenlane.Loader(path, shuffle=False, **settings) as loader:
        loader.seek(5)
        found = np.from_dlpack(next(iter(loader)).tokens)[0]
    np.testing.assert_array_equal(found, np.concatenate(written[10:12]))


def test_the_loader_refuses_an_index_past_the_dictionary(tmp_path, monkeypatch):
    monkeypatch.setattr(ids_writer, "_dictionary_encode", lambda ids: (np.arange(999), ids))
    write(tmp_path / "shard.parquet", "uint16", [[np.arange(1000)]])
    with pytest.raises(tokenlane.DataError, match="damaged"):
        list(tokenlane.Loader(tmp_path, seq_len=100, batch_size=1, lanes=1))


@given(
    lengths=st.lists(st.lists(st.integers(1, 300), min_size=1), min_size=1, max_size=3),
    vocabulary=st.sampled_from([1, 2, 256, 257, 50_257]),
)
def test_any_documents_come_back(tmp_path_factory, lengths, vocabulary):
    path = tmp_path_factory.getbasetemp() / "any.parquet"
    table = write(path, "uint16", list(map(documents, itertools.repeat(vocabulary), lengths)))
    assert pq.read_table(path, page_checksum_verification=True).equals(table)
