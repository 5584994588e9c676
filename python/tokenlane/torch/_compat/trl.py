"""TRL's trainers: our datasets get past their constructors, and pairs past their metrics."""

import inspect
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tokenlane._base_loader import BaseLoader
from tokenlane._support.extras import require
from tokenlane.errors import ConfigError
from tokenlane.torch._base import BaseDataset, refuse_in_new_run
from tokenlane.torch._compat.transformers import Trainer, replaced
from tokenlane.torch._items import Item
from tokenlane.torch._pairs import Pairs
from tokenlane.torch.dataset import Dataset
from tokenlane.torch.tables import TableDataset

trl: Any = require("trl", extra="trl", conda=None)
datasets = require("datasets", extra="trl", conda=None)

_PACKS = 'the dataset packs: give it packing="best_fit"'
_TARGETS = "the dataset's labels say which tokens are targets"
_TOKENIZED = "the dataset is tokenized already"
# The settings with which TRL prepares its own data, and what takes their place.
_PREPARING = {
    "packing": _PACKS,
    "eval_packing": _PACKS,
    "padding_free": "give the dataset flatten=True",
    "shuffle_dataset": "the dataset shuffles",
    "truncation_mode": "the dataset's truncate=True keeps each document's start",
    "assistant_only_loss": _TARGETS,
    "completion_only_loss": _TARGETS,
    "dataset_text_field": _TOKENIZED,
}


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
    """Goes after `Trainer` among the bases, so it gets batches without their filler."""

    def _pairs_in_use(self, training: bool) -> Pairs | None:
        """Those of the dataset now being read, or None if it is not tokenlane's."""
        dataset = self.train_dataset if training else getattr(self._evaluation, "dataset", None)
        return self._pairs[dataset] if isinstance(dataset, BaseDataset) else None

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


class SFTTrainer(Trainer, TakesDatasets, trl.SFTTrainer):  # type: ignore[misc]
    """TRL's, for a `Dataset` with `format="transformers"`. See `Trainer` for what they share.

    The dataset packs, cuts and labels, so TRL's settings for those are refused.
    """

    def _check_before_loading(self, dataset: BaseDataset[Any], given: dict[str, Any]) -> None:
        if given.get("formatting_func") is not None:
            raise _unusable("formatting_func", _TOKENIZED)
        _check_format(dataset)
        if isinstance(args := given.get("args"), trl.SFTConfig):
            _refuse_preparation(args, dataset._run.spec.seq_len)

    def _checked(self, dataset: BaseDataset[Any]) -> BaseDataset[Any]:
        _check_format(dataset)
        return super()._checked(dataset)

    def _misses_collator(self) -> bool:
        return self.data_collator is not self._own_collator and super()._misses_collator()


class DPOTrainer(Trainer, TakesDatasets, PairTrainer):
    """TRL's, for a `TableDataset` such as `preference_dataset` makes. See `Trainer` too.

    The pairs go through TRL's collator, which pads them to a batch's longest and cuts them to
    `max_length`. If its default would cut any, they are refused before the first batch.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._pairs: weakref.WeakKeyDictionary[object, Pairs] = weakref.WeakKeyDictionary()
        super().__init__(*args, **kwargs)

    def _check_before_loading(self, dataset: BaseDataset[Any], given: dict[str, Any]) -> None:
        self._learn_pairs(dataset, given.get("args") or trl.DPOConfig)  # Its class has defaults.

    def _precompute_ref_logps(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dataset, BaseDataset):
            self._learn_pairs(dataset, self.args)  # Which refuses it.
        return super()._precompute_ref_logps(dataset, *args, **kwargs)

    def _checked(self, dataset: BaseDataset[Any]) -> BaseDataset[Any]:
        self._learn_pairs(dataset, self.args)
        return super()._checked(dataset)

    def _learn_pairs(self, dataset: BaseDataset[Any], args: Any) -> None:
        if not isinstance(dataset, TableDataset):
            raise ConfigError(
                "DPOTrainer needs a table of pairs, not packed tokens. Make it with "
                "tokenlane.torch.trl.preference_dataset()."
            )
        if args.precompute_ref_log_probs:
            raise _unusable(
                "precompute_ref_log_probs=True", "the reference model runs in each step"
            )
        if dataset not in self._pairs:
            pairs = Pairs(dataset)
            pairs.check_max_length(args.max_length, args.truncation_mode == "keep_start")
            self._pairs[dataset] = pairs

    def _check_against_model(self, dataset: BaseDataset[Any]) -> None:
        usual = trl.DPOConfig.max_length
        if self.args.max_length == usual and (cut := self._pairs[dataset].cut_by(usual)):
            refuse_in_new_run(self.train_dataset, f"{cut} Any other number cuts them to that.")

    def _misses_collator(self) -> bool:
        return False


def _check_format(dataset: BaseDataset[Any]) -> None:
    if not isinstance(dataset, Dataset) or dataset._spec.format != "transformers":
        raise ConfigError('SFTTrainer needs a tokenlane.torch.Dataset with format="transformers".')


def _refuse_preparation(args: Any, seq_len: int) -> None:
    for name, instead in _PREPARING.items():
        if (value := getattr(args, name)) != getattr(trl.SFTConfig, name):
            raise _unusable(f"{name}={value!r}", instead)
    if args.max_length not in (None, trl.SFTConfig.max_length) and args.max_length < seq_len:
        raise _unusable(f"max_length={args.max_length}", f"the dataset's seq_len={seq_len} counts")
    if isinstance(multiple := args.pad_to_multiple_of, int) and seq_len % multiple:
        raise _unusable(f"pad_to_multiple_of={multiple}", f"the dataset's seq_len={seq_len} counts")


def _unusable(setting: str, instead: str) -> ConfigError:
    return ConfigError(
        f"TRL's {setting} cannot apply to a tokenlane dataset. Leave it out; {instead}."
    )
