"""A dataset as trainers want it: epochs whose length is known ahead."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from tokenlane._support.warn import warn
from tokenlane.errors import ConfigError
from tokenlane.torch._base import BaseDataset
from tokenlane.torch._item import Item
from tokenlane.torch._steps import batches_in

_ROUNDING = 0.01


class EvenEpochs:
    """Cuts the endless stream every `steps` batches.

    The data's own epochs can differ by a step, and a trainer asks for the length only once. So
    `steps` is by default that of the first epoch, rounded up to a multiple of `together`.
    """

    is_whole = False

    def __init__(self, dataset: BaseDataset, steps: int | None = None, together: int = 1) -> None:
        if not dataset._tracker.repeat:
            raise ConfigError("repeat=False is for evaluation. Leave it out of the training data.")
        dataset._tracker.even_epochs = True
        self._dataset = dataset
        self._together = together
        self._steps = steps or math.ceil(dataset._tracker.first_epoch_steps() / together) * together
        self.done_already = 0  # Of the next epoch, before a resume.
        self.batches = 0  # Handed out in this `for`.
        self.real_rows = 0  # Handed out so far.

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[Item]:
        self.batches = 0
        return map(self._counted, self._next_epoch())

    def _next_epoch(self) -> Iterator[Item]:
        steps, self.done_already = self._steps - self.done_already, 0
        return itertools.islice(self._dataset.stream(), steps)

    def _counted(self, item: Item) -> Item:
        self.batches += 1
        self.real_rows += item.real_rows
        return item

    def updates_before(self, stop: int) -> int:
        """From the dataset's position to that step."""
        return self._updates_in(self._dataset.step, stop)

    def _updates_in(self, start: int, stop: int) -> int:
        batches = batches_in(self._dataset._tracker.loader, start, max(start, stop))
        return math.ceil(batches / self._together)

    def warn_of_rounding(self) -> None:
        """For a trainer that is told to stop after a number of epochs."""
        loader = self._dataset._tracker.loader
        run, start = loader._run, loader.step
        before, after = run.progress(start), run.progress(min(start + len(self), run.end_step))
        taken = sum((after[name][0] - passes) * size for name, (passes, size) in before.items())
        epochs = float(taken / sum(size for _, size in before.values()))
        if epochs > 1 + _ROUNDING:
            warn(
                f"each of the trainer's epochs is {epochs:.2f} epochs of the data, since it is "
                f"rounded up to {len(self):,} whole batches, {self._together} to an update. For "
                "each example once an epoch, give the dataset whole_epochs=True. Or train for a "
                "number of steps."
            )

    def state_dict(self) -> dict[str, Any]:
        return self._dataset.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._dataset.load_state_dict(state_dict)


class WholeEpochs(EvenEpochs):
    """Each `for` ends with the data's own epoch, so it may give fewer batches than its length."""

    is_whole = True

    def _next_epoch(self) -> Iterator[Item]:
        return self._dataset._items(iter)

    def updates_before(self, stop: int) -> int:
        run, step, updates = self._dataset._tracker.loader._run, self._dataset.step, 0
        while step < stop:
            end = min(run.epoch_around(step).stop, stop)
            step, updates = end, updates + self._updates_in(step, end)
        return updates

    def warn_of_rounding(self) -> None:
        """There is none."""
