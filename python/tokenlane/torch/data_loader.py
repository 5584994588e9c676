"""A DataLoader that tells its dataset which batches have arrived."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import torch.utils.data

from tokenlane.errors import ConfigError
from tokenlane.torch._base import BaseDataset
from tokenlane.torch._item import Collated, CollateWithStep, Item
from tokenlane.torch._tracker import Tracker


class DataLoader(torch.utils.data.DataLoader[Any]):
    """Runs a `collate_fn` on each of a dataset's items, in another process if it has workers.

    The dataset's position follows the steps of the items that arrive. After an error, in
    `collate_fn` too, the next batch is the one that failed.

    Args:
        options: Those of torch's DataLoader. `batch_size` is None, since items are whole batches.
    """

    dataset: BaseDataset

    def __init__(self, dataset: BaseDataset, batch_size: None = None, **options: Any) -> None:
        if not (isinstance(dataset, BaseDataset) and dataset._tracker.is_read_as_it_is_by(dataset)):
            raise ConfigError(
                f"dataset is a {type(dataset).__name__}, whose items may not be tokenlane's "
                "batches. Give a Dataset or TableDataset itself, and change items in collate_fn."
            )
        if batch_size is not None:
            raise ConfigError(
                f"batch_size is {batch_size!r}, and the dataset's items are whole batches already. "
                "Leave it out."
            )
        super().__init__(dataset, batch_size=None, **options)
        # Lightning builds a DataLoader again from the attributes of the first.
        if not isinstance(self.collate_fn, CollateWithStep):
            self.collate_fn = CollateWithStep(
                functools.partial(_collate_or_put_back, dataset, self.collate_fn)
            )

    def __iter__(self) -> "_Values":  # type: ignore[override]
        if not self.num_workers:  # The dataset counts for itself.
            return _Values(super().__iter__())
        return _FromWorkers(self.dataset._tracker, super().__iter__)

    def state_dict(self) -> dict[str, Any]:
        """The dataset's, so it loads with any number of workers."""
        return self.dataset.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a state, as the dataset's own method does."""
        self.dataset.load_state_dict(state_dict)


def _collate_or_put_back(dataset: BaseDataset, collate: Callable[[Any], Any], item: Item) -> Any:
    try:
        return collate(item)
    except BaseException:
        dataset._tracker.put_back(item.step, item.micro_step)
        raise


class _Values:
    """Takes the step off each batch. Unlike a generator, it outlives an error."""

    def __init__(self, batches: Iterator[Collated]) -> None:
        self._batches = batches

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._batches).value


class _FromWorkers(_Values):
    """Also counts the batches, and starts the workers again after an exclude() or a skip()."""

    def __init__(self, tracker: Tracker, start_workers: Callable[[], Iterator[Collated]]) -> None:
        self._tracker, self._start_workers, self._reader = tracker, start_workers, object()
        self._start()
        self._end = tracker.loader._run.epoch_around(tracker.loader.step).stop

    def _start(self) -> None:
        self._batches = iter(())  # The old workers end first, and free their buffers.
        with self._tracker.starting_workers(self._reader):
            self._batches = self._start_workers()

    def __next__(self) -> Any:
        if self._tracker.is_amended_for(self._reader):
            if self._tracker.loader.step >= self._end:
                raise StopIteration
            self._tracker.moved = True  # So that a single pass does not begin again.
            self._start()
        batch = next(self._batches)
        self._tracker.count_without_gaps(self._reader, batch)
        return batch.value
