"""A source whose blocks are read again is decoded once, and gives the same batches."""

import itertools
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import strategies
from making import (
    PADDED_DAMAGE,
    TIGHT_BUDGET,
    documents,
    pieces_of,
    quiet_loader,
    rows_of,
    spoil,
    write,
)
from tokenlane import DataError, Loader, Source
from tokenlane._run.tokens import TokenRun

pytestmark = pytest.mark.filterwarnings(TIGHT_BUDGET)


@settings(max_examples=150)
@given(st.data(), strategies.datasets, strategies.orders, strategies.packings)
def test_kept_chunks_give_what_reads_of_parts_give(tmp_path_factory, data, dataset, order, packing):
    folder = tmp_path_factory.mktemp("data")
    rows = sum(map(len, dataset.write(folder)[:2]))
    job = {"seq_len": data.draw(strategies.seq_lens(packing)), "packing": packing, **order}
    job |= {"extra_columns": ["input_ids"], **data.draw(strategies.resources)}
    with (
        mock.patch.object(TokenRun, "kept", {"default": 0}),
        quiet_loader(folder, batch_size=3, **job) as loader,
    ):
        loader.exclude([("0.parquet", it) for it in data.draw(st.sets(st.integers(0, rows - 1)))])
        for batch in itertools.islice(loader.stream(), 15):
            other = loader.batch_at(batch.step)
            assert (rows_of(batch), pieces_of(batch)) == (rows_of(other), pieces_of(other))
            assert (batch.extra["input_ids"] == other.extra["input_ids"]).all()


@pytest.mark.parametrize("packing", ["concat", "best_fit", "rows"])
@pytest.mark.parametrize("where", [None, "_row % 3 > 0"])
def test_one_row_group_is_read_once_in_a_pass(tmp_path, packing, where):
    rows = documents([100] * 2999 + [99])  # Rows of one length would be sampled for padding.
    path = write(tmp_path / "a.parquet", rows)
    with Loader(Source(path, where=where), 128, 8, packing=packing, repeat=False) as loader:
        before = loader.stats.bytes_read
        found = sorted(it for batch in loader for piece in pieces_of(batch) for it in piece)
        assert loader.stats.bytes_read - before < 1.1 * path.stat().st_size
    assert found == [it for n, row in enumerate(rows) if n % 3 or not where for it in row]


@pytest.mark.parametrize("packing", ["concat", "best_fit", "rows"])
def test_sources_that_cut_one_file_differently_keep_it_apart(tmp_path, packing):
    path = write(tmp_path / "a.parquet", documents([1 + it % 64 for it in range(3000)]))
    sources = {"a": {}, "b": {"eos": 7}, "c": {"where": "_row % 9 > 0"}}
    sources = {name: Source(path, 1, **it) for name, it in sources.items()}
    with Loader(sources, 128, 64, packing=packing) as loader:
        assert len(loader._run.kept) == 3
        for batch in itertools.islice(loader.stream(), 5):
            assert rows_of(batch) == rows_of(loader.batch_at(batch.step))


@pytest.mark.full
def test_nothing_is_kept_beyond_a_quarter_of_the_budget(tmp_path):
    path = write(tmp_path / "a.parquet", documents([100] * 3000))
    with Loader(path, 128, 8, memory_budget="2MiB") as loader:
        assert max(loader.stats.resident_bytes for _ in loader) <= 2 * 2**20


@pytest.mark.filterwarnings(PADDED_DAMAGE)
def test_damage_in_a_kept_source_is_met_as_in_any(tmp_path):
    rows = documents([100] * 3000)
    spoil(write(tmp_path / "a.parquet", rows, row_group_size=1000), 1)
    with pytest.raises(DataError, match="row group 1"):
        list(Loader(tmp_path, 100, 8))
    loader = Loader(tmp_path, 100, 8, on_damage="pad", repeat=False)
    found = sorted(it for batch in loader for piece in pieces_of(batch) for it in piece)
    assert found == [*itertools.chain(*rows[:1000], *rows[2000:])]
