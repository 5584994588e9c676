"""A table's batches as tensors."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tokenlane._config.paths import Paths
from tokenlane.column import Column, check_columns, name_masks
from tokenlane.tables import TableBatch, TableLoader
from tokenlane.torch._base import BaseDataset, Group
from tokenlane.torch._item import Item
from tokenlane.torch._placement import Device


class TableDataset(BaseDataset):
    """A `TableLoader` whose items are whole batches: dicts of tensors, for this rank.

    Iterate over it directly, which is fastest, or in a `DataLoader`. With any number of workers,
    each rank gets the same batches, and the job each row once.

    Args:
        device: Where to copy the tensors. With `pin_memory`, the copy does not wait.
        group: The data-parallel ranks, as a process group or a mesh, in place of `rank` and
            `world_size`. With none of these, they are the job's, even if its process group is
            made after the dataset.
        whole_epochs: End a trainer's epochs with the table's, even in a short update.
        settings: Those of `TableLoader`.
    """

    def __init__(
        self,
        source: Paths,
        columns: Mapping[str, Column] | Sequence[str],
        batch_size: int | None = None,
        *,
        device: Device | None = None,
        pin_memory: bool = False,
        group: "Group | None" = None,
        rank: int | None = None,
        world_size: int | None = None,
        whole_epochs: bool = False,
        **settings: Any,
    ) -> None:
        columns = check_columns(columns)
        if "mask_name" in settings:  # A lambda would not pickle for a spawned worker.
            settings["mask_name"] = name_masks(columns, settings["mask_name"]).__getitem__
        self._row_mask: str = settings.get("row_mask", "row_mask")
        super().__init__(
            functools.partial(TableLoader, source, columns, batch_size, **settings),
            rank=rank,
            world_size=world_size,
            group=group,
            device=device,
            pin_memory=pin_memory,
            repeat=settings.get("repeat", True),
            whole_epochs=whole_epochs,
        )

    @property
    def num_rows(self) -> int:
        """The rows in one epoch."""
        return int(self._tracker.loader.num_rows)

    def _items_of(self, batch: TableBatch) -> list[Item]:
        item = Item((key, torch.from_numpy(array)) for key, array in batch.items())
        item.real_rows = int(batch[self._row_mask].sum())
        return [item]
