"""Training under Lightning."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from tokenlane._config.checks import check_optional_int
from tokenlane._config.ranks import Ranks
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError
from tokenlane.torch._base import BaseDataset, single_pass
from tokenlane.torch._compat.lightning import forget_data, join_training, lightning, settle_run
from tokenlane.torch._epochs import TrainerEpochs, last_epoch

__all__ = ["DataModule"]

Datasets = BaseDataset[Any] | Sequence[BaseDataset[Any]]


class DataModule(lightning.LightningDataModule):  # type: ignore[misc]
    """Gives datasets to `Trainer.fit(model, datamodule=...)`, and resumes from any checkpoint.

    Args:
        val: With `test`, datasets for evaluation. Each evaluation is one whole pass over them.
        steps_per_epoch: The batches in each of Lightning's epochs, which cut the one stream
            without changing it. By default the epochs are the data's own, and `max_epochs` makes
            them whole.
    """

    def __init__(
        self,
        train: BaseDataset[Any],
        val: Datasets | None = None,
        test: Datasets | None = None,
        *,
        steps_per_epoch: int | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(train, BaseDataset):
            raise ConfigError(f"train is {quoted(train)}; give a tokenlane.torch.Dataset itself.")
        self._train = train
        self._steps_per_epoch = check_optional_int("steps_per_epoch", steps_per_epoch, 1)
        # Lightning runs a stage if its method is there.
        if val is not None:
            self.val_dataloader = functools.partial(self._on_its_ranks, _single_passes(val))
        if test is not None:
            self.test_dataloader = functools.partial(self._on_its_ranks, _single_passes(test))

    def _on_its_ranks(self, datasets: Any) -> Any:
        """The strategy's data-parallel ones, as it gives them to samplers."""
        if self.trainer and (sampler := self.trainer.distributed_sampler_kwargs):
            for dataset in _listed(datasets):
                if isinstance(dataset, BaseDataset):
                    dataset._take_ranks(Ranks(sampler["rank"], sampler["num_replicas"]))
        return datasets

    def train_dataloader(self) -> TrainerEpochs:
        dataset = self._on_its_ranks(self._train)
        if self.trainer:
            # A resume may yet come, and be accepted. If none does, the first batch raises this.
            with contextlib.suppress(ConfigError):
                settle_run(self.trainer, dataset, self._steps_per_epoch)
        epochs = _Epochs(dataset, self._steps_per_epoch)
        epochs.module = self
        return epochs

    def state_dict(self) -> dict[str, Any]:
        return self._train.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._on_its_ranks(self._train).load_state_dict(state_dict)
        if self.trainer and self._train._trained is None:
            forget_data(self.trainer)


class _Epochs(TrainerEpochs):
    """Lightning also saves its state, and so restores a run that began without the DataModule."""

    module: DataModule

    def measure(self) -> None:
        super().measure()
        if self.is_whole:  # Lightning holds its restored count against this length.
            self._length = self._dataset._run.omissions.count_batches(last_epoch(self._dataset))

    def _begin(self) -> None:
        trainer = self.module.trainer
        if trainer is not None and trainer.training:
            settle_run(trainer, self._dataset, self._steps)
            join_training(trainer, self._dataset, self)
            super()._begin()
        else:
            self._dataset._check_reader()

    def state_dict(self) -> dict[str, Any]:
        return self._dataset.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._dataset.load_state_dict(state_dict)


def _single_passes(datasets: Any) -> Any:
    if isinstance(datasets, Mapping):
        return {name: single_pass(it) for name, it in datasets.items()}
    return (
        list(map(single_pass, datasets))
        if isinstance(datasets, Sequence)
        else single_pass(datasets)
    )


def _listed(datasets: Any) -> Sequence[object]:
    if isinstance(datasets, Mapping):
        return list(datasets.values())
    return datasets if isinstance(datasets, Sequence) else [datasets]
