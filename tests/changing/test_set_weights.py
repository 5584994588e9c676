"""Other weights while a run goes on."""

import itertools
import random

import numpy as np
import pytest

from changing.counting import Corpus
from making import TIGHT_BUDGET, rows_of, take, write
from tokenlane import CheckpointError, ConfigError, Loader, Source

JOB = {"seq_len": 16, "global_batch_size": 6, "block_tokens": 100}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    paths = Corpus(tmp_path_factory.mktemp("data")).paths
    return {
        "a": Source(paths[:2], 1),
        "b": Source(paths[2], 1, max_epochs=2),
        "c": Source(paths[3], 2),
    }


@pytest.mark.filterwarnings(TIGHT_BUDGET)
@pytest.mark.parametrize("seed", range(12))
def test_it_gives_what_a_schedule_would_from_the_next_step(sources, seed):
    rng, world_size = random.Random(seed), 1 + seed % 3
    job = JOB | {
        "lanes": 7,
        "packing": rng.choice(["concat", "best_fit"]),
        "world_size": world_size,
    }
    job |= {
        "lookahead": job["packing"] == "concat" and seed % 2 == 0,
        "threads": rng.choice([1, 3]),
    }
    job |= {"memory_budget": rng.choice(["30kB", "1GiB"]), "rank": rng.randrange(world_size)}
    changes = {
        step: {"a": rng.randint(1, 5), "b": rng.randint(0, 5), "c": rng.randint(0, 5)}
        for step in sorted(rng.sample(range(1, 150), 40))
    }
    steered, found = Loader(sources, **job), []
    for batch in itertools.islice(steered.stream(), 160):
        found.append(rows_of(batch))
        if weights := changes.get(steered.step):
            steered.set_weights(weights)
    scheduled = {
        name: it._with(
            weight={0: it.weight.at(0)} | {step * 96: of[name] for step, of in changes.items()}
        )
        for name, it in sources.items()
    }
    planned = Loader(scheduled, **job)
    planned.resume(Loader(sources, **job).checkpoint(), allow_changes=True)  # For the same lanes.
    assert found == [rows_of(it) for it in itertools.islice(planned.stream(), 160)]


def test_the_checkpoint_keeps_them_until_the_sources_own_change(sources):
    loader = Loader(sources, **JOB)
    before = next(loader.stream())
    take(loader, 2)
    loader.set_weights({"a": 1, "b": 0, "c": 0})
    state, wanted = loader.checkpoint(), take(loader, 5)
    again = Loader(sources, **JOB)
    again.resume(state)
    assert take(again, 5) == wanted
    again.resume(before.checkpoint())
    assert take(again, 7)[-30:] == wanted

    more = Loader(sources | {"d": sources["c"]._with(weight=0)}, **JOB)
    more.resume(state, allow_changes=True)
    assert take(more, 5) == wanted

    other = Loader(sources | {"c": sources["c"]._with(weight=10**6)}, **JOB)
    with pytest.raises(CheckpointError, match="the weights were"):
        other.resume(state)
    other.resume(state, allow_changes=True)
    assert set(next(other.stream()).sources) == {"c"}


def test_it_reads_nothing_again(tmp_path):
    rows = np.arange(2**19).reshape(-1, 256)
    paths = [
        write(tmp_path / f"{n}.parquet", (rows + n).tolist(), row_group_size=64) for n in range(2)
    ]

    def bytes_read(steers):
        sources = {name: Source(it, 1, max_epochs=1) for name, it in zip("ab", paths, strict=True)}
        loader = Loader(sources, 64, 8, block_tokens=2**14, lanes=16, visits=1)
        for batch in loader.stream():
            if steers and batch.step % 10 == 0:
                loader.set_weights({"a": 1 + batch.step % 3, "b": 2})
        return loader.stats.bytes_read

    assert bytes_read(steers=True) < 1.05 * bytes_read(steers=False)


@pytest.mark.full
def test_a_thousand_calls_leave_the_checkpoint_small(sources):
    many = {f"source number {it}": sources["c"]._with(where=f"_row = {it}") for it in range(20, 24)}
    loader, rng = Loader(many, **JOB), random.Random(0)
    for _ in itertools.islice(loader.stream(), 1000):
        loader.set_weights({name: rng.random() for name in many})
    state = loader.checkpoint()
    assert len(state) < 10 * 1000 * len(many)
    again = Loader(many, **JOB)
    again.resume(state)
    assert (again.checkpoint(), take(again, 3)) == (state, take(loader, 3))


@pytest.mark.parametrize(
    ("weights", "settings", "said"),
    [
        ({"a": 1}, {}, "a weight for each of a, b"),
        ([1, 2], {}, "a weight for each of a, b"),
        ({"a": 0, "b": 0}, {}, "every weight is 0"),
        ({"a": 1, "b": float("nan")}, {}, "the weight of 'b' is nan"),
        ({"a": 1, "b": 1}, {"whole_epochs": True}, "resume with allow_changes"),
    ],
)
def test_wrong_weights_change_nothing(sources, weights, settings, said):
    loader = Loader({name: sources[name].paths for name in "ab"}, **JOB, **settings)
    state = loader.checkpoint()
    with pytest.raises(ConfigError, match=said):
        loader.set_weights(weights)
    assert loader.checkpoint() == state
