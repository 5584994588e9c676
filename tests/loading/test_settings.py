"""Bad settings are refused at construction, by name."""

import copy
import pickle

import numpy as np
import pytest

import tokenlane
from making import take
from tokenlane import ConfigError, Loader, Source

BAD = {
    "seq_len": [0, -1, 2.0, "8", None, True, 2**31, 2**70],
    "batch_size": [0, 1.5, None, {5: 2}, {0: 0}, {0: 2, -1: 4}, {0: 2, 1.5: 4}, 2**30],
    "global_batch_size": [4],
    "seed": [-1, 2**64, 0.5, None],
    "column": ["", 3, "\ud800"],
    "lanes": [0, 2**16 + 1, "Auto"],
    "visits": [0, 257],
    "shuffle": ["false", None],
    "repeat": ["no"],
    "eos": [-1, 2**31, "</s>"],
    "pad": [2**31, None],
    "packing": ["bestfit", 1],
    "block_tokens": [0, 2**40],
    "truncate": [True],
    "extra_columns": [5],
    "transform": [len],
    "memory_budget": ["lots", 0, -5, "4 GiBs", 10, None],
    "threads": [0, 10**6],
    "cache_dir": ["", 5, "s3://bucket/cache"],
    "source": [None, "", [], {}, {"a"}, [5], {"": "a"}],
}


@pytest.mark.parametrize(("name", "value"), [(n, it) for n in BAD for it in BAD[n]], ids=ascii)
def test_a_bad_setting_is_named(small, name, value):
    with pytest.raises(ConfigError, match=name):
        Loader(**{"source": small.folder, "seq_len": 8, "batch_size": 2, name: value})


def test_a_global_batch_must_divide_among_the_ranks(small):
    with pytest.raises(ConfigError, match=r"global_batch_size is 4, which 3 ranks"):
        Loader(small.folder, 8, global_batch_size={0: 6, 100: 4}, rank=0, world_size=3)


@pytest.mark.parametrize("weight", [-1, float("nan"), float("inf"), "0.5", True, {5: 1}])
def test_a_bad_weight_is_refused(weight):
    with pytest.raises(ConfigError, match="weight"):
        Source("data", weight)


def test_numpy_numbers_serve_as_settings(small):
    plain = Loader(small.folder, 8, 2, seed=5)
    source = Source(small.folder, np.float32(0.7))
    other = Loader(source, np.int64(8), np.int32(2), seed=np.uint8(5), shuffle=np.True_)
    assert take(other, 3) == take(plain, 3)
    assert other.checkpoint() == plain.checkpoint()


class Tagged(tokenlane.Source):
    def __init__(self, path, tag):
        super().__init__(path, holdout=0.5)
        self.tag = tag


def test_a_subclass_of_source_is_copied_and_held_out_with_its_own_attributes(small):
    source = Tagged(small.folder, "web")
    held = pickle.loads(pickle.dumps(copy.deepcopy(source.held_out())))
    assert (type(held), held.tag) == (Tagged, "web")
    assert Loader(source, 8, 1).num_tokens + Loader(held, 8, 1).num_tokens == small.tokens


def test_no_setting_of_a_source_counts_on_fixes_order():
    """Only a loader's reach the checkpoint that way. A source's belong in its SourceRecord."""
    assert [name for name, it in tokenlane.Source.settings.items() if it.fixes_order] == []
