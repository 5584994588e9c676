"""Large row groups, large pages, tight budgets and damage."""

import itertools
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import needs
from making import command, pieces_of, read_documents, rows_of, take, write
from tokenlane import DataError, Loader, StorageError, TokenlaneError, TokenlaneWarning
from tokenlane._synthetic import web_like_rows


@pytest.fixture(scope="module")
def table():
    return pa.table({"input_ids": web_like_rows(2000, seed=1)})


def with_duckdb(table, path):
    needs.module("duckdb").from_arrow(table).write_parquet(str(path))


WRITERS = {
    "v1": lambda it, path: pq.write_table(it, path, data_page_size=2**15),
    "v2": lambda it, path: pq.write_table(it, path, data_page_size=2**15, data_page_version="2.0"),
    "indexed": lambda it, path: pq.write_table(
        it, path, data_page_size=2**15, write_page_index=True
    ),
    "brotli": lambda it, path: pq.write_table(it, path, compression="brotli", compression_level=1),
    "polars": lambda it, path: needs.module("polars").from_arrow(it).write_parquet(path),
    "duckdb": with_duckdb,
}


@pytest.mark.filterwarnings("ignore:.*has a page of")
@pytest.mark.parametrize("eos", [None, 50_256])
@pytest.mark.parametrize("writer", WRITERS)
def test_pages_never_show_in_the_order(table, tmp_path, writer, eos):
    WRITERS[writer](table, tmp_path / "a.parquet")
    pq.write_table(table, tmp_path / "b.parquet", use_dictionary=False, compression=None)
    settings = {"lanes": 4, "block_tokens": 200_000, "eos": eos}
    a, b = (Loader(tmp_path / f"{name}.parquet", 1000, 50, **settings) for name in "ab")
    for one, other in zip(a, b, strict=True):
        assert np.array_equal(one.tokens, other.tokens)
        assert np.array_equal(one.cu_seqlens, other.cu_seqlens)


@pytest.mark.parametrize("eos", [None, 50_256])
@pytest.mark.parametrize("writer", ["v1", "v2", "indexed"])
def test_one_large_row_group_is_read_about_once(table, tmp_path, writer, eos):
    path = tmp_path / "a.parquet"
    WRITERS[writer](table.take(list(range(2000)) * 3), path)
    if eos:
        assert command("index", path, "--block-tokens", 500_000).returncode == 0
    loader = Loader(path, 1000, 50, lanes=2, block_tokens=500_000, eos=eos, repeat=False)
    assert sum(batch.lengths.sum() for batch in loader) == loader.num_tokens
    assert loader.stats.bytes_read < 1.5 * path.stat().st_size


def test_a_huge_page_is_one_warning(table, tmp_path):
    with_duckdb(table, tmp_path / "a.parquet")
    with pytest.warns(TokenlaneWarning, match=r"page of \d+ tokens.*ROW_GROUP_SIZE") as caught:
        # With one visit the source is not kept, and so each block is read by itself.
        list(Loader(tmp_path, 1000, 50, lanes=2, visits=1, block_tokens=300_000))
    assert len(caught) == 1


def test_a_tight_budget_is_a_cap_and_one_warning(table, tmp_path):
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=50)
    budget = 200_000
    job = {"lanes": 8, "block_tokens": 50_000}
    tight = Loader(tmp_path, 256, 8, memory_budget=budget, **job)
    with pytest.warns(TokenlaneWarning, match="memory_budget") as caught:
        for one, other in zip(tight, Loader(tmp_path, 256, 8, **job), strict=True):
            assert np.array_equal(one.tokens, other.tokens)
            assert tight.stats.resident_bytes <= budget
    assert len(caught) == 1


@pytest.mark.full
def test_two_billion_tokens_in_one_row_group_and_ten_trillion_in_an_index(tmp_path):
    rows, length = 2200, 10**6
    schema = pa.schema({"input_ids": pa.large_list(pa.field("item", pa.int16(), nullable=False))})
    offsets = np.arange(0, 100 * length + 1, length)
    hundred = pa.LargeListArray.from_arrays(offsets, np.arange(100, dtype=np.int16).repeat(length))
    pq.write_table(pa.table([pa.chunked_array([hundred] * 22)], schema), tmp_path / "a.parquet")
    assert pq.read_metadata(tmp_path / "a.parquet").num_row_groups == 1
    loader = Loader(tmp_path, 1000, 1, shuffle=False)
    assert loader.num_tokens == rows * length > 2**31
    loader.seek(2187 * 1000 - 1)
    assert take(loader, 2) == [[86] * 1000, [87] * 1000]
    assert loader.documents(2187 * 1000 + 5)[0][3:] == (2187, 5000, 6000)

    (tmp_path / "a.parquet").rename(tmp_path / "0.parquet")
    for number in range(1, 4601):
        (tmp_path / f"{number}.parquet").symlink_to("0.parquet")
    vast = Loader(tmp_path, 1000, 2)
    assert vast.num_tokens > 10**13
    for step in (0, 10**6, 10**9):
        pieces = vast.documents(step)
        expected = [[it.row % 100] * (it.end - it.start) for it in pieces]
        assert pieces_of(vast.batch_at(step)) == expected


def test_a_failed_read_raises_in_place_of_its_batch_and_can_be_tried_again(tmp_path):
    for number in range(3):
        write(tmp_path / f"{number}.parquet", [[number] * 9] * 4)
    loader = Loader(tmp_path, 6, 2, shuffle=False)
    (tmp_path / "1.parquet").rename(tmp_path / ".away")
    batches = iter(loader)
    last = list(itertools.islice(batches, 3))[-1]
    for _ in range(2):
        with pytest.raises(StorageError, match=r"1\.parquet"):
            next(batches)
    assert loader.checkpoint() == last.checkpoint()
    (tmp_path / ".away").rename(tmp_path / "1.parquet")
    assert [rows_of(batch)[0][0] for batch in batches] == [1, 1, 1, 2, 2, 2]


def test_a_file_rewritten_in_mid_run_is_an_error(tmp_path):
    loader = Loader(write(tmp_path / "a.parquet", [[1, 2, 3]]), 2, 1)
    write(tmp_path / "a.parquet", [[4, 5, 6, 7]])
    with pytest.raises(StorageError, match=r"a\.parquet: changed"):
        next(iter(loader))


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_with_checksums_no_damaged_byte_gives_a_wrong_token(small, tmp_path, version):
    options = {"write_page_checksum": True, "data_page_version": version, "data_page_size": 200}
    good = write(tmp_path / "good.parquet", small.documents[:9], **options).read_bytes()
    rng, refused = random.Random(0), 0
    for number in range(300):
        at = rng.randrange(len(good))
        path = tmp_path / f"{number}.parquet"
        path.write_bytes(good[:at] + bytes([good[at] ^ 1 << rng.randrange(8)]) + good[at + 1 :])
        try:
            assert read_documents(path, cache_dir="/dev/null") == small.documents[:9]
        except TokenlaneError as error:
            assert path.name in str(error)
            refused += 1
    assert refused > 150


def test_an_oversized_footer_is_refused_before_it_is_read(tmp_path):
    with (tmp_path / "a.parquet").open("wb") as file:
        file.write(b"PAR1")
        file.seek(2**31)
        file.write((2**30).to_bytes(4, "little") + b"PAR1")
    with pytest.raises(DataError, match="over the limit"):
        Loader(tmp_path, 8, 1)


def test_a_column_name_that_is_not_utf_8_is_shown_with_escapes(tmp_path):
    path = write(tmp_path / "a.parquet", [[1, 2]], store_schema=False)
    path.write_bytes(path.read_bytes().replace(b"input_ids", b"\xe9nput_ids", 1))
    assert take(Loader(path, 1, 2, shuffle=False), 1) == [[1], [2]]
    with pytest.raises(TokenlaneError, match=r"a\.parquet.*\\xe9nput_ids"):
        Loader(path, 1, 2, column="input_ids")
