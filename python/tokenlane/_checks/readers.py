"""Ways of reading a loader or a dataset that are refused, as they cannot be exact."""

import signal
from collections.abc import Iterator
from typing import Any

from tokenlane._support.frameworks import frames, inside_lightning, worker
from tokenlane.errors import CheckpointError, ConfigError

_USE_DATA_MODULE = (
    "Give fit() datamodule=tokenlane.torch.lightning.DataModule(dataset), with a Dataset itself."
)


def refuse_uncounted_workers() -> None:
    raise ConfigError(
        "the workers of a plain DataLoader do not tell the dataset which batches have arrived, so "
        "it cannot tell where it stands. Use tokenlane.torch.DataLoader in its place. Or, without "
        "persistent_workers, say where: set_epoch() or seek() before each `for`, and "
        "state_dict(after=item.step) to save."
    )


def refuse_plain_data_loader(dataset: Any, gives_its_items: bool) -> None:
    """For the DataLoader, if any, that is now starting a `for`."""
    for fetcher in (it.f_locals.get("self") for it in frames("torch.utils.data._utils.fetch")):
        is_its_own = gives_its_items and getattr(fetcher, "dataset", None) is dataset
        if is_its_own and getattr(fetcher, "auto_collation", False):
            raise ConfigError(
                "this DataLoader would stack the dataset's items, which are whole batches already. "
                "Give it batch_size=None."
            )
    if (this := worker()) is None or dataset._made_in_worker:
        return
    if this.num_workers > 1 and not (gives_its_items and this.dataset is dataset):
        raise ConfigError(
            "only a DataLoader's first worker gets the dataset's batches, so a dataset round it "
            "that shares them out among workers would lose most. Use num_workers=1, which is as "
            "fast, or tokenlane.torch.DataLoader with a collate_fn."
        )
    loops = frames("torch.utils.data._utils.worker", "torchdata.stateful_dataloader.worker")
    if dataset._spec.repeat and any(it.f_locals.get("persistent_workers") for it in loops):
        refuse_uncounted_workers()


def refuse_lightning_alone(dataset: Any, *, is_saved: bool) -> None:
    """If Lightning is about to train on the data with no DataModule, and that is not exact.

    Args:
        is_saved: Whether to take for granted that Lightning's checkpoints hold its state.
    """
    trainer = inside_lightning("loops.fit_loop")
    if trainer and trainer.training and any(frames(*_FETCHERS)):
        refuse_unrestored(dataset, trainer)
        loaders = trainer.fit_loop._combined_loader.flattened
        is_saved |= any(hasattr(it, "state_dict") for it in loaders)
        if is_saved and (cause := next(_causes_of_inexactness(dataset, trainer), None)):
            raise ConfigError(f"Lightning {cause}. {_USE_DATA_MODULE}")


_FETCHERS = "lightning.pytorch.loops.fetchers", "pytorch_lightning.loops.fetchers"


def _causes_of_inexactness(dataset: Any, trainer: Any) -> Iterator[str]:
    run, loaders = dataset._run, trainer.fit_loop._combined_loader.flattened
    callbacks = {type(it).__name__ for it in trainer.callbacks}
    if any(getattr(it, "num_workers", 0) and not hasattr(it, "counts_batches") for it in loaders):
        yield "reads through workers that do not tell the dataset which batches were trained on"
    if not all(hasattr(it, "__len__") for it in [*loaders, *map(_dataset_in, loaders)]):
        yield "reads a batch ahead from a loader with no length, which a resume would lose"
    if trainer.accumulate_grad_batches > 1 or "GradientAccumulationScheduler" in callbacks:
        yield "saves no gradients, so a resume would lose the batches of an unfinished accumulation"
    if not trainer.lightning_module.automatic_optimization:
        yield "cannot tell the dataset when manual optimization has trained on a batch"
    if requeue_signal(trainer) or "OnExceptionCheckpoint" in callbacks:
        yield "saves in the middle of a batch, on Slurm's signal or an error, and would lose it"
    if run.runs_out and (trainer.max_epochs or -1) < 0:
        yield "would go on with empty epochs for ever once every source has had its max_epochs"
    epochs = min(trainer.max_epochs if (trainer.max_epochs or -1) > 0 else 1000, 1000)
    lengths = {run.first_step_of(it + 1) - run.first_step_of(it) for it in range(epochs)} - {0}
    at_epochs_end = trainer.val_check_batch == trainer.num_training_batches
    if trainer.enable_validation and at_epochs_end and len(lengths) > 1:
        yield "validates after as many batches as the first epoch has, so not in one that has fewer"


def _dataset_in(loader: Any) -> Any:
    return getattr(loader, "dataset", loader)


def requeue_signal(trainer: Any) -> int | None:
    """The one on which Lightning saves and requeues its job, if it does."""
    number = getattr(trainer._accelerator_connector.cluster_environment, "requeue_signal", None)
    return number if number and callable(signal.getsignal(number)) else None


def refuse_unrestored(dataset: Any, trainer: Any) -> None:
    trained = trainer.fit_loop.total_batch_idx + 1
    is_elsewhere = not dataset._was_moved and dataset.step != trained
    if trainer.ckpt_path and is_elsewhere and dataset._spec.repeat:
        raise CheckpointError(
            f"Lightning resumed after {trained:,} batches but did not restore the dataset, which "
            "would start again. It saves nothing of a plain DataLoader, and restores nothing at "
            "an epoch's end without a tokenlane.torch.lightning.DataModule. If this checkpoint "
            f"has no state of the dataset, call dataset.seek({trained}) before fit(). That takes "
            "the same global batch size, and a run that has skipped and excluded nothing."
        )


def refuse_save_in_mid_batch(dataset: Any) -> None:
    trainer = inside_lightning("trainer.connectors.checkpoint_connector")
    if trainer and dataset._spec.repeat and dataset._has_read and not dataset._moved:
        loop = trainer.fit_loop
        loaders = getattr(loop._combined_loader, "flattened", ())
        fetched = getattr(loop._data_fetcher, "fetched", 0)
        is_untrained = fetched > loop.epoch_loop.batch_progress.current.processed
        if is_untrained and any(_dataset_in(it) is dataset for it in loaders):
            raise CheckpointError(
                "Lightning saves before it has trained on its batch, which a resume would lose. "
                + _USE_DATA_MODULE
            )
