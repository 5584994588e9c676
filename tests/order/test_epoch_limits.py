"""`max_epochs` and `whole_epochs` as a user meets them."""

import itertools
from collections import Counter

import pytest

from making import WASTEFUL, pieces_of, quiet_loader, write_folder
from tokenlane import CheckpointError, ConfigError, Loader, Source

pytestmark = pytest.mark.filterwarnings(*WASTEFUL)


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    rows = {name: write_folder(folder / name, first=200 * n + 1) for n, name in enumerate("ab")}
    return folder, rows


def test_each_for_is_a_whole_epoch_and_a_capped_source_leaves(two):
    folder, rows = two
    sources = {"a": Source(folder / "a", max_epochs=1), "b": Source(folder / "b", max_epochs=3)}
    sizes = {0: 3, 9_000: 7}
    loader = quiet_loader(sources, seq_len=64, batch_size=sizes, packing="rows", whole_epochs=True)
    epochs = []
    for epoch in range(5):
        loader.set_epoch(epoch)
        steps, batches = len(loader), list(loader)
        assert not batches or ([it.epoch for it in batches] == [epoch] * steps)
        epochs.append([piece for it in batches for piece in pieces_of(it)])
    assert list(map(sorted, epochs)) == [rows["a"] + rows["b"], rows["b"], rows["b"], [], []]
    assert epochs[1] != epochs[2]
    assert loader.stats.epochs == {"a": 1, "b": 3}
    held = [n for n in range(loader.step) if rows["b"][0] in pieces_of(loader.batch_at(n))]
    assert loader.find(folder / "b/part-0.parquet", 0) == held
    assert len(held) == 3


def test_a_far_whole_epoch_takes_no_replay(two):
    loader = quiet_loader(two[0] / "a", seq_len=64, batch_size=5, packing="rows", whole_epochs=True)
    loader.set_epoch(10**9)
    assert loader.step == 10**9 * 19
    assert sorted(piece for it in loader for piece in pieces_of(it)) == two[1]["a"]


def test_whole_epochs_take_no_weights_and_stay_whole(two):
    with pytest.raises(ConfigError, match="whole_epochs=True gives every token once"):
        Loader(Source(two[0] / "a", 1), 8, 1, whole_epochs=True)
    state = Loader({"a": two[0] / "a"}, 8, 1, whole_epochs=True).checkpoint()
    with pytest.raises(CheckpointError, match="has whole_epochs=True"):
        Loader({"a": two[0] / "a"}, 8, 1, whole_epochs=False).resume(state)


def test_a_limit_can_be_raised_at_a_resume(two):
    def loader_of(max_epochs):
        return Loader(Source(two[0] / "a", max_epochs=max_epochs), 8, 3, block_tokens=200)

    first = loader_of(1)
    counts = Counter(token for it in first.stream() for piece in pieces_of(it) for token in piece)
    assert list(first) == []
    again = loader_of(2)
    with pytest.raises(CheckpointError, match="max_epochs of source 'default' was 1 and is 2"):
        again.resume(first.checkpoint())
    again.resume(first.checkpoint(), allow_changes=True)
    counts.update(token for it in again.stream() for piece in pieces_of(it) for token in piece)
    assert counts == dict.fromkeys(itertools.chain(*two[1]["a"]), 2)


def test_a_gap_is_named(two):
    late = {"a": Source(two[0] / "a", 1, max_epochs=1), "b": Source(two[0] / "b", {0: 0, 10**6: 1})}
    with pytest.raises(ConfigError, match="the weights change only at step 125,000"):
        Loader(late, 8, 1, lanes=2)
