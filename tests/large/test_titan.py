"""torchtitan's own code builds, saves and cuts the loader, and resumes it on more ranks."""

import itertools
import json

import pytest
from large_kit import run_jobs

from making import documents, random_lengths, rows_of, write
from tokenlane import CheckpointError, ConfigError, Documents, Loader, Source

pytestmark = pytest.mark.full

WIDTH = 16


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("titan")
    write(folder / "a.parquet", documents([1 + it % 13 for it in random_lengths(200)], first=1))
    return Source(folder, holdout=0.1)


@pytest.fixture(scope="module", params=["all", "titan-0.3"], ids=["0.4", "0.3"])
def jobs(request, source, tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("jobs"), itertools.count()

    def job(ranks, run, steps=(), settings=None, **more):
        recipe = {"source": {"default": {"path": source.paths[0], "holdout": 0.1}}}
        (path := folder / f"{next(numbers)}.json").write_text(json.dumps(recipe | (settings or {})))
        return ranks, {"recipe": str(path), "folder": folder / run, "steps": steps, **more}

    ramp = {"global_batch_size": {0: 4, 64: 16}}  # Which torchtitan cannot follow.
    every = {
        "first": job(2, "whole", [1, 2], ramp, step_size=8),
        "resumed": job(4, "whole", [3, 4], ramp, step_size=8, peers=2),
        "no size": job(2, "loose", [1, 2]),
        "no size, resumed": job(4, "loose", [3, 4]),
        "order 1": job(1, "old", [1, 2], {"source": source.paths[0], "order": 1}),
        "order 1, resumed": job(2, "old", [3, 4], {"source": source.paths[0]}),
        "short": job(1, "grown", [1], width=WIDTH // 2),
        "longer": job(1, "grown", [2], {"allow_changes": True}),
        "longer, the rest": job(1, "grown", [2], {"allow_changes": True, "partly_read": "rest"}),
        "validation": job(1, "whole", (), ramp, validates=True),
        "other step": job(1, "other", [1], step_size=12),
        "other length": job(1, "long", [1], {"seq_len": 32}),
    }
    results = run_jobs("titan_rank", list(every.values()), folder, request.param)
    return dict(zip(every, results, strict=True))


def steps_of(ranks):
    return [
        sorted(row for batch in itertools.chain(*step) for row in batch["input"])
        for step in zip(*ranks, strict=True)
    ]


def test_the_steps_go_on_from_two_ranks_to_four(source, jobs):
    loader = Loader(source, WIDTH, 8)
    expected = [sorted(rows_of(it)) for it in itertools.islice(loader.stream(), 4)]
    assert steps_of(jobs["first"]) + steps_of(jobs["resumed"][::2]) == expected
    assert steps_of(jobs["no size"]) + steps_of(jobs["no size, resumed"]) == expected


def test_a_state_of_order_1_selects_it(source, jobs):
    loader = Loader(source.paths[0], WIDTH, 8, order=1)
    expected = [sorted(rows_of(it)) for it in itertools.islice(loader.stream(), 4)]
    assert steps_of(jobs["order 1"]) + steps_of(jobs["order 1, resumed"]) == expected


def test_the_recipe_lets_the_sequences_grow_in_mid_epoch(jobs):
    (error,) = jobs["longer"]
    assert isinstance(error, CheckpointError) and 'partly_read="rest"' in str(error)
    (short,), (longer,) = steps_of(jobs["short"]), steps_of(jobs["longer, the rest"])
    assert not {*itertools.chain(*short)} & {*itertools.chain(*longer)}


def test_peers_get_their_own_parts_of_the_same_batch(jobs):
    for one, other in zip(*(itertools.chain(*it) for it in jobs["resumed"][:2]), strict=True):
        assert one["input"] == other["input"]
        assert one["part"] != other["part"]
        assert sorted(one["part"] + other["part"]) == sorted(itertools.chain(*one["input"]))


def test_no_label_crosses_documents_and_positions_mark_them(jobs):
    for batch in itertools.chain(*jobs["first"][0]):
        for ids, labels, positions in zip(
            batch["input"], batch["labels"], batch["positions"], strict=True
        ):
            goes_on = [b == a + 1 for a, b in itertools.pairwise(ids)]
            assert [it > 0 for it in positions] == [False, *goes_on]
            assert labels[:-1] == [
                a + 1 if on else -100 for a, on in zip(ids, goes_on, strict=False)
            ]


def test_validation_is_one_pass_over_the_holdout(source, jobs):
    found = [it for batch in jobs["validation"][0] for row in batch["input"] for it in row if it]
    assert sorted(found) == sorted(itertools.chain(*Documents(source.held_out())))


@pytest.mark.parametrize(
    ("job", "message"),
    [("other step", "a resume would repeat data"), ("other length", "has seq_len=32")],
)
def test_sizes_that_disagree_are_refused(jobs, job, message):
    (error,) = jobs[job]
    assert isinstance(error, ConfigError) and message in str(error)
