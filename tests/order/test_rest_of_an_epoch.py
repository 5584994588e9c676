"""A change of `seq_len` in mid-epoch: what it costs, and when it needs a choice."""

import itertools

import numpy as np
import pytest

from making import write
from tokenlane import CheckpointError, Loader, Source

ORDER = {"block_tokens": 2000, "lanes": 4, "memory_budget": "200kB"}  # Too little to keep it all.


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("data"), np.arange(2**17).reshape(-1, 128)
    return [
        write(folder / f"{n}.parquet", (rows + n).tolist(), row_group_size=16) for n in range(2)
    ]


def after(loader, share):
    loader.seek(int(share * len(loader)))
    return loader.checkpoint()


@pytest.mark.parametrize("share", [0.3, 0.5, 0.8])
def test_the_rest_reads_no_more_for_a_token_than_a_whole_epoch(paths, share):
    source = Source(paths[0], max_epochs=1)

    def bytes_a_token(loader):
        before = loader.stats.bytes_read
        tokens = sum(it.lengths.sum() for it in loader.stream())
        return (loader.stats.bytes_read - before) / tokens

    changed = Loader(source, 8, 8, **ORDER)
    changed.resume(after(Loader(source, 16, 8, **ORDER), share), allow_changes=True)
    assert bytes_a_token(changed) < 1.25 * bytes_a_token(Loader(source, 8, 8, **ORDER))


def test_a_source_that_comes_back_after_rows_have_grown_needs_the_choice(paths):
    both = {"a": Source(paths[0], 1), "b": Source(paths[1], 1)}
    alone = Loader({"a": both["a"]}, 32, 8)
    alone.resume(after(Loader(both, 16, 8), 0.3), allow_changes=True, partly_read="rest")
    state = list(itertools.islice(alone.stream(), 3))[-1].checkpoint()
    again = Loader(both, 32, 8)
    with pytest.raises(CheckpointError, match=r"from 16 to 32 in mid-epoch of source 'b'"):
        again.resume(state, allow_changes=True)
    again.resume(state, allow_changes=True, partly_read="rest")
    Loader(both, 32, 8).resume(again.checkpoint(), allow_changes=True)  # It was made.


def test_rows_may_grow_with_no_choice_just_after_an_epoch_has_ended(paths):
    first = Loader(paths[0], 15, 8)
    for _ in first:
        pass
    assert 1 < first.stats.epochs["default"] < 1.01
    longer = Loader(paths[0], 64, 8)
    longer.resume(first.checkpoint(), allow_changes=True)
    assert longer.step == first.step


def test_what_was_picked_for_a_checkpoint_may_be_given(paths):
    first = Loader(paths[0], 16, 8)
    given = Loader(paths[0], 16, 8, lanes=1, block_tokens=2**20)
    given.resume(after(first, 0.3))
    assert given.checkpoint() == first.checkpoint()
