"""What kind of model of transformers it is, and the form in which it must get an item."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch

from tokenlane.torch.dataset import Dataset

_BOUNDARIES = ("cu_seq_lens_", "max_length_")


@dataclass(frozen=True)
class InputForm:
    """By default, the item as it is.

    Attributes:
        one_row: Its rows are joined, since linear attention takes boundaries only in a single row.
        by_row: It lacks the boundaries, which count through all rows.
    """

    one_row: bool = False
    by_row: bool = False

    @classmethod
    def of(cls, dataset: object, model: Any, *, is_split: bool) -> Self:
        """`is_split` says whether `nn.DataParallel` cuts each tensor, and gives each GPU a part."""
        if not isinstance(dataset, Dataset) or dataset._spec.format != "transformers":
            return cls()
        if is_split or not is_hybrid(model):
            return cls(by_row=is_split)
        return cls(one_row=shares_rows(dataset), by_row=not shares_rows(dataset))

    def __call__(self, inputs: Mapping[str, Any]) -> Any:
        if self.by_row:
            return {key: it for key, it in inputs.items() if not key.startswith(_BOUNDARIES)}
        if not self.one_row:
            return inputs
        shape = inputs["input_ids"].shape
        return {key: reshaped(it, shape, (1, shape.numel())) for key, it in inputs.items()}


def reshaped(value: Any, old: tuple[int, ...], new: tuple[int, ...]) -> Any:
    """A tensor with something for each token gets those rows. Anything else stays as it is."""
    is_by_token = torch.is_tensor(value) and value.shape[:2] == old
    return value.reshape(*new, *value.shape[2:]) if is_by_token else value


def shares_rows(dataset: Dataset) -> bool:
    """Whether a row of its items may have several documents."""
    return dataset._packs_documents or (dataset._spec.flatten and dataset._run.largest_batch > 1)


def takes_tokens(model: Any) -> bool:
    """Whether it is a model of transformers, or a wrapper of one, that needs only token ids."""
    of_transformers = getattr(model, "main_input_name", None) == "input_ids"
    return of_transformers and not model.config.is_encoder_decoder


def is_causal(model: Any) -> bool:
    """BERT's kin can generate even when they are not set up as decoders."""
    return bool(model.can_generate() and getattr(model.config, "is_decoder", True))


def is_hybrid(model: Any) -> bool:
    """Whether it has layers of linear attention or Mamba. Each begins with a convolution."""
    parts = model.get_decoder().modules() if takes_tokens(model) and is_causal(model) else ()
    return any(isinstance(it, torch.nn.Conv1d) for it in parts)
