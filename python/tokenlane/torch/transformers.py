"""Training under the Trainer of transformers."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from tokenlane._support.extras import require
from tokenlane._support.warn import warn
from tokenlane.errors import CheckpointError, ConfigError
from tokenlane.torch._base import BaseDataset, check_for_evaluation
from tokenlane.torch._compat.transformers import FillerFreeTrainer, replaced
from tokenlane.torch._epochs import EvenEpochs
from tokenlane.torch._isolation import warn_if_documents_meet
from tokenlane.torch.dataset import Dataset

__all__ = ["Trainer"]

if TYPE_CHECKING:
    import transformers
else:
    transformers = require("transformers", extra="transformers", conda="transformers accelerate")

_STATE_KEY = "tokenlane"  # Among the callbacks' states in trainer_state.json.


class Trainer(FillerFreeTrainer):
    """A Trainer that takes a `Dataset`'s batches as they are, and resumes with no replay.

    The dataset's batch size counts, not that of the arguments, and no collator runs. Datasets of
    other kinds are handled as usual. To extend another Trainer, list this class first among the
    bases.
    """

    _keeper: "_KeepPosition | None" = None
    _tried_model = False

    def train(self, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(self.train_dataset, BaseDataset):
            return super().train(*args, **kwargs)
        keeper = _KeepPosition(self.train_dataset, on_begin=self._try_model)
        # First, so that it has seen each event before another callback saves.
        self.callback_handler.callbacks.insert(0, keeper)
        try:
            with replaced(self.args, ignore_data_skip=True), replaced(self, _keeper=keeper):
                return super().train(*args, **kwargs)
        finally:
            self.remove_callback(keeper)
            self.train_dataset._tracker.end_training()

    def _try_model(self) -> None:
        """Once it is on its device and sharded. DDP's wrapper is left out, as in evaluation."""
        if not self._tried_model:
            self._tried_model = True
            model = self.model_wrapped if self.is_deepspeed_enabled else self.model
            warn_if_documents_meet(self.train_dataset, model)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if self._keeper is not None and (seconds := logs.get("train_runtime")):
            # The Trainer's own rates come from its arguments, not from what this run trained on.
            rows = torch.tensor(self._keeper.rows, device=self.args.device)
            peers = self.accelerator.num_processes // self.train_dataset.world_size
            samples = self.accelerator.reduce(rows, "sum").item() / peers
            logs["train_samples_per_second"] = round(samples / seconds, 3)
            logs["train_steps_per_second"] = round(self._keeper.updates / seconds, 3)
        super().log(logs, *args, **kwargs)

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, BaseDataset):
            return super().get_train_dataloader()
        dataset = self._checked(self.train_dataset)
        return EvenEpochs(dataset, together=self.args.gradient_accumulation_steps)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset: Any = self.eval_dataset
        if eval_dataset is not None:
            dataset = dataset[eval_dataset] if isinstance(eval_dataset, str) else eval_dataset
        if isinstance(dataset, BaseDataset):
            check_for_evaluation(dataset, self.train_dataset)
            return self._checked(dataset)
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, BaseDataset):
            check_for_evaluation(test_dataset, self.train_dataset)
            return self._checked(test_dataset)
        return super().get_test_dataloader(test_dataset)

    def _checked(self, dataset: BaseDataset) -> BaseDataset:
        args = self.args
        if self.get_sp_size() > 1:
            raise ConfigError(
                f"the Trainer has sp_size={self.get_sp_size()}. DeepSpeed's Ulysses exchanges its "
                "ranks' batches and trains on them later, so a checkpoint would count batches that "
                "were not trained on. Train without it, or in your own loop."
            )
        dataset._check_parallelism()
        per_rank = self._train_batch_size * args.gradient_accumulation_steps
        ranks = self.get_total_train_batch_size(args) // per_rank
        if dataset.world_size != ranks:
            raise ConfigError(
                f"the dataset has world_size={dataset.world_size} and the Trainer {ranks} "
                "data-parallel ranks. Give the dataset their mesh as group=, or their rank= and "
                "world_size=."
            )
        if isinstance(dataset, Dataset) and dataset._formatter.format == "shifted":
            raise ConfigError(
                'the dataset has format="shifted", and the model would shift its labels again. '
                'Give it format="transformers".'
            )
        if self._ignores_users_collator():
            warn(
                "the Trainer's data_collator is not used, since the dataset's items are whole "
                'batches. For labels, give the dataset format="transformers" or a transform.'
            )
        return dataset

    def _ignores_users_collator(self) -> bool:
        by_default = isinstance(self.data_collator, transformers.DataCollatorWithPadding)
        return not by_default and self.data_collator is not transformers.default_data_collator


class _KeepPosition(transformers.TrainerCallback):  # type: ignore[misc]
    """Has the Trainer's state hold the dataset's as of the last update, so every save has it."""

    def __init__(self, dataset: BaseDataset, on_begin: Callable[[], None]) -> None:
        self._dataset = dataset
        self._on_begin = on_begin
        self._updates_per_epoch = 1
        self.rows = self.updates = 0  # Of this rank, in this call of train().

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._dataset._tracker.end_training()  # The Trainer tries again when memory runs out.
        if _STATE_KEY in state.stateful_callbacks:
            self._dataset.load_state_dict(state.stateful_callbacks[_STATE_KEY])
        elif state.global_step and not self._dataset._tracker.moved:
            batches = state.global_step * args.gradient_accumulation_steps
            raise CheckpointError(
                "the checkpoint's trainer_state.json has no state of a tokenlane dataset. Before "
                "train(), say where to go on: dataset.seek(0) for data that is new to the model, "
                f"or dataset.seek({batches}) to leave out as many batches as it has had."
            )
        self._on_begin()
        self._dataset._tracker.begin_training()
        self._keep(state)

        epochs, together = kwargs["train_dataloader"], args.gradient_accumulation_steps
        self._updates_per_epoch = len(epochs) // together
        epochs.done_already = state.global_step % self._updates_per_epoch * together

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if args.deepspeed:  # It has made the update already, as part of the backward pass.
            self._keep(state)

    def on_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._keep(state)
        self.rows, self.updates = kwargs["train_dataloader"].real_rows, self.updates + 1

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Told not to skip, the Trainer would count a resumed epoch from its beginning.
        state.epoch = state.global_step / self._updates_per_epoch

    def _keep(self, state: Any) -> None:
        self._dataset._tracker.mark_trained()
        state.stateful_callbacks[_STATE_KEY] = self._dataset.state_dict()
