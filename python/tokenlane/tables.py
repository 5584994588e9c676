"""The loader of a table's rows, as padded arrays with masks."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tokenlane import _core
from tokenlane._catalog.catalog import Catalog
from tokenlane._config.checks import MAX_ID, check_bool, check_optional_int
from tokenlane._config.paths import PathName, Paths, check_cache_dir, check_paths
from tokenlane._config.settings import Lanes, check_stream_settings
from tokenlane._storage.access import Access
from tokenlane._stream.base_loader import BaseLoader, warn_of_shared_lanes
from tokenlane._stream.table_run import TableRun, TableSettings
from tokenlane.checkpoint import Checkpoint
from tokenlane.column import Column, MaskName, check_columns, name_arrays


class TableBatch(dict[str, Any]):
    """A dict of NumPy arrays, which speak DLPack. Each is valid for as long as anyone holds it."""

    step: int
    epoch: int
    _checkpoint: Callable[[], bytes]

    def checkpoint(self) -> bytes:
        """The state that resumes right after this batch, whatever was fetched ahead."""
        return self._checkpoint()

    def __reduce__(self) -> tuple[Any, ...]:
        saved = functools.partial(bytes, self.checkpoint())
        return TableBatch, (dict(self),), {**vars(self), "_checkpoint": saved}


class TableLoader(BaseLoader[TableRun, TableBatch]):
    """Streams one rank's batches of rows. A `for` runs to the end of the epoch; the next goes on.

    Each epoch starts on a fresh step and has each row once. The rows' order depends on neither
    the batch size nor the ranks, so a checkpoint resumes exactly on any number of GPUs.

    Args:
        source: A folder, file, glob or URL, or a list of them.
        columns: Those to read, by name; "a.b" inside a struct or a list of structs. A list
            names ones with no lists.
        batch_size: Rows for each rank and step.
        global_batch_size: The same for all ranks together, in place of `batch_size`.
        drop_last: Leave out the rows that do not fill an epoch's last step. If not, rows are
            repeated to fill it, and the array named `row_mask` is false for those.
        repeat: False makes each `for` the same first epoch, for evaluation.
        mask_name: Names each column's mask: a pattern with `{}`, or a function.
        rank: With `world_size`, found as `Loader` finds them.
        lanes: How many parts of the data are read at once. By default the checkpoint's, else 16
            to 256 as the table's size suits, or 1 without shuffling.
        block_values: Row groups with more values in these columns are cut. By default the
            checkpoint's, else 2**22.
        memory_budget: A cap on this loader's buffers. It never changes a batch.
        cache_dir: Where the index is cached. By default in the user's cache folder.
        storage_options: For a URL's store, where its usual variables and files do not suffice.

    Raises:
        ConfigError: A setting is wrong, or a `Column` does not suit its column.
        DataError: A file is damaged, lacks a column, or has one of a type that is not supported.
        StorageError: A file or folder cannot be reached.
    """

    def __init__(
        self,
        source: Paths,
        columns: Mapping[str, Column] | Sequence[str],
        batch_size: int | None = None,
        *,
        global_batch_size: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        repeat: bool = True,
        mask_name: MaskName = "{}_mask",
        row_mask: str = "row_mask",
        rank: int | None = None,
        world_size: int | None = None,
        lanes: Lanes = None,
        block_values: int | None = None,
        memory_budget: int | str = "4GiB",
        threads: int | None = None,
        cache_dir: PathName | None = None,
        storage_options: Mapping[str, object] | None = None,
    ) -> None:
        columns = check_columns(columns)
        batch_size = check_optional_int("batch_size", batch_size, 1, MAX_ID)  # No schedules.
        global_batch_size = check_optional_int("global_batch_size", global_batch_size, 1, MAX_ID)
        settings = TableSettings(
            **check_stream_settings(locals()),
            columns=columns,
            keys=name_arrays(columns, mask_name, row_mask),
            drop_last=check_bool("drop_last", drop_last),
            block_values=check_optional_int("block_values", block_values, 1, MAX_ID),
        )
        paths = check_paths("source", source)
        arguments = paths, settings, check_cache_dir(cache_dir), storage_options
        super().__init__(arguments, has_own_rank=rank is not None)
        warn_of_shared_lanes(self._run)

    def _open(self, *arguments: Any) -> TableRun:
        paths, settings, cache_dir, storage_options = arguments
        access = Access(cache_dir, storage_options)
        self._storage = access.storage
        self._given: TableSettings = settings
        wanted = [(name, _core.Role.TABLE) for name in settings.columns]
        catalog = Catalog(access, paths, wanted)
        access.check_idle_options()
        return TableRun(catalog, settings)

    def _wrap(self, packed: _core.TableBatch, run: TableRun) -> TableBatch:
        step = packed.step
        epoch = run.epoch_of(step)
        row_mask = np.zeros(run.settings.step_size // run.world_size, bool)
        row_mask[: packed.rows_before((epoch + 1) * run.steps.rows)] = True
        batch = TableBatch(zip(run.settings.keys, [*packed.arrays(), row_mask], strict=True))
        keys = run.settings.keys
        try:
            for convert in run.conversions:
                name, mask = convert.column, keys[keys.index(convert.column) + 1]
                batch[name] = convert(batch[name], batch[mask], f"{run.catalog.where}, step {step}")
        except BaseException:
            self._move(run, step)  # As after a failed read, the batch is not skipped.
            self._moved = False
            raise
        batch.step, batch.epoch = step, epoch
        batch._checkpoint = lambda: run.checkpoint(step + 1).to_bytes()
        return batch

    @property
    def num_rows(self) -> int:
        """The rows in one epoch."""
        return self._run.steps.rows

    def resume(self, state: bytes | str) -> None:
        """Go on from a checkpoint of any world size and batch size.

        Raises:
            CheckpointError: It is damaged or of another run. The loader stays as it was.
        """
        self._resume_as(self._run.resumed(self._given, Checkpoint.from_bytes(state)))

    def __repr__(self) -> str:
        position = f"rank {self.rank} of {self.world_size}, at step {self.step}"
        return f"<TableLoader of {self._run.catalog.where}, {position}>"
