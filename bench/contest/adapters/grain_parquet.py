"""Grain on Parquet: files interleaved, a shuffle window, and its concat-then-split packing."""

from collections.abc import Iterator
from typing import Any

import grain
from absl import flags
from grain import experimental

from contest.job import SEQ_LEN, Ids, Job, widened

flags.FLAGS.mark_as_parsed()  # Grain reads absl's flags, and expects to run under `app.run`.


class Stream:
    def __init__(self, job: Job, state: dict[str, Any] | None) -> None:
        column = job.dataset.column
        files = grain.MapDataset.source(list(map(str, job.dataset.files))).shuffle(seed=0)
        readers = files[job.rank :: job.world_size].map(experimental.ParquetIterDataset)
        rows = experimental.InterleaveIterDataset(readers, cycle_length=1, iter_buffer_size=1000)
        rows = rows.filter(lambda row: row[column] is not None).map(
            lambda row: {"ids": row[column]}
        )
        rows = experimental.WindowShuffleIterDataset(rows, window_size=1000, seed=0)
        packed = experimental.ConcatThenSplitIterDataset(rows, length_struct={"ids": SEQ_LEN})
        batches = packed.map(lambda row: widened(row["ids"]))
        self._batches = batches.batch(job.batch_size, drop_remainder=True)
        if job.workers:
            self._batches = self._batches.mp_prefetch(grain.MultiprocessingOptions(job.workers))
        self._saved = state

    def __iter__(self) -> Iterator[Ids]:
        self._iterator = iter(self._batches)
        if self._saved is not None:
            self._iterator.set_state(self._saved)
            self._saved = None
        return self._iterator

    def state(self) -> dict[str, Any]:
        return self._iterator.get_state()
