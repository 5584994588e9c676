"""Which tokens the loss is taken on."""

from collections.abc import Mapping
from typing import Any

IGNORED_LABEL = -100
# The columns that decide the targets in transformers and TRL.
TARGET_COLUMNS = ("labels", "completion_mask", "assistant_masks", "loss_mask", "attention_mask")


def fill_of(column: str) -> int:
    """What it holds where a token is no target."""
    return IGNORED_LABEL if column == "labels" else 0


def targets_of(batch: Any) -> Any:
    """A mask in the shape of a `Batch`'s tokens, or None if the batch has nothing that tells.

    A token is a target unless it is padding, or its label is -100, or a mask is 0 there. A
    transform's labels decide alone, since it may have moved the tokens away from the columns.
    """
    columns: Mapping[str, Any] = batch.extra if batch.labels is None else {"labels": batch.labels}
    names = [name for name in TARGET_COLUMNS if name in columns]
    if not names:
        return None
    targets = batch.mask.copy()
    for name in names:
        targets &= columns[name] != fill_of(name)
    return targets
