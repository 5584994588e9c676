"""Fine-tuning under the trainers of TRL."""

import weakref
from typing import Any

from tokenlane.errors import ConfigError
from tokenlane.torch._base import BaseDataset
from tokenlane.torch._compat.trl import PairTrainer, TakesDatasets, trl
from tokenlane.torch._pairs import Pairs, preference_dataset
from tokenlane.torch.dataset import Dataset
from tokenlane.torch.tables import TableDataset
from tokenlane.torch.transformers import Trainer

__all__ = ["DPOTrainer", "SFTTrainer", "preference_dataset"]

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

    def _ignores_users_collator(self) -> bool:
        return self.data_collator is not self._own_collator


class DPOTrainer(Trainer, TakesDatasets, PairTrainer):
    """TRL's, for a `TableDataset` such as `preference_dataset` makes. See `Trainer` too.

    The pairs go through TRL's collator, which pads them to a batch's longest and cuts them to
    `max_length`. If it would cut any, a warning counts them before the first batch.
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

    def _pairs_in_use(self, training: bool) -> Pairs | None:
        dataset = self.train_dataset if training else getattr(self._evaluation, "dataset", None)
        return self._pairs[dataset] if isinstance(dataset, BaseDataset) else None

    def _ignores_users_collator(self) -> bool:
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
