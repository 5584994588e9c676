"""A DataLoader whose batches come with their positions."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch.utils.data

from tokenlane._base_loader import Batches, Track
from tokenlane._run.run import Position
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError
from tokenlane.torch._base import BaseDataset

_PASSED_ON = (
    "pin_memory", "timeout", "worker_init_fn", "multiprocessing_context", "generator",
    "prefetch_factor",
)  # fmt: skip


class DataLoader(torch.utils.data.DataLoader[Any]):
    """Runs a `collate_fn` on each of a dataset's items, in another process if it has workers.

    The dataset's position follows the items that arrive. After an error, in `collate_fn` too, the
    next batch is the one that failed. One worker reads every batch, so no more are started.

    Args:
        options: Those of torch's DataLoader. `batch_size` is None, since items are whole batches.
    """

    dataset: BaseDataset[Any]
    counts_batches = True

    def __init__(self, dataset: BaseDataset[Any], batch_size: None = None, **options: Any) -> None:
        if getattr(type(dataset), "__iter__", None) is not BaseDataset.__iter__:
            raise ConfigError(
                f"dataset is a {type(dataset).__name__}, whose items may not be tokenlane's "
                "batches. Give a Dataset or TableDataset itself, and change items in collate_fn."
            )
        if batch_size is not None:
            raise ConfigError(
                f"batch_size is {quoted(batch_size)}, and the dataset's items are whole batches "
                "already. Leave it out."
            )
        super().__init__(dataset, batch_size=None, **options)
        self._kept: _Arrivals | None = None

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        self.dataset._begin_for()
        options = {name: getattr(self, name) for name in _PASSED_ON}
        options["num_workers"] = min(self.num_workers, 1)
        arrivals = self._kept or _Arrivals(self.dataset, self.collate_fn, options)
        self._kept = arrivals if self.persistent_workers else None
        return Batches(self.dataset, arrivals.take, self.dataset._check_reader, whole_run=False)

    def state_dict(self) -> dict[str, Any]:
        """The dataset's, so it loads with any number of workers."""
        return self.dataset.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a state, as the dataset's own method does."""
        self.dataset.load_state_dict(state_dict)


@dataclass
class _Collated(torch.utils.data.IterableDataset[Any]):
    """A dataset's items from a position on, collated, each with the position after it."""

    dataset: BaseDataset[Any]
    position: Position
    collate: Callable[[Any], Any]

    def __iter__(self) -> Iterator[tuple[Any, Position]]:
        self.dataset._placement.refuse_worker()
        track, position = self.dataset._track, self.position
        while position.step < track.run.end_step:
            item, position = self.dataset._take(track, position)
            yield self.collate(item), position


class _Arrivals:
    """Batches through torch's own DataLoader, which starts again after a move or an error."""

    def __init__(
        self, dataset: BaseDataset[Any], collate: Callable[[Any], Any], options: dict[str, Any]
    ) -> None:
        self._dataset, self._collate, self._options = dataset, collate, options
        self._batches: Iterator[tuple[Any, Position]] = iter(())
        self._next: tuple[object, Position] | None = None  # The run and position of its next batch.

    def take(self, track: Track[Any], position: Position) -> tuple[Any, Position]:
        expected, self._next = self._next, None
        if (track.run, position) != expected:
            self._batches = iter(())  # The old worker ends first, and frees its buffers.
            self._dataset._made = None  # A `collate_fn` that failed may have changed its item.
            if self._options["num_workers"]:
                self._dataset._queue.stop()  # The budget is the worker's now.
            collated = _Collated(self._dataset, position, self._collate)
            loader = torch.utils.data.DataLoader(collated, None, collate_fn=_as_is, **self._options)
            self._batches = iter(loader)
        value, after = next(self._batches)
        self._next = track.run, after
        return value, after


def _as_is(batch: Any) -> Any:
    return batch
