"""Packed, each kind of tokenized file gives the loss and gradients of its examples one by one."""

import itertools
import random

import pytest
from trainer_kit import VOCAB, torch
from trl_kit import llama

import making
import tokenlane
from tokenlane import Source
from tokenlane._spec.recipe import Recipe
from tokenlane.cli._loader_options import spec_of

pytestmark = pytest.mark.filterwarnings("ignore:.*is padding")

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
    **{
        f"{side}-{unpad}": (padded(side), {"unpad": unpad}, IDS)
        for side in ("left", "right")
        for unpad in (None, "attention_mask")
    },
    **{it: (PACKED | {it: BOUNDARIES[it]}, {"boundaries": it}, LABELS) for it in BOUNDARIES},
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
    assert data._packs_documents == (packing != "rows" or "boundaries" in settings)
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


def test_shifted_labels_follow_the_same_rule_when_asked(one_row):
    item = one_row(format="shifted", stored_targets=True, include=["attention_mask"])
    assert item["labels"] == [X, 2, X, 4, X, X]
    assert item["position_ids"] == [0, 0, 1, 2, 3, 0]
    assert item["attention_mask"] == [0, 1, 1, 1, 1, 0]
    assert "completion_mask" not in item


def test_extra_columns_go_beside_the_stored_targets_or_in_their_place(one_row):
    beside = one_row(extra_columns=["w"])
    assert (beside["labels"], beside["w"]) == ([X, X, 2, X, 4, X], [5, 5, 5, 5, 5, 0])
    assert one_row(extra_columns=[])["labels"] == [X, 1, 2, 3, 4, X]
    with pytest.warns(tokenlane.TokenlaneWarning, match="does not use them: attention_mask"):
        named = one_row(extra_columns=["completion_mask"])
    assert (named["labels"], named["completion_mask"]) == ([X, 1, 2, X, 4, X], [1, 1, 1, 0, 1, 0])


@pytest.mark.parametrize("more", ["", "extra_columns: [labels]"])
def test_a_recipe_knows_whether_its_dataset_takes_them(tmp_path, more):
    making.write(tmp_path / "a.parquet", KINDS["labels"][0])
    recipe = tmp_path / "run.yaml"
    recipe.write_text(
        f"source: a.parquet\nseq_len: 16\nbatch_size: 1\npacking: rows\n"
        f"format: transformers\n{more}"
    )
    taken = tokenlane.torch.Dataset.from_recipe(recipe)._spec.stored_targets
    assert spec_of(Recipe.read(recipe)).stored_targets == taken == (not more)
