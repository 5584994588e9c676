"""Gets tokenlane's datasets past the constructors of TRL's trainers, and pairs past its metrics."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tokenlane._base_loader import BaseLoader
from tokenlane._support.extras import require
from tokenlane.errors import ConfigError
from tokenlane.torch._base import BaseDataset
from tokenlane.torch._compat.transformers import replaced
from tokenlane.torch._items import Item
from tokenlane.torch._pairs import Pairs

trl: Any = require("trl", extra="trl", conda=None)
datasets = require("datasets", extra="trl", conda=None)


class TakesDatasets:
    """Goes before a trainer of TRL among the bases, and keeps it from preparing our datasets."""

    _own_collator: Any = None  # The one that TRL made, if the user gave none.
    data_collator: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        construct = super().__init__
        call = inspect.signature(construct).bind(*args, **kwargs)
        given, train = call.arguments, call.arguments.get("train_dataset")
        if isinstance(train, BaseLoader) and not isinstance(train, BaseDataset):
            raise ConfigError("a trainer takes a dataset of tokenlane.torch, and not a loader.")
        if isinstance(train, BaseDataset):
            self._check_before_loading(train, given)
            # TRL wants a dataset of Hugging Face, and reads its first row.
            given["train_dataset"] = self._stand_in = datasets.Dataset.from_dict({"unread": [0]})
        construct(*call.args, **call.kwargs)
        if isinstance(train, BaseDataset):
            self.train_dataset = train
        if given.get("data_collator") is None:
            self._own_collator = self.data_collator

    def _check_before_loading(self, dataset: BaseDataset[Any], given: dict[str, Any]) -> None:
        """Refuse what does not suit the training data, given the constructor's arguments."""
        raise NotImplementedError

    def _is_prepared(self, dataset: Any) -> bool:
        return isinstance(dataset, BaseDataset) or dataset is vars(self).get("_stand_in")

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_prepared(dataset):
            return dataset
        return super()._prepare_dataset(dataset, *args, **kwargs)  # type: ignore[misc]

    def _reject_skip_prepare_without_labels(self, named: dict[str, Any], collator: Any) -> None:
        others = {name: it for name, it in named.items() if not self._is_prepared(it)}
        super()._reject_skip_prepare_without_labels(others, collator)  # type: ignore[misc]


class PairTrainer(trl.DPOTrainer):  # type: ignore[misc]
    """Goes after `FillerFreeTrainer` among the bases, so it gets batches without their filler."""

    def _pairs_in_use(self, training: bool) -> Pairs | None:
        """Those of the dataset now being read, or None if it is not tokenlane's."""
        raise NotImplementedError

    def get_batch_samples(self, epoch_iterator: Iterator[Any], *args: Any, **kwargs: Any) -> Any:
        if pairs := self._pairs_in_use(training=True):
            epoch_iterator = (self._collate(item, pairs) for item in epoch_iterator)
        return super().get_batch_samples(epoch_iterator, *args, **kwargs)

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if pairs := self._pairs_in_use(training=False):
            self._collate(inputs, pairs)
        return super().prediction_step(model, inputs, *args, **kwargs)

    def _collate(self, item: Item, pairs: Pairs) -> Item:
        """In place, since the Trainer looks at an item again after its step."""
        batch = self.data_collator(pairs.examples_in(item))
        batch[pairs.row_mask] = item[pairs.row_mask]
        item.clear()
        item.update(batch)
        return item

    def compute_loss(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        pairs = self._pairs_in_use(self.model.training)
        if pairs is None:
            return super().compute_loss(model, inputs, *args, **kwargs)
        inputs = dict(inputs)
        gather = _gather_of_real_rows(self.accelerator.gather, inputs.pop(pairs.row_mask))
        with replaced(self.accelerator, gather=gather):
            return super().compute_loss(model, inputs, *args, **kwargs)


def _gather_of_real_rows(gather: Callable[[Any], Any], row_mask: torch.Tensor) -> Any:
    """For TRL's metrics, which take all ranks to have as many pairs, and none to be filler."""
    counts = gather(row_mask.sum()[None])
    most = int(counts.max())
    if counts.min() == most:
        return gather
    real = torch.arange(most, device=counts.device) < counts[:, None]

    def gather_real(values: torch.Tensor) -> Any:
        if not values.ndim:  # A sum over the batch.
            return gather(values)[counts > 0]
        padded = torch.cat([values.detach(), values.new_zeros(most)])[:most]
        return gather(padded)[real.flatten()]

    return gather_real
