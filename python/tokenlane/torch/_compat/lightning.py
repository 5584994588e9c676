"""Makes every checkpoint of Lightning stand at the last update of the weights.

Lightning saves no gradients, and it saves at any moment: from a callback, or on Slurm's signal.
So the batches since the last update must come again, and its own counts of them must go back too.
"""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tokenlane._support import stack
from tokenlane._support.warn import warn
from tokenlane.errors import CheckpointError
from tokenlane.torch._compat.data_loaders import with_dataset_state
from tokenlane.torch._compat.models import trained_models_in
from tokenlane.torch._isolation import warn_if_documents_meet
from tokenlane.torch._steps import batches_in, has_run_out, last_epoch, warn_of_running_out

if TYPE_CHECKING:
    from tokenlane.torch._tracker import Tracker


def join_training(tracker: "Tracker", *, untouched: bool) -> None:
    """For the first batch of a `for`, in case Lightning is fetching it to train on.

    Args:
        untouched: Nothing has read or moved the dataset since it was made.
    """
    fetching = any(stack.frames(*(f"{it}.loops.fetchers" for it in stack.LIGHTNING)))
    trainer = stack.lightning_trainer()
    if not fetching or trainer is None or not trainer.training:
        return
    tracker.refuse_micro_batches("Lightning", "accumulate_grad_batches")
    trained = trainer.fit_loop.total_batch_idx + 1
    if trainer.ckpt_path and trained and untouched:
        raise CheckpointError(
            f"Lightning resumed after {trained:,} batches but did not restore the dataset, which "
            "would start again. It saves nothing of a plain DataLoader, and loads nothing at an "
            "epoch's end. Use tokenlane.torch.lightning.DataModule. To go on from this checkpoint "
            f"with the same global batch size, call dataset.seek({trained}) before fit()."
        )
    at_epochs_end = trainer.val_check_batch == trainer.num_training_batches
    if trainer.enable_validation and at_epochs_end and not tracker.even_epochs:
        warn(
            "Lightning validates after as many batches as the first epoch has, so not at all in an "
            "epoch that has one fewer. Use tokenlane.torch.lightning.DataModule."
        )
    if any(".tuner." in type(it).__module__ for it in trainer.callbacks):
        return  # A trial for the learning rate, which wants its own callback first and is undone.
    if not any(isinstance(it, _KeepPosition) for it in trainer.callbacks):
        # First, so that it has seen each event before another callback saves.
        trainer.callbacks.insert(0, _new_callback(type(trainer.fit_loop).__module__))
    next(it for it in trainer.callbacks if isinstance(it, _KeepPosition)).watch(trainer, tracker)


def stop_if_run_out(loader: Any) -> None:
    """Lightning would go on with empty epochs, for ever if it counts only steps."""
    trainer = stack.lightning_trainer() if has_run_out(loader) else None
    if trainer is not None and trainer.training and not trainer.should_stop:
        trainer.should_stop = trainer.fit_loop.epoch_loop.batch_progress.is_last_batch = True
        if not 0 < (trainer.max_epochs or 0) <= trainer.current_epoch + 1:
            warn_of_running_out(loader)


def _new_callback(module: str) -> Any:
    """For the one of Lightning's two packages that has the module. Their classes do not mix."""
    package = next(it for it in stack.LIGHTNING if module.startswith(it))
    return type("KeepPosition", (_KeepPosition, sys.modules[package].Callback), {})()


class _KeepPosition:
    """A callback that tells datasets when their batches have reached the weights."""

    def __init__(self) -> None:
        self._hooks: list[Any] = []
        self._in_update = contextlib.ExitStack()
        self._start()

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned worker may get a copy of the trainer, which does not train."""
        return _new_callback, (type(self).__bases__[1].__module__,)

    def _start(self) -> None:
        self._trackers: list[Tracker] = []
        self._untrained = 0  # The batches that Lightning has counted since the last update.
        self._has_gradients = False  # That no update has used yet.
        self._just_updated = False  # In a batch that Lightning has not ended yet.
        self._between_epochs = False
        self._global_step = 0  # As the batch began.

    def watch(self, trainer: Any, tracker: "Tracker") -> None:
        if not self._trackers:
            self._hooks = [
                optimizer.register_step_post_hook(lambda *_: self._after_update(trainer))
                for optimizer in trainer.optimizers
                if hasattr(optimizer, "_optimizer_step_post_hooks")  # DeepSpeed's have none.
                and type(optimizer).__name__ != "_MockOptimizer"  # In place of no optimizer.
            ]
        if tracker not in self._trackers:
            self._trackers.append(tracker)
            tracker.begin_training()
            _try_model(trainer, tracker)

    def _after_update(self, trainer: Any) -> None:
        self._just_updated = True
        self._mark_trained(trainer)

    def _mark_trained(self, trainer: Any) -> None:
        self._untrained, self._has_gradients = 0, False
        # Lightning fetches one batch ahead from a loader that has no length.
        ahead = len(getattr(trainer.fit_loop._data_fetcher, "batches", ()))
        for tracker in self._trackers:
            tracker.mark_trained(but_last=ahead)

    # Lightning's hooks

    def on_fit_start(self, *_: Any) -> None:
        self._start()

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        self._untrained += 1
        self._global_step, self._between_epochs = trainer.global_step, False
        # An epoch may end before the first one's length. Unless Lightning knows, it makes no
        # update from a last, short accumulation.
        accumulates = trainer.accumulate_grad_batches > 1 and len(_loaders(trainer)) == 1
        if accumulates and any(tracker.ends_epoch for _, tracker in self._readers(trainer)):
            trainer.fit_loop.epoch_loop.batch_progress.is_last_batch = True
        match _loaders(trainer):
            case [epochs] if getattr(epochs, "is_whole", False):
                _end_with_the_data(trainer, epochs._dataset._tracker.loader)
        if not getattr(trainer.fit_loop._data_fetcher, "batches", ()):  # None is fetched ahead.
            for tracker in self._trackers:
                stop_if_run_out(tracker.loader)

    def on_before_backward(self, _: Any, module: Any, *__: Any) -> None:
        # A module that changes its weights by hand shows no update, so each of its batches counts.
        self._has_gradients = module.automatic_optimization or bool(self._hooks)

    def on_before_optimizer_step(self, trainer: Any, *_: Any) -> None:
        requeue = getattr(trainer._accelerator_connector.cluster_environment, "requeue_signal", 0)
        may_handle = requeue and threading.current_thread() is threading.main_thread()
        if may_handle and callable(signal.getsignal(requeue)):
            self._in_update.enter_context(_put_off(requeue))  # It would save half an update.

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        self._just_updated = False
        if trainer.global_step != self._global_step or not self._has_gradients:
            self._mark_trained(trainer)
        self._in_update.close()

    def on_train_epoch_start(self, *_: Any) -> None:
        self._untrained = 0  # Lightning's count starts again.

    def on_train_epoch_end(self, trainer: Any, *_: Any) -> None:
        self._between_epochs = trainer.is_last_batch  # If not, training has stopped early.

    def on_train_end(self, trainer: Any, *_: Any) -> None:
        self.on_exception()
        if not self._untrained:  # Else a later save still needs it.
            trainer.callbacks = [it for it in trainer.callbacks if it is not self]

    def on_exception(self, *_: Any) -> None:
        self._in_update.close()
        while self._hooks:
            self._hooks.pop().remove()
        for tracker in self._trackers:
            tracker.end_training()

    def on_save_checkpoint(self, trainer: Any, _: Any, checkpoint: dict[str, Any]) -> None:
        loop = checkpoint["loops"]["fit_loop"]
        if self._just_updated:
            checkpoint["global_step"] = _end_the_batch(loop, trainer.lightning_module)
        elif self._untrained:
            _take_back(loop, trainer.lightning_module, self._untrained)
        elif self._between_epochs:
            _end_the_epoch(loop)
        # A StatefulDataLoader's workers do not know what was trained on.
        states = loop["state_dict"].get("combined_loader")
        stateful = [it for it in _loaders(trainer) if hasattr(it, "state_dict")]
        for reader, _tracker in self._readers(trainer):
            if states and reader in stateful and hasattr(reader, "dataset"):
                at = stateful.index(reader)
                states[at] = with_dataset_state(states[at], reader.dataset.state_dict())

    def _readers(self, trainer: Any) -> list[tuple[Any, "Tracker"]]:
        """Those of Lightning's loaders that are a watched dataset, or a DataLoader of one."""
        return [
            (loader, tracker)
            for loader in _loaders(trainer)
            for tracker in self._trackers
            if tracker.is_read_as_it_is_by(getattr(loader, "dataset", loader))
        ]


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


def _end_with_the_data(trainer: Any, loader: Any) -> None:
    """A skip or another batch size changes an epoch's length, which Lightning asks for once."""
    if trainer.limit_train_batches != 1 or isinstance(trainer.limit_train_batches, int):
        return
    loop, progress = trainer.fit_loop, trainer.fit_loop.epoch_loop.batch_progress
    left = batches_in(loader, loader.step, max(last_epoch(loader).stop, loader.step))
    if trainer.val_check_interval == 1 and isinstance(trainer.val_check_interval, float):
        trainer.val_check_batch = progress.current.ready + left
    loop.max_batches = progress.current.ready + left
    progress.is_last_batch = loop._data_fetcher.done = not left


def _try_model(trainer: Any, tracker: "Tracker") -> None:
    """What a step does with its batch is not known, so it is taken to pass the whole batch on."""
    for loader in _loaders(trainer):
        dataset = getattr(loader, "dataset", getattr(loader, "_dataset", loader))  # EvenEpochs'.
        if getattr(dataset, "_tracker", None) is tracker:
            model = next(trained_models_in(trainer.strategy.model), None)
            with trainer.precision_plugin.forward_context():
                return warn_if_documents_meet(dataset, model)
    return None


def _loaders(trainer: Any) -> list[Any]:
    return list(getattr(trainer.fit_loop._combined_loader, "flattened", ()))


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
