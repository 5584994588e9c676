"""Who is calling a dataset, as the stack shows it.

This file and stack.py alone know their private names. Should those change, a worker's batches
go uncounted, which is an error where it matters. The stream itself never depends on them.
"""

import weakref
from collections.abc import Callable, Iterator
from typing import Any

from tokenlane._support import stack
from tokenlane._support.warn import warn
from tokenlane.errors import CheckpointError, ConfigError, TokenlaneError

# torch and torchdata


def iterator_starting_workers(is_its_dataset: Callable[[Any], bool]) -> Any | None:
    """The iterator of a DataLoader that is now starting workers for the dataset."""
    for frame in stack.frames("torch.utils.data.dataloader", "torchdata.stateful_dataloader"):
        if frame.f_code.co_name == "__init__":
            caller: Any = frame.f_locals.get("self")
            known = all(hasattr(caller, name) for name in ("_dataset", "_next_data", "_reset"))
            if known and is_its_dataset(caller._dataset):
                return caller
    return None


def follow(iterator: Any, on_restart: Callable[[], None], on_batch: Callable[[], None]) -> None:
    """Have one iterator report each batch as it hands it out, and each further `for`.

    The references are weak, so that dropping the iterator still ends its workers at once.
    """
    kind, weak = type(iterator), weakref.ref(iterator)

    def reset(loader: Any, first_iter: bool = False, **options: Any) -> None:
        if not first_iter:
            on_restart()
        kind._reset(weak(), loader, first_iter, **options)

    def next_data() -> Any:
        try:
            batch = kind._next_data(weak())
        except Exception as error:
            # After the user's collate_fn fails, the worker goes on with the next batch.
            if "DataLoader worker process" in str(error) and not isinstance(error, TokenlaneError):
                on_batch()
            raise
        on_batch()
        return batch

    iterator._reset, iterator._next_data = reset, next_data


def refuse_batching(dataset: object) -> None:
    for frame in stack.frames("torch.utils.data._utils.fetch"):
        if frame.f_locals.get("dataset") is dataset and frame.f_locals.get("auto_collation"):
            raise ConfigError(
                "this DataLoader would stack the dataset's items, which are whole batches already. "
                "Give it batch_size=None."
            )


# Accelerate, and transformers through it


def refuse_accelerate() -> None:
    if stack.inside_accelerate():
        raise ConfigError(
            "Accelerate has wrapped a DataLoader around this dataset. It would share out batches "
            "that are already this rank's, and read ahead of the checkpoint. Iterate over the "
            "dataset itself, with device=accelerator.device, and give it to "
            "accelerator.register_for_checkpointing(). In place of transformers.Trainer, use "
            "tokenlane.torch.transformers.Trainer."
        )


# Lightning


def check_lightning(*, untouched: bool, even_epochs: bool) -> None:
    """For an epoch's first batch, in case Lightning is training on it.

    Args:
        untouched: Nothing has read or moved the dataset since it was made.
    """
    frames = stack.frames("lightning.pytorch.loops", "pytorch_lightning.loops")
    loops: Iterator[Any] = (frame.f_locals.get("self") for frame in frames)
    trainer = next((it.trainer for it in loops if hasattr(it, "trainer")), None)
    if trainer is None or not trainer.training:
        return
    trained = trainer.fit_loop.total_batch_idx + 1
    if trainer.ckpt_path and trained and untouched:
        raise CheckpointError(
            f"Lightning resumed after {trained:,} batches but did not restore the dataset, which "
            "would start again. It saves nothing of a plain DataLoader, and loads nothing at an "
            "epoch's end. Use tokenlane.torch.lightning.DataModule. To go on from this checkpoint "
            f"with the same global batch size, call dataset.seek({trained}) before fit()."
        )
    at_epochs_end = trainer.val_check_batch == trainer.num_training_batches
    if trainer.enable_validation and at_epochs_end and not even_epochs:
        warn(
            "Lightning validates after as many batches as the first epoch has, so not at all in an "
            "epoch that has one fewer. Use tokenlane.torch.lightning.DataModule."
        )
