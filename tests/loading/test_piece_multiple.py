"""With `piece_multiple`, each piece is padded so that context parallelism can cut it evenly."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import strategies
from making import (
    SHARED_LANES,
    documents,
    model_of,
    quiet_loader,
    rows_of,
    write,
)
from tokenlane import CheckpointError, ConfigError, Loader, Source

pytestmark = pytest.mark.filterwarnings(SHARED_LANES)


def trimmed(row):
    return np.trim_zeros(list(row), "b")


@given(st.data(), strategies.datasets, strategies.orders)
def test_the_bins_are_those_of_padded_documents(tmp_path_factory, data, dataset, order):
    groups = dataset.write(folder := tmp_path_factory.mktemp("data"))
    multiple = data.draw(st.sampled_from([2, 3, 8]))
    seq_len = multiple * data.draw(st.integers(1, 6))
    job = {"packing": "best_fit", "piece_multiple": multiple, "truncate": data.draw(st.booleans())}
    job |= {"seq_len": seq_len, **order}
    expected, state = model_of(quiet_loader(folder, batch_size=1, **job), groups, **job), None
    job |= {"global_batch_size": 4, **data.draw(strategies.resources)}
    for ranks in (2, 1):
        found = {}
        for rank in range(ranks):
            loader = quiet_loader(folder, rank=rank, world_size=ranks, **job)
            if state:
                loader.resume(state)
            for batch in itertools.islice(loader.stream(), 3):
                found |= zip(batch.sequence_ids.tolist(), rows_of(batch), strict=True)
                assert not (batch.cu_seqlens % multiple).any()
                assert batch.mask.sum(axis=1).tolist() == batch.lengths.tolist()
                sizes = [it.end - it.start for it in loader.documents(batch.step)]
                assert [it for it in np.diff(batch.cu_seqlens_unpadded) if it] == sizes
        state = loader.checkpoint()
        wanted = expected.take(12, seq_len)
        assert [trimmed(found[it]) for it in sorted(found)] == list(map(trimmed, wanted))


@pytest.fixture
def path(tmp_path):
    rows = documents([5, 3, 4], first=1)
    return write(tmp_path / "a.parquet", {"input_ids": rows, "labels": rows})


def test_columns_and_boundaries_follow_and_excluded_documents_leave_no_gap(path):
    settings = {"piece_multiple": 4, "pad": 7, "extra_columns": ["labels"], "shuffle": False}
    loader = Loader(path, 20, 1, packing="best_fit", **settings)
    loader.exclude([(path, 1)])
    batch = next(iter(loader))
    row = [*range(1000, 1005), 7, 7, 7, *range(3000, 3004), *[7] * 8]
    assert rows_of(batch) == pa.array(batch.tokens).to_pylist() == [row]
    assert batch.extra["labels"].tolist() == [[-100 if it == 7 else it for it in row]]
    assert batch.cu_seqlens.tolist() == [0, 8, 12, 20]
    assert batch.cu_seqlens_unpadded.tolist() == [0, 5, 9, 9]
    rows = next(iter(Loader(path, 8, 3, packing="rows", **settings)))
    assert rows.cu_seqlens.tolist() == [0, 8, 12, 16, 20, 24]


def test_it_is_fixed_for_best_fit_and_free_for_rows(path):
    def state(packing, multiple):
        return Loader(path, 8, 1, packing=packing, piece_multiple=multiple).checkpoint()

    assert state("rows", 4) == state("rows", 1)
    with pytest.raises(CheckpointError, match="piece_multiple was 4 and is 2"):
        Loader(path, 8, 1, packing="best_fit", piece_multiple=2).resume(state("best_fit", 4))


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ({}, {"packing": "concat"}, 'needs packing="best_fit" or "rows"'),
        ({}, {"piece_multiple": 3}, "does not divide seq_len=8"),
        ({"boundaries": "seq_lengths"}, {}, "packed already have no room"),
    ],
)
def test_settings_that_leave_no_room_are_refused(path, source, settings, message):
    with pytest.raises(ConfigError, match=message):
        Loader(Source(path, **source), 8, 1, **{"packing": "rows", "piece_multiple": 4} | settings)
