"""Keeps the Trainer of transformers and its dataset at the same place."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokenlane._support.extras import require
from tokenlane.errors import CheckpointError
from tokenlane.torch._base import BaseDataset
from tokenlane.torch._epochs import TrainerEpochs, has_run_out, warn_of_running_out
from tokenlane.torch._template import adopt_template

transformers: Any = require("transformers", extra="transformers", conda="transformers accelerate")

_STATE_KEY = "tokenlane"  # Among the callbacks' states in trainer_state.json.


class _Saving(functools.partial[None]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the Trainer's state gets its own method back, and not the whole Trainer."""
        return functools.partial, self.args


class KeepPosition(transformers.TrainerCallback):  # type: ignore[misc]
    """Puts the dataset's state as of the last update in every save, and ends with the data.

    Args:
        checkpoint: The `resume_from_checkpoint` that training starts from.
    """

    def __init__(
        self, dataset: BaseDataset[Any], checkpoint: Any, on_begin: Callable[[], None]
    ) -> None:
        self._dataset = dataset
        self._checkpoint, self._on_begin = checkpoint, on_begin
        self._saved: Any = None  # The Trainer's state that it starts from.
        self._state: Any = None  # While it trains.
        self._stop: float = math.inf  # The dataset's step at which training is over.
        self._first_epoch = 0  # The data's epoch that the Trainer counts as 0.
        self._num_train_epochs = 0  # As the Trainer had it, before `plan`.
        self._updates_per_epoch = self._together = 1
        self.rows = self.updates = 0  # Of this rank, in this call of train().

    def prepare(self, args: Any, epochs: TrainerEpochs) -> None:
        """Put the dataset in the run that it trains in, before the Trainer asks for its length."""
        self.finish()  # The Trainer tries again when memory runs out.
        self._saved = saved = _read_saved(args, self._checkpoint)
        if _STATE_KEY in saved.stateful_callbacks:
            self._dataset.load_state_dict(saved.stateful_callbacks[_STATE_KEY])
        elif saved.global_step and not self._dataset._moved:
            batches = saved.global_step * args.gradient_accumulation_steps
            raise CheckpointError(
                "the checkpoint's trainer_state.json has no state of a tokenlane dataset. Before "
                "train(), say where to go on: dataset.seek(0) for data that is new to the model, "
                f"or dataset.seek({batches}) to leave out as many batches as it has had."
            )
        if args.max_steps < 0:
            self._dataset._count_epochs("give the trainer max_steps")
        epochs.measure()

    def plan(self, args: Any, epochs: TrainerEpochs, usual: tuple[Any, ...]) -> tuple[Any, ...]:
        """The Trainer's initial values, with the updates that the data really has left."""
        self._num_train_epochs, per_epoch, *others, max_steps = usual
        is_whole, by_epochs, saved = epochs.is_whole, args.max_steps < 0, self._saved
        if not is_whole and not self._dataset._run.runs_out:
            return usual
        run, left = self._dataset._run, max(max_steps - saved.global_step, 0)
        self._first_epoch = self._dataset.epoch - math.floor(saved.epoch or 0)
        if is_whole and by_epochs:
            last, part = divmod(self._first_epoch + args.num_train_epochs, 1)
            start, end = run.first_step_of(int(last)), run.first_step_of(int(last) + 1)
            self._stop = stop = start + math.ceil(part * (end - start))
            left = epochs.updates_before(stop)
        elif self._dataset._run.runs_out:
            self._stop = run.end_step
            left = min(left, epochs.updates_before(run.end_step))
        # The loop over epochs begins at this quotient, and must not end before the updates do.
        loops = saved.global_step // per_epoch + left
        return loops, per_epoch, *others, saved.global_step + left

    def finish(self) -> None:
        """However training has ended."""
        if self._state is not None:
            del self._state.save_to_json
            self._keep()
            self._state = None
        self._dataset._end_training()

    def _keep(self) -> None:
        self._count_whole_epochs()
        self._state.stateful_callbacks[_STATE_KEY] = self._dataset.state_dict()

    def _save(self, save_to_json: Callable[[str], None], json_path: str) -> None:
        self._keep()
        save_to_json(json_path)
        del self._state.stateful_callbacks[_STATE_KEY]  # It would soon be out of date.

    def _count_whole_epochs(self) -> None:
        if self._dataset._has_whole_epochs and (trained := self._dataset._trained):
            run = self._dataset._run
            step = run.omissions.unskipped(trained.step)
            steps = run.epoch_around(step)
            whole = run.epoch_of(steps.start) - self._first_epoch
            start, now, end = map(run.size_until, (steps.start, step, steps.stop))
            self._state.epoch = whole + (now - start) / (end - start)

    # The Trainer's hooks

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._on_begin()
        adopt_template(self._dataset, kwargs["processing_class"], kwargs["model"], args)
        self._dataset._commit()
        # Made only for a save: with many exclusions the dataset's state has megabytes.
        state.stateful_callbacks.pop(_STATE_KEY, None)
        self._state, state.save_to_json = state, _Saving(self._save, state.save_to_json)
        state.num_train_epochs = self._num_train_epochs or state.num_train_epochs

        epochs, self._together = kwargs["train_dataloader"], args.gradient_accumulation_steps
        self._updates_per_epoch = len(epochs) // self._together
        epochs.done_already = state.global_step % self._updates_per_epoch * self._together

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        args.gradient_accumulation_steps = self._together  # A short update changes it.
        if args.deepspeed:  # It has made the update already, as part of the backward pass.
            self._dataset._commit()

    def on_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._dataset._commit()
        self.rows, self.updates = kwargs["train_dataloader"].real_rows, self.updates + 1
        if self._dataset.step >= self._stop:  # After a skip, earlier than planned.
            state.max_steps = state.global_step + 1

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Told not to skip, the Trainer would count a resumed epoch from its beginning.
        state.epoch = state.global_step / self._updates_per_epoch
        self._count_whole_epochs()

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._dataset.step >= self._stop and not control.should_training_stop:  # By a skip.
            control.should_training_stop = True
            control.should_save = args.save_strategy == "steps"

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        by_epochs = args.max_steps < 0
        left = (
            args.num_train_epochs - state.epoch if by_epochs else args.max_steps - state.global_step
        )
        if left > 0 and has_run_out(self._dataset):
            warn_of_running_out(self._dataset)


def _read_saved(args: Any, checkpoint: Any) -> Any:
    """The state that the Trainer will start from. It reads it only after it has planned."""
    if checkpoint is True:
        checkpoint = transformers.trainer_utils.get_last_checkpoint(args.output_dir)
    if checkpoint and (file := Path(checkpoint, "trainer_state.json")).is_file():
        return transformers.TrainerState.load_from_json(file)
    return transformers.TrainerState()
