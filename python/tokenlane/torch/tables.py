"""A table's batches as tensors."""

import torch

from tokenlane import _core
from tokenlane._base_loader import Track
from tokenlane._config.spec import constructor_of
from tokenlane._run.run import Position
from tokenlane._run.table import TableRun
from tokenlane._spec.dataset import TableDatasetSpec
from tokenlane.tables import RowLoader
from tokenlane.torch._base import BaseDataset
from tokenlane.torch._items import Item


class TableDataset(BaseDataset[TableRun], RowLoader[Item]):
    """A `TableLoader` whose items are whole batches: dicts of tensors, for this rank.

    Iterate over it directly, which is fastest, or in a `tokenlane.torch.DataLoader`.
    """

    _spec: TableDatasetSpec
    _SPEC = TableDatasetSpec

    @constructor_of(TableDatasetSpec)
    def __init__(self, spec: TableDatasetSpec) -> None:
        super().__init__(spec)

    def _items_of(
        self, track: Track[TableRun], packed: _core.TableBatch, after: Position
    ) -> list[Item]:
        arrays = track.run.arrays_of(packed)
        item = Item((key, torch.from_numpy(array)) for key, array in arrays.items())
        item.real_rows = int(arrays[self._spec.row_mask].sum())
        return [item]
