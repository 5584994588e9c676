"""Under the Trainer, filler reaches no mean, and rates count what was read."""

import numpy as np
import pytest
from test_transformers_trainer import Trainer, llama, transformers
from trainer_kit import STEP, dataset, on_ranks, torch

import making
import tokenlane

pytestmark = pytest.mark.filterwarnings("ignore:.*pin_memory")

SEQUENCES = 44  # Of the corpus.
VALUES = [float(it**2) for it in range(13)]


def trainer_for(model, folder, *, train=None, metrics=None, **arguments):
    arguments = transformers.TrainingArguments(
        folder, use_cpu=True, disable_tqdm=True, save_strategy="no", **arguments
    )
    return Trainer(model, arguments, train_dataset=train, compute_metrics=metrics)


def single_pass(corpus, **settings):
    return dataset(corpus, format="transformers", repeat=False, **settings)


def uneven_llama():
    """Its loss differs much between tokens, so a mean with wrong weights shows."""
    return llama(initializer_range=1.0)


@torch.no_grad()
def true_loss(corpus):
    [item] = single_pass(corpus, batch_size=SEQUENCES, world_size=1)
    return uneven_llama()(**item).loss.item()


def check_the_loss(corpus, folder):
    for size, together, flatten in [(1, True, False), (5, False, False), (7, True, True)]:
        trainer = trainer_for(uneven_llama(), folder, average_tokens_across_devices=together)
        loss = trainer.evaluate(single_pass(corpus, batch_size=size, flatten=flatten))["eval_loss"]
        assert loss == pytest.approx(true_loss(corpus), rel=1e-5)
        assert trainer.args.average_tokens_across_devices == together


def test_each_evaluation_is_one_pass_though_the_dataset_repeats(corpus, tmp_path):
    trainer = trainer_for(uneven_llama(), tmp_path)
    data = dataset({"a": tokenlane.Source(corpus, 2)}, format="transformers")
    losses = [trainer.evaluate(data)["eval_loss"] for _ in range(2)]
    assert (losses, data.step) == (pytest.approx([true_loss(corpus)] * 2, rel=1e-5), 0)


def check_the_predictions(corpus, folder):
    found = trainer_for(llama(), folder).predict(single_pass(corpus, batch_size=5))
    [item] = single_pass(corpus, batch_size=SEQUENCES, world_size=1)
    assert sorted(found.label_ids.tolist()) == sorted(item["labels"].tolist())
    assert len(found.predictions) == SEQUENCES


def check_metrics_by_batch(corpus, folder):
    rows = []

    def metrics(batch, compute_result):
        assert len(batch.losses) == len(batch.predictions)
        rows.append(len(batch.label_ids))
        return {"rows": sum(rows)} if compute_result else None

    options = {"batch_eval_metrics": True, "include_for_metrics": ["loss"]}
    trainer = trainer_for(llama(), folder, metrics=metrics, **options)
    assert trainer.evaluate(single_pass(corpus, batch_size=5))["eval_rows"] == SEQUENCES


class Mean(torch.nn.Module):
    """Its loss is the mean of the labels, and so is its gradient. It knows nothing of masks."""

    accepts_loss_kwargs = False

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, labels, **_):
        return {"loss": self.weight * labels.mean(), "logits": labels}


class SumOverCount(Mean):
    accepts_loss_kwargs = True

    def forward(self, labels, num_items_in_batch, **_):
        return {"loss": self.weight * labels.sum() / num_items_in_batch}


def check_a_table(corpus, folder):
    def table(size, **settings):
        return tokenlane.torch.TableDataset(folder / "table", ["labels"], size, **settings)

    def metrics(found):
        return {"labels": sorted(found.label_ids.tolist())}

    for size in (1, 4):
        found = trainer_for(Mean(), folder, metrics=metrics).evaluate(table(size, repeat=False))
        assert (found["eval_loss"], found["eval_labels"]) == (
            pytest.approx(np.mean(VALUES)),
            VALUES,
        )

    def gradient(model, step_size, **arguments):
        """Of one update from the whole epoch."""
        data = table(None, global_batch_size=step_size)
        plain = {"optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0.0, "max_steps": 1}
        trainer_for(model, folder, train=data, **plain, **arguments).train()
        return 1 - model.weight.item()

    summed = gradient(SumOverCount(), 6, gradient_accumulation_steps=3)
    assert [summed, gradient(Mean(), 15), gradient(Mean(), 30)] == pytest.approx(
        [np.mean(VALUES)] * 3
    )


def check_the_rates(corpus, folder):
    def counts(metrics, prefix):
        """Up to the rounding of the time and the rates."""
        seconds = metrics[f"{prefix}_runtime"]
        rates = [metrics[f"{prefix}_{it}_per_second"] for it in ("samples", "steps")]
        return [pytest.approx(it * seconds, abs=1e-4 * it + 1e-3 * seconds) for it in rates]

    data = dataset(corpus, format="transformers")
    trainer = trainer_for(llama(), folder, train=data, max_steps=2, gradient_accumulation_steps=2)
    assert counts(trainer.train().metrics, "train") == [4 * STEP, 2]
    assert counts(trainer.evaluate(single_pass(corpus)), "eval") == [SEQUENCES, 8]
    assert counts(trainer.predict(single_pass(corpus)).metrics, "test") == [SEQUENCES, 8]
    assert trainer.args.per_device_eval_batch_size == 8


CHECKS = [
    check_the_loss,
    check_the_predictions,
    check_metrics_by_batch,
    check_a_table,
    check_the_rates,
]


@pytest.fixture
def folder(tmp_path):
    making.write(tmp_path / "table" / "a.parquet", {"labels": VALUES})
    return tmp_path


@pytest.mark.parametrize("check", CHECKS)
def test_on_one_rank(corpus, folder, check):
    check(corpus, folder)


def check_all(*arguments):
    for check in CHECKS:
        check(*arguments)
    return torch.distributed.get_world_size()


@pytest.mark.full
def test_on_ranks_of_which_some_get_only_filler(corpus, folder):
    assert on_ranks(3, check_all, corpus, folder) == [3] * 3
