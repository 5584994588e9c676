"""TRL's trainers of preference pairs: ours get past their collators and their metrics."""

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tokenlane.errors import ConfigError
from tokenlane.torch._base import BaseDataset, refuse_in_new_run
from tokenlane.torch._compat.transformers import Trainer, replaced
from tokenlane.torch._compat.trl import TakesDatasets, trl, unusable
from tokenlane.torch._examples import Pairs
from tokenlane.torch._items import Item
from tokenlane.torch.tables import TableDataset

Mixin: Any = object  # It uses what the trainer has.


class CollatesPairs(Mixin):  # type: ignore[misc]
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
        examples = pairs.examples_in(item)
        if item.real_rows and (fault := pairs.repeated_in(examples)):
            refuse_in_new_run(self.train_dataset, fault)
        batch = self.data_collator(list(map(self._as_prepared, examples)))
        batch[pairs.row_mask] = item[pairs.row_mask]
        item.clear()
        item.update(batch)
        return item

    def _as_prepared(self, pair: dict[str, Any]) -> dict[str, Any]:
        """As TRL's own preparation would leave it."""
        return pair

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
    if counts.min() == counts.max():
        return gather

    def gather_real(values: torch.Tensor) -> Any:
        if not values.ndim:  # A sum or a mean over the batch.
            return gather(values)[counts > 0]
        sizes = gather(row_mask.any()[None] * len(values))
        most = int(sizes.max())
        padded = torch.cat([values.detach(), values.new_zeros(most, *values.shape[1:])])[:most]
        return gather(padded)[(torch.arange(most, device=sizes.device) < sizes[:, None]).flatten()]

    return gather_real


class ChecksPairs(Mixin):  # type: ignore[misc]
    """Goes before `Trainer` among the bases. It looks at all pairs' lengths before any batch."""

    @functools.cached_property
    def _pairs(self) -> weakref.WeakKeyDictionary[object, Pairs]:
        return weakref.WeakKeyDictionary()

    def _open_pairs(self, dataset: TableDataset, args: Any) -> Pairs:
        """Refuse them unless they suit the trainer's arguments, which may be None."""
        raise NotImplementedError

    def _learn_pairs(self, dataset: BaseDataset[Any], args: Any) -> None:
        if not isinstance(dataset, TableDataset):
            raise ConfigError(
                f"{type(self).__name__} needs a table of pairs, not packed tokens. Make it with "
                "tokenlane.torch.trl.preference_dataset()."
            )
        if dataset not in self._pairs:
            self._pairs[dataset] = self._open_pairs(dataset, args)

    def _check_before_loading(self, dataset: BaseDataset[Any], given: dict[str, Any]) -> None:
        self._learn_pairs(dataset, given.get("args"))

    def _checked(self, dataset: BaseDataset[Any]) -> BaseDataset[Any]:
        self._learn_pairs(dataset, self.args)
        return super()._checked(dataset)  # type: ignore[no-any-return]

    def _misses_collator(self) -> bool:
        return False


class DPOTrainer(ChecksPairs, Trainer, TakesDatasets, CollatesPairs, trl.DPOTrainer):  # type: ignore[misc]
    """TRL's, for a `TableDataset` such as `preference_dataset` makes. See `Trainer` too.

    The pairs go through TRL's collator, which pads them to a batch's longest and cuts them to
    `max_length`. If its default would cut any, they are refused before the first batch.
    """

    def _open_pairs(self, dataset: TableDataset, args: Any) -> Pairs:
        args = args or trl.DPOConfig  # Its class has the defaults.
        if args.precompute_ref_log_probs:
            raise unusable("precompute_ref_log_probs=True", "the reference model runs in each step")
        pairs, most = Pairs(dataset, needs_prompts=True), args.max_length
        if (
            most
            and args.truncation_mode == "keep_start"
            and (lost := pairs.prompts_that_fill(most))
        ):
            raise ConfigError(
                f"{pairs.longer_than(most, 'cuts')} It leaves no token of the completions in "
                f"{lost:,}."
            )
        return pairs

    def _precompute_ref_logps(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dataset, BaseDataset):
            self._learn_pairs(dataset, self.args)  # Which refuses it.
        return super()._precompute_ref_logps(dataset, *args, **kwargs)

    def _check_against_model(self, dataset: BaseDataset[Any]) -> None:
        super()._check_against_model(dataset)
        usual, pairs = trl.DPOConfig.max_length, self._pairs[dataset]
        if self.args.max_length == usual and (cut := pairs.longer_than(usual, "cuts")):
            refuse_in_new_run(self.train_dataset, f"{cut} Any other number cuts them to that.")


class RewardTrainer(ChecksPairs, Trainer, TakesDatasets, CollatesPairs, trl.RewardTrainer):  # type: ignore[misc]
    """TRL's, for a `TableDataset` such as `preference_dataset` makes. See `Trainer` too.

    The model scores each completion after its prompt. Pairs over `max_length`, which TRL would
    drop, are refused before the first batch.
    """

    def _open_pairs(self, dataset: TableDataset, args: Any) -> Pairs:
        pairs = Pairs(dataset, needs_prompts=False)
        if getattr(dataset, "_has_some_margins", False):
            raise ConfigError(
                f"{pairs.where}: only some have a margin. Give the others 0, or to use none, "
                'give preference_dataset() columns=["prompt_ids", "chosen_ids", "rejected_ids"].'
            )
        if dropped := pairs.longer_than((args or trl.RewardConfig).max_length, "drops"):
            raise ConfigError(dropped)
        return pairs

    def _as_prepared(self, pair: dict[str, Any]) -> dict[str, Any]:
        prompt = pair.pop("prompt_ids", [])
        return pair | {it: prompt + pair[it] for it in ("chosen_ids", "rejected_ids")}
