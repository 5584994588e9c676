"""Packed, each kind of tokenized file gives the loss and gradients of its examples one by one."""

import itertools
import pickle
import random

import pytest
from trainer_kit import VOCAB, torch
from trl_kit import llama

import making
import needs
import tokenlane
from tokenlane import Source

X, PAD, WIDTH = -100, 7, 10
rng = random.Random(0)
IDS = [rng.choices(range(1, VOCAB), k=rng.randint(2, WIDTH)) for _ in range(24)]
MASKS = [[int(n >= len(it) // 2 and n != 6) for n in range(len(it))] for it in IDS]
LABELS = [[t if m else X for t, m in zip(*it, strict=True)] for it in zip(IDS, MASKS, strict=True)]


def padded(side):
    def pad(row, fill):
        more = [fill] * (WIDTH - len(row))
        return more + row if side == "left" else row + more

    mask = [pad([1] * len(it), 0) for it in IDS]
    return {"input_ids": [pad(it, PAD) for it in IDS], "attention_mask": mask}


def in_pairs(rows):
    return [a + b for a, b in itertools.batched(rows, 2)]


PACKED = {"input_ids": in_pairs(IDS), "labels": in_pairs(LABELS)}
BOUNDARIES = {
    "seq_lengths": in_pairs([len(it)] for it in IDS),
    "position_ids": in_pairs(list(range(len(it))) for it in IDS),
}
# The file's columns, the source's settings, and each example's labels.
KINDS = {
    "labels": ({"input_ids": IDS, "labels": LABELS}, {}, LABELS),
    **{
        name: ({"input_ids": IDS, name: MASKS}, {}, LABELS)
        for name in ("completion_mask", "assistant_masks", "loss_mask")
    },
    **{side: (padded(side), {}, IDS) for side in ("left", "right")},
    **{it: (PACKED | {it: BOUNDARIES[it]}, {}, LABELS) for it in BOUNDARIES},
    "numbered": (
        PACKED | {"attention_mask": in_pairs([1 + n % 2] * len(it) for n, it in enumerate(IDS))},
        {},
        LABELS,
    ),
}


def single_pass(source, seq_len=2 * WIDTH, **settings):
    usual = {"format": "transformers", "packing": "best_fit", "repeat": False}
    return tokenlane.torch.Dataset(source, seq_len, 5, **usual | settings)


@pytest.fixture(scope="module")
def loss_and_gradients():
    model = llama()

    def of(batches):
        model.zero_grad()
        loss = sum(model(**it, num_items_in_batch=1).loss for it in batches)
        loss.backward()
        return [loss.detach(), *(it.grad for it in model.parameters())]

    return of


@pytest.mark.parametrize("packing", ["best_fit", "rows"])
@pytest.mark.parametrize("kind", KINDS)
def test_loss_and_gradients_are_the_unpacked_ones(loss_and_gradients, tmp_path, kind, packing):
    columns, settings, labels = KINDS[kind]
    making.write(tmp_path / "a.parquet", columns)
    alone = [
        {"input_ids": torch.tensor([ids]), "labels": torch.tensor([targets])}
        for ids, targets in zip(IDS, labels, strict=True)
    ]
    data = single_pass(Source(tmp_path, **settings), packing=packing)
    items = list(data)
    assert items[0].keys() & columns.keys() <= {"input_ids", "labels", "position_ids"}
    assert items[0]["cu_seq_lens_q"].dtype == torch.int32
    found, expected = loss_and_gradients(items), loss_and_gradients(alone)
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-4)


@pytest.fixture
def one_row(tmp_path):
    masks = {"completion_mask": [[1, 1, 1, 0, 1]], "attention_mask": [[0, 1, 1, 1, 1]]}
    making.write(tmp_path / "a.parquet", {"input_ids": [[9, 1, 2, 3, 4]], "w": [[5] * 5], **masks})

    def item(**settings):
        found = next(iter(single_pass(tmp_path, 6, packing="rows", **settings)))
        return {key: it[0].tolist() for key, it in found.items() if torch.is_tensor(it)}

    return item


def test_shifted_labels_follow_the_same_rule(one_row):
    item = one_row(format="shifted", include=["attention_mask"])
    assert item["labels"] == [2, X, 4, X, X, X]
    assert item["position_ids"] == [0, 1, 2, 3, 0, 1]
    assert item["attention_mask"] == [1, 1, 1, 1, 0, 0]
    assert "completion_mask" not in item


def test_extra_columns_go_beside_the_stored_targets(one_row):
    beside = one_row(extra_columns=["w"])
    assert (beside["labels"], beside["w"]) == ([X, 2, X, 4, X, X], [5, 5, 5, 5, 0, 0])
    named = one_row(extra_columns=["completion_mask"])
    assert (named["labels"], named["completion_mask"]) == (beside["labels"], [1, 1, 0, 1, 0, 0])
    for as_stored in {"extra_columns": []}, {"stored_targets": False}:
        assert one_row(**as_stored)["labels"] == [X, 1, 2, 3, 4, X]


def ahead(rows, fill):
    return [[*it[1:], fill] for it in rows]


# As NeMo and Megatron-Bridge pack them, and as a trainer that shifts its labels saves them.
SHIFTED = {
    "nemo": {
        "input_ids": in_pairs(IDS),
        "loss_mask": in_pairs(ahead(MASKS, 1)),
        "seq_start_id": [[0, len(it)] for it in IDS[::2]],
    },
    "labels": {"input_ids": IDS, "labels": ahead(LABELS, X)},
    "both": {"input_ids": IDS, "labels": ahead(IDS, 1), "loss_mask": ahead(MASKS, 0)},
}


def pairs_in(item, format):
    """Each target with the token that it is predicted from."""
    ids, labels = item["tokens" if format == "megatron" else "input_ids"], item["labels"]
    if format == "megatron":
        labels = labels.masked_fill(item["loss_mask"] == 0, X)
    elif format != "shifted":
        ids, labels = ids[:, :-1], labels[:, 1:]
    return zip(ids[labels != X].tolist(), labels[labels != X].tolist(), strict=True)


@pytest.mark.parametrize("format", ["plain", "transformers", "shifted", "megatron"])
@pytest.mark.parametrize("kind", [*SHIFTED, "labels as they are", "seq_lengths"])
def test_each_format_teaches_the_same_with_no_setting(tmp_path, kind, format):
    making.write(tmp_path / "a.parquet", SHIFTED.get(kind) or KINDS[kind.split()[0]][0])
    items = single_pass(tmp_path, format=format, packing=None)
    wanted = [it for a, b in zip(IDS, LABELS, strict=True) for it in zip(a, b[1:], strict=False)]
    found = [it for item in items for it in pairs_in(item, format)]
    assert sorted(found) == sorted(it for it in wanted if it[1] != X)


def test_plain_items_tell_padding_only_where_there_can_be_any(tmp_path):
    making.write(tmp_path / "a.parquet", IDS)
    items = list(single_pass(tmp_path, format="plain", packing=None))
    assert sum(it["attention_mask"].sum() for it in items) == sum(map(len, IDS))
    assert list(next(iter(tokenlane.torch.Dataset(tmp_path, 8, 2)))) == ["input_ids"]


def test_a_column_that_a_dataset_does_not_show_is_not_used(tmp_path):
    datasets = needs.module("datasets")
    rows = {"input_ids": [[5, 6, 7]], "labels": [[X, X, 7]], "attention_mask": [[1, 1, 1]]}
    datasets.Dataset.from_dict(rows).save_to_disk(tmp_path)
    whole = datasets.load_from_disk(tmp_path)
    assert next(iter(single_pass(whole, 3)))["labels"][0].tolist() == [X, X, 7]
    formatted = whole.with_format("numpy", ["input_ids"])
    for view in whole.remove_columns("labels"), whole.select_columns("input_ids"), formatted:
        data = pickle.loads(pickle.dumps(single_pass(Source(view), 3)))
        assert next(iter(data))["labels"][0].tolist() == [X, 6, 7]
        with pytest.raises(tokenlane.ConfigError, match="does not show the column 'labels'"):
            single_pass(view, 3, extra_columns=["labels"])
