"""The loader of a table's rows, as padded arrays with masks."""

import functools
from collections.abc import Callable
from typing import Any

from tokenlane._base_loader import BaseLoader, BatchT, Track
from tokenlane._config.ranks import Ranks
from tokenlane._config.spec import constructor_of
from tokenlane._run.run import Position
from tokenlane._run.table import TableRun, open_table
from tokenlane._spec.table import TableSpec


class TableBatch(dict[str, Any]):
    """A dict of NumPy arrays, which speak DLPack, and of lists for strings.

    Each is valid for as long as anyone holds it.
    """

    step: int
    epoch: int
    _checkpoint: Callable[[], bytes]

    def checkpoint(self) -> bytes:
        """The state that resumes right after this batch, whatever was fetched ahead."""
        return self._checkpoint()

    def __reduce__(self) -> tuple[Any, ...]:
        saved = functools.partial(bytes, self.checkpoint())
        return TableBatch, (dict(self),), {**vars(self), "_checkpoint": saved}


class RowLoader(BaseLoader[TableRun, BatchT]):
    """All that a `TableLoader` and a `torch.TableDataset` share."""

    _spec: TableSpec
    _SPEC = TableSpec

    def _open(self, ranks: Ranks) -> TableRun:
        return open_table(self._spec, ranks)

    @property
    def num_rows(self) -> int:
        """The rows in one epoch."""
        return self._track.run.steps.rows


class TableLoader(RowLoader[TableBatch]):
    """Streams one rank's batches of rows. A `for` runs to the end of the epoch; the next goes on.

    Each epoch starts on a fresh step and has each row once. The rows' order depends on neither
    the batch size nor the ranks, so a checkpoint resumes exactly on any number of GPUs.

    Raises:
        ConfigError: A setting is wrong, or a `Column` does not suit its column.
        DataError: A file is damaged, lacks a column, or has one of a type that is not supported.
        StorageError: A file or folder cannot be reached.
    """

    @constructor_of(TableSpec)
    def __init__(self, spec: TableSpec) -> None:
        super().__init__(spec)

    def _take(self, track: Track[TableRun], position: Position) -> tuple[TableBatch, Position]:
        packed, after = self._packed_at(track.run, position)
        batch = TableBatch(zip(self._spec.keys, packed.arrays(), strict=True))
        batch.step, batch.epoch = packed.step, track.run.epoch_of(packed.step)
        batch._checkpoint = functools.partial(track.checkpoint, after)
        return batch, after

    def __repr__(self) -> str:
        position = f"rank {self.rank} of {self.world_size}, at step {self.step}"
        return f"<TableLoader of {self._run.catalog.where}, {position}>"
