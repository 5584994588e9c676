"""With default settings, sorted data comes out mixed, and no place in storage is favoured."""

import numpy as np
import pytest

import model
from making import rows_of, write
from tokenlane import Loader, Source
from tokenlane._checks.forecast import forecast_cost
from tokenlane._checks.mixing import _locate, forecast_neighbours
from tokenlane.checkpoint import Checkpoint

BLOCKS, BLOCK = 200, 160


@pytest.fixture(scope="module")
def ramp(tmp_path_factory):
    """Equal row groups, whose tokens are their places in storage."""
    rows = np.arange(BLOCKS * BLOCK).reshape(-1, 8).tolist()
    return write(tmp_path_factory.mktemp("ramp") / "a.parquet", rows, row_group_size=BLOCK // 8)


def sparse(folder, tokens, dtype="uint32", **settings):
    """A source of so many tokens that takes no room on the disk. Its ids need 32 bits."""
    path = folder / f"{tokens}.bin"
    with path.open("wb") as file:
        file.write(np.arange(100_000, 140_000, dtype=dtype).tobytes())
        file.truncate(tokens * np.dtype(dtype).itemsize)
    return Source(path, dtype=dtype, **settings)


def epoch_of(ramp, seed, lanes):
    """Each row's first token, by step."""
    loader = Loader(ramp, 4, lanes, lanes=lanes, block_tokens=BLOCK, seed=seed)
    return np.array([batch.tokens for batch in loader])[:, :, 0]


def test_sorted_topics_are_as_well_mixed_at_the_end_as_in_the_middle(ramp):
    for seed in range(10):
        topics = epoch_of(ramp, seed, 100) * 20 // (BLOCKS * BLOCK)
        counts = np.array([np.bincount(step, minlength=20) for step in topics])
        assert np.abs(counts - 5).max() <= 3  # Independent draws would be off by 7 or more.


def test_every_place_in_storage_and_in_a_block_is_as_likely_to_come_early(ramp):
    settings = {"lanes": 40, "block_tokens": BLOCK}
    batches = [Loader(ramp, 4, 10, seed=seed, **settings).batch_at(0) for seed in range(150)]
    early = np.concatenate([it.tokens for it in batches])[:, 0]
    for group in (early % BLOCK // 4, early * 20 // (BLOCKS * BLOCK)):
        counts = np.bincount(group)
        chi_square = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
        assert chi_square < 3 * len(counts)


@pytest.mark.parametrize("period", [2, 3, 4, 8])
def test_kinds_that_are_stored_in_turn_come_together(tmp_path, period):
    """A visit that took every fourth row would give one kind for a quarter of the epoch."""
    path = write(tmp_path / "a.parquet", [[row % period] for row in range(9600)])
    for batch in Loader(path, 2, 1200, packing="rows"):
        shares = np.bincount(np.asarray(batch.tokens)[:, 0], minlength=period) / 1200
        assert np.abs(shares - 1 / period).max() < 0.06


def test_lanes_begin_visits_at_different_steps(ramp):
    blocks = np.sort(epoch_of(ramp, 0, 16), axis=1) // BLOCK
    assert (blocks[1:] != blocks[:-1]).sum(axis=1).max() <= 8


def test_seeds_and_epochs_are_not_each_others_shifts(ramp):
    later = Loader(ramp, 4, 40, seed=0)
    later.set_epoch(1)
    first = Loader(ramp, 4, 40, seed=1).batch_at(0)
    assert np.mean(np.asarray(next(iter(later)).tokens) == np.asarray(first.tokens)) < 0.1


def test_the_forecast_of_neighbours_is_what_comes(ramp):
    loader = Loader(ramp, 4, 2, lanes=40, block_tokens=BLOCK)
    when = np.argsort(np.concatenate([it.tokens for it in loader])[:, 0])
    gaps = np.abs([when[4:] - when[4 - it : -it] for it in (1, 2, 3, 4)])
    for it in forecast_neighbours(loader._run):
        assert it.share == pytest.approx((gaps < 2 * it.steps).mean(), abs=0.02)


@pytest.mark.parametrize("tokens", [10**10, 10**12])
def test_neighbours_come_far_apart_in_a_large_corpus(tmp_path, tokens):
    near, far = forecast_neighbours(Loader(sparse(tmp_path, tokens), 2048, 512)._run)
    assert (near.steps, far.steps) == (100, 1000)
    assert near.share <= 0.1
    assert far.share <= 0.3


@pytest.mark.parametrize("steps", [10, 100])
def test_topics_in_a_large_corpus_are_near_their_true_mix(tmp_path, steps):
    run, random = Loader(sparse(tmp_path, 10**10), 2048, 512)._run, np.random.default_rng(0)
    for shares in (np.full(2000, 1 / 2000), random.dirichlet([1] * 2000)):
        ours = perfect = 0
        for step in range(0, 9400, 1300):
            units = _locate(run, range(step, step + steps))[2]
            counts, _ = np.histogram(units, np.cumsum([0, *shares]) * 10**10)
            ours += np.abs(counts / len(units) - shares).sum()
            perfect += np.abs(random.multinomial(len(units), shares) / len(units) - shares).sum()
        assert ours <= 1.2 * perfect


@pytest.mark.parametrize("ranks", [1, 1024])
def test_a_large_corpus_is_read_about_visits_times_within_the_budget(tmp_path, ranks):
    job = {"global_batch_size": 1024, "rank": 0, "world_size": ranks}
    cost = forecast_cost(Loader(sparse(tmp_path, 10**10), 2048, **job)._run)
    assert 4 <= cost.job_reads <= 1.3 * 4
    assert cost.reads_of_a_part == 1
    assert cost.memory_bytes < 3.5 * 2**30 / ranks * (1 if ranks == 1 else 3)


def test_lanes_go_by_weight_and_a_small_source_takes_no_more_than_it_can_use(tmp_path):
    weights = {10**12: 1, 5 * 10**11: 1, 10**11: 8, 10**7: 10}
    sources = {str(size): sparse(tmp_path, size, weight=it) for size, it in weights.items()}
    records = Checkpoint.from_bytes(Loader(sources, 2048, 8).checkpoint()).sources
    light, other, heavy, small = (records[str(it)].lanes for it in weights)
    assert (small, light) == (10, pytest.approx(other, abs=1))
    assert heavy > 3 * light
    assert 5000 < light + other + heavy + small <= 5120


@pytest.mark.parametrize("lookahead", [False, True])
def test_rows_that_end_in_the_next_block_are_the_models_and_seldom_cost_a_read(tmp_path, lookahead):
    """Visits of many rows keep the start of their block for such a row."""
    tokens = np.arange(20 * 1003).reshape(20, -1, 59)
    path = write(tmp_path / "a.parquet", tokens.reshape(-1, 59).tolist(), row_group_size=17)
    order, read = {"block_tokens": 1003, "seed": 5}, {}
    expected = model.Model({"default": [tokens.tolist()]}, 8, {"default": 3}, **order)
    wanted = [model.padded(it, 8, lookahead) for it in expected.rows(5016, 8, None, {"default": 2})]
    for on_damage in ("raise", "pad"):  # What damage takes must not depend on what was kept.
        settings = {"lanes": 3, "lookahead": lookahead, "on_damage": on_damage, **order}
        loader = Loader(Source(path, max_epochs=2), 8, 24, **settings)
        before = loader.stats.bytes_read
        assert [row for it in loader.stream() for row in rows_of(it)] == wanted
        read[on_damage] = loader.stats.bytes_read - before
    assert read["raise"] < 0.9 * read["pad"]
