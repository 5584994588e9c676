"""With `epoch_of`, an epoch is one pass over the named sources, and the others come on top."""

import itertools
from collections import Counter

import pytest

from making import documents, pieces_of, run_job, write
from tokenlane import CheckpointError, ConfigError, Loader, Source

SIZES = {"chats": 60, "tools": 30, "web": 25}
ROWS = {name: documents([8] * it, 100 * n + 1) for n, (name, it) in enumerate(SIZES.items())}
JOB = {"seq_len": 8, "packing": "rows", "block_tokens": 64}
NAMED = ["chats", "tools"]


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    paths = {name: write(folder / f"{name}.parquet", it) for name, it in ROWS.items()}

    def of(**changes):
        weights = {"chats": 6, "tools": 3, "web": 1} | changes
        return {name: Source(paths[name], it) for name, it in weights.items()}

    return of


def of_source(name, rows):
    return [it for it in rows if it in ROWS[name]]


def next_epoch(*ranks):
    return [piece for loader in ranks for batch in loader for piece in pieces_of(batch)]


@pytest.mark.parametrize("world_size", [1, 3])
@pytest.mark.parametrize(("weight", "on_top"), [(1, 10), (9, 90), (1e-6, 1), (0, 0)])
def test_an_epoch_has_the_named_sources_once_and_the_others_by_weight(
    mixture, world_size, weight, on_top
):
    job = {"batch_size": 7, "epoch_of": NAMED, "world_size": world_size, **JOB}
    ranks = [Loader(mixture(web=weight), rank=it, **job) for it in range(world_size)]
    for _ in range(3):
        assert len(ranks[0]) == -(-(90 + on_top) // (7 * world_size))
        rows = next_epoch(*ranks)
        assert [sorted(of_source(it, rows)) for it in NAMED] == [ROWS[it] for it in NAMED]
        assert len(of_source("web", rows)) == on_top
    assert ranks[0].stats.epochs == {"chats": 3, "tools": 3, "web": 3 * on_top / 25}


def test_a_named_source_ends_its_pass_in_mid_row(mixture):
    loader = Loader(mixture(), 11, 3, epoch_of="chats", block_tokens=64)
    for _ in range(3):
        tokens = [it for piece in next_epoch(loader) for it in piece if it < 100_000]
        assert sorted(tokens) == list(itertools.chain(*ROWS["chats"]))


def test_the_others_are_spread_over_the_epoch(mixture):
    for batch in Loader(mixture(), batch_size=20, epoch_of=NAMED, **JOB):
        assert 1 <= Counter(batch.sources)["web"] <= 3


@pytest.mark.parametrize("cut", [3, 5, 12])
def test_replay_goes_on_across_epochs_and_a_resume(mixture, cut):
    head, state = run_job(mixture(), 2, cut, global_batch_size=20, epoch_of=NAMED, **JOB)
    tail, _ = run_job(mixture(), 5, 25 - cut, state, global_batch_size=20, **JOB)
    assert head + tail == run_job(mixture(), 1, 25, batch_size=20, epoch_of=NAMED, **JOB)[0]
    passes = itertools.batched(of_source("web", head + tail), 25)
    assert list(map(sorted, passes)) == [ROWS["web"]] * 2


@pytest.mark.parametrize(
    ("settings", "weights", "match"),
    [
        ({"epoch_of": ["chat"]}, {}, "epoch_of has .chat., and the sources are chats, tools, web"),
        ({"epoch_of": []}, {}, "give the names of sources"),
        ({"epoch_of": 3}, {}, "give the names of sources"),
        ({"epoch_of": [3]}, {}, "a name in epoch_of"),
        ({"whole_epochs": False}, {}, "whole_epochs=False does not"),
        ({"repeat": False}, {}, "repeat=False does not"),
        ({"order": 1}, {}, "order 1 has neither visits nor epoch_of"),
        ({}, {"web": {0: 1, 100: 2}}, "give source 'web' one weight"),
        ({}, {"tools": 0}, "whose weight is 0"),
        ({"epoch_of": None, "whole_epochs": True}, {}, r"as epoch_of=\["),
    ],
    ids=str,
)
def test_what_cannot_go_with_it_is_refused(mixture, settings, weights, match):
    with pytest.raises(ConfigError, match=match):
        Loader(mixture(**weights), batch_size=4, **{"epoch_of": NAMED, **JOB, **settings})


def test_a_resume_changes_neither_the_names_nor_the_weights_unasked(mixture):
    _, state = run_job(mixture(), 1, 2, batch_size=4, epoch_of=NAMED, **JOB)
    with pytest.raises(CheckpointError, match=r"epoch_of was \['chats', 'tools'\].*allow_changes"):
        run_job(mixture(), 1, 1, state, batch_size=4, epoch_of="chats", **JOB)
    with pytest.raises(CheckpointError, match=r"the weights were.*allow_changes"):
        run_job(mixture(web=2), 1, 1, state, batch_size=4, **JOB)
    without = {name: it for name, it in mixture().items() if name != "tools"}
    with pytest.raises(CheckpointError, match="tools"):
        run_job(without, 1, 1, state, True, batch_size=4, **JOB)
    run_job(mixture(), 1, 1, state, batch_size=4, epoch_of=NAMED[::-1], **JOB)
