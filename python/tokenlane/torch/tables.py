"""A table's batches as tensors."""

from collections.abc import Mapping
from typing import Any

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

# Beside the checkpoint, which has only what fixes the rows' order, and so suits a TableLoader too.
_WHOLE_KEY = "whole_epochs"


class TableDataset(BaseDataset[TableRun], RowLoader[Item]):
    """A `TableLoader` whose items are whole batches: dicts of tensors, for this rank.

    Iterate over it directly, which is fastest, or in a `tokenlane.torch.DataLoader`.
    """

    _spec: TableDatasetSpec
    _SPEC = TableDatasetSpec
    _was_made_whole = False  # By a trainer, in this process or before a resume.

    @constructor_of(TableDatasetSpec)
    def __init__(self, spec: TableDatasetSpec) -> None:
        super().__init__(spec)

    def _items_of(
        self, track: Track[TableRun], packed: _core.TableBatch, after: Position
    ) -> list[Item]:
        spec, arrays = self._spec, packed.arrays()
        values = (it if isinstance(it, list) else torch.from_numpy(it) for it in arrays)
        item = Item(zip(spec.keys, values, strict=True))
        item.real_rows = packed.real_rows
        if not item.real_rows:
            masks = map(torch.from_numpy, packed.masks_if_real())
            item._masks_if_real = dict(zip(spec.masks.values(), masks, strict=True))
        return [item]

    @property
    def _has_whole_epochs(self) -> bool:
        given = self._spec.whole_epochs
        return self._was_made_whole if given is None else given

    def _make_epochs_whole(self, by_steps: str) -> None:
        self._was_made_whole = True

    def state_dict(self, step: int | None = None, *, after: int | None = None) -> dict[str, Any]:
        """As `Dataset.state_dict`. It also says whether a trainer's epochs are whole."""
        state = super().state_dict(step, after=after)
        return state | {_WHOLE_KEY: True} if state and self._has_whole_epochs else state

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> None:
        """As `Dataset.load_state_dict`."""
        super().load_state_dict(state_dict, *args, **kwargs)
        self._was_made_whole = _WHOLE_KEY in state_dict
