"""Items that carry their pieces, and the loss by group against each document run by itself."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
from trainer_kit import on_ranks, torch
from trl_kit import ARGUMENTS, llama, ours, tokenizer, transformers, trl

import making
import needs
import tokenlane
from doc_blocks import code_blocks
from tokenlane.torch import DataLoader, Dataset, LossBy

Trainer = needs.module("tokenlane.torch.transformers").Trainer

# Each document's first token is its own.
ROWS = {
    name: [[first + n, *range(100 + n, 102 + n + n % 5)] for n in range(12)]
    for name, first in (("web", 1), ("code", 51))
}
GROUPS = {
    "source": (["source"], lambda name, row: name),
    "bucket": (["score"], lambda name, row: row % 3 if name == "web" else None),
    "example": (["source", "row"], lambda name, row: (name, row)),
    "function": ([lambda it: it.score >= 2], lambda name, row: name == "web" and row % 3 == 2),
}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loss_by")
    web = {"input_ids": ROWS["web"], "score": [float(n % 3) for n in range(12)]}
    return {
        "web": making.write(folder / "web.parquet", web),
        "code": making.write(folder / "code.parquet", ROWS["code"]),
    }


def data_of(sources, **settings):
    usual = {"format": "transformers", "packing": "best_fit", "document_columns": ["score"]}
    return Dataset(sources, 16, global_batch_size=4, **usual | settings)


def directly(group_of):
    model, losses = llama(), defaultdict(list)
    for name, rows in ROWS.items():
        for row, ids in enumerate(map(torch.tensor, rows)):
            logits = model(ids[None]).logits[0, :-1]
            each = torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")
            losses[group_of(name, row)] += each.tolist()
    return pytest.approx({key: np.mean(it) for key, it in losses.items()}, rel=1e-5)


def own_loop(items, keys):
    model, losses = llama(), LossBy(*keys)
    for item in items:
        inputs = {key: item[key] for key in ("input_ids", "position_ids") if key in item}
        inputs = {"input_ids": item.get("tokens"), "use_cache": False} | inputs
        losses.add(model(**inputs).logits, item)
    return losses.means()


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"flatten": True, "micro_batch_size": 3, "piece_multiple": 4},
        {"format": "shifted", "cross_documents": False},
        {"format": "megatron", "cross_documents": False},
    ],
)
def test_loss_by_group_in_an_own_loop(sources, group, settings):
    keys, group_of = GROUPS[group]
    assert own_loop(data_of(sources, repeat=False, **settings), keys) == directly(group_of)


@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.full)])
def test_pieces_come_from_a_worker(sources, context):
    data = data_of(sources, repeat=False)
    next(iter(data))  # The worker has none of this process's threads.
    items = DataLoader(data, num_workers=1, multiprocessing_context=context)
    assert own_loop(items, ["score"]) == directly(GROUPS["bucket"][1])


def on_a_rank(sources):
    torch.distributed.init_process_group("gloo")
    return own_loop(data_of(sources, repeat=False), ["source", "row"])


@pytest.mark.full
def test_the_means_are_those_of_all_ranks(sources):
    assert on_ranks(2, on_a_rank, sources) == [directly(GROUPS["example"][1])] * 2


def test_pieces_follow_the_inputs_and_not_the_lookahead(sources):
    data = Dataset(sources, 5, 4, format="shifted", include=["pieces"])
    for item in itertools.islice(data.stream(), 20):
        pieces, firsts = item["pieces"], item["input_ids"].flatten()[item["cu_seqlens"][:-1]]
        places = zip(pieces.source, pieces.row, pieces.start, strict=True)
        assert firsts.tolist() == [ROWS[name][row][start] for name, row, start in places]


@pytest.mark.parametrize("sums_its_loss", [True, False])
@pytest.mark.parametrize("kind", [Trainer, ours.SFTTrainer])
def test_loss_by_group_under_the_trainer(sources, tmp_path, kind, sums_its_loss):
    losses, model = {name: LossBy(*keys) for name, (keys, _) in GROUPS.items()}, llama()
    model.register_forward_pre_hook(lambda _, __, it: given.update(it), with_kwargs=True)
    model.accepts_loss_kwargs, given = sums_its_loss, set()

    class Mine(kind):
        def compute_loss(self, model, inputs, return_outputs=False, **options):
            loss, outputs = super().compute_loss(model, inputs, True, **options)
            for it in losses.values():
                it.add(outputs.logits, inputs)
            return (loss, outputs) if return_outputs else loss

    config = transformers.TrainingArguments if kind is Trainer else trl.SFTConfig
    more = {} if kind is Trainer else {"loss_type": "nll"}
    arguments = config(tmp_path, **ARGUMENTS | {"learning_rate": 0, "num_train_epochs": 1} | more)
    trainer = Mine(model, arguments, None, data_of(sources), data_of(sources), tokenizer())
    for run in trainer.train, trainer.evaluate:
        run()
        for name, (_, group_of) in GROUPS.items():
            assert losses[name].means() == directly(group_of)
    assert "input_ids" in given and "pieces" not in given


def test_an_item_without_pieces_is_refused(sources):
    item = next(iter(data_of(sources, document_columns=None)))
    with pytest.raises(tokenlane.ConfigError, match=r'include=\["pieces"\]'):
        LossBy().add(torch.zeros(4, 16, 200), item)


def test_the_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(code_blocks("seeing.md", "python")), names := {})
    assert names["pieces"].is_padding.tolist() == [False, False, True]
