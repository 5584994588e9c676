"""Gets the Trainer of transformers through updates that are short, or have batches of padding."""

from collections.abc import Iterator
from typing import Any

import torch

from tokenlane._config.targets import IGNORED_LABEL
from tokenlane.torch._compat.transformers import FillerFreeTrainer
from tokenlane.torch._epochs import TrainerEpochs
from tokenlane.torch.dataset import Dataset


class UnevenUpdatesTrainer(FillerFreeTrainer):
    control: Any
    _weight: torch.Tensor | None = None  # Of this update's batches, if their losses are means.

    def get_batch_samples(self, epoch_iterator: Iterator[Any], *args: Any, **kwargs: Any) -> Any:
        batches, count = super().get_batch_samples(epoch_iterator, *args, **kwargs)
        epochs, self._weight = self.callback_handler.train_dataloader, None
        if not isinstance(epochs, TrainerEpochs) or not batches:
            return batches, count
        if isinstance(self.train_dataset, Dataset) and "labels" in batches[0]:
            if count is None:  # The mean of the batches' means leaves out those that have none.
                found = torch.stack([_has_targets(it) for it in batches]).to(self.args.device)
                share = self.accelerator.reduce(found.float().mean(), "mean")
                self._weight = 1 / torch.where(share > 0, share, 1)
            else:
                count = count.clamp(min=1)
        if len(batches) < self.args.gradient_accumulation_steps:
            self._shorten_update(len(batches), epochs.batches)
        return batches, count

    def _shorten_update(self, batches: int, in_epoch: int) -> None:
        """The loop begins and ends an update where its count of batches is a multiple of this."""
        if in_epoch > batches:
            self.control = self.callback_handler.on_step_begin(self.args, self.state, self.control)
        self.args.gradient_accumulation_steps = in_epoch  # `KeepPosition` puts it back.

    def compute_loss(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if self._weight is None or not self.is_in_train or not self.model.training:
            return super().compute_loss(model, inputs, *args, **kwargs)
        has_targets = _has_targets(inputs)  # The mean of none is NaN, even times 0.
        inputs["labels"] = torch.where(has_targets, inputs["labels"], 0)
        return super().compute_loss(model, inputs, *args, **kwargs) * (has_targets * self._weight)


def _has_targets(batch: Any) -> torch.Tensor:
    found: torch.Tensor = (batch["labels"] != IGNORED_LABEL).any()
    return found
