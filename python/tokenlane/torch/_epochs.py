"""A dataset as trainers want it: epochs whose length is known ahead."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from tokenlane._base_loader import Batches
from tokenlane._support.warn import warn
from tokenlane.errors import ConfigError
from tokenlane.torch._base import BaseDataset
from tokenlane.torch._items import Item


class TrainerEpochs:
    """Each `for` is one of the data's whole epochs, or else `steps` batches of the endless stream.

    Epochs that run into each other can differ by a step, and a trainer asks for the length only
    once. So `steps` is by default that of the first, rounded up to a multiple of `together`.
    """

    def __init__(self, dataset: BaseDataset[Any], steps: int | None, together: int = 1) -> None:
        if not dataset._spec.repeat:
            raise ConfigError("repeat=False is for evaluation. Leave it out of the training data.")
        self._dataset, self._steps, self._together = dataset, steps, together
        self.measure()
        self.done_already = 0  # Of the next epoch, before a resume.
        self.batches = 0  # Handed out in this `for`.
        self.real_rows = 0  # Handed out so far.

    def measure(self) -> None:
        """Again if the dataset has come to be in another run."""
        dataset, run = self._dataset, self._dataset._run
        self.is_whole = self._steps is None and dataset._has_whole_epochs
        first_epoch = run.on_ranks(run.ranks).epoch_around(0)
        self._length = self._steps or math.ceil(len(first_epoch) / self._together) * self._together

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Item]:
        dataset, steps = self._dataset, self._length - self.done_already
        self.batches = self.done_already = 0
        items = Batches(dataset, dataset._take, self._begin, whole_run=not self.is_whole)
        return map(self._counted, items if self.is_whole else itertools.islice(items, steps))

    def _begin(self) -> None:
        """Before each epoch's first batch."""
        self._dataset._check_ranks()

    def _counted(self, item: Item) -> Item:
        self.batches += 1
        self.real_rows += item.real_rows
        return item

    def updates_before(self, stop: int) -> int:
        """From the dataset's position to that step."""
        run, step, updates = self._dataset._run, self._dataset.step, 0
        while step < stop:
            end = min(run.epoch_around(step).stop, stop) if self.is_whole else stop
            updates += math.ceil(run.omissions.count_batches(range(step, end)) / self._together)
            step = end
        return updates


def last_epoch(dataset: BaseDataset[Any]) -> range:
    """The steps of the epoch of the last batch handed out. Before any, those of the first."""
    omissions = dataset._run.omissions
    batches = omissions.count_batches(range(dataset.step))
    steps: range = dataset._run.epoch_around(omissions.step_after(max(batches - 1, 0)))
    return steps


def has_run_out(dataset: BaseDataset[Any]) -> bool:
    return bool(dataset._run.runs_out and dataset.step >= dataset._run.end_step)


def warn_of_running_out(dataset: BaseDataset[Any]) -> None:
    if dataset.rank:
        return
    warn(
        f"training ends early, at the dataset's step {dataset.step:,}, since every source has had "
        "its max_epochs. To train for longer, raise that or add a source."
    )
