"""No place in storage is favoured, and sorted data comes out mixed."""

import numpy as np
import pytest

from making import write
from tokenlane import Loader

BLOCKS, BLOCK = 200, 160


@pytest.fixture(scope="module")
def ramp(tmp_path_factory):
    """Equal row groups, whose tokens are their places in storage."""
    rows = np.arange(BLOCKS * BLOCK).reshape(-1, 8).tolist()
    return write(tmp_path_factory.mktemp("ramp") / "a.parquet", rows, row_group_size=BLOCK // 8)


def epoch_of(ramp, seed, lanes):
    """Steps, by lanes, by tokens."""
    return np.array([batch.tokens for batch in Loader(ramp, 4, lanes, lanes=lanes, seed=seed)])


def test_sorted_topics_are_as_well_mixed_at_the_end_as_in_the_middle(ramp):
    worst = 0
    for seed in range(20):
        topics = epoch_of(ramp, seed, 100)[:, :, 0] * 20 // (BLOCKS * BLOCK)
        counts = np.array([np.bincount(step, minlength=20) for step in topics])
        worst = np.maximum(worst, np.abs(counts - 5).max(axis=1))
    assert worst.max() <= 1  # Independent draws would be off by 7 or more.


def test_every_place_in_storage_and_in_a_block_is_as_likely_to_come_early(ramp):
    early = np.concatenate(
        [Loader(ramp, 4, 40, lanes=40, seed=seed).batch_at(0).tokens for seed in range(150)]
    )[:, 0]
    for group in (early % BLOCK // 8, early % 8, early * 20 // (BLOCKS * BLOCK)):
        counts = np.bincount(group)
        chi_square = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
        assert chi_square < 3 * len(counts)


def test_lanes_change_block_at_different_steps(ramp):
    blocks = epoch_of(ramp, 0, 40)[:, :, 0] // BLOCK
    assert (blocks[1:] != blocks[:-1]).sum(axis=1).max() <= 8


def test_seeds_and_epochs_are_not_each_others_shifts(ramp):
    later = Loader(ramp, 4, 40, lanes=40, seed=0)
    later.set_epoch(1)
    first = Loader(ramp, 4, 40, lanes=40, seed=1).batch_at(0)
    assert np.mean(np.asarray(next(iter(later)).tokens) == np.asarray(first.tokens)) < 0.1
