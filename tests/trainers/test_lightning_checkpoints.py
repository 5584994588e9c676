"""Whenever Lightning saves, each batch reaches the weights once, and ranks are its own."""

import contextlib
import copy
import itertools
import os
import signal

import pytest
from trainer_kit import (
    DOCUMENTS_MEET,
    OF_LIGHTNING,
    SETTINGS,
    dataset,
    joined,
    on_ranks,
    refused,
    some_full,
    torch,
)

import needs
import tokenlane

L = needs.module("lightning.pytorch")
DataModule = needs.module("tokenlane.torch.lightning").DataModule
StatefulDataLoader = needs.module("torchdata.stateful_dataloader").StatefulDataLoader
SLURMEnvironment = needs.module("lightning.pytorch.plugins.environments").SLURMEnvironment

pytestmark = pytest.mark.filterwarnings(
    *OF_LIGHTNING,
    DOCUMENTS_MEET,
    "ignore:.*fork",
    "ignore:.*LeafSpec",
    "ignore:.*lr_scheduler",
)

WINDOW = 3  # Batches in an update.


class Counting(L.LightningModule):
    """It has a weight for each step, which counts how often that step's batch got into it."""

    def __init__(self, at_hook=lambda trainer, hook: None):
        super().__init__()
        self.counts = torch.nn.Parameter(torch.zeros(40))
        self.at_hook = at_hook

    def training_step(self, batch):
        self.at_hook(self.trainer, "training_step")
        return -self.counts[batch["step"]] * WINDOW

    def on_before_batch_transfer(self, batch, _):
        self.at_hook(self.trainer, "on_before_batch_transfer")
        return batch

    def optimizer_step(self, *args):
        super().optimizer_step(*args)
        self.at_hook(self.trainer, "optimizer_step")

    def lr_scheduler_step(self, scheduler, _):
        self.at_hook(self.trainer, "lr_scheduler_step")

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=1.0)
        scheduler = torch.optim.lr_scheduler.ConstantLR(optimizer, 1.0)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def trained(self):
        return [step for step, n in enumerate(self.counts.round().tolist()) for _ in range(int(n))]


class Validating(Counting):
    def validation_step(self, batch):
        self.at_hook(self.trainer, "validation_step")


class Manual(Counting):
    def __init__(self, *args):
        super().__init__(*args)
        self.automatic_optimization = False

    def training_step(self, batch, index):
        self.manual_backward(super().training_step(batch) / WINDOW)
        if index % WINDOW == WINDOW - 1 or self.trainer.is_last_batch:
            self.optimizers().step()
            self.at_hook(self.trainer, "after the update")
            self.optimizers().zero_grad()


class AtEveryHook(L.Callback):
    def __init__(self, at_hook):
        def call(hook):
            return lambda trainer, *args, **kwargs: at_hook(trainer, hook)

        for hook in dir(L.Callback):
            if hook.startswith("on_") and "checkpoint" not in hook:
                setattr(self, hook, call(hook))


class InMemory(L.plugins.CheckpointIO):
    def save_checkpoint(self, checkpoint, path, storage_options=None):
        self.last = copy.deepcopy(checkpoint)

    load_checkpoint = remove_checkpoint = None


def trainer_for(model, **options):
    if model.automatic_optimization:
        options["accumulate_grad_batches"] = WINDOW
    quiet = ("logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing")
    options = {"callbacks": [AtEveryHook(model.at_hook)], **dict.fromkeys(quiet, False), **options}
    return L.Trainer(accelerator="cpu", num_sanity_val_steps=0, limit_val_batches=2, **options)


def fit(model, data, resume=None, **options):
    trainer_for(model, **options).fit(model, data, ckpt_path=resume)
    return model.trained()


def save_at_every_hook(kind, data, folder, **options):
    """What an unbroken run trains on, and a file for each checkpoint that differs from the rest."""
    memory, files = InMemory(), {}

    def save(trainer, hook):
        trainer.save_checkpoint(folder / "unused")
        saved = memory.last
        path = folder / f"{len(files)}-{hook}.ckpt"
        if files.setdefault(repr(saved), path) == path:
            torch.save(saved, path)

    return fit(kind(save), data, plugins=memory, **options), list(files.values())


def steps(corpus, **settings):
    return dataset(corpus, include=["step"], **settings)


RUNS = {
    "by epochs": (Counting, {"max_epochs": 2}),
    "validating in mid-window": (Validating, {"max_steps": 4, "val_check_interval": 4}),
    "validating at epochs' ends": (Validating, {"max_epochs": 2}),
    "manual": (Manual, {"max_steps": 4}),
}


@pytest.mark.parametrize("run", some_full(RUNS, "validating at epochs' ends", "manual"))
def test_a_save_from_any_hook_resumes_to_the_same_weights(corpus, tmp_path, run):
    def data():
        val = dataset(corpus, repeat=False) if kind is Validating else None
        return DataModule(steps(corpus), val, steps_per_epoch=5)

    kind, options = RUNS[run]
    whole, files = save_at_every_hook(kind, data(), tmp_path, **options)
    assert whole == list(range(10))
    resumed = {path.name: fit(kind(), data(), path, **options) for path in files}
    assert {name: it for name, it in resumed.items() if it != whole} == {}


class OwnDataModule(L.LightningDataModule):
    def __init__(self, data):
        super().__init__()
        self.state_dict, self.load_state_dict = data.state_dict, data.load_state_dict
        self.data = data

    def train_dataloader(self):
        return torch.utils.data.DataLoader(self.data, batch_size=None)


READERS = {
    "dataset": lambda data: data,
    "own datamodule": OwnDataModule,
    "tokenlane's": lambda data: tokenlane.torch.DataLoader(data, num_workers=1),
}


@pytest.mark.parametrize("reader", some_full(READERS, "tokenlane's"))
def test_without_the_datamodule_a_save_from_any_hook_is_exact_or_refused(corpus, tmp_path, reader):
    def run(model, resume=None):
        trainer = trainer_for(model, max_steps=4)
        trainer.accumulate_grad_batches = 1
        trainer.fit(model, READERS[reader](steps(corpus)), ckpt_path=resume)
        return model.counts.tolist()

    def save(trainer, hook):
        try:
            if trainer.global_step == 2:
                trainer.save_checkpoint(tmp_path / f"{hook}.ckpt")
        except tokenlane.CheckpointError:
            refusals.add(hook)

    refusals = set()
    whole = run(Counting(save))
    assert {"training_step", "on_before_batch_transfer"} <= refusals
    assert (tmp_path / "on_train_batch_end.ckpt").exists()
    assert [it.name for it in tmp_path.glob("*.ckpt") if run(Counting(), it) != whole] == []


def test_an_epoch_of_another_length_than_the_first_loses_no_batch(corpus):
    assert fit(Counting(), DataModule(steps(corpus)), max_epochs=3) == list(range(24))


class ByHand(Manual):
    def configure_optimizers(self):
        return None

    def training_step(self, batch):
        self.manual_backward(-self.counts[batch["step"]])
        self.counts.data -= self.counts.grad
        self.zero_grad()


def test_a_module_with_no_optimizer_has_trained_on_every_batch(corpus):
    data = steps(corpus)
    assert (fit(ByHand(), DataModule(data), max_epochs=1), data.step) == (list(range(8)), 8)


def at_fifth_batch(act):
    batches = itertools.count()
    return lambda trainer, hook: hook == "training_step" and next(batches) == 4 and act(trainer)


@pytest.mark.parametrize("end", [lambda _: 1 / 0, lambda it: setattr(it, "should_stop", True)])
def test_an_early_end_gives_back_the_batches_that_no_update_used(corpus, tmp_path, end):
    data, model = steps(corpus), Counting(at_fifth_batch(end))
    trainer = trainer_for(model, max_steps=3)
    with contextlib.suppress(ZeroDivisionError):
        trainer.fit(model, DataModule(data))
    trainer.save_checkpoint(path := tmp_path / "last.ckpt")
    assert (model.trained(), data.step) == ([0, 1, 2], 3)
    assert fit(Counting(), DataModule(steps(corpus)), path, max_steps=3) == list(range(8))


class TwoHalves(torch.optim.SGD):
    """It calls `between` when it has updated half of the weights."""

    def step(self, closure):
        closure()
        [counts] = self.param_groups[0]["params"]
        counts.data[::2] -= counts.grad[::2]
        self.between()
        counts.data[1::2] -= counts.grad[1::2]


class InTwoHalves(Counting):
    def configure_optimizers(self):
        optimizer = TwoHalves(self.parameters())
        optimizer.between = lambda: self.at_hook(self.trainer, "half an update")
        return optimizer


@pytest.mark.parametrize(
    ("moment", "call"), [("training_step", 4), ("half an update", 1), ("making an item", 3)]
)
def test_slurms_requeue_resumes_to_the_same_weights(corpus, tmp_path, monkeypatch, moment, call):
    (scontrol := tmp_path / "scontrol").write_text("#!/bin/sh\n")
    scontrol.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SLURM_JOB_ID", "1")

    calls, make_item = itertools.count(), tokenlane.torch.Dataset._items_of
    monkeypatch.setattr(
        tokenlane.torch.Dataset,
        "_items_of",
        lambda *it: at(None, "making an item") or make_item(*it),
    )

    def at(_, hook):
        if hook == moment and next(calls) == call:
            os.kill(os.getpid(), signal.SIGUSR1)

    def run():
        options = {"plugins": SLURMEnvironment(), "default_root_dir": tmp_path, "max_steps": 3}
        return fit(InTwoHalves(at), DataModule(steps(corpus)), **options)

    whole = run()
    assert (tmp_path / "hpc_ckpt_1.ckpt").exists()
    assert run() == whole == list(range(8))


def test_the_tuner_and_the_users_callbacks_work_as_usual(corpus, tmp_path):
    model, data = Counting(), DataModule(steps(corpus))
    model.lr, trainer = 1.0, trainer_for(model, max_steps=2, default_root_dir=tmp_path)
    callbacks = list(trainer.callbacks)
    tuner = needs.module("lightning.pytorch.tuner").Tuner(trainer)
    tuner.lr_find(model, datamodule=data, num_training=2, update_attr=False)
    trainer.fit(model, data)
    assert (model.trained(), trainer.callbacks) == (list(range(6)), callbacks)


# Ranks


class Recording(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen, self.validated = torch.nn.Parameter(torch.ones(())), [], []

    def configure_model(self):
        """The strategy wants it. The batches do not depend on how the model is split."""

    def training_step(self, batch):
        self.seen.append(batch["input_ids"].tolist())
        return self.weight * 2

    def validation_step(self, batch):
        self.validated.append(batch["input_ids"].tolist())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.0)


class OwnLoader:
    def __init__(self, corpus):
        self.loader = tokenlane.Loader(corpus, **SETTINGS, batch_size=3)

    def __iter__(self):
        return ({"input_ids": torch.from_dlpack(it.tokens)} for it in self.loader)


def fit_with_tensor_parallelism(corpus):
    def run(data):
        strategy = L.strategies.ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=2)
        options = {"logger": False, "enable_checkpointing": False, "num_sanity_val_steps": 0}
        trainer = L.Trainer(accelerator="cpu", devices=4, strategy=strategy, max_steps=3, **options)
        trainer.fit(model := Recording(), data)
        return model

    def data():
        return dataset(corpus, batch_size=3)

    (sought := data()).seek(2)
    first = run(DataModule(sought, dataset(corpus, batch_size=3, repeat=False), steps_per_epoch=3))
    rank = torch.distributed.get_rank()
    alone = run(dataset(corpus, batch_size=3, rank=rank // 2, world_size=2))
    parted = dataset(corpus, batch_size=3, rank=rank, world_size=4)
    for wrong in (data(), DataModule(parted), OwnLoader(corpus)):
        with refused(tokenlane.ConfigError, match="data-parallel rank . of 2"):
            run(wrong)
    return first.seen, alone.seen, first.validated


@pytest.mark.full
def test_tensor_parallel_peers_get_equal_batches(corpus, stream):
    found = on_ranks(4, fit_with_tensor_parallelism, corpus)
    assert (found[0], found[2]) == (found[1], found[3])
    sought, alone, validated = map(joined, zip(found[0], found[2], strict=True))
    assert [alone, sought] == [[sorted(it) for it in stream[at : at + 3]] for at in (0, 2)]
    assert validated == joined([[it["input_ids"].tolist() for it in dataset(corpus, repeat=False)]])
