"""Weights, schedules and changes of course."""

import itertools
import logging
from collections import Counter

import numpy as np
import pytest

from making import IN_TWO_SOURCES, documents, quiet_loader, rows_of, run_job, take, write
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


def test_weights_are_shares_of_tokens_in_every_round(data):
    loader = Loader(mixture(data, short=1, long=1), 16, 32, lanes=32)
    for batch in itertools.islice(loader.stream(), 50):
        assert batch.sources == list(map(source_of, rows_of(batch)))
        assert Counter(batch.sources) == {"short": 16, "long": 16}
    assert loader.stats.tokens == {"short": 12_800, "long": 12_800}
    assert loader.stats.epochs == {"short": 12_800 / 6000, "long": 12_800 / 12_000}


def test_a_round_is_within_one_sequence_and_small_steps_beat_independent_draws(data):
    weights = {"short": 0.63, "long": 0.3, "tiny": 0.07}
    loader = Loader(mixture(data, **weights), 2, 8, lanes=64)
    steps = [batch.sources for batch in itertools.islice(loader.stream(), 800)]
    for name, weight in weights.items():
        counts = np.array([step.count(name) for step in steps])
        assert np.abs(counts.reshape(-1, 8).sum(axis=1) - 64 * weight).max() < 1
        assert counts.var() < 1.25 * 8 * weight * (1 - weight)


def test_without_weights_sources_count_by_their_size(data):
    loader = Loader({"short": data["short"], "long": data["long"]}, 10, 18, lanes=18)
    assert (loader.num_tokens, len(loader)) == (18_000, 100)
    assert Counter(name for batch in loader for name in batch.sources)["short"] == 600


@pytest.mark.filterwarnings(IN_TWO_SOURCES)
def test_extreme_weights_and_a_source_shorter_than_a_sequence(data):
    sources = mixture(data, short=0.999, tiny=0.001, long=1e-9) | {"off": Source(data["long"], 0)}
    loader = quiet_loader(sources, seq_len=8, batch_size=50, lanes=50)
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
    a, b = (take(Loader({name: data["short"]}, 10, 1, lanes=4), 300) for name in "ab")
    assert abs(np.corrcoef(np.array(a)[:, 0], np.array(b)[:, 0])[0, 1]) < 0.5
    assert sum(x == y for x, y in zip(a, b, strict=True)) < 5


@pytest.mark.parametrize("cut", [4, 5, 6, 7])
def test_a_stage_starts_at_the_same_sequence_however_it_is_resumed(data, cut):
    sources = mixture(data, short={0: 1, 260: 0}, long={0: 0, 260: 1})  # Sequence 32.5.
    head, state = run_job(sources, 2, cut, seq_len=8, batch_size=3, lanes=5)
    tail, _ = run_job(sources, 5, 5, state, seq_len=8, batch_size=1)
    assert list(map(source_of, head + tail))[:45] == ["short"] * 33 + ["long"] * 12


def test_a_growing_batch_keeps_the_flat_list_of_sequences(data):
    loader = Loader(data["short"], 8, {0: 4, 100: 8, 3e2: 12}, lanes=5)
    batches = list(itertools.islice(loader.stream(), 9))
    assert [len(batch.tokens) for batch in batches] == [4] * 4 + [8] * 3 + [12] * 2
    flat = [row for batch in batches for row in rows_of(batch)]
    assert flat == take(Loader(data["short"], 8, 1, lanes=5), len(flat))


def lanes_of(rows, lanes, name):
    return [
        [token for row in rows[lane::lanes] if source_of(row) == name for token in row]
        for lane in range(lanes)
    ]


def test_after_changes_each_lane_goes_on_at_its_next_unread_token(data, caplog):
    job = {"batch_size": 2, "lanes": 4}
    rows, state = run_job(mixture(data, short=1), 2, 7, seq_len=8, **job)
    with pytest.raises(CheckpointError, match=r"seq_len was 8.*'long' is added.*allow_changes"):
        run_job(mixture(data, short=1, long=2), 1, 1, state, seq_len=16, **job)
    with caplog.at_level(logging.INFO):
        for weights in [{"short": 1, "long": 2}, {"long": 1}, {"short": 3, "long": 1}]:
            more, state = run_job(mixture(data, **weights), 1, 20, state, True, seq_len=16, **job)
            rows += more
    assert ["dropped" in it.message for it in caplog.records] == [False, True, False]
    for name in ("short", "long"):
        alone = lanes_of(take(Loader({name: data[name]}, 8, 4, lanes=4), 99), 4, name)
        for found, expected in zip(lanes_of(rows, 4, name), alone, strict=True):
            assert found == expected[: len(found)] != []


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
