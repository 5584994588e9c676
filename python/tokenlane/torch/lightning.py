"""Training under Lightning."""

import functools
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tokenlane._config.checks import check_optional_int
from tokenlane._support.extras import require
from tokenlane.errors import ConfigError
from tokenlane.torch._base import BaseDataset, check_for_evaluation
from tokenlane.torch._epochs import EvenEpochs, WholeEpochs
from tokenlane.torch._steps import batches_in, last_epoch

__all__ = ["DataModule"]

if TYPE_CHECKING:
    from lightning.pytorch import LightningDataModule
elif "pytorch_lightning" in sys.modules and "lightning.pytorch" not in sys.modules:
    from pytorch_lightning import LightningDataModule  # The two packages' classes do not mix.
else:
    LightningDataModule = require(
        "lightning.pytorch", extra="lightning", conda="lightning"
    ).LightningDataModule

Datasets = BaseDataset | Sequence[BaseDataset]


class DataModule(LightningDataModule):  # type: ignore[misc]
    """Gives datasets to `Trainer.fit(model, datamodule=...)`, and resumes from any checkpoint.

    Args:
        val: With `test`, datasets for evaluation, usually with `repeat=False`.
        steps_per_epoch: The batches in each of Lightning's epochs, which cut the one stream
            without changing it. By default those of the data's first epoch, or with
            `whole_epochs=True` of each.
    """

    def __init__(
        self,
        train: BaseDataset,
        val: Datasets | None = None,
        test: Datasets | None = None,
        *,
        steps_per_epoch: int | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(train, BaseDataset):
            raise ConfigError(f"train is {train!r}; give a tokenlane.torch.Dataset itself.")
        for datasets in (val, test):
            for dataset in datasets if isinstance(datasets, Sequence) else [datasets]:
                check_for_evaluation(dataset, train)
        self._train = train
        self._steps_per_epoch = check_optional_int("steps_per_epoch", steps_per_epoch, 1)
        # Lightning runs a stage if its method is there.
        if val is not None:
            self.val_dataloader = functools.partial(_itself, val)
        if test is not None:
            self.test_dataloader = functools.partial(_itself, test)

    def train_dataloader(self) -> EvenEpochs:
        if self._train._whole_epochs and self._steps_per_epoch is None:
            loader = self._train._tracker.loader
            steps = last_epoch(loader)  # Lightning holds its restored count against this length.
            return WholeEpochs(self._train, batches_in(loader, steps.start, steps.stop))
        epochs = EvenEpochs(self._train, self._steps_per_epoch)
        if self._steps_per_epoch is None and self.trainer and (self.trainer.max_epochs or 0) > 0:
            epochs.warn_of_rounding()
        return epochs

    def state_dict(self) -> dict[str, Any]:
        return self._train.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._train.load_state_dict(state_dict)


def _itself(datasets: Datasets) -> Datasets:
    return datasets
