"""Rows in which a few tokens come again and again."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy_oracle import has_repeats

import making
import needs
import tokenlane

SEQ_LEN = 512


def with_repeat(period, tokens, at):
    """A row whose other tokens all differ."""
    ids = np.arange(100, 100 + SEQ_LEN)
    ids[at : at + tokens] = np.arange(1, tokens + 1) % period
    return ids


def masked(folder, rows, **more):
    making.write(folder / "a.parquet", rows, row_group_size=1000)
    sizes = {"seq_len": SEQ_LEN, "batch_size": len(rows), "packing": "rows"}
    loader = tokenlane.Loader(folder, **sizes, shuffle=False, mask_repeats=True, **more)
    batch = next(iter(loader))
    is_masked = (batch.labels == -100).all(axis=1)
    assert (batch.labels == np.where(batch.mask, batch.tokens, -100))[~is_masked].all()
    assert loader.stats.repeating_rows == is_masked.sum()
    assert loader.stats.repeating_tokens == batch.lengths[is_masked].sum()
    return is_masked.tolist()


@pytest.mark.parametrize("period", range(1, 15))
def test_32_times_up_to_13_tokens_are_masked_wherever_they_lie(tmp_path, period):
    places = range(SEQ_LEN - 32 * period + 1)
    rows = [with_repeat(period, 32 * period - short, at) for at in places for short in (0, 1)]
    assert masked(tmp_path, rows) == [period <= 13, False] * len(places)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.lists(st.integers(1, 2), min_size=1, max_size=5), st.integers(1, 34))))
def test_it_finds_what_a_plain_search_finds(tmp_path_factory, runs):
    row = np.array([3, *(it for ids, times in runs for it in ids * times)][:SEQ_LEN])
    assert masked(tmp_path_factory.mktemp("runs"), [row]) == [has_repeats(row)]


def test_padding_is_no_repeat(tmp_path):
    assert masked(tmp_path, [[1, 2, 3], [0] * 31, [0] * 32]) == [False, False, True]


@pytest.mark.parametrize("format", ["plain", "shifted"])
def test_named_labels_and_masks_change_only_in_a_row_that_repeats(tmp_path, format):
    rows = [list(range(1, 41)), [7] * 40]
    shifted = [[*it[1:], -100] for it in rows]
    table = {"input_ids": rows, "labels": shifted, "loss_mask": [[1] * 39 + [0]] * 2}
    making.write(tmp_path / "a.parquet", table)
    named = {"extra_columns": ["labels", "loss_mask"], "format": format, "shuffle": False}
    dataset = needs.module("tokenlane.torch").Dataset(tmp_path, 40, 2, mask_repeats=True, **named)
    item = next(iter(dataset))
    assert item["labels"].tolist() == [shifted[0], [-100] * 40]
    assert item["loss_mask"].sum(1).tolist() == [39, 0]
