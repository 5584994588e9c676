"""A step in several items: the same step, state and gradients on any number of ranks."""

import copy
import itertools
import runpy
from pathlib import Path

import pytest
from trainer_kit import STEP, VOCAB, dataset, on_ranks, refused, torch

import making
import needs
import tokenlane
from making import SHARED_LANES
from tokenlane import ConfigError

EXAMPLE = Path(__file__).parents[2] / "examples" / "train.py"


def places(items, count=None):
    return [
        (it.step, it.micro_step, it["input_ids"].tolist()) for it in itertools.islice(items, count)
    ]


@pytest.mark.parametrize("ranks", [1, 2, 6])
@pytest.mark.parametrize("format", ["plain", "transformers", "shifted"])
@pytest.mark.filterwarnings(SHARED_LANES)
def test_a_steps_items_are_its_rows_with_the_costliest_first(corpus, ranks, format):
    settings = {"rank": ranks - 1, "world_size": ranks, "format": format}
    settings |= {"global_batch_size": {0: 6, 90: 18}, "include": ["sequence_ids", "position_ids"]}
    cut, whole = dataset(corpus, micro_batch_size=2, **settings), dataset(corpus, **settings)
    count, items = len(cut), list(cut)
    assert count == len(items)
    for step, parts in zip(whole, itertools.groupby(items, lambda it: it.step), strict=True):
        own = list(parts[1])
        assert [it.micro_step for it in own] == list(range(len(own)))
        assert [it.ends_step for it in own] == [False] * (len(own) - 1) + [True]
        assert {len(it["input_ids"]) for it in own[:-1]} <= {2}
        order = torch.cat([it["sequence_ids"] for it in own]).argsort()
        for key in step.keys() & {"input_ids", "labels", "position_ids"}:
            assert torch.equal(torch.cat([it[key] for it in own])[order], step[key])
        targets = (step.get("labels", step["input_ids"]) != -100).sum()
        assert {it.step_targets for it in own} == {step.step_targets} == {int(targets)}
        if format != "shifted":  # Its cost counts the token that it looks ahead to.
            costs = (2 * torch.cat([it["position_ids"] for it in own]) + 1).sum(1).tolist()
            assert costs == sorted(costs, reverse=True)


def test_keys_say_the_same_and_filler_comes_last(corpus):
    data = dataset(corpus, micro_batch_size=4, repeat=False, include=["ends_step", "step_targets"])
    items = list(data)
    assert [(it["ends_step"], it["step_targets"]) for it in items[:2]] == [(False, 48), (True, 48)]
    assert [it.real_rows for it in items[-2:]] == [2, 0]
    assert items[-2]["input_ids"].any(1).tolist() == [True, True, False, False]
    next(iter(data))
    assert places(data) == places(items)


READERS = {
    "itself": lambda it: it,
    "ours": lambda it: tokenlane.torch.DataLoader(it, num_workers=1, persistent_workers=True),
    "torch's": lambda it: torch.utils.data.DataLoader(it, batch_size=None),
}


@pytest.mark.parametrize("reader", READERS)
def test_inside_a_step_the_state_is_its_start_and_the_next_for_goes_on(corpus, reader):
    expected = places(dataset(corpus, micro_batch_size=2).stream(), 12)
    data = dataset(corpus, micro_batch_size=2)
    items = READERS[reader](data)
    assert places(items, 3) == expected[:3]
    state = data.state_dict()
    for done in (4, 5):
        assert places(items, 1) == [expected[done - 1]]
        assert (data.step, data.state_dict()) == (1, state)
    assert places(copy.deepcopy(data), 1) == [expected[3]]
    with pytest.raises(ConfigError, match="step 1 is under way"):
        data.skip(1)
    with pytest.raises(ConfigError, match="Count steps, not micro-batches"):
        data.state_dict(step=5)
    assert places(items, 2) == expected[5:7]
    data.load_state_dict(state)
    assert places(items, 3) == expected[3:6]
    data.skip(1)
    assert places(items, 3) == expected[9:]


@pytest.mark.parametrize("failing", [1, 2])
def test_an_item_whose_collate_fails_comes_again_and_its_losses_count_once(corpus, failing):
    def opened():
        data = dataset(corpus, micro_batch_size=2)
        data.exclude(files=["b.parquet"])
        return data

    def collate(item, calls=itertools.count()):  # noqa: B008
        if next(calls) == failing:
            raise KeyError("once")
        return item

    data, plain = opened(), opened()
    items = iter(tokenlane.torch.DataLoader(data, collate_fn=collate))
    found = places(items, failing)
    with refused(KeyError, "once"):
        next(items)
    assert found + places(items, 6 - failing) == places(plain, 6)
    assert data.stats.excluded_tokens == plain.stats.excluded_tokens != {"default": 0}


def test_trainers_that_accumulate_by_themselves_refuse_them(corpus, tmp_path):
    transformers, lightning = needs.module("transformers"), needs.module("lightning")
    from tokenlane.torch.transformers import Trainer

    class Module(lightning.LightningModule):
        def training_step(self, batch):
            raise AssertionError

        def configure_optimizers(self):
            return None

    data = dataset(corpus, micro_batch_size=2, format="transformers")
    arguments = transformers.TrainingArguments(tmp_path, max_steps=1, report_to="none")
    with pytest.raises(ConfigError, match="set gradient_accumulation_steps"):
        Trainer(torch.nn.Linear(1, 1), arguments, train_dataset=data).train()
    with pytest.raises(ConfigError, match="set accumulate_grad_batches"):
        lightning.Trainer(accelerator="cpu", barebones=True, max_steps=1).fit(Module(), data)


def gradients_of_steps(corpus, rows):
    torch.distributed.init_process_group("gloo")
    example = runpy.run_path(str(EXAMPLE))
    torch.manual_seed(0)
    model, found = example["GPT"](VOCAB, 8, 8, 1), []
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    settings = {"format": "shifted", "cross_documents": False, "include": ["sequence_ids"]}
    data = dataset(corpus, micro_batch_size=rows, packing="best_fit", **settings)
    data.exclude(files=["b.parquet"])
    items = data.stream()
    for _ in range(3):
        model.zero_grad()
        example["accumulate"](parallel, items)
        found.append([it.grad.tolist() for it in model.parameters()])
    return found


@pytest.mark.full
def test_the_examples_accumulated_gradients_are_those_of_the_whole_step(corpus):
    (whole,) = on_ranks(1, gradients_of_steps, corpus, None)
    for ranks, rows in [(1, 4), (2, 1)]:
        for found in on_ranks(ranks, gradients_of_steps, corpus, rows):
            torch.testing.assert_close(found, whole, atol=1e-6, rtol=1e-4)


X = -100


@pytest.fixture
def first_item(tmp_path):
    path = making.write(tmp_path / "a.parquet", [[1, 2, 3], [4, 5], [6, 7, 8, 9], [10], [11, 12]])

    def item(seq_len, rows, **settings):
        data = tokenlane.torch.Dataset(path, seq_len, rows, shuffle=False, **settings)
        return next(iter(data))

    return item


@pytest.mark.parametrize(
    ("cross_documents", "labels"),
    [(True, [[2, 3, 4, 5, 6], [7, 8, 9, 10, 11]]), (False, [[2, 3, X, 5, X], [7, 8, 9, X, X]])],
)
def test_shifted_labels_cross_documents_only_if_they_may(first_item, cross_documents, labels):
    assert (
        first_item(5, 2, format="shifted", cross_documents=cross_documents)["labels"].tolist()
        == labels
    )
    item = first_item(5, 2, format="megatron", cross_documents=cross_documents)
    assert item["labels"].tolist() == [[max(it, 0) for it in row] for row in labels]
    assert item["loss_mask"].tolist() == [[it > 0 for it in row] for row in labels]
    assert first_item(2, 1, format="shifted", cross_documents=False)["labels"].tolist() == [[2, 3]]


def test_megatrons_format_has_its_types_and_each_rows_boundaries(first_item):
    item = first_item(4, 3, format="megatron")
    assert {key: it.dtype for key, it in item.items()} == {
        **dict.fromkeys(["tokens", "labels", "position_ids"], torch.int64),
        **dict.fromkeys(["cu_seqlens", "max_seqlen"], torch.int32),
        "loss_mask": torch.float32,
    }
    assert item["cu_seqlens"].tolist() == [[0, 3, 4, 4], [0, 1, 4, 4], [0, 1, 2, 4]]
    assert item["max_seqlen"].tolist() == [3, 3, 2]


def test_padded_pieces_come_with_both_boundaries_and_no_label_on_padding(first_item):
    settings = {"packing": "best_fit", "piece_multiple": 2}
    item = first_item(8, 2, format="megatron", **settings)
    assert item["tokens"].tolist() == [[1, 2, 3, 0, 6, 7, 8, 9], [4, 5, 10, 0, 11, 12, 0, 0]]
    assert item["labels"].tolist() == [[2, 3, 0, 0, 7, 8, 9, 0], [5, 0, 0, 0, 12, 0, 0, 0]]
    padded = [[0, 4, 8, 8, 8], [0, 2, 4, 6, 8]]
    assert item["cu_seqlens"].tolist() == item["cu_seqlens_padded"].tolist() == padded
    assert item["cu_seqlens_unpadded"].tolist() == [[0, 3, 7, 7, 7], [0, 2, 3, 5, 5]]
    item = first_item(
        8, 2, micro_batch_size=1, format="transformers", include=["cu_seqlens_unpadded"], **settings
    )
    assert item["labels"].tolist() == [[X, 2, 3, X, X, 7, 8, 9]]
    assert [item[it].tolist() for it in ("cu_seq_lens_q", "cu_seqlens_unpadded")] == [
        [0, 4, 8],
        [0, 3, 7],
    ]


def test_stored_padding_is_dropped_before_pieces_are_padded(tmp_path):
    def item(mask):
        path = making.write(
            tmp_path / f"{sum(mask)}.parquet", {"input_ids": [[1, 2, 3]], "attention_mask": [mask]}
        )
        return next(iter(dataset(path, format="megatron", packing="rows", piece_multiple=4)))

    assert item([1, 1, 1])["cu_seqlens"].tolist() == [[0, 4, 8]] * STEP
    assert item([0, 1, 1])["tokens"][0, :4].tolist() == [2, 3, 0, 0]
    with pytest.raises(ConfigError, match="marks inside rows"):
        item([1, 2, 2])
