"""Best-fit and row packing, aligned columns, lookahead and single passes."""

import itertools
import pickle

import numpy as np
import pyarrow.parquet as pq
import pytest

import needs
from making import (
    TIGHT_BUDGET,
    documents,
    filtered,
    pieces_of,
    quiet_loader,
    rows_of,
    run_job,
    take,
    write,
)
from tokenlane import ConfigError, DataError, Loader, Source
from tokenlane._synthetic import write_web_like

PACKINGS = ["concat", "best_fit", "rows"]


def test_best_fit_cuts_only_documents_that_are_too_long(small):
    loader = Loader(
        small.folder, 32, 4, packing="best_fit", repeat=False, lanes=4, block_tokens=700
    )
    expected = [it[at : at + 32] for it in small.documents for at in range(0, len(it), 32)]
    assert sorted(piece for batch in loader for piece in pieces_of(batch)) == sorted(expected)
    assert loader.stats.padding_tokens == len(loader) * 32 * 4 - small.tokens


def test_best_fit_pads_under_one_percent_of_web_text_and_counts_its_bins_once(tmp_path):
    write_web_like(tmp_path / "a.parquet", rows=3000, seed=0)
    loader = Loader(tmp_path, 2048, 1, packing="best_fit", repeat=False, lanes=2)
    assert sum(int(batch.lengths.sum()) for batch in loader) == loader.num_tokens
    assert 0 < loader.stats.padding_tokens < 0.01 * loader.num_tokens
    assert Loader(tmp_path, 2048, 1, packing="best_fit").stats.bytes_read == 0


def test_padding_is_a_piece_of_its_own(tmp_path):
    write(tmp_path / "a.parquet", [[1, 2], [], [3, 4, 5]])
    batch = next(iter(Loader(tmp_path, 4, 2, packing="rows", shuffle=False, pad=-1, eos=9)))
    assert rows_of(batch) == [[1, 2, 9, -1], [3, 4, 5, 9]]
    assert batch.lengths.tolist() == [3, 4]
    assert batch.cu_seqlens.tolist() == [0, 3, 4, 8]


def test_a_long_row_is_an_error_or_is_truncated_and_counted(tmp_path):
    write(tmp_path / "a.parquet", [[1], [2], [3, 4, 5, 6, 7]], row_group_size=2)
    settings = {"packing": "rows", "shuffle": False}
    with pytest.raises(DataError, match=r"a\.parquet.*row 2 .*5 tokens.*truncate=True"):
        list(Loader(tmp_path, 3, 1, **settings))
    loader = Loader(tmp_path, 3, 1, truncate=True, **settings)
    assert take(loader, 3)[2] == [3, 4, 5]
    assert (loader.stats.truncated_documents, loader.stats.truncated_tokens) == (1, 2)


def test_rows_that_are_as_long_as_a_sequence_stay_whole(tmp_path):
    rows = documents([16] * 5, first=1)
    write(tmp_path / "a.parquet", rows, row_group_size=2)
    assert sorted(take(Loader(tmp_path, 16, 1, block_tokens=20), 5)) == rows


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("budget", [12_000, "1GiB"])
def test_aligned_columns_are_cut_and_packed_with_the_tokens(small, tmp_path, packing, budget):
    rows = [[token + 1 for token in it] for it in small.documents]
    columns = {
        "input_ids": rows,
        "labels": [[2 * token for token in it] for it in rows],
        "mask": [[token % 3 == 1 for token in it] for it in rows],
    }
    write(tmp_path / "a.parquet", columns, row_group_size=40, data_page_size=99, write_batch_size=7)
    settings = {"packing": packing, "lanes": 5, "block_tokens": 300, "memory_budget": budget}
    with filtered(TIGHT_BUDGET):
        loader = Loader(tmp_path, 64, 3, eos=0, extra_columns=["labels", "mask"], **settings)
        batches = list(loader)
    for batch in batches:
        tokens = np.from_dlpack(batch.tokens)
        assert np.array_equal(batch.extra["labels"], np.where(tokens, 2 * tokens, -100))
        assert np.array_equal(batch.extra["mask"], tokens % 3 == 1)
        assert batch.extra["mask"].dtype == bool


def test_an_aligned_columns_fill_can_be_chosen(tmp_path):
    write(tmp_path / "a.parquet", {"input_ids": [[5]], "weights": [[2]]})
    batch = next(iter(Loader(tmp_path, 3, 1, packing="rows", extra_columns={"weights": 7})))
    assert batch.extra["weights"].tolist() == [[2, 7, 7]]


@pytest.mark.parametrize("labels", [[[1], [2], [3], [4, 5]], [[1], [2], [3, 4, 5], [6]]])
def test_a_row_whose_lengths_differ_is_named(tmp_path, labels):
    columns = {"input_ids": [[1], [2], [3, 4], [5, 6]], "labels": labels}
    write(tmp_path / "a.parquet", columns, row_group_size=2)
    with pytest.raises(DataError, match=r"a\.parquet.*labels.*row 2\b"):
        list(Loader(tmp_path, 2, 1, extra_columns=["labels"]))


@pytest.mark.parametrize("values", [[["a"]], [[2**40]], [[None]], [7]])
def test_an_aligned_column_is_never_narrowed(tmp_path, values):
    write(tmp_path / "a.parquet", {"input_ids": [[1]], "odd": values})
    with pytest.raises(DataError, match="odd"):
        list(Loader(tmp_path, 2, 1, extra_columns=["odd"]))


def test_real_fine_tuning_files_keep_their_labels():
    path = needs.corpus() / "public/fms-hf-tuning/chat_dataset_tokenized_sequence.parquet"
    stored = pq.read_table(path).to_pylist()
    longest = max(len(row["labels"]) for row in stored)
    settings = {"packing": "rows", "shuffle": False, "extra_columns": ["labels", "attention_mask"]}
    for batch, row in zip(Loader(path, longest, 1, **settings), stored, strict=True):
        for name, values in batch.extra.items():
            assert values[0, : batch.lengths[0]].tolist() == row[name]


def test_lookahead_adds_the_next_stored_token(small):
    sources = {"a": Source(small.folder, 2), "b": Source(small.folder, 1)}
    plain, ahead = (Loader(sources, 8, 3, block_tokens=200, lookahead=it) for it in (False, True))
    stored = list(itertools.chain(*small.documents))
    following = dict(itertools.pairwise(stored + stored[:1]))
    assert take(ahead, 400) == [[*row, following[row[-1]]] for row in take(plain, 400)]
    with pytest.raises(ConfigError, match="concat"):
        Loader(small.folder, 64, 1, lookahead=True, packing="rows")


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_a_single_pass_has_each_token_once_and_comes_again(small, tmp_path, packing, ranks):
    write(tmp_path / "a.parquet", documents([5, 9], first=500))
    sources = {"a": small.folder, "b": tmp_path}
    found, counts = [], set()
    for rank in range(ranks):
        job = {"rank": rank, "world_size": ranks, "packing": packing, "pad": -1, "lanes": 7}
        loader = quiet_loader(
            sources, seq_len=64, batch_size=5, block_tokens=300, repeat=False, **job
        )
        batches = list(loader)
        next(iter(loader))  # A pass that is broken off does not shorten the next.
        assert list(map(rows_of, loader)) == list(map(rows_of, batches))
        counts |= {len(batches), len(loader)}
        for batch in batches:
            for row, length in zip(rows_of(batch), batch.lengths, strict=True):
                found += row[:length]
                assert set(row[length:]) <= {-1}
    assert len(counts) == 1
    assert sorted(found) == list(itertools.chain(*small.documents, *documents([5, 9], first=500)))


def test_a_single_pass_resumes_on_other_ranks(small):
    settings = {"seq_len": 16, "batch_size": 2, "repeat": False, "block_tokens": 200, "pad": -1}
    head, state = run_job(small.folder, 2, 9, **settings)
    tail = [
        row
        for rank in range(3)
        for loader in [quiet_loader(small.folder, rank=rank, world_size=3, **settings)]
        for batch in loader.resume(state) or loader
        for row in rows_of(batch)
    ]
    tokens = sorted(token for token in itertools.chain(*head, *tail) if token >= 0)
    assert tokens == list(itertools.chain(*small.documents))


def test_a_single_pass_resumed_at_its_end_has_nothing_left_and_then_comes_again(small):
    loader = Loader(small.folder, 64, 4, repeat=False)
    last = list(loader)[-1]
    assert len(list(pickle.loads(pickle.dumps(loader)))) == len(loader)
    loader.resume(last.checkpoint())
    assert [len(list(loader)) for _ in range(2)] == [0, len(loader)]


def test_a_single_pass_refuses_weights(small):
    with pytest.raises(ConfigError, match="weights"):
        Loader({"a": Source(small.folder, 1)}, 8, 1, repeat=False)
