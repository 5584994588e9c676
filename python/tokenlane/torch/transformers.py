"""Training under the Trainer of transformers."""

import functools
from pathlib import Path
from typing import Any

import torch

from tokenlane._spec.dataset import SHIFTING
from tokenlane._support.warn import warn
from tokenlane.errors import ConfigError
from tokenlane.torch._base import BaseDataset, check_for_evaluation
from tokenlane.torch._compat.transformers import (
    UnevenUpdatesTrainer,
    allow_resume_on_cpu_ranks,
    replaced,
    transformers,
)
from tokenlane.torch._epochs import TrainerEpochs
from tokenlane.torch._isolation import warn_if_documents_meet
from tokenlane.torch._keeper import KeepPosition
from tokenlane.torch.dataset import Dataset

__all__ = ["Trainer"]


class Trainer(UnevenUpdatesTrainer):
    """A Trainer that takes a `Dataset`'s batches as they are, and resumes with no replay.

    The dataset's batch size counts, not that of the arguments, and no collator runs. Datasets of
    other kinds are handled as usual. To extend another Trainer, list this class first among the
    bases.
    """

    _keeper: KeepPosition | None = None
    _tried_model = False

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(self.train_dataset, BaseDataset):
            return super().train(resume_from_checkpoint, *args, **kwargs)
        read_saved = functools.partial(_read_saved, self.args, resume_from_checkpoint)
        on_begin = functools.partial(self._try_model, self.train_dataset)
        keeper = KeepPosition(self.train_dataset, read_saved, on_begin=on_begin)
        if resume_from_checkpoint and self.args.device.type == "cpu":
            allow_resume_on_cpu_ranks()
        # First, so that it has seen each event before another callback saves.
        self.callback_handler.callbacks.insert(0, keeper)
        together = self.args.gradient_accumulation_steps  # Training may end in a short update.
        try:
            with (
                replaced(self.args, ignore_data_skip=True, gradient_accumulation_steps=together),
                replaced(self, _keeper=keeper),
            ):
                return super().train(resume_from_checkpoint, *args, **kwargs)
        finally:
            self.remove_callback(keeper)
            keeper.finish()

    def set_initial_training_values(self, args: Any, dataloader: Any, *more: Any) -> Any:
        usual = super().set_initial_training_values(args, dataloader, *more)
        if self._keeper is None or not isinstance(dataloader, TrainerEpochs):
            return usual
        return self._keeper.plan(args, dataloader, usual)

    def prediction_step(self, *args: Any, **kwargs: Any) -> Any:
        if self._evaluation is not None:
            self._try_model(self._evaluation.dataset)
        return super().prediction_step(*args, **kwargs)

    def _try_model(self, dataset: BaseDataset[Any]) -> None:
        """Once it is on its device and sharded. DDP's wrapper is left out, as in evaluation."""
        if not self._tried_model:
            self._tried_model = True
            model = self.model_wrapped if self.is_deepspeed_enabled else self.model
            warn_if_documents_meet(dataset, model)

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
        is_whole, together = dataset._spec.whole_epochs, self.args.gradient_accumulation_steps
        return TrainerEpochs(dataset, None, is_whole=is_whole, together=together)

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

    def _checked(self, dataset: BaseDataset[Any]) -> BaseDataset[Any]:
        args = self.args
        if self.get_sp_size() > 1:
            raise ConfigError(
                f"the Trainer has sp_size={self.get_sp_size()}. DeepSpeed's Ulysses exchanges its "
                "ranks' batches and trains on them later, so a checkpoint would count batches that "
                "were not trained on. Train without it, or in your own loop."
            )
        dataset._check_ranks()
        dataset._refuse_micro_batches("the Trainer", "gradient_accumulation_steps")
        per_rank = self._train_batch_size * args.gradient_accumulation_steps
        ranks = self.get_total_train_batch_size(args) // per_rank
        if dataset.world_size != ranks:
            raise ConfigError(
                f"the dataset has world_size={dataset.world_size} and the Trainer {ranks} "
                "data-parallel ranks. Give the dataset their mesh as group=, or their rank= and "
                "world_size=."
            )
        if isinstance(dataset, Dataset) and dataset._spec.format in SHIFTING:
            raise ConfigError(
                f'the dataset has format="{dataset._spec.format}", and the model would shift '
                'its labels again. Give it format="transformers".'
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


def _read_saved(args: Any, checkpoint: Any) -> Any:
    """The state that the Trainer will start from. It reads it only after it has planned."""
    if checkpoint is True:
        checkpoint = transformers.trainer_utils.get_last_checkpoint(args.output_dir)
    if checkpoint and (file := Path(checkpoint, "trainer_state.json")).is_file():
        return transformers.TrainerState.load_from_json(file)
    return transformers.TrainerState()
