"""Weights, schedules and changes of course."""

import itertools
import logging
from collections import Counter

import numpy as np
import pytest

from making import (
    documents,
    pieces_of,
    quiet_loader,
    rows_of,
    run_job,
    take,
    write,
    write_folder,
)
from tokenlane import CheckpointError, ConfigError, Loader, Source

FIRST = {"short": 0, "long": 1000, "tiny": 2000}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    lengths = {"short": [9, 11] * 300, "long": [1000] * 12, "tiny": [3]}
    return {
        name: write(folder / f"{name}.parquet", documents(it, FIRST[name]), row_group_size=50)
        for name, it in lengths.items()
    }


def mixture(data, **weights):
    return {name: Source(data[name], weight) for name, weight in weights.items()}


def source_of(row):
    (name,) = {list(FIRST)[token // 10**6] for token in row}
    return name


def test_weights_are_shares_of_tokens_in_every_step(data):
    loader = Loader(mixture(data, short=1, long=1), 16, 32)
    for batch in itertools.islice(loader.stream(), 50):
        assert batch.sources == list(map(source_of, rows_of(batch)))
        assert Counter(batch.sources) == {"short": 16, "long": 16}
    assert loader.stats.tokens == {"short": 12_800, "long": 12_800}
    assert loader.stats.epochs == {"short": 12_800 / 6000, "long": 12_800 / 12_000}


@pytest.mark.parametrize("count", [2, 3, 10, 50, 200])
@pytest.mark.parametrize("skew", [0, 1, 4])
def test_any_run_of_sequences_has_each_source_within_4_of_its_weight(data, count, skew):
    weights = 1 + (1000 * np.random.default_rng(count).random(count) ** skew).astype(int)
    sources = {str(n): Source(data["tiny"], int(it)) for n, it in enumerate(weights)}
    with Loader(sources, 1, 1000, seed=skew) as loader:
        drawn = [int(name) for it in itertools.islice(loader.stream(), 8) for name in it.sources]
    is_drawn = np.equal.outer(drawn, range(count))
    excess = np.cumsum([np.zeros(count), *(is_drawn - weights / weights.sum())], axis=0)
    assert np.ptp(excess, axis=0).max() < 4


def test_small_steps_beat_independent_draws(data):
    weights = {"short": 0.63, "long": 0.3, "tiny": 0.07}
    loader = Loader(mixture(data, **weights), 2, 8)
    steps = [batch.sources for batch in itertools.islice(loader.stream(), 800)]
    for name, weight in weights.items():
        assert np.var([step.count(name) for step in steps]) < 0.6 * 8 * weight * (1 - weight)


@pytest.mark.parametrize("whole_epochs", [False, True])
def test_an_epoch_without_weights_has_each_example_once(tmp_path, whole_epochs):
    sizes, rows = {"a": 1, "b": 17, "c": 130, "d": 452}, []
    for name, size in sizes.items():
        rows += write_folder(tmp_path / name, [size], longest=9, first=len(rows) + 1)
    job = {"packing": "rows", "block_tokens": 100, "whole_epochs": whole_epochs, "world_size": 2}
    sources = {name: tmp_path / name for name in sizes}
    ranks = [Loader(sources, 9, 5, rank=it, **job) for it in range(2)]
    for _ in range(3):
        assert sorted(it for loader in ranks for batch in loader for it in pieces_of(batch)) == rows


def test_without_weights_sources_count_by_their_size(data):
    loader = Loader({"short": data["short"], "long": data["long"]}, 10, 18)
    assert (loader.num_tokens, len(loader)) == (18_000, 100)
    assert Counter(name for batch in loader for name in batch.sources)["short"] == 600


def test_extreme_weights_and_a_source_shorter_than_a_sequence(data):
    sources = mixture(data, short=0.999, tiny=0.001, long=1e-9) | {"off": Source(data["long"], 0)}
    loader = quiet_loader(sources, seq_len=8, batch_size=50)
    seen = Counter(
        name for batch in itertools.islice(loader.stream(), 200) for name in batch.sources
    )
    assert seen.keys() == {"short", "tiny"}
    assert loader.stats.epochs["tiny"] == seen["tiny"] * 8 / 3 > 20


def test_weights_must_be_on_all_sources_and_not_all_zero(data):
    with pytest.raises(ConfigError, match="'long' has no weight"):
        Loader(mixture(data, short=1, long=None), 8, 1)
    with pytest.raises(ConfigError, match="0 from token 50"):
        Loader(mixture(data, short={0: 1, 50: 0}, long=0), 8, 1)


def test_sources_with_one_layout_have_unrelated_orders(data):
    a, b = (take(Loader({name: data["short"]}, 10, 1, block_tokens=500), 600) for name in "ab")
    steps_of_rows = [np.argsort(np.array(it)[:, 0]) for it in (a, b)]
    assert abs(np.corrcoef(*steps_of_rows)[0, 1]) < 0.2
    assert sum(x == y for x, y in zip(a, b, strict=True)) < 5


@pytest.mark.parametrize("cut", [4, 5, 6, 7])
def test_a_stage_starts_at_the_same_sequence_however_it_is_resumed(data, cut):
    sources = mixture(data, short={0: 1, 260: 0}, long={0: 0, 260: 1})  # Sequence 32.5.
    head, state = run_job(sources, 2, cut, seq_len=8, batch_size=3, block_tokens=500)
    tail, _ = run_job(sources, 5, 5, state, seq_len=8, batch_size=1)
    assert list(map(source_of, head + tail))[:45] == ["short"] * 33 + ["long"] * 12


def test_a_growing_batch_keeps_the_flat_list_of_sequences(data):
    loader = Loader(data["short"], 8, {0: 4, 100: 8, 3e2: 12}, block_tokens=500)
    batches = list(itertools.islice(loader.stream(), 9))
    assert [len(batch.tokens) for batch in batches] == [4] * 4 + [8] * 3 + [12] * 2
    flat = [row for batch in batches for row in rows_of(batch)]
    assert flat == take(Loader(data["short"], 8, 1, block_tokens=500), len(flat))


@pytest.mark.parametrize("packing", ["concat", "best_fit"])
def test_other_sources_and_weights_move_no_sources_order(data, caplog, packing):
    job = {"seq_len": 25, "batch_size": 2, "block_tokens": 1000, "packing": packing, "pad": -1}
    rows, state = run_job(mixture(data, short=1), 2, 7, **job)
    with pytest.raises(CheckpointError, match=r"'long' is added.*allow_changes"):
        run_job(mixture(data, short=1, long=2), 1, 1, state, **job)
    with caplog.at_level(logging.INFO):
        for weights in [{"short": 1, "long": 2}, {"long": 1}, {"short": 3, "long": 1}]:
            more, state = run_job(mixture(data, **weights), 1, 200, state, True, **job)
            rows += more
    assert ["dropped" in it.message for it in caplog.records] == [False, True, False]
    for name in ("short", "long"):
        found = [row for row in rows if source_of(row[:1]) == name]
        assert len(found) > 400  # More than an epoch of "short".
        assert found == take(quiet_loader({name: data[name]}, **job), len(found))[: len(found)]


def test_longer_rows_in_mid_epoch_need_partly_read(data):
    def resumed(step, seq_len, **more):
        first, second = (Loader(data["long"], it, 4, block_tokens=1000) for it in (10, seq_len))
        head = take(first, step)
        second.resume(first.checkpoint(), allow_changes=True, **more)
        return list(itertools.chain(*head, *take(second, 12_000 // seq_len)))

    with pytest.raises(CheckpointError, match=r'from 10 to 16 in mid-epoch.*partly_read="rest"'):
        resumed(7, 16)
    with pytest.raises(ConfigError, match="partly_read"):
        resumed(7, 16, partly_read="all")
    stored = list(itertools.chain(*documents([1000] * 12, FIRST["long"])))
    # Shorter rows need no choice, and neither does an epoch's edge.
    for tokens in (
        resumed(7, 16, partly_read="rest"),
        resumed(7, 6),
        resumed(0, 16),
        resumed(300, 16),
    ):
        assert sorted(tokens[:12_000]) == sorted(tokens[12_000:24_000]) == stored


def test_the_same_mixture_written_another_way_is_no_change(data):
    first = Loader(mixture(data, short={0: 0.5, 16: 0.7}, long=0.3), 8, 2)
    take(first, 3)
    second = Loader(mixture(data, long=3, short=7), 8, 2)
    second.resume(first.checkpoint())
    assert take(second, 9) == take(first, 9)


def test_another_schedule_ahead_is_a_change(data):
    state = Loader(mixture(data, short={0: 1, 10**9: 2}, long=1), 8, 2).checkpoint()
    with pytest.raises(CheckpointError, match="from token 1,000,000,000"):
        Loader(mixture(data, short={0: 1, 10**10: 2}, long=1), 8, 2).resume(state)


def test_a_renamed_source_is_refused_since_it_would_start_again(data):
    state = Loader(data["short"], 8, 2).checkpoint()
    with pytest.raises(CheckpointError, match="call it 'default'"):
        Loader({"web": data["short"], "code": data["long"]}, 8, 2).resume(state, True)


def test_steps_before_a_change_can_be_seen_but_not_sought(data):
    rows, state = run_job(mixture(data, short=1, long=1), 1, 5, seq_len=8, batch_size=4, lanes=4)
    loader = Loader(mixture(data, short=1), 8, 4)
    loader.resume(state, allow_changes=True)
    with pytest.raises(ConfigError, match="before a change"):
        loader.seek(2)
    with pytest.raises(ConfigError, match="weight=0"):
        loader.batch_at(2)
    loader = Loader(mixture(data, short=1, long=0), 8, 4)
    loader.resume(state, allow_changes=True)
    assert rows_of(loader.batch_at(2)) == rows[8:12]
    assert loader.step == 5
