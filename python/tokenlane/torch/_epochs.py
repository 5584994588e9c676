"""A dataset as trainers want it: epochs of one length."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from tokenlane.errors import ConfigError
from tokenlane.torch._base import BaseDataset
from tokenlane.torch._item import Item


class EvenEpochs:
    """Cuts the endless stream every `steps` batches.

    The data's own epochs can differ by a step, and a trainer asks for the length only once. So
    `steps` is by default that of the first epoch, rounded up to a multiple of `together`.
    """

    def __init__(self, dataset: BaseDataset, steps: int | None = None, together: int = 1) -> None:
        if not dataset._tracker.repeat:
            raise ConfigError("repeat=False is for evaluation. Leave it out of the training data.")
        dataset._tracker.even_epochs = True
        self._dataset = dataset
        self._steps = steps or math.ceil(dataset._tracker.first_epoch_steps() / together) * together
        self.done_already = 0  # Of the next epoch, before a resume.
        self.real_rows = 0  # Handed out so far.

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[Item]:
        steps, self.done_already = self._steps - self.done_already, 0
        return map(self._counted, itertools.islice(self._dataset.stream(), steps))

    def _counted(self, item: Item) -> Item:
        self.real_rows += item.real_rows
        return item

    def state_dict(self) -> dict[str, Any]:
        return self._dataset.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._dataset.load_state_dict(state_dict)
