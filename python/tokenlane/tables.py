"""The loader of a table's rows, as padded arrays with masks."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import numpy as np

from tokenlane import _core
from tokenlane._access import Access
from tokenlane._checks import MAX_COUNT, MAX_ID, check_bool, check_int, check_optional_int
from tokenlane._feed import Feed
from tokenlane._indexing import Catalog
from tokenlane._paths import PathName, Paths, check_cache_dir, check_paths
from tokenlane._ranks import among_workers, default_threads, find_ranks
from tokenlane._settings import MAX_LANES, MAX_THREADS, check_step_sizes
from tokenlane._table_run import TableRun, TableSettings
from tokenlane._units import parse_bytes
from tokenlane._warn import warn
from tokenlane.checkpoint import Checkpoint, from_state_dict, to_state_dict
from tokenlane.column import Column, MaskName, check_columns, name_arrays
from tokenlane.errors import ConfigError
from tokenlane.stats import Stats

_EPOCHS_AT_ONCE = 64  # A prefetcher is told where each of its epochs starts.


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


class TableLoader:
    """Streams one rank's batches of rows. A `for` runs to the end of the epoch; the next goes on.

    Each epoch starts on a fresh step and has each row once. The rows' order depends on neither
    the batch size nor the ranks, so a checkpoint resumes exactly on any number of GPUs.

    Args:
        source: A folder, file, glob or s3:// URL, or a list of them.
        columns: Those to read, by name; "a.b" inside a struct. A list names ones with no lists.
        batch_size: Rows for each rank and step.
        global_batch_size: The same for all ranks together, in place of `batch_size`.
        drop_last: Leave out the rows that do not fill an epoch's last step. If not, rows are
            repeated to fill it, and the array named `row_mask` is false for those.
        mask_name: Names each column's mask: a pattern with `{}`, or a function.
        rank: With `world_size`, found as `Loader` finds them.
        lanes: How many places of the data are read at once. By default the checkpoint's, else 16
            to 256 as the table's size suits, or 1 without shuffling.
        block_values: Row groups with more values in these columns are cut. By default the
            checkpoint's, else 2**22.
        memory_budget: A cap on this loader's buffers. It never changes a batch.
        cache_dir: Where the index is cached. By default in the user's cache folder.
        storage_options: For S3, where the standard variables and profiles do not suffice.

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
        mask_name: MaskName = "{}_mask",
        row_mask: str = "row_mask",
        rank: int | None = None,
        world_size: int | None = None,
        lanes: int | None = None,
        block_values: int | None = None,
        memory_budget: int | str = "4GiB",
        threads: int | None = None,
        cache_dir: PathName | None = None,
        storage_options: Mapping[str, object] | None = None,
    ) -> None:
        self._made_for_worker = rank is not None and among_workers()
        rank, world_size = find_ranks(rank, world_size)
        columns = check_columns(columns)
        step_sizes = check_step_sizes(
            check_optional_int("batch_size", batch_size, 1, MAX_ID),
            check_optional_int("global_batch_size", global_batch_size, 1, MAX_ID),
            world_size,
        )
        settings = TableSettings(
            columns=columns,
            keys=name_arrays(columns, mask_name, row_mask),
            step_size=step_sizes.values[0],
            rank=rank,
            world_size=world_size,
            seed=check_int("seed", seed, 0, 2**64 - 1),
            shuffle=check_bool("shuffle", shuffle),
            drop_last=check_bool("drop_last", drop_last),
            lanes=check_optional_int("lanes", lanes, 1, MAX_LANES),
            block_values=check_optional_int("block_values", block_values, 1, MAX_ID),
            memory_budget=parse_bytes("memory_budget", memory_budget),
            threads=check_optional_int("threads", threads, 1, MAX_THREADS) or default_threads(),
        )
        paths = check_paths("source", source)
        self._open(paths, settings, check_cache_dir(cache_dir), storage_options)
        if world_size > self._run.lanes:
            warn(
                f"{world_size} ranks share lanes={self._run.lanes}, so the job reads the data "
                f"{world_size / self._run.lanes:.3g} times. In a new run, raise lanes to "
                f"{world_size} or more."
            )

    def _open(
        self,
        paths: Iterable[str],
        settings: TableSettings,
        cache_dir: Path,
        storage_options: Mapping[str, object] | None,
    ) -> None:
        self._arguments = paths, settings, cache_dir, storage_options
        self._given = settings
        self._meter = _core.Meter()
        wanted = [(name, _core.Role.TABLE) for name in settings.columns]
        catalog = Catalog(Access(cache_dir, storage_options), list(paths), wanted)
        self._start(TableRun(catalog, settings), 0)

    # Streaming

    def __iter__(self) -> Iterator[TableBatch]:
        return _Batches(self, whole_run=False)

    def stream(self) -> Iterator[TableBatch]:
        """Batches without end, across epochs."""
        return _Batches(self, whole_run=True)

    def __len__(self) -> int:
        """The steps in the whole of the current epoch."""
        return self._run.steps.length_of(self.epoch)

    @property
    def step(self) -> int:
        """That of the next batch."""
        return self._feed.step

    @property
    def epoch(self) -> int:
        """That of the next batch."""
        return self._run.steps.position(self.step).epoch

    @property
    def num_rows(self) -> int:
        return self._run.steps.rows

    @property
    def rank(self) -> int:
        return self._given.rank

    @property
    def world_size(self) -> int:
        return self._given.world_size

    @property
    def stats(self) -> Stats:
        """As a `Loader`'s. Its `tokens` are rows, and padding and truncation are not counted."""
        storage, meter = self._run.catalog.storage, self._meter
        _, epoch, rows = self._run.steps.position(self.step)
        epochs = {"default": epoch + Fraction(rows, self.num_rows)}
        resident_bytes = self._feed.resident_bytes
        return Stats(
            bytes_read=storage.bytes_read,
            requests=storage.requests,
            retries=storage.retries,
            resident_bytes=resident_bytes and resident_bytes + self._run.kept_bytes,
            wait_seconds=meter.wait_seconds,
            read_seconds=meter.read_seconds,
            decompress_seconds=meter.decompress_seconds,
            decode_seconds=meter.decode_seconds,
            pack_seconds=meter.pack_seconds,
            padding_tokens=0,
            truncated_documents=0,
            truncated_tokens=0,
            _count_epochs=epochs.copy,
            _source_tokens={"default": self.num_rows},
        )

    def close(self) -> None:
        """Stop the threads and free the buffers. Batches and `checkpoint()` stay good."""
        self._feed.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take(self, end: int) -> TableBatch | None:
        if self.step == self._feed_end < end:
            self._restart(self._run, self.step)
        run = self._run
        packed: _core.TableBatch | None = self._feed.take(end)
        if packed is None:
            return None
        epoch = run.steps.position(packed.step).epoch
        row_mask = np.zeros(run.settings.step_size // run.settings.world_size, bool)
        row_mask[: packed.rows_before((epoch + 1) * run.steps.rows)] = True
        batch = TableBatch(zip(run.settings.keys, [*packed.arrays(), row_mask], strict=True))
        batch.step, batch.epoch = packed.step, epoch
        batch._checkpoint = functools.partial(run.checkpoint, packed.step + 1)
        return batch

    # Moving

    def seek(self, step: int) -> None:
        """Make `step` the next, with no replay.

        Before the step of a resume, the run goes on from there with this loader's batch size.
        """
        run = self._run
        step = check_int("step", step, 0, run.last_step)
        self._move(run.rewound(step) if step < run.steps.start.step else run, step)

    def set_epoch(self, epoch: int) -> None:
        """Move on to an epoch's first step. It never moves back, so it cannot undo a resume."""
        if check_int("epoch", epoch, 0) > self.epoch:
            self.seek(self._run.steps.end_of(int(epoch) - 1))

    def checkpoint(self) -> bytes:
        """The state after the last batch handed out. It is the same on every rank."""
        return self._run.checkpoint(self.step)

    def resume(self, state: bytes | str) -> None:
        """Go on from a checkpoint of any world size and batch size.

        Raises:
            CheckpointError: It is damaged or of another run. The loader stays as it was.
        """
        saved = Checkpoint.from_bytes(state)
        self._move(self._run.resumed(self._given, saved), saved.step)

    def state_dict(self) -> dict[str, Any]:
        return to_state_dict(self.checkpoint())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self.resume(from_state_dict(state_dict))

    def _move(self, run: TableRun, step: int) -> None:
        if run is not self._run or step != self.step:
            self._restart(run, step)

    def _restart(self, run: TableRun, step: int) -> None:
        old = self._feed
        self._start(run, step)
        self._feed.closed = old.closed
        old.close()

    def _start(self, run: TableRun, step: int) -> None:
        end_epoch = run.steps.position(step).epoch + _EPOCHS_AT_ONCE
        self._run = run
        self._feed = Feed(functools.partial(run.prefetch, self._meter, end_epoch), step)
        self._feed_end = run.steps.end_of(end_epoch - 1)

    def __getstate__(self) -> tuple[Any, bytes]:
        return self._arguments, self.checkpoint()

    def __setstate__(self, state: tuple[Any, bytes]) -> None:
        self._made_for_worker = False
        self._open(*state[0])
        self.resume(state[1])

    def __repr__(self) -> str:
        place = f"rank {self.rank} of {self.world_size}, at step {self.step}"
        return f"<TableLoader of {self._run.catalog.where}, {place}>"


class _Batches:
    """Follows the loader through a resume or a seek. Unlike a generator, it outlives an error."""

    def __init__(self, loader: TableLoader, *, whole_run: bool) -> None:
        if among_workers() and not loader._made_for_worker:
            raise ConfigError(
                "each worker of this DataLoader has a copy of the loader, so every batch would "
                "come several times. Use tokenlane.torch.TableDataset, or num_workers=0."
            )
        self._loader = loader
        self._whole_run = whole_run
        self._feed: Feed | None = None
        self._end = MAX_COUNT

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> TableBatch:
        loader = self._loader
        if not self._whole_run and loader._feed is not self._feed:
            self._end = loader._run.steps.end_of(loader.epoch)
        batch = loader._take(self._end)
        self._feed = loader._feed
        if batch is None:
            raise StopIteration
        return batch
