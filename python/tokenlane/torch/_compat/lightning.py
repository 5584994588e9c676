"""Makes every checkpoint of Lightning stand at the last update of the weights.

Lightning saves no gradients, and it saves at any moment: from a callback, or on Slurm's signal.
So the batches since the last update must come again, and its own counts of them must go back too.
"""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

from tokenlane._checks.readers import refuse_unrestored, requeue_signal
from tokenlane._support.extras import require
from tokenlane.torch._base import BaseDataset
from tokenlane.torch._epochs import TrainerEpochs, has_run_out, last_epoch, warn_of_running_out
from tokenlane.torch._isolation import refuse_documents_that_meet, trained_models_in

# The classes of its two packages do not mix.
lightning: Any = sys.modules.get("lightning.pytorch") or sys.modules.get("pytorch_lightning")
lightning = lightning or require("lightning.pytorch", extra="lightning", conda="lightning")


def settle_run(trainer: Any, dataset: BaseDataset[Any], steps_per_epoch: int | None) -> None:
    """Put the dataset in the run that it trains in: a stored one, or one of whole epochs."""
    # Lightning has these if the run began without the DataModule. At an epoch's end it loads none.
    unloaded = trainer.fit_loop._combined_loader_states_to_load
    if len(unloaded) == 1 and not dataset._was_moved:
        dataset.load_state_dict(unloaded[0])
    if (trainer.max_epochs or 0) > 0 and not (steps_per_epoch or _cuts_epochs_short(trainer)):
        dataset._count_epochs("give the trainer max_steps in place of max_epochs")


def forget_data(trainer: Any) -> None:
    """Under FSDP or DeepSpeed, `estimated_stepping_batches` measures an epoch before the resume."""
    trainer.fit_loop._combined_loader = None


def _cuts_epochs_short(trainer: Any) -> bool:
    return trainer.limit_train_batches != 1 or isinstance(trainer.limit_train_batches, int)


def join_training(trainer: Any, dataset: BaseDataset[Any], epochs: TrainerEpochs) -> None:
    """At the start of each of Lightning's epochs."""
    dataset._refuse_micro_batches("Lightning", "accumulate_grad_batches")
    refuse_unrestored(dataset, trainer)
    _stop_if_run_out(trainer, dataset)
    # A trial for the learning rate wants its own callback first, and is undone.
    if dataset._trained is None and not any(".tuner." in it.__module__ for it in trainer.callbacks):
        others = [it for it in trainer.callbacks if getattr(it, "dataset", None) is not dataset]
        # First, so that it has seen each event before another callback saves.
        trainer.callbacks = [KeepPosition(trainer, dataset, epochs.is_whole), *others]


def _stop_if_run_out(trainer: Any, dataset: BaseDataset[Any]) -> None:
    """Lightning would go on with empty epochs, for ever if it counts only steps."""
    if has_run_out(dataset) and not trainer.should_stop:
        trainer.should_stop = trainer.fit_loop.epoch_loop.batch_progress.is_last_batch = True
        if not 0 < (trainer.max_epochs or 0) <= trainer.current_epoch + 1:
            warn_of_running_out(dataset)


class KeepPosition(lightning.Callback):  # type: ignore[misc]
    """Commits the dataset's position when its batches have reached the weights, in one fit()."""

    def __init__(self, trainer: Any, dataset: BaseDataset[Any], has_whole_epochs: bool) -> None:
        self.dataset, self._has_whole_epochs = dataset, has_whole_epochs
        self._in_update = contextlib.ExitStack()
        self._untrained = 0  # The batches that Lightning has counted since the last update.
        self._has_gradients = False  # That no update has used yet.
        self._just_updated = False  # In a batch that Lightning has not ended yet.
        self._between_epochs = False
        self._has_tried_model = False
        self._global_step = 0  # As the batch began.
        self._hooks = [
            optimizer.register_step_post_hook(self._after_update)
            for optimizer in trainer.optimizers
            if hasattr(optimizer, "_optimizer_step_post_hooks")  # DeepSpeed's have none.
            and type(optimizer).__name__ != "_MockOptimizer"  # In place of no optimizer.
        ]
        dataset._commit()

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned worker may get a copy of the trainer, which does not train."""
        return lightning.Callback, ()

    def _after_update(self, *_: Any) -> None:
        self._just_updated = True
        self._commit()

    def _commit(self) -> None:
        self._untrained, self._has_gradients = 0, False
        self.dataset._commit()

    # Lightning's hooks

    def on_fit_start(self, trainer: Any, *_: Any) -> None:
        trainer.callbacks = [it for it in trainer.callbacks if it is not self]  # Of the last fit().

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        self._untrained += 1
        self._global_step, self._between_epochs = trainer.global_step, False
        if not self._has_tried_model:
            # What a step does with its batch is not known, so it is taken to pass it on whole.
            self._has_tried_model, models = True, trained_models_in(trainer.strategy.model)
            with trainer.precision_plugin.forward_context():
                refuse_documents_that_meet(self.dataset, next(models, None), self.dataset)
        if self._has_whole_epochs and len(trainer.fit_loop._combined_loader.flattened) == 1:
            _end_with_the_data(trainer, self.dataset)
        _stop_if_run_out(trainer, self.dataset)

    def on_before_backward(self, _: Any, module: Any, *__: Any) -> None:
        # A module that changes its weights by hand shows no update, so each of its batches counts.
        self._has_gradients = module.automatic_optimization or bool(self._hooks)

    def on_before_optimizer_step(self, trainer: Any, *_: Any) -> None:
        requeue = requeue_signal(trainer)
        if requeue and threading.current_thread() is threading.main_thread():
            self._in_update.enter_context(_put_off(requeue))  # It would save half an update.

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        self._just_updated = False
        if trainer.global_step != self._global_step or not self._has_gradients:
            self._commit()
        self._in_update.close()

    def on_train_epoch_start(self, *_: Any) -> None:
        self._untrained = 0  # Lightning's count starts again.

    def on_train_epoch_end(self, trainer: Any, *_: Any) -> None:
        self._between_epochs = trainer.is_last_batch  # If not, training has stopped early.

    def on_train_end(self, trainer: Any, *_: Any) -> None:
        self.on_exception()
        if not self._untrained:  # Else a later save still needs it.
            self.on_fit_start(trainer)

    def on_exception(self, *_: Any) -> None:
        self._in_update.close()
        while self._hooks:
            self._hooks.pop().remove()
        self.dataset._end_training()

    def on_save_checkpoint(self, trainer: Any, _: Any, checkpoint: dict[str, Any]) -> None:
        loop = checkpoint["loops"]["fit_loop"]
        if self._just_updated:
            checkpoint["global_step"] = _end_the_batch(loop, trainer.lightning_module)
        elif self._untrained:
            _take_back(loop, trainer.lightning_module, self._untrained)
        elif self._between_epochs:
            _end_the_epoch(loop)


@contextlib.contextmanager
def _put_off(number: int) -> Iterator[None]:
    """If the signal comes, handle it at the end."""
    caught: list[object] = []
    handler = signal.signal(number, lambda *_: caught.append(None))
    try:
        yield
    finally:
        signal.signal(number, handler)
        if caught:
            signal.raise_signal(number)


def _end_with_the_data(trainer: Any, dataset: BaseDataset[Any]) -> None:
    """A skip or another batch size changes an epoch's length, which Lightning asks for once."""
    if _cuts_epochs_short(trainer):
        return
    loop, progress = trainer.fit_loop, trainer.fit_loop.epoch_loop.batch_progress
    left = dataset._run.omissions.count_batches(range(dataset.step, last_epoch(dataset).stop))
    if trainer.val_check_interval == 1 and isinstance(trainer.val_check_interval, float):
        trainer.val_check_batch = progress.current.ready + left
    loop.max_batches = progress.current.ready + left
    progress.is_last_batch = loop._data_fetcher.done = not left


# Lightning's saved progress counts how often each thing was "ready", "started", "processed" and
# "completed", in the "current" epoch and in "total".


def _take_back(loop: dict[str, Any], module: Any, batches: int) -> None:
    progress = loop["epoch_loop.batch_progress"]
    progress["is_last_batch"] = False
    for counts in (progress["current"], progress["total"]):
        counts.update(dict.fromkeys(counts, counts["ready"] - batches))
    for counts in _updates(loop, module).values():
        counts["ready"] = counts["completed"]


def _end_the_batch(loop: dict[str, Any], module: Any) -> int:
    """Count as Lightning will at `on_train_batch_end`. Gives the number of updates."""
    progress, updates = loop["epoch_loop.batch_progress"], _updates(loop, module)
    for counts in (progress["current"], progress["total"]):
        counts["processed"] = counts["ready"]
    for counts in updates.values():
        counts["completed"] = counts["ready"]
    return int(updates["total"]["completed"])


def _end_the_epoch(loop: dict[str, Any]) -> None:
    """Lightning would resume in the finished epoch, and make an update from one more batch."""
    progress = loop["epoch_loop.batch_progress"]
    progress.update(is_last_batch=False, current=dict.fromkeys(progress["current"], 0))
    for counts in loop["epoch_progress"].values():
        counts["completed"] = counts["processed"]


def _updates(loop: dict[str, Any], module: Any) -> Any:
    if module.automatic_optimization:
        return loop["epoch_loop.automatic_optimization.optim_progress"]["optimizer"]["step"]
    return loop["epoch_loop.manual_optimization.optim_step_progress"]
