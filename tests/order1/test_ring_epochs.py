"""In order 1: `max_epochs` and `whole_epochs` against the model, over chains of resumes."""

import itertools
from collections import Counter

import pytest
import ring_model as model
from hypothesis import given, settings
from hypothesis import strategies as st

import strategies
from making import WASTEFUL, pieces_of, run_job
from tokenlane import CheckpointError, Loader, Source
from tokenlane.errors import TokenlaneWarning

pytestmark = pytest.mark.filterwarnings(*WASTEFUL, "ignore:.*since it is small for the")


def mixture(tmp_path_factory, data, names):
    folders = {name: tmp_path_factory.mktemp("data") for name in names}
    return folders, {
        name: data.draw(strategies.datasets).write(folder, first=100 * number + 1)
        for number, (name, folder) in enumerate(folders.items())
    }


@settings(max_examples=60)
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
            sources, ranks, steps, state, seq_len=seq_len, batch_size=size, order=1, **order
        )
        wanted = (expected.take(ranks * size, seq_len, weights) for _ in range(steps))
        assert rows == [*itertools.chain(*itertools.takewhile(lambda it: any(it[0]), wanted))]
        counts.update(token for row in rows for token in row if token >= 1000)
    for token, count in counts.items():
        assert count <= (limits["abc"[token // 100_000]] or count)


@settings(max_examples=40)
@given(st.data(), strategies.order_settings, strategies.packings)
def test_whole_epochs_are_the_models(tmp_path_factory, data, order, packing):
    folders, groups = mixture(tmp_path_factory, data, "abc"[: data.draw(st.integers(1, 3))])
    seq_len = data.draw(strategies.seq_lens(packing))
    expected = model.Model(groups, seq_len, packing=packing, **order)
    job = {"seq_len": seq_len, "packing": packing, "whole_epochs": True, "order": 1, **order}
    state, epochs, left = None, itertools.count(), []
    for _ in range(4):
        ranks, size, steps = (data.draw(st.integers(*it)) for it in [(1, 3), (1, 9), (0, 9)])
        rows, state = run_job(folders, ranks, steps, state, batch_size=size, **job)
        assert len(rows) == ranks * size * steps
        for step in itertools.batched(rows, ranks * size):
            left = left or expected.whole_epoch(next(epochs), seq_len)
            real, left = left[: len(step)], left[len(step) :]
            assert list(step) == real + [[0] * seq_len] * (len(step) - len(real))


def test_a_limit_can_be_raised_at_a_resume(small):
    def loader_of(max_epochs):
        return Loader(Source(small.folder, max_epochs=max_epochs), 8, 3, order=1, lanes=2)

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


def test_an_early_stop_is_named(small):
    with pytest.warns(TokenlaneWarning, match="stops after 0.00 of its max_epochs=1"):
        Loader(Source(small.folder, max_epochs=1), 64, 1, order=1, lanes=256)
