"""What a table costs in bytes read and in memory, on a disk and on S3."""

import os

import numpy as np
import pyarrow as pa
import pytest
from table_kit import fresh_ids, open_table, read_all, run_job, take, write

import making
from tokenlane import Column, TokenlaneWarning

COLUMNS = {"id": Column(), "items": Column(20)}


def write_lists(path, rows, length=20, **options):
    items = np.random.default_rng(0).integers(0, 2**40, rows * length)
    lists = pa.ListArray.from_arrays(np.arange(rows + 1) * length, items)
    options = {"use_dictionary": False, "data_page_size": 2**14, **options}
    return write(path, {"id": np.arange(rows), "items": lists}, **options)


@pytest.mark.parametrize(
    "layout",
    [{"row_group_size": 200}, {"write_page_index": True}, {"data_page_version": "2.0"}],
    ids=str,
)
@pytest.mark.parametrize("visits", [1, 4])
def test_a_rank_reads_about_its_share_a_visit(tmp_path, layout, visits):
    path = write_lists(tmp_path / "t.parquet", 40_000, max_rows_per_page=1000, **layout)
    job = {"rank": 1, "world_size": 8, "lanes": 16, "block_values": 21_000, "visits": visits}
    with open_table(path, COLUMNS, batch_size=100, repeat=False, **job) as loader:
        before = loader.stats.bytes_read
        for _ in range(10):  # Enough that finding the pages counts for little.
            assert sum(len(fresh_ids(batch)) for batch in loader) == 5000
        assert (loader.stats.bytes_read - before) / 10 < 0.3 * visits * path.stat().st_size


def test_a_small_table_is_read_once_for_all_epochs(tmp_path):
    path = write_lists(tmp_path / "t.parquet", 4000)
    with open_table(path, COLUMNS, batch_size=1000) as loader:
        before = loader.stats.bytes_read
        take(loader, 20)
        assert loader.stats.bytes_read - before < path.stat().st_size < loader.stats.resident_bytes


def test_a_tight_budget_changes_no_batch(tmp_path):
    path = write_lists(tmp_path / "t.parquet", 4000)
    with open_table(path, COLUMNS, batch_size=32, block_values=5000) as loader:
        wanted = [batch["items"] for batch in loader]
    with (
        open_table(
            path, COLUMNS, batch_size=32, block_values=5000, memory_budget="200kB"
        ) as loader,
        pytest.warns(TokenlaneWarning, match="memory_budget"),
    ):
        for batch, items in zip(loader, wanted, strict=True):
            np.testing.assert_array_equal(batch["items"], items)
            assert loader.stats.resident_bytes <= 200_000


@pytest.mark.full
@pytest.mark.parametrize("length", [1, 400])
def test_memory_stays_in_the_budget_for_a_huge_row_group(tmp_path, length):
    rows = 40_000_000 // (length + 1)
    path = write_lists(
        *(tmp_path / "t.parquet", rows, length),
        row_group_size=rows,
        data_page_size=2**20,
        compression="none",
    )
    assert path.stat().st_size > 300e6
    script = """
        import itertools, re, sys, warnings
        from tokenlane import Column, TableLoader, TokenlaneWarning
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
        warnings.simplefilter("error", TokenlaneWarning)
        warnings.filterwarnings("ignore", "memory_budget has room for only")
        columns = {"id": Column(), "items": Column(int(sys.argv[2]))}
        loader = TableLoader(sys.argv[1], columns, int(sys.argv[3]), memory_budget="100MB")
        before = peak()
        for batch in itertools.islice(loader, 200):
            pass
        print(peak() - before)
    """
    assert int(making.python(script, path, length, rows // 1000)) < 100e6


def test_a_forked_child_reads_the_same_rows(table):
    with open_table(table, batch_size=8) as loader:
        take(loader, 1)
        reader, writer = os.pipe()
        if not (child := os.fork()):
            try:
                os.write(writer, repr(take(loader, 3)).encode())
            finally:
                os._exit(0)
        os.close(writer)
        with open(reader) as told:
            assert told.read() == repr(take(loader, 3))
        os.waitpid(child, 0)


def test_s3_gives_the_same_batches_and_takes_a_local_checkpoint(table, tmp_path, minio):
    remote = {"storage_options": minio.storage_options}
    steps, _ = run_job(table, 1, 9, batch_size=40)
    _, state = run_job(table, 1, 3, batch_size=40)
    assert run_job(minio.upload(table), 2, 6, state, batch_size=20, **remote)[0] == steps[3:]

    write_lists(tmp_path / "a.parquet", 3000)
    write_lists(tmp_path / "b.parquet", 3000, write_page_index=True)
    found = read_all(minio.upload(tmp_path), COLUMNS, block_values=9000, **remote)
    np.testing.assert_equal(found, read_all(tmp_path, COLUMNS, block_values=9000))
