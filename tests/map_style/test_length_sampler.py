"""LengthSampler's batches, its ranks and its resume."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import making
from tokenlane import CheckpointError, ConfigError, LengthSampler, PrefixCrop, Shard, Windows


def crops_of(count, seed=0):
    lengths = [1 + length for length in making.random_lengths(count, longest=100, seed=seed)]
    return PrefixCrop(Windows(making.documents(lengths), 100), probability=0.9)


def ranks_of(dataset, batch_size, world_size, **settings):
    return [
        LengthSampler(dataset, batch_size, rank=rank, world_size=world_size, **settings)
        for rank in range(world_size)
    ]


def steps_of(samplers):
    """The rest of the epoch: each step's keys over all ranks."""
    return [sorted(itertools.chain(*step)) for step in zip(*map(list, samplers), strict=True)]


@given(
    items=st.integers(12, 60),
    batch_size=st.integers(1, 4),
    world_size=st.integers(1, 3),
    drop_last=st.booleans(),
)
def test_ranks_get_equal_steps_and_each_item_once(items, batch_size, world_size, drop_last):
    samplers = ranks_of(crops_of(items), batch_size, world_size, drop_last=drop_last)
    rest = items % (batch_size * world_size)
    for epoch in range(2):
        batches = [list(sampler) for sampler in samplers]
        assert {len(it) for it in batches} == {len(samplers[0])}
        assert all(1 <= len(batch) <= batch_size for it in batches for batch in it)
        keys = [key for it in batches for batch in it for key in batch]
        assert set(keys) <= {(epoch, index) for index in range(items)}
        assert len(set(keys)) == items - rest * drop_last
        repeats = max(world_size - rest, 0) if rest and batch_size == 1 and not drop_last else 0
        assert len(keys) - len(set(keys)) == repeats
        real = (of[: it.real_steps] for of, it in zip(batches, samplers, strict=True))
        assert sorted(key for of in real for batch in of for key in batch) == sorted(set(keys))


def test_a_resume_keeps_the_last_two_steps_as_its_run_shared_them():
    dataset = crops_of(17)
    for before, after in (4, 1), (1, 4):
        old = ranks_of(dataset, 8 // before, before)
        new = ranks_of(dataset, 8 // after, after)
        for it in new:
            it.load_state_dict(old[0].state_dict())
        sizes = [len(set(itertools.chain(*step))) for step in zip(*map(list, new), strict=True)]
        assert sizes == ([8, 5, 4] if before == 4 else [8, 8, 1])


def test_batches_need_little_padding_in_every_epoch():
    dataset = crops_of(800)
    sampler = LengthSampler(dataset, 8)
    epochs = [list(sampler) for _ in range(2)]
    for batches in epochs:
        lengths = [[len(it["labels"]) for it in dataset.__getitems__(keys)] for keys in batches]
        longest = list(map(max, lengths))
        assert sum(map(sum, lengths)) > 0.95 * 8 * sum(longest)
        assert 30 < sum(a < b for a, b in itertools.pairwise(longest)) < 70
    first, second = ([index for keys in it for _, index in keys] for it in epochs)
    assert first != second


@pytest.mark.parametrize("step", range(9))
def test_a_state_resumes_on_other_ranks(step):
    dataset = crops_of(45)
    samplers = ranks_of(dataset, 6, 2)
    wanted = [keys for _ in range(3) for keys in steps_of(samplers)]
    states = [sampler.state_dict(step) for sampler in samplers]
    assert states[0] == states[1]
    samplers = ranks_of(dataset, 4, 3)
    for sampler in samplers:
        sampler.load_state_dict(states[0])
        sampler.set_epoch(step // 4)
        assert sampler.state_dict() == states[0]
    assert steps_of(samplers) == wanted[step : (step // 4 + 1) * 4]


def test_the_order_never_changes():
    """Saved states depend on it."""
    assert list(LengthSampler(crops_of(10), 3, seed=5, bucket_steps=2)) == [
        [(0, 5), (0, 0), (0, 1)],
        [(0, 3), (0, 6), (0, 2)],
        [(0, 8), (0, 9), (0, 7)],
        [(0, 4)],
    ]


def test_a_state_of_another_order_is_refused():
    state = LengthSampler(crops_of(20), 4).state_dict()
    for other, name in [
        (LengthSampler(crops_of(20), 5), "global_batch_size"),
        (LengthSampler(crops_of(20), 4, seed=1), "seed"),
        (LengthSampler(crops_of(21), 4), "items"),
        (LengthSampler(crops_of(20, seed=1), 4), "lengths"),
    ]:
        with pytest.raises(CheckpointError, match=name):
            other.load_state_dict(state)


def test_bad_arguments_are_refused():
    with pytest.raises(ConfigError, match="window_lengths"):
        LengthSampler([1, 2], 1)
    with pytest.raises(ConfigError, match="map-style"):
        LengthSampler(iter([[1]]), 1)
    with pytest.raises(ConfigError, match="batch_size"):
        LengthSampler(crops_of(3), 0)
    with pytest.raises(ConfigError, match="leaves no step"):
        LengthSampler(crops_of(3), 4, drop_last=True)


@pytest.mark.parametrize("make", [list, np.array, lambda ids: {"input_ids": ids}])
@pytest.mark.parametrize("shards", [0, 1, 2])
def test_any_dataset_of_ids_is_sampled_by_its_indices(make, shards):
    dataset = [make([1] * (1 + it * 7 % 600)) for it in range(600)]
    lengths = [1 + it * 7 % 600 for it in range(600)]
    for _ in range(shards):
        dataset, lengths = Shard(dataset, 1, 2), lengths[1::2]
    batches = [[lengths[index] for index in keys] for keys in LengthSampler(dataset, 10)]
    assert batches != sorted(batches)
    assert list(itertools.chain(*sorted(batches))) == sorted(lengths)


@pytest.mark.parametrize("item", [1, "text", {"text": "a"}, ([1, 2], 0), np.ones((2, 2))])
def test_items_with_no_length_in_tokens_are_refused(item):
    with pytest.raises(ConfigError, match="item 1 of the dataset"):
        LengthSampler(Shard([[1], item], 1, 2), 1)


def test_no_item_is_repeated_unless_that_is_chosen():
    items = [[1]] * 9
    with pytest.raises(ConfigError, match=r"1 of the 9 items for 4 ranks.*drop_last=True"):
        list(LengthSampler(items, 1, rank=0, world_size=4))
    assert len(list(LengthSampler(items[:8], 1, rank=0, world_size=4))) == 2
    stored, resumed = (
        LengthSampler(items, 1, rank=3, world_size=4, drop_last=it) for it in (False, None)
    )
    resumed.load_state_dict(stored.state_dict())
    assert list(resumed) == list(stored)
