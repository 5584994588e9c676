"""A change of course leaves each of a run's whole epochs whole."""

import itertools
from collections import Counter

import pytest

from changing.counting import Corpus, epoch_of, run, seen_of, tokens_of
from making import pieces_of
from tokenlane import CheckpointError, Loader, Source

JOB = {"seq_len": 16, "global_batch_size": 4, "block_tokens": 200, "whole_epochs": True}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return Corpus(tmp_path_factory.mktemp("data"))


def resumed(sources, state, **settings):
    loader = Loader(sources, **JOB | settings)
    loader.resume(state, allow_changes=True, partly_read="rest")
    return loader


def next_epoch(loader):
    return Counter(token for batch in loader for it in pieces_of(batch) for token in it)


def all_of(sources):
    return sum(map(epoch_of, sources.values()), Counter())


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("change", ["source added", "source dropped", "files", "where", "seq_len"])
def test_the_epoch_ends_with_what_is_chosen_and_unread(corpus, change, shuffle):
    a, b, c = (Source(it) for it in corpus.paths[:3])
    old = {"a": a, "b": b}
    new = {
        "source added": old | {"c": c},
        "source dropped": {"b": b},
        "files": old | {"b": Source(corpus.paths[1:3])},
        "where": old | {"a": Source(corpus.paths[0], where="score > 1")},
        "seq_len": old,
    }[change]
    settings = {"shuffle": shuffle, "seq_len": 40 if change == "seq_len" else 16}
    steps = len(Loader(old, **JOB))
    rows, state = run(old, 2, steps + 9, shuffle=shuffle, **JOB)
    given = Counter(token for step, _, row in rows if step >= steps for token in row)
    loader = resumed(new, state, **settings)
    assert loader.epoch == 1 and next_epoch(loader) == all_of(new) - given
    assert loader.epoch == 2 and next_epoch(loader) == all_of(new)
    loader = resumed(new, loader.checkpoint(), **settings)
    loader.set_epoch(10**9)
    assert next_epoch(loader) == all_of(new)


def test_a_run_that_has_ended_goes_on_with_more_epochs_or_more_files(corpus):
    rows, state = run(Source(corpus.paths[0], max_epochs=1), 1, 10**6, **JOB)
    grown = Source(corpus.paths[:2], max_epochs=1)
    more, state = run(grown, 2, 10**6, state, **JOB)
    assert Counter(tokens_of(more)) == epoch_of(Source(corpus.paths[1]))
    loader = resumed(Source(corpus.paths[:2], max_epochs=2), state)
    assert seen_of(loader) == corpus.seen(tokens_of(rows + more))
    assert [next_epoch(loader) for _ in range(2)] == [epoch_of(grown), Counter()]


def test_a_lowered_limit_ends_the_run_with_a_step_of_filler(corpus):
    steps = len(Loader(corpus.paths[0], **JOB))
    rows, state = run(Source(corpus.paths[0]), 1, steps + 3, **JOB)
    loader = resumed(Source(corpus.paths[0], max_epochs=1, where="score > 0"), state)
    assert [it.lengths.sum() for it in loader.stream()] == [0]
    assert seen_of(loader) == corpus.seen(tokens_of(rows))


def test_a_source_that_has_ended_its_pass_gives_its_new_files_in_that_epoch(corpus):
    old = {"a": Source(corpus.paths[0]), "b": Source(corpus.paths[2])}
    rows, state = run(old, 1, len(Loader(old, **JOB)) - 2, shuffle=False, **JOB)
    new = old | {"a": Source(corpus.paths[:2])}
    loader, given = resumed(new, state, shuffle=False), Counter(tokens_of(rows, "a"))
    assert given == epoch_of(old["a"])
    again = resumed(new, loader.checkpoint(), shuffle=False)
    for it in loader, again:
        assert next_epoch(it) == all_of(new) - given - Counter(tokens_of(rows, "b"))
        assert next_epoch(it) == all_of(new)


def test_a_source_with_no_weight_is_never_put_on_top_unasked(corpus):
    sources = {"a": corpus.paths[0], "b": corpus.paths[1]}
    _, state = run({"a": corpus.paths[0]}, 1, 2, epoch_of="a", **JOB)
    with pytest.raises(CheckpointError, match=r"'b' would be mixed in on top.*Give epoch_of"):
        resumed(sources, state)
    counts = next_epoch(resumed(sources, state, epoch_of=["a", "b"]))
    assert counts >= epoch_of(Source(corpus.paths[1])) and set(counts.values()) == {1}


def test_the_sources_on_top_follow_their_new_weights(corpus):
    def sources(weight):
        return {"a": Source(corpus.paths[0], 1), "b": Source(corpus.paths[2], weight)}

    _, state = run(sources(1), 1, 5, epoch_of="a", **JOB)
    loader = resumed(sources(0.25), state, epoch_of="a")
    for _ in range(2):
        rows = Counter(itertools.chain(*(it.sources for it in loader)))
        assert rows["b"] == round(rows["a"] / 4)


@pytest.mark.parametrize("fixed", [{"order": 1}, {"repeat": False}])
def test_order_1_and_a_single_epoch_keep_their_course(corpus, fixed):
    _, state = run({"a": corpus.paths[0]}, 1, 2, **JOB | fixed)
    with pytest.raises(CheckpointError, match="cannot change course"):
        resumed({"a": corpus.paths[0], "b": corpus.paths[1]}, state, **fixed)
