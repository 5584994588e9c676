"""A row that is not selected counts as empty: the stream is that of files written so."""

import itertools
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from holdout_rule import held_out_of
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scored_rows import numbers_in, scored  # noqa: F401

import needs
import strategies
from making import (
    documents,
    model_of,
    pieces_of,
    quiet_loader,
    read_documents,
    run_job,
    seen,
    write,
)
from tokenlane import CheckpointError, ConfigError, DataError, Documents, Loader, Source

# ruff: noqa: F811


def write_groups(folder, groups, options, **columns):
    """Two row groups a file. Each other column is a function of a row's number and tokens."""
    numbers = itertools.count()
    for first in range(0, len(groups), 2):
        tables = []
        for group in groups[first : first + 2]:
            rows = [(next(numbers), row) for row in group]
            more = {
                name: pa.array([of(*it) for it in rows], kind)
                for name, (kind, of) in columns.items()
            }
            tables.append(pa.table({"input_ids": pa.array(group, pa.list_(pa.int32())), **more}))
        with pq.ParquetWriter(
            folder / f"{first // 2}.parquet", tables[0].schema, **options
        ) as writer:
            for table in tables:
                writer.write_table(table)


def changed(groups, change):
    numbers = itertools.count()
    return [[change(next(numbers), row) for row in group] for group in groups]


@pytest.mark.filterwarnings("ignore:.*no row matches without=:tokenlane.TokenlaneWarning")
@settings(max_examples=70)
@given(st.data(), strategies.datasets, strategies.orders, strategies.packings)
def test_a_selection_is_the_files_with_the_other_rows_emptied(
    tmp_path_factory, data, dataset, order, packing
):
    ours, emptied = tmp_path_factory.mktemp("ours"), tmp_path_factory.mktemp("emptied")
    groups = dataset.write(tmp_path_factory.mktemp("drawn"))
    rows = [row for group in groups for row in group]
    scores = data.draw(st.randoms(use_true_random=True)).choices([None, 1, 3, 4], k=len(rows))
    chosen = data.draw(
        st.fixed_dictionaries(
            {},
            optional={
                "where": st.just("score >= 3 OR _tokens = 2"),
                "without": st.sets(st.integers(0, 40), min_size=1),
                "holdout": st.sampled_from([0.01, 0.25, 0.9]),
                "unpad": st.just("real"),
            },
        ).filter(bool)
    )

    def mask(number, row):
        return [int(number % 3 <= at < len(row) - number % 2) for at in range(len(row))]

    write_groups(
        ours,
        groups,
        dataset.options | {"data_page_size": 64},  # With 1, pyarrow misreads its own empty lists.
        score=(pa.int8(), lambda number, _: scores[number]),
        id=(pa.string(), lambda number, _: f"doc {number}"),
        real=(pa.list_(pa.int8()), mask),
    )
    held, first = set(), 0
    for number, file in enumerate(itertools.batched(groups, 2)):
        own = held_out_of(ours / f"{number}.parquet", chosen.get("holdout", 0))
        held, first = held | {first + it for it in own}, first + sum(map(len, file))
    wants_held = "holdout" in chosen and data.draw(st.booleans())

    def left_of(number, row):
        if "where" in chosen and not ((scores[number] or 0) >= 3 or len(row) == 2):
            return []
        if number in chosen.get("without", ()) or (number in held) != wants_held:
            return []
        return list(itertools.compress(row, mask(number, row))) if "unpad" in chosen else row

    left = changed(groups, left_of)
    assume(any(map(any, left)))
    write_groups(emptied, left, dataset.options)
    keys = {"without": pa.table({"id": [f"doc {it}" for it in chosen.get("without", ())]})}
    source = Source(ours, **chosen | (keys if "without" in chosen else {}))
    source = source.held_out() if wants_held else source

    seq_len = data.draw(strategies.seq_lens(packing))
    job = {"seq_len": seq_len, "packing": packing, **order}
    expected, state = model_of(quiet_loader(emptied, batch_size=3, **job), left, **job), None
    for _ in range(2):
        ranks, size, steps = (data.draw(st.integers(*it)) for it in [(1, 3), (1, 5), (0, 9)])
        resources = data.draw(strategies.resources)
        found, state = run_job(source, ranks, steps, state, batch_size=size, **job, **resources)
        assert found == expected.take(ranks * size * steps, seq_len)
    one, other = (quiet_loader(it, batch_size=3, **job) for it in (source, emptied))
    assert seen(one, 12) == seen(other, 12)
    for row in range(len(groups[0])):
        assert one.find("0.parquet", row, 12) == other.find("0.parquet", row, 12)
    kept = [row for group in left for row in group if row]
    assert [it.tolist() for it in Documents(source)] == kept
    assert Documents(source).lengths().tolist() == list(map(len, kept))


def test_a_selection_of_nothing_is_refused(scored):
    with pytest.raises(DataError, match="no token is left with where='score > 500'"):
        Loader(Source(scored, where="score > 500"), 8, 1)


@pytest.mark.parametrize("writer", ["write_ipc", "write_ipc_stream", "write_parquet"])
def test_selections_read_the_files_of_polars(tmp_path, writer):
    polars = needs.module("polars")
    columns = {"input_ids": documents([3] * 4), "mask": [[1, 1, 0]] * 4, "url": list("abcd")}
    frame = polars.DataFrame(columns).with_columns(
        lang=polars.Series(["en", "de", "en", "en"], dtype=polars.Categorical)
    )
    path = tmp_path / ("a.parquet" if "parquet" in writer else "a.arrow")
    getattr(frame, writer)(path, compression="zstd")
    keys = frame[2:3].select("url", "lang")
    source = Source(path, where="lang = 'en' AND url < 'z'", without=keys, unpad="mask")
    assert [it.tolist() for it in Documents(source)] == [[0, 1], [3000, 3001]]


@pytest.mark.parametrize("place", ["cache", "index"])
def test_a_run_outlives_the_file_of_a_large_selection(tmp_path, place):
    data = write(tmp_path / "a.parquet", np.arange(200_000)[:, None].tolist())
    source, index = Source(data, where="_row % 2 = 1"), tmp_path / "cache" / "run.index"
    loader = Loader(source, 1000, 4, cache_dir=tmp_path / "cache")
    if place == "index":
        loader.save_index(index)
        loader = Loader(source, 1000, 4, index=index, cache_dir=tmp_path / "empty")
    assert next(tmp_path.glob("cache/*.selection")).stat().st_size > 2**17
    shutil.rmtree(tmp_path / "cache")
    Loader(data, 1000, 4).save_index(index)
    assert sorted(it[0] for batch in loader for it in pieces_of(batch)) == [*range(1, 200_000, 2)]
    loader.save_index(index)
    again = Loader(source, 1000, 4, index=index, cache_dir=tmp_path / "other")
    assert (again.num_tokens, again.stats.bytes_read < 2**17) == (100_000, True)


def test_any_number_of_selections_share_one_pass_which_is_paid_once(scored, tmp_path):
    def bytes_to_open(buckets, cache):
        sources = {f"{it}": Source(scored, where=f"score = {it}") for it in range(buckets)}
        with Loader(sources, 1000, 1, cache_dir=tmp_path / cache) as loader:
            return loader.stats.bytes_read

    assert bytes_to_open(200, "many") == bytes_to_open(1, "one") > 0
    assert bytes_to_open(200, "many") == bytes_to_open(3, "many") == 0


def test_selections_that_overlap_need_weights(scored):
    def first_batch(*conditions, weight=None):
        sources = {it: Source(scored, weight, where=it) for it in conditions}
        return next(iter(Loader(sources, 1000, 1)))

    first_batch("score < 50", "score >= 50")
    first_batch("score < 150", "score >= 50", weight=1)
    with pytest.raises(ConfigError, match=r"its tokens come twice.*give each source a weight"):
        first_batch("score < 150", "score >= 50")


def test_a_checkpoint_goes_by_the_chosen_rows_and_holds_no_text(scored):
    def loader_of(**selection):
        return Loader(Source(scored, **selection), 16, 2)

    first = loader_of(where="score >= 100")
    first.seek(5)
    state = first.checkpoint()
    assert b"score" not in state
    same = loader_of(where="NOT score < 100")
    same.resume(state)
    assert same.step == 5
    keys = pa.table({"_row": [150]})
    for other in ({}, {"where": "score >= 101"}, {"where": "score >= 100", "without": keys}):
        with pytest.raises(CheckpointError, match="has other rows than the checkpoint chose"):
            loader_of(**other).resume(state)
    assert loader_of(where="true").checkpoint() == loader_of().checkpoint()


def test_a_cache_that_is_damaged_or_cannot_be_written_changes_nothing(scored, tmp_path):
    source = Source(scored, where="score % 2 = 0")
    assert numbers_in(source, cache_dir=tmp_path) == list(range(0, 600, 2))
    (saved,) = tmp_path.glob("*.selection")
    saved.write_bytes(saved.read_bytes()[:-9])
    for cache in (tmp_path, saved / "no folder"):
        assert numbers_in(source, cache_dir=cache) == list(range(0, 600, 2))


def test_padding_is_dropped_by_a_mask_inside_a_struct(tmp_path):
    rows = [{"input_ids": [5, 6, 0], "attention_mask": [1, 1, 0]}] * 2
    path = write(tmp_path / "a.parquet", {"encoding": rows})
    assert read_documents(path, extra_columns=None) == [[5, 6], [5, 6]]
