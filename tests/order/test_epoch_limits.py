"""`max_epochs` and `whole_epochs` against the model, over chains of resumes."""

import itertools
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import model
import strategies
from making import WASTEFUL, pieces_of, quiet_loader, run_job, write_folder
from tokenlane import CheckpointError, ConfigError, Loader, Source
from tokenlane.errors import TokenlaneWarning

pytestmark = pytest.mark.filterwarnings(*WASTEFUL, "ignore:.*since it is small for lanes")


def mixture(tmp_path_factory, data, names):
    folders = {name: tmp_path_factory.mktemp("data") for name in names}
    return folders, {
        name: data.draw(strategies.datasets).write(folder, first=100 * number + 1)
        for number, (name, folder) in enumerate(folders.items())
    }


@settings(max_examples=100)
@given(st.data(), strategies.order_settings, strategies.packings)
def test_a_source_stops_where_the_model_says(tmp_path_factory, data, order, packing):
    folders, groups = mixture(tmp_path_factory, data, "abc"[: data.draw(st.integers(1, 3))])
    seq_len = data.draw(strategies.seq_lens(packing))
    order |= {"packing": packing, "truncate": packing == "best_fit" and data.draw(st.booleans())}
    limits = {name: data.draw(st.sampled_from([None, 1, 1, 2, 3])) for name in folders}
    weights = {name: data.draw(st.sampled_from([0.1, 0.7, 3])) for name in folders}
    sources = {it: Source(folders[it], weights[it], max_epochs=limits[it]) for it in folders}
    expected = model.Model(groups, seq_len, **order)
    expected.max_epochs = {name: it for name, it in limits.items() if it}
    state, counts = None, Counter()
    for _ in range(4):
        ranks, size, steps = (data.draw(st.integers(*it)) for it in [(1, 3), (1, 5), (0, 12)])
        rows, state = run_job(
            sources, ranks, steps, state, seq_len=seq_len, batch_size=size, **order
        )
        wanted = (expected.take(ranks * size, seq_len, weights) for _ in range(steps))
        assert rows == [*itertools.chain(*itertools.takewhile(lambda it: any(it[0]), wanted))]
        counts.update(token for row in rows for token in row if token >= 1000)
    for token, count in counts.items():
        assert count <= (limits["abc"[token // 100_000]] or count)


@settings(max_examples=80)
@given(st.data(), strategies.order_settings, strategies.packings)
def test_whole_epochs_are_the_models(tmp_path_factory, data, order, packing):
    folders, groups = mixture(tmp_path_factory, data, "abc"[: data.draw(st.integers(1, 3))])
    seq_len = data.draw(strategies.seq_lens(packing))
    expected = model.Model(groups, seq_len, packing=packing, **order)
    job = {"seq_len": seq_len, "packing": packing, "whole_epochs": True, **order}
    state, epochs, left = None, itertools.count(), []
    for _ in range(4):
        ranks, size, steps = (data.draw(st.integers(*it)) for it in [(1, 3), (1, 9), (0, 9)])
        rows, state = run_job(folders, ranks, steps, state, batch_size=size, **job)
        assert len(rows) == ranks * size * steps
        for step in itertools.batched(rows, ranks * size):
            left = left or expected.whole_epoch(next(epochs), seq_len)
            real, left = left[: len(step)], left[len(step) :]
            assert list(step) == real + [[0] * seq_len] * (len(step) - len(real))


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


def test_whole_epochs_take_no_weights_and_no_change(two):
    with pytest.raises(ConfigError, match="whole_epochs=True gives every token once"):
        Loader(Source(two[0] / "a", 1), 8, 1, whole_epochs=True)
    state = Loader({"a": two[0] / "a"}, 8, 1, whole_epochs=True).checkpoint()
    with pytest.raises(CheckpointError, match="has whole_epochs=True"):
        Loader({"a": two[0] / "a"}, 8, 1).resume(state)
    with pytest.raises(CheckpointError, match="Whole epochs cannot change course"):
        Loader({it: two[0] / it for it in "ab"}, 8, 1, whole_epochs=True).resume(state, True)


def test_a_limit_can_be_raised_at_a_resume(two):
    def loader_of(max_epochs):
        return Loader(Source(two[0] / "a", max_epochs=max_epochs), 8, 3, lanes=2)

    first = loader_of(1)
    counts = Counter(token for it in first.stream() for piece in pieces_of(it) for token in piece)
    assert list(first) == []
    again = loader_of(2)
    with pytest.raises(CheckpointError, match="max_epochs of source 'default' was 1 and is 2"):
        again.resume(first.checkpoint())
    again.resume(first.checkpoint(), allow_changes=True)
    counts.update(token for it in again.stream() for piece in pieces_of(it) for token in piece)
    assert max(counts.values()) == 2
    assert counts.total() > 2 * again.num_tokens - 2 * 8 * 2


def test_a_gap_and_an_early_stop_are_named(two):
    late = {"a": Source(two[0] / "a", 1, max_epochs=1), "b": Source(two[0] / "b", {0: 0, 10**6: 1})}
    with pytest.raises(ConfigError, match="the weights change only at step 125,000"):
        Loader(late, 8, 1, lanes=2)
    with pytest.warns(TokenlaneWarning, match="stops after 0.00 of its max_epochs=1"):
        Loader(Source(two[0] / "a", max_epochs=1), 64, 1)
