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
        arrays = track.run.arrays_of(packed)
        masks = track.run.masks_without_filler(arrays)
        item = Item((key, torch.from_numpy(array)) for key, array in (arrays | masks).items())
        item.real_rows = int(arrays[self._spec.row_mask].sum())
        if not item.real_rows:
            item._masks_if_real = {key: torch.from_numpy(arrays[key]) for key in masks}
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

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """As `Dataset.load_state_dict`."""
        super().load_state_dict(state_dict)
        self._was_made_whole = _WHOLE_KEY in state_dict
