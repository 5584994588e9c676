"""The keys of an item, for each format."""

import pytest
from trainer_kit import VOCAB, dataset, rows, torch

import making
import needs
import tokenlane

X = -100  # An ignored label.


def items_of(folder, table, **settings):
    """The items of a single pass in storage order, with lists in place of tensors."""
    making.write(folder / "a.parquet", table)
    settings = {"seq_len": 4, "batch_size": 2, "shuffle": False, "repeat": False, **settings}
    items = tokenlane.torch.Dataset(folder, **settings)
    return [{k: v.tolist() if torch.is_tensor(v) else v for k, v in it.items()} for it in items]


def test_items_outlive_their_dataset(corpus, stream):
    with dataset(corpus) as data:
        items = list(data)
    assert [list(item) for item in items] == [["input_ids"]] * 8
    assert rows(items) == stream[:8]


@pytest.mark.parametrize("format", ["plain", "transformers", "shifted"])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_tensors_are_contiguous_and_of_the_types_that_torch_wants(tmp_path, format, dtype):
    making.write(tmp_path / "a.parquet", [[2**31 - 1] * 40])
    item = next(iter(dataset(tmp_path, format=format, dtype=dtype, include="cu_seqlens")))
    assert item["input_ids"].unique().tolist() == [2**31 - 1]
    for key, value in item.items():
        if torch.is_tensor(value):
            usual = torch.int32 if key.startswith(("cu_", "seq_idx")) else torch.int64
            assert (key, value.dtype) == (key, dtype if key == "input_ids" else usual)
            assert value.is_contiguous()


def test_transformers_format_is_that_of_its_flattening_collator(tmp_path):
    documents = [[1, 2, 3], [4], [5, 6, 7, 8]]
    collate = needs.module("transformers").DataCollatorWithFlattening(
        return_flash_attn_kwargs=True, return_seq_idx=True
    )
    theirs = collate([{"input_ids": it} for it in documents])
    theirs = {k: v.tolist() if torch.is_tensor(v) else v for k, v in theirs.items()}
    ours = items_of(tmp_path, documents, format="transformers", flatten=True)
    assert ours == [{**theirs, "use_cache": False}]


def test_padding_is_masked_and_is_a_piece_of_its_own(tmp_path):
    settings = {"packing": "rows", "pad": 3, "batch_size": 3}  # The pad is a real token too.
    (item,) = items_of(tmp_path, [[1, 2, 3], [4, 5]], format="transformers", **settings)
    assert item["input_ids"] == [[1, 2, 3, 3], [4, 5, 3, 3], [3, 3, 3, 3]]
    assert item["labels"] == [[X, 2, 3, X], [X, 5, X, X], [X, X, X, X]]
    assert item["cu_seq_lens_q"] == item["cu_seq_lens_k"] == [0, 3, 4, 6, 8, 12]

    include = ["attention_mask", "lengths", "sources"]
    (item,) = items_of(tmp_path, [[1, 2, 3], [4, 5]], format="shifted", include=include, **settings)
    assert item["labels"] == [[2, 3, X, X], [5, X, X, X], [X, X, X, X]]
    assert item["cu_seqlens"] == [0, 3, 4, 6, 8, 12]
    assert item["attention_mask"] == [[1, 1, 1, 0], [1, 1, 0, 0], [0, 0, 0, 0]]
    assert (item["lengths"], item["sources"]) == ([3, 2, 0], ["default", "default", None])


def test_shifted_labels_look_ahead_and_the_pieces_are_those_of_the_inputs(tmp_path):
    documents = [[1, 2, 3, 4], [5, 6], [7, 8, 9, 10, 11]]
    first, second = items_of(tmp_path, documents, format="shifted", include=["lengths"])
    assert first == {
        "input_ids": [[1, 2, 3, 4], [5, 6, 7, 8]],
        "labels": [[2, 3, 4, 5], [6, 7, 8, 9]],
        "position_ids": [[0, 1, 2, 3], [0, 1, 0, 1]],
        "cu_seqlens": [0, 4, 6, 8],
        "max_seqlen": 4,
        "lengths": [4, 4],
    }
    assert second["labels"] == [[10, 11, X, X], [X, X, X, X]]


def test_shifted_items_have_the_inputs_and_pieces_of_plain_ones(corpus):
    keys = ["cu_seqlens", "position_ids", "max_seqlen", "sequence_ids", "step", "epoch"]
    shifted, plain = (dataset(corpus, format=it, include=keys) for it in ("shifted", "plain"))
    for _, ours, theirs in zip(range(20), shifted.stream(), plain.stream(), strict=False):
        del ours["labels"]
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_with_lookahead_each_token_is_a_target_once_but_for_the_first(corpus):
    items = list(dataset(corpus, format="shifted", repeat=False, include="lengths"))
    inputs = torch.cat([it["input_ids"].flatten() for it in items])
    targets = torch.cat([it["labels"].flatten() for it in items])
    missed = inputs[inputs > 0].bincount(minlength=VOCAB)
    missed -= targets[targets != X].bincount(minlength=VOCAB)
    assert (missed.min(), missed.sum()) == (0, 1)


FINE_TUNING = {
    "input_ids": [[1, 2, 3], [4, 5, 6, 7]],
    "labels": [[X, X, 30], [X, 50, 60, 70]],
    "loss_mask": [[False, True, True], [True, True, False, True]],
    "kind": [[1, 1, 2], [1, 2, 2, 2]],
}


@pytest.mark.parametrize(
    ("format", "columns", "labels"),
    [
        ("plain", ["labels"], [[X, X, 30, X], [X, 50, 60, 70]]),
        ("plain", None, [[X, X, 30, X], [X, 50, X, 70]]),
        ("transformers", ["labels"], [[X, X, 30, X], [X, 50, X, 70]]),
        ("transformers", {"labels": 9}, [[X, X, 30, X], [X, 50, X, 70]]),
        ("transformers", ["loss_mask"], [[X, X, 30, X], [X, 50, X, 70]]),
        ("shifted", ["labels"], [[X, 30, X, X], [50, X, 70, X]]),
        ("shifted", ["labels", "loss_mask"], [[X, 30, X, X], [50, X, 70, X]]),
    ],
)
def test_the_datas_own_labels_and_loss_mask_are_used(tmp_path, format, columns, labels):
    (item,) = items_of(tmp_path, FINE_TUNING, packing="rows", format=format, extra_columns=columns)
    assert item["labels"] == labels


def test_a_shifted_loss_mask_goes_with_the_labels_and_other_columns_with_the_inputs(tmp_path):
    named = {"extra_columns": ["loss_mask", "kind"], "stored_targets": False}
    (item,) = items_of(tmp_path, FINE_TUNING, format="shifted", **named)
    assert item["labels"] == [[2, 3, 4, 5], [X, 7, X, X]]
    assert item["loss_mask"] == [[1, 1, 1, 1], [0, 1, 0, 0]]
    assert item["kind"] == [[1, 1, 2, 1], [2, 2, 2, 0]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"format": "hf"}, "give one of 'plain'"),
        ({"include": ["labels"]}, "give one of 'attention_mask'"),
        ({"dtype": torch.uint16}, "torch.int32 or torch.int64"),
        ({"device": "gpu"}, 'such as "cuda:0"'),
        ({"flatten": "false"}, "True or False"),
        ({"format": "transformers", "lookahead": True}, "leaves shifting to the model"),
        ({"format": "transformers", "extra_columns": ["attention_mask"]}, "attend to each other"),
        ({"format": "shifted", "extra_columns": ["position_ids"]}, "a key of that name"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_wrong_settings_are_refused_at_once(corpus, settings, message):
    with pytest.raises(tokenlane.ConfigError, match=message):
        dataset(corpus, **settings)


def test_torch_is_imported_only_on_request_and_its_absence_is_explained():
    printed = making.python("""
        import sys, tokenlane
        tokenlane.Loader
        assert "torch" not in sys.modules
        sys.modules["torch"] = None
        try:
            import tokenlane.torch
        except ImportError as error:
            print(error)
    """)
    assert "conda install -c conda-forge pytorch" in printed
