"""Which of a batch's tokens the loss is taken on."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tokenlane._config.settings import IGNORED_LABEL, TARGET_COLUMNS

if TYPE_CHECKING:
    from tokenlane.batch import Batch


def fill_of(column: str) -> int:
    """What it holds where a token is no target."""
    return IGNORED_LABEL if column == "labels" else 0


def targets_of(batch: "Batch") -> NDArray[np.bool_] | None:
    """In the shape of the tokens, or None if the batch has nothing that tells.

    A token is a target unless it is padding, or its label is -100, or a mask is 0 there. A
    transform's labels decide alone, since it may have moved the tokens away from the columns.
    """
    columns = batch.extra if batch.labels is None else {"labels": batch.labels}
    names = [name for name in TARGET_COLUMNS if name in columns]
    if not names:
        return None
    targets = batch.mask.copy()
    for name in names:
        targets &= columns[name] != fill_of(name)
    return targets
