"""Under Lightning, a resume from any checkpoint goes on with the stream, or says what to use."""

import pytest
from trainer_kit import (
    DOCUMENTS_MEET,
    LOOPBACK,
    OF_LIGHTNING,
    SETTINGS,
    STEP,
    dataset,
    joined,
    on_ranks,
    reference,
    refused,
    rows,
    some_full,
    torch,
)

import making
import needs
import tokenlane
from ports import free_port

L = needs.module("lightning.pytorch")
DataModule = needs.module("tokenlane.torch.lightning").DataModule
StatefulDataLoader = needs.module("torchdata.stateful_dataloader").StatefulDataLoader

pytestmark = pytest.mark.filterwarnings(*OF_LIGHTNING, "ignore:.*fork", DOCUMENTS_MEET)


class Recorder(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.seen, self.validated = [], []

    def training_step(self, batch):
        self.seen.append(batch["input_ids"].tolist())
        return self.weight * batch["input_ids"].float().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.0)


class Validating(Recorder):
    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.validated.append(batch["input_ids"].tolist())


def fit(data, folder, *, resume=None, val=None, save=None, model=None, **options):
    """Checkpoints are named for their step. By default there is one at each epoch's end."""
    model = model or Recorder()
    saver = L.callbacks.ModelCheckpoint(
        folder, "{step}", auto_insert_metric_name=False, save_top_k=-1, every_n_train_steps=save
    )
    trainer = L.Trainer(
        accelerator="cpu",
        default_root_dir=folder,
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
    trainer.fit(model, data, val, ckpt_path=resume and folder / f"{resume}.ckpt")
    return model


@pytest.mark.parametrize("limit", [{"max_epochs": 3}, {"max_steps": 24}], ids=str)
@pytest.mark.parametrize(("save", "cuts"), [(None, [8, 16]), (1, [1, 7, 8, 9, 16])], ids=str)
def test_the_datamodule_resumes_from_any_checkpoint(corpus, tmp_path, limit, save, cuts):
    stream = reference(corpus, whole_epochs="max_epochs" in limit)
    assert fit(DataModule(dataset(corpus)), tmp_path, save=save, **limit).seen == stream[:24]
    for cut in cuts:
        assert (
            fit(DataModule(dataset(corpus)), tmp_path, resume=cut, **limit).seen == stream[cut:24]
        )


def test_a_tables_epochs_stay_whole_through_another_batch_size(tmp_path):
    def run(size, **options):
        table = tokenlane.torch.TableDataset(tmp_path / "table", ["input_ids"], size)
        return fit(DataModule(table), tmp_path, max_epochs=2, **options).seen

    making.write(tmp_path / "table" / "a.parquet", {"input_ids": list(range(12))})
    seen = [n for it in run(4, save=1)[:1] + run(2, resume=1) for n in it]
    assert sorted(seen[:12]) == sorted(seen[12:]) == list(range(12))


def test_a_trial_for_the_learning_rate_leaves_the_epochs_whole(corpus, tmp_path):
    model, data = Recorder(), DataModule(dataset(corpus))
    quiet = {"logger": False, "enable_progress_bar": False, "default_root_dir": tmp_path}
    trainer = L.Trainer(accelerator="cpu", max_epochs=2, **quiet)
    tuner = needs.module("lightning.pytorch.tuner").Tuner(trainer)
    tuner.lr_find(model, datamodule=data, num_training=2, update_attr=False)
    model.seen = []
    trainer.fit(model, data)
    assert model.seen == reference(corpus, 16, whole_epochs=True)


def test_the_datamodule_validates_after_every_epoch_and_accumulates(corpus, stream, tmp_path):
    def run(**options):
        data = DataModule(dataset(corpus), dataset(corpus, repeat=False), steps_per_epoch=6)
        settings = {"max_epochs": 3, "accumulate_grad_batches": 2, **options}
        return fit(data, tmp_path, model=Validating(), **settings)

    model = run()
    assert (model.seen, model.validated) == (stream[:18], reference(corpus, repeat=False) * 3)
    assert run(resume=3).seen == stream[6:18]


READERS = {
    "dataset": lambda data: data,
    "ours": lambda data: tokenlane.torch.DataLoader(data, num_workers=1),
    "stateful": lambda data: StatefulDataLoader(data, batch_size=None),
    "dataloader": lambda data: torch.utils.data.DataLoader(data, batch_size=None),
}


@pytest.mark.parametrize("reader", some_full(READERS, "stateful"))
def test_without_the_datamodule_a_resume_is_right_or_refused(corpus, stream, tmp_path, reader):
    def run(folder, data=None, **options):
        data = READERS[reader](dataset(corpus) if data is None else data)
        return fit(data, tmp_path / folder, max_epochs=3, **options).seen

    assert run("epochs") == run("steps", save=5) == stream[:22]
    with refused(tokenlane.CheckpointError, match=r"DataModule.*dataset.seek\(8\)"):
        run("epochs", resume=8)
    (data := dataset(corpus)).seek(8)
    assert run("epochs", data, resume=8) == stream[8:22]

    if reader == "dataloader":
        with refused(tokenlane.CheckpointError, match=r"dataset.seek\(10\)"):
            run("steps", resume=10)
    else:
        assert run("steps", resume=10) == stream[10:22]


@pytest.mark.parametrize("peeks", [False, True])
def test_the_datamodule_does_not_start_again_from_a_checkpoint_that_lacks_it(
    corpus, tmp_path, peeks
):
    fit(READERS["dataloader"](dataset(corpus)), tmp_path, max_epochs=1)
    rows(data := dataset(corpus), int(peeks))
    with refused(tokenlane.CheckpointError, match=r"dataset.seek\(8\)"):
        fit(DataModule(data), tmp_path, resume=8, max_epochs=2)


def test_the_datamodule_takes_over_at_an_epochs_end_with_what_was_skipped(corpus, stream, tmp_path):
    (data := dataset(corpus)).skip(2)
    assert fit(data, tmp_path, max_epochs=1).seen == stream[2:8]
    assert fit(DataModule(dataset(corpus)), tmp_path, resume=6, max_epochs=2).seen == stream[8:16]


def test_a_bare_loader_is_held_to_the_same_rules(corpus, stream, tmp_path):
    class OfBatches(Recorder):
        def training_step(self, batch):
            return super().training_step({"input_ids": torch.from_dlpack(batch.tokens)})

    def run(**options):
        loader = tokenlane.Loader(corpus, **SETTINGS, batch_size=STEP)
        return fit(loader, tmp_path, model=OfBatches(), **options).seen

    assert run(max_epochs=1) == stream[:8]
    with refused(tokenlane.CheckpointError, match="did not restore"):
        run(max_epochs=2, resume=8)
    with refused(tokenlane.ConfigError, match="unfinished accumulation"):
        run(max_epochs=1, accumulate_grad_batches=2)


def test_a_source_among_hyperparameters_is_one_value_to_lightning(corpus):
    """With omegaconf installed, it goes through them so before it saves them."""
    apply = needs.module("lightning_utilities").apply_to_collection
    source = tokenlane.Source(corpus, weight=1)
    assert apply({"source": source}, float, str)["source"] is source


@pytest.mark.parametrize("reader", ["dataset", "stateful"])
def test_the_datamodule_takes_over_a_run_that_began_without_it(corpus, stream, tmp_path, reader):
    fit(READERS[reader](dataset(corpus)), tmp_path, save=5, max_steps=6)
    assert fit(DataModule(dataset(corpus)), tmp_path, resume=5, max_steps=12).seen == stream[5:12]


class Unsized(torch.utils.data.IterableDataset):
    """Lightning fetches one batch ahead from it."""

    def __init__(self, data):
        self.data = data

    def __iter__(self):
        return self.data.stream()


class Manual(Recorder):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False


def test_what_is_exact_only_with_the_datamodule_is_refused_before_the_first_batch(corpus, tmp_path):
    def in_workers(kind):
        return kind(dataset(corpus), batch_size=None, num_workers=1)

    capped = tokenlane.Source(corpus, max_epochs=1)
    for cause, data, options in [
        ("unfinished accumulation", dataset(corpus), {"accumulate_grad_batches": 2}),
        ("manual optimization", dataset(corpus), {"model": Manual()}),
        (
            "has fewer",
            dataset(corpus),
            {"model": Validating(), "val": dataset(corpus, repeat=False)},
        ),
        ("for ever", dataset(capped), {"max_epochs": -1}),
        ("no length", Unsized(dataset(corpus)), {}),
        ("through workers", in_workers(torch.utils.data.DataLoader), {}),
        ("through workers", in_workers(StatefulDataLoader), {}),
    ]:
        options = {"model": Recorder(), "max_epochs": 2, **options}
        with refused(tokenlane.ConfigError, match=rf"{cause}.*DataModule\(dataset\)"):
            fit(data, tmp_path, **options)
        assert options["model"].seen == []


def test_the_datamodule_refuses_what_it_cannot_train_on(corpus, tmp_path):
    with refused(tokenlane.ConfigError, match="Dataset itself"):
        DataModule(READERS["dataloader"](dataset(corpus)))
    with refused(tokenlane.ConfigError, match="repeat=False is for evaluation"):
        fit(DataModule(dataset(corpus, repeat=False)), tmp_path, max_epochs=1)


def fit_as_a_rank(corpus, folder, ranks, resume):
    options = {"strategy": "ddp", "devices": ranks, "max_steps": 12, "save": 5}
    return fit(DataModule(dataset(corpus)), folder, resume=resume, **options).seen


@pytest.mark.full
def test_a_run_on_two_ranks_resumes_on_three(corpus, stream, tmp_path):
    expected = [sorted(step) for step in stream[:12]]
    assert joined(on_ranks(2, fit_as_a_rank, corpus, tmp_path, 2, None)) == expected
    assert joined(on_ranks(3, fit_as_a_rank, corpus, tmp_path, 3, 5)) == expected[5:]


class Reporting(Recorder):
    def on_train_end(self):
        torch.save(self.seen, f"{self.trainer.default_root_dir}/seen-{self.global_rank}")


@pytest.mark.full
def test_ranks_that_lightning_spawns_get_their_own_shares(corpus, stream, tmp_path, monkeypatch):
    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("MASTER_PORT", str(free_port()))
    options = {"strategy": "ddp_spawn", "devices": 2, "max_steps": 3}
    fit(DataModule(dataset(corpus)), tmp_path, model=Reporting(), **options)
    found = [torch.load(tmp_path / f"seen-{rank}") for rank in range(2)]
    assert joined(found) == [sorted(step) for step in stream[:3]]


@pytest.mark.parametrize("reader", [DataModule, READERS["ours"]])
def test_a_skip_from_a_hook_loses_no_batch_that_was_read_ahead(corpus, stream, tmp_path, reader):
    class Skipping(Recorder):
        def on_train_batch_end(self, *_):
            if self.global_step == 2:
                data.skip(2)
                saved.load_state_dict(data.state_dict())

    data, saved = dataset(corpus), dataset(corpus)
    seen = fit(reader(data), tmp_path, model=Skipping(), max_steps=5).seen
    assert seen == stream[:2] + stream[4:7]
    assert (rows(saved, 3), data.step) == (seen[2:], 7)
