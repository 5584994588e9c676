"""One rank's share of any map-style dataset."""

from collections.abc import Sequence
from typing import Any

from tokenlane._config.checks import check_int
from tokenlane._map.keys import (
    Indices,
    Int64s,
    Key,
    check_dataset,
    check_indices,
    check_key,
    fetch,
    item_lengths,
)


class Shard:
    """Items `rank`, `rank + world_size`, and so on. The ranks' shards hold each item once.

    So their lengths may differ by one. Keys of `(epoch, index)` and `set_epoch` are passed on to a
    dataset that has them.
    """

    def __init__(self, dataset: Any, rank: int, world_size: int) -> None:
        self.dataset = check_dataset(dataset)
        self.world_size = check_int("world_size", world_size, 1)
        self.rank = check_int(f"rank (of world_size={world_size})", rank, 0, self.world_size - 1)

    def __len__(self) -> int:
        return len(range(self.rank, len(self.dataset), self.world_size))

    def __getitem__(self, key: Key) -> Any:
        return self.dataset[self._outer(key)]

    def __getitems__(self, keys: Sequence[Key]) -> list[Any]:
        return fetch(self.dataset, [self._outer(key) for key in keys])

    def set_epoch(self, epoch: int) -> None:
        """The epoch that a plain index is of."""
        if hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(epoch)

    def window_lengths(self, indices: Indices | None = None, epoch: int | None = None) -> Int64s:
        """The tokens in each of those items, or in all. Items are read only if need be."""
        outer = self.rank + check_indices(indices, len(self)) * self.world_size
        return item_lengths(self.dataset, outer, epoch)

    def _outer(self, key: Key) -> Key:
        epoch, index = check_key(key, len(self))
        outer = self.rank + index * self.world_size
        return outer if epoch is None else (epoch, outer)
