"""Stats are worked out late and counted on from the last call, and none of that may show."""

import copy
import dataclasses
import pickle
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from making import quiet_loader, take, write_folder
from tokenlane import Loader, Source, Stats


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    found = {name: tmp_path_factory.mktemp(name) for name in "abc"}
    for number, folder in enumerate(found.values()):
        write_folder(folder, sizes=(9, 4), seed=number, first=100 * number)
    return found


@given(st.lists(st.integers(0, 90), max_size=6), st.integers(1, 9), st.booleans())
def test_the_counts_are_those_of_the_batches_in_any_order_of_asking(folders, steps, lanes, whole):
    weights = {"a": {0: 1, 300: 0, 700: 2}, "b": 0.5, "c": {0: 0.1, 1111: 3}}
    sources = {name: Source(it, None if whole else weights[name]) for name, it in folders.items()}
    job = {"seq_len": 5, "batch_size": {0: 3, 900: 7}, "lanes": lanes, "whole_epochs": whole}
    job["block_tokens"] = 40
    with quiet_loader(sources, **job) as loader:
        seen = [Counter(dict.fromkeys(folders, 0))]
        for _, batch in zip(range(90), loader.stream(), strict=False):
            seen.append(seen[-1].copy())
            for name, length in zip(batch.sources, batch.lengths.tolist(), strict=True):
                seen[-1][name] += length
        for step in steps:
            loader.seek(step)
            assert Counter(loader.stats.tokens) == seen[step]


def test_they_stay_as_they_stood_when_asked_for(small):
    with Loader(small.folder, 8, 2, lanes=2) as loader:
        take(loader, 3)
        stats = loader.stats
        loader.skip(5)
        take(loader, 3)
        assert (stats.tokens, stats.skipped_tokens) == ({"default": 48}, {"default": 0})
        assert loader.stats.skipped_tokens == {"default": 80}


@pytest.mark.parametrize(
    "use",
    [vars, repr, dataclasses.asdict, dataclasses.replace, copy.copy, pickle.dumps, Stats.flat],
)
def test_they_serve_as_a_plain_dataclass(small, use):
    loader = Loader(small.folder, 8, 2)
    plain = Stats(**{it.name: getattr(loader.stats, it.name) for it in dataclasses.fields(Stats)})
    assert loader.stats == plain
    if use is pickle.dumps:
        assert pickle.loads(use(loader.stats)) == plain
    else:
        assert use(loader.stats) == use(plain)
