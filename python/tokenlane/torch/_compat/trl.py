"""TRL's SFTTrainer, and how our datasets get past the constructor of any of its trainers."""

import inspect
from typing import Any

from tokenlane._base_loader import BaseLoader
from tokenlane._support.extras import require
from tokenlane.errors import ConfigError
from tokenlane.torch._base import BaseDataset
from tokenlane.torch._compat.transformers import Trainer
from tokenlane.torch.dataset import Dataset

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
            self._stand_in = datasets.Dataset.from_list([self._first_row(train)])
            given["train_dataset"] = self._stand_in
        construct(*call.args, **call.kwargs)
        if isinstance(train, BaseDataset):
            self.train_dataset = train
        if given.get("data_collator") is None:
            self._own_collator = self.data_collator

    def _check_before_loading(self, dataset: BaseDataset[Any], given: dict[str, Any]) -> None:
        """Refuse what does not suit the training data, given the constructor's arguments."""
        raise NotImplementedError

    def _first_row(self, dataset: BaseDataset[Any]) -> dict[str, Any]:
        """That of the stand-in."""
        return {"unread": 0}

    def _is_prepared(self, dataset: Any) -> bool:
        return isinstance(dataset, BaseDataset) or dataset is vars(self).get("_stand_in")

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_prepared(dataset):
            return dataset
        return super()._prepare_dataset(dataset, *args, **kwargs)  # type: ignore[misc]

    def _reject_skip_prepare_without_labels(self, named: dict[str, Any], collator: Any) -> None:
        others = {name: it for name, it in named.items() if not self._is_prepared(it)}
        super()._reject_skip_prepare_without_labels(others, collator)  # type: ignore[misc]


class SFTTrainer(Trainer, TakesDatasets, trl.SFTTrainer):  # type: ignore[misc]
    """TRL's, for a `Dataset` with `format="transformers"`. See `Trainer` for what they share.

    The dataset packs, cuts and labels, so TRL's settings for those are refused.
    """

    def _check_before_loading(self, dataset: BaseDataset[Any], given: dict[str, Any]) -> None:
        if given.get("formatting_func") is not None:
            raise unusable("formatting_func", _TOKENIZED)
        _check_format(dataset)
        if isinstance(args := given.get("args"), trl.SFTConfig):
            _refuse_preparation(args, dataset._run.spec.seq_len)

    def _checked(self, dataset: BaseDataset[Any]) -> BaseDataset[Any]:
        _check_format(dataset)
        return super()._checked(dataset)

    def _misses_collator(self) -> bool:
        return self.data_collator is not self._own_collator and super()._misses_collator()


def _check_format(dataset: BaseDataset[Any]) -> None:
    if not isinstance(dataset, Dataset) or dataset._spec.format != "transformers":
        raise ConfigError('SFTTrainer needs a tokenlane.torch.Dataset with format="transformers".')


def _refuse_preparation(args: Any, seq_len: int) -> None:
    for name, instead in _PREPARING.items():
        if (value := getattr(args, name)) != getattr(trl.SFTConfig, name):
            raise unusable(f"{name}={value!r}", instead)
    if args.max_length not in (None, trl.SFTConfig.max_length) and args.max_length < seq_len:
        raise unusable(f"max_length={args.max_length}", f"the dataset's seq_len={seq_len} counts")
    if isinstance(multiple := args.pad_to_multiple_of, int) and seq_len % multiple:
        raise unusable(f"pad_to_multiple_of={multiple}", f"the dataset's seq_len={seq_len} counts")


def unusable(setting: str, instead: str) -> ConfigError:
    return ConfigError(
        f"TRL's {setting} cannot apply to a tokenlane dataset. Leave it out; {instead}."
    )
