"""The map-style datasets, the sampler and the collate function in torch's DataLoader."""

import functools
import itertools

import numpy as np
import pytest

import making
import needs
import tokenlane
from tokenlane import (
    ConfigError,
    DataError,
    Documents,
    LengthSampler,
    PrefixCrop,
    Shard,
    TokenFile,
    Windows,
)

torch = needs.module("torch")
DataLoader = torch.utils.data.DataLoader
pad_collate = tokenlane.torch.pad_collate


@pytest.fixture
def crops(tmp_path):
    making.write_folder(tmp_path, sizes=(12, 9))
    return PrefixCrop(Windows(Documents(tmp_path), 32), probability=0.8)


def test_a_batch_is_padded_on_the_right():
    items = list(Windows([[1, 2, 3, 4], [5, 6]], 8))
    batch = functools.partial(pad_collate, pad=9, multiple_of=2)(items)
    assert {key: tensor.tolist() for key, tensor in batch.items()} == {
        "input_ids": [[1, 2, 3, 9], [5, 9, 9, 9]],
        "labels": [[2, 3, 4, -100], [6, -100, -100, -100]],
        "window_start": [0, 0],
        "attention_mask": [[True, True, True, False], [True, False, False, False]],
    }


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.full)])
def test_persistent_workers_give_each_epochs_crops(crops, start):
    shard = Shard(crops, 1, 2)
    workers = {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": start}
    sampler, twin = LengthSampler(shard, 4), LengthSampler(shard, 4)
    loader = DataLoader(shard, batch_sampler=sampler, collate_fn=pad_collate, **workers)
    for epoch in range(2):
        for batch, keys in zip(loader, twin, strict=True):
            torch.testing.assert_close(batch, pad_collate([shard[key] for key in keys]))
            assert (batch["sample_epoch"] == epoch).all()


@pytest.mark.parametrize("stateful", [False, True])
def test_a_run_resumes_though_workers_fetched_ahead(crops, stateful):
    kind = (
        needs.module("torchdata.stateful_dataloader").StatefulDataLoader if stateful else DataLoader
    )
    wanted = [[index for _, index in keys] for keys in LengthSampler(crops, 2)]
    state = None
    for steps in (wanted[:3], wanted[3:]):
        sampler = LengthSampler(crops, 2)
        loader = kind(crops, batch_sampler=sampler, collate_fn=pad_collate, num_workers=1)
        if state:
            (loader if stateful else sampler).load_state_dict(state)
        batches = itertools.islice(loader, None if state else 3)
        assert [batch["sample_index"].tolist() for batch in batches] == steps
        state = loader.state_dict() if stateful else sampler.state_dict(step=3)


def test_a_token_file_needs_no_collate_function(tmp_path):
    np.arange(100, dtype=np.uint16).tofile(tmp_path / "t.bin")
    dataset = TokenFile(tmp_path / "t.bin", 10, "uint16")
    batches = list(DataLoader(dataset, 4, num_workers=2))
    torch.testing.assert_close(torch.cat(batches), torch.arange(100).reshape(10, 10))


@pytest.mark.parametrize("persistent", [False, True])
def test_a_state_saved_after_an_epoch_resumes_with_the_whole_next_one(crops, persistent):
    kind = needs.module("torchdata.stateful_dataloader").StatefulDataLoader
    options = {"collate_fn": pad_collate, "num_workers": 1, "persistent_workers": persistent}
    first, second = (kind(crops, batch_sampler=LengthSampler(crops, 2), **options) for _ in "ab")
    list(first)
    second.load_state_dict(first.state_dict())
    found, wanted = ([batch["sample_index"].tolist() for batch in it] for it in (second, first))
    assert found == wanted
    assert len(found) == len(first)


def test_a_ranks_share_is_not_shared_out_again(crops):
    with pytest.raises(ConfigError, match="Shard"):
        LengthSampler(Shard(crops, 0, 2), 2, rank=0, world_size=2)
    sampler = LengthSampler(crops, 2, rank=0, world_size=2)
    prepared = needs.module("accelerate.data_loader").prepare_data_loader(
        DataLoader(crops, batch_sampler=sampler), num_processes=2, process_index=0
    )
    with pytest.raises(ConfigError, match="Accelerate"):
        list(prepared)


def test_what_cannot_be_tokens_is_refused(tmp_path):
    np.arange(100, dtype=np.uint16).tofile(tmp_path / "t.bin")
    with pytest.raises(DataError, match="over the largest allowed"):
        TokenFile(tmp_path / "t.bin", 10, "int64")[0]
    np.save(tmp_path / "shard-00000.offsets.npy", np.arange(9))
    with pytest.raises(DataError, match=r"00000\.npy: is missing.*offsets"):
        TokenFile(tmp_path / "shard-00000.offsets.npy", 2)


def test_documents_go_through_the_sampler_and_the_collate_function(tmp_path):
    documents = making.write_folder(tmp_path, sizes=(12, 9))
    for dataset in (Documents(tmp_path), Shard(Documents(tmp_path), 0, 1), documents):
        loader = DataLoader(
            dataset, batch_sampler=LengthSampler(dataset, 4), collate_fn=pad_collate
        )
        found = []
        for batch in loader:
            assert batch["input_ids"].dtype == torch.int64
            found += [ids[mask].tolist() for ids, mask in zip(*batch.values(), strict=True)]
        assert sorted(found) == documents


def test_tokenized_records_are_padded_key_by_key():
    keys = "input_ids", "attention_mask", "labels", "weights", "pair", "text", "score"
    rows = [
        ([0, 2, 3], [0, 1, 1], [7], [0.5, 1, 1], (1, 2), "a", 0.5),
        (torch.tensor([4]), [1], [8, 9], [0.25], (3, 4), "b", 2),
        ([], [], [], [], (5, 6), "c", 3),
    ]
    batch = pad_collate([dict(zip(keys, it, strict=True)) for it in rows])
    assert batch.pop("text") == ["a", "b", "c"]
    assert {key: tensor.tolist() for key, tensor in batch.items()} == {
        "input_ids": [[0, 2, 3], [4, 0, 0], [0, 0, 0]],
        "attention_mask": [[False, True, True], [True, False, False], [False] * 3],
        "labels": [[7, -100], [8, 9], [-100, -100]],
        "weights": [[0.5, 1, 1], [0.25, 0, 0], [0, 0, 0]],
        "pair": [[1, 2], [3, 4], [5, 6]],
        "score": [0.5, 2, 3],
    }
    assert pad_collate([{"input_ids": [1, 2], "labels": 1}])["labels"].tolist() == [1]


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([], "no item"),
        (["text"], "no array of numbers"),
        ([([1, 2], 3)], "no array of numbers"),
        ([3], "flat list"),
        ([[0.5]], "flat list"),
        ([[[1], [2]]], "flat list"),
        ([{"tokens": [1]}], "tokens"),
        ([{"input_ids": [1]}, {"input_ids": [1], "more": 2}], "more"),
        ([{"input_ids": [1], "x": None}], '"x" of an item is None'),
        ([{"input_ids": [1], "x": [1]}, {"input_ids": [1], "x": [1, 2]}], '"x" has neither'),
    ],
)
def test_what_cannot_be_padded_is_refused(items, message):
    with pytest.raises(DataError, match=message):
        pad_collate(items)
