"""What an adapter is told, and what adapters share. It runs in the peers' environments too."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

SEQ_LEN, BATCH_SIZE = 2048, 32

Ids = NDArray[Any]


@dataclass(frozen=True)
class Dataset:
    """A flat folder of Parquet files."""

    folder: Path
    column: str
    dtype: str  # uint16 if that holds every id, else int32. Copies are written in it.
    tokens: int

    @property
    def files(self) -> list[Path]:
        return sorted(self.folder.glob("*.parquet"))

    def documents(self, file: Path) -> Iterator[tuple[Ids, Ids]]:
        """Runs of documents: their ids end to end, and their lengths, none of which is 0."""
        for rows in pq.ParquetFile(file).iter_batches(1000, columns=[self.column]):
            lists = rows.column(0)
            lengths = lists.value_lengths().fill_null(0).to_numpy()
            if lengths.any():
                yield lists.flatten().to_numpy().astype(self.dtype), lengths[lengths > 0]

    def sequences(self) -> Iterator[Ids]:
        """All the tokens in storage order, in runs of whole sequences."""
        rest = np.empty(0, self.dtype)
        for file in self.files:
            for ids, _ in self.documents(file):
                whole, rest = cut(np.concatenate([rest, ids]), SEQ_LEN)
                yield whole


@dataclass(frozen=True)
class Job:
    dataset: Dataset
    folder: Path  # What to read: the loader's copy, else the dataset's own folder.
    cache: Path  # For whatever the loader keeps between runs.
    workers: int = 0
    rank: int = 0
    world_size: int = 1
    batch_size: int = BATCH_SIZE


def cut(ids: Ids, length: int) -> tuple[Ids, Ids]:
    """Rows of that length, and what is left over."""
    end = len(ids) - len(ids) % length
    return ids[:end].reshape(-1, length), ids[end:]


def widened(batch: Ids) -> Ids:
    return batch.astype(np.int32, copy=False)


class CountedOrder:
    """Resuming by hand over numbered sequences: the state is how many the whole job has had."""

    def __init__(self, job: Job, state: int | None) -> None:
        self._job = job
        self._epoch = 0
        self._taken = state or 0

    def state(self) -> int:
        return self._taken

    def permutation(self, sequences: int) -> Ids:
        return np.random.default_rng(self._epoch).permutation(sequences)

    def steps(self, order: Ids) -> Ids:
        """This rank's sequences for each step that is left of the epoch."""
        job = self._job
        steps, _ = cut(order[self._taken :], job.batch_size * job.world_size)
        return steps[:, job.rank * job.batch_size :][:, : job.batch_size]

    def counted(self, batches: Iterator[Ids]) -> Iterator[Ids]:
        for batch in batches:
            self._taken += self._job.batch_size * self._job.world_size
            yield batch
        self._epoch, self._taken = self._epoch + 1, 0
