"""Windows, their prefix crops, and shards of any dataset."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import making
from tokenlane import ConfigError, DataError, Documents, PrefixCrop, Shard, Windows

WORD = 2**64
GAMMA = 0x9E3779B97F4A7C15


def plain(item):
    return {key: np.asarray(value).tolist() for key, value in item.items()}


def finalise(x):
    x %= WORD
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % WORD
    x = (x ^ x >> 27) * 0x94D049BB133111EB % WORD
    return x ^ x >> 31


def offset_by_the_rule(seed, epoch, index, probability, spare):
    h = finalise(seed + epoch * 0xD1B54A32D192ED03 + index + GAMMA)
    return (
        1 + finalise(h + GAMMA) % spare if spare >= 1 and h >> 11 < int(probability * 2**53) else 0
    )


@pytest.fixture(scope="module")
def windows():
    return Windows(making.documents(making.random_lengths(60, longest=50)), 20)


def test_a_document_becomes_consecutive_windows():
    windows = Windows([[1], [], [10, 11, 12, 13, 14, 15], [20, 21]], 3)
    assert list(map(plain, windows)) == [
        {"input_ids": [10, 11, 12], "labels": [11, 12, 13], "window_start": 0},
        {"input_ids": [13, 14], "labels": [14, 15], "window_start": 3},
        {"input_ids": [20], "labels": [21], "window_start": 0},
    ]
    assert windows[0]["input_ids"].dtype == windows[0]["labels"].dtype == np.int64
    assert plain(windows[-1]) == plain(windows[7, 2])


@pytest.mark.parametrize("length", [1, 7, 100])
def test_every_token_but_a_documents_first_is_a_label_once(tmp_path, length):
    documents = making.write_folder(tmp_path, sizes=(9, 4), longest=30)
    windows = Windows(Documents(tmp_path), length)
    items = windows.__getitems__(range(len(windows)))
    labels = np.concatenate([item["labels"] for item in items])
    assert labels.tolist() == [token for document in documents for token in document[1:]]
    assert windows.window_lengths().tolist() == [len(item["input_ids"]) for item in items]
    assert windows.window_starts().tolist() == [item["input_ids"][0] % 1000 for item in items]


def test_the_finaliser_of_these_tests_is_splitmix64s():
    assert finalise(GAMMA) == 0xE220A8397B1DCDAF


@given(
    seed=st.sampled_from([0, 42, WORD - 1]),
    epoch=st.sampled_from([0, 1, 2**40]),
    probability=st.sampled_from([0, 0.3, 1]),
    remaining=st.sampled_from([1, 8, 19, 20]),
)
def test_crops_follow_the_rule(windows, seed, epoch, probability, remaining):
    crops = PrefixCrop(windows, seed, probability, remaining)
    lengths = crops.window_lengths(epoch=epoch)
    for index, item in enumerate(crops.__getitems__([(epoch, i) for i in range(len(crops))])):
        whole = plain(windows[index])
        spare = len(whole["input_ids"]) - remaining
        offset = offset_by_the_rule(seed, epoch, index, probability, spare)
        offset *= whole["window_start"] == 0
        assert plain(item) == {
            "input_ids": whole["input_ids"][offset:],
            "labels": whole["labels"][offset:],
            "window_start": whole["window_start"] + offset,
            "crop_offset": offset,
            "original_window_start": whole["window_start"],
            "uncropped_length": len(whole["input_ids"]),
            "sample_index": index,
            "sample_epoch": epoch,
        }
        assert lengths[index] == len(item["input_ids"])


def test_an_index_is_of_the_epoch_that_was_set(windows):
    crops = PrefixCrop(windows)
    assert (crops.seed, crops.probability, crops.min_remaining_tokens) == (42, 0.3, 8)
    first = crops.window_lengths()
    crops.set_epoch(3)
    assert crops.window_lengths().tolist() == [len(item["labels"]) for item in crops]
    assert (crops.window_lengths() != first).any()
    assert crops.window_lengths([[0], [-1]], epoch=0).tolist() == [[first[0]], [first[-1]]]
    for index in range(len(crops)):
        assert plain(crops[index - len(crops)]) == plain(crops[3, index])


def test_lengths_need_no_tokens():
    class OnlyLengths(list):
        def lengths(self, indices):
            return np.array([30, 12])[indices]

    crops = PrefixCrop(Windows(OnlyLengths([None, None]), 20), probability=1)
    first, second, third = crops.window_lengths()
    assert (8 <= first < 20, second, 8 <= third < 11) == (True, 9, True)


def test_keys_out_of_range_raise(windows):
    for dataset in (windows, PrefixCrop(windows), Shard(PrefixCrop(windows), 1, 3)):
        for index in (len(dataset), -len(dataset) - 1):
            for key in (index, (0, index)):
                with pytest.raises(IndexError):
                    dataset[key]
            with pytest.raises(IndexError):
                dataset.window_lengths([0, index])
        for key in (1.5, (0, 1, 2), slice(2)):
            with pytest.raises(TypeError):
                dataset[key]


@pytest.mark.parametrize(
    "bad",
    [
        *({"probability": it} for it in (-0.1, 1.1, float("nan"), "0.3", True)),
        *({"seed": it} for it in (-1, WORD, 1.0)),
        *({"min_remaining_tokens": it} for it in (0, 2.5)),
        {"windows": [[1, 2]]},
    ],
    ids=str,
)
def test_bad_arguments_of_a_crop_are_refused(windows, bad):
    with pytest.raises(ConfigError, match=next(iter(bad))):
        PrefixCrop(**{"windows": windows, **bad})


def test_bad_epochs_lengths_and_documents_are_refused(windows):
    for call in (
        lambda: PrefixCrop(windows).set_epoch(-1),
        lambda: PrefixCrop(windows)[-1, 0],
        lambda: Windows([[1, 2]], 0),
        lambda: Windows("data/web", 8),
        lambda: Windows([{"input_ids": [1, 2]}], 8),
    ):
        with pytest.raises(ConfigError):
            call()
    with pytest.raises(DataError, match="not a sequence of integers"):
        Windows([[0.5, 1.5]], 8)[0]


@given(items=st.integers(0, 12), world_size=st.integers(1, 5))
def test_shards_are_disjoint_and_complete(items, world_size):
    dataset = [f"item {number}" for number in range(items)]
    for rank in range(world_size):
        shard, wanted = Shard(dataset, rank, world_size), dataset[rank::world_size]
        assert (len(shard), list(shard)) == (len(wanted), wanted)
        assert shard.__getitems__(range(-len(shard), 0)) == wanted


def test_a_shard_passes_epochs_and_lengths_on(windows):
    shard = Shard(PrefixCrop(windows), 2, 3)
    assert (shard[5, 1]["sample_epoch"], shard[5, 1]["sample_index"]) == (5, 5)
    shard.set_epoch(4)
    assert shard[0]["sample_epoch"] == 4
    assert shard.window_lengths().tolist() == [len(item["input_ids"]) for item in shard]


@pytest.mark.parametrize("arguments", [([], 0, 0), ([], -1, 2), ([], 2, 2), (iter([]), 0, 1)])
def test_bad_shards_are_refused(arguments):
    with pytest.raises(ConfigError):
        Shard(*arguments)


def test_stored_padding_is_dropped_and_prompts_are_refused(tmp_path):
    ids, mask = [[5, 6, 7, 8, 0, 0], [0, 4, 5, 6, 7, 8]], [[1, 1, 1, 1, 0, 0], [0, 1, 1, 1, 1, 1]]
    columns = {"input_ids": ids, "attention_mask": mask}
    labels = [[5, 6, 7, 8, -100, -100], [-100, 4, 5, 6, 7, 8]]
    padded = making.write(tmp_path / "padded.parquet", columns | {"labels": labels})
    for documents in (it := Documents(padded)), pickle.loads(pickle.dumps(it)):
        assert [it["labels"].tolist() for it in Windows(documents, 9)] == [[6, 7, 8], [5, 6, 7, 8]]

    labels = [[-100, -100, -100, 8, -100, -100], [-100, -100, -100, -100, 7, 8]]
    chats = making.write(tmp_path / "chats.parquet", columns | {"labels": labels})
    with pytest.raises(ConfigError, match=r"has labels.*stored_targets=False"):
        Windows(Documents(chats), 9)
    as_stored = Windows(Documents(chats, stored_targets=False), 9)
    assert [it["labels"].tolist() for it in as_stored] == [it[1:] for it in ids]
