"""What a user would write: threads decode and shuffle row groups, and one more cuts batches."""

import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from contest.ahead import map_ahead
from contest.job import SEQ_LEN, Ids, Job, cut


class Stream:
    """The state is the rank's own: row groups that it has finished, and tokens had since."""

    def __init__(self, job: Job, state: tuple[int, int] | None) -> None:
        self._job = job
        self._footers = {path: pq.read_metadata(path) for path in job.dataset.files}
        self._place = state or (0, 0)

    def state(self) -> tuple[int, int]:
        return self._place

    def __iter__(self) -> Iterator[Ids]:
        job, size = self._job, self._job.batch_size * SEQ_LEN
        groups = [(path, i) for path, it in self._footers.items() for i in range(it.num_row_groups)]
        random.Random(0).shuffle(groups)
        first, skip = self._place
        mine = groups[job.rank :: job.world_size][first:]
        rest = np.empty(0, np.int32)
        for number, ids in enumerate(map_ahead(self._shuffled, mine, job.workers), first):
            taken = skip - len(rest)
            batches, rest = cut(np.concatenate([rest, ids[skip:]], dtype=np.int32), size)
            skip = 0
            for batch in batches:
                taken += size
                self._place = number, taken
                yield batch.reshape(job.batch_size, SEQ_LEN)
        self._place = 0, 0

    def _shuffled(self, place: tuple[Path, int]) -> Ids:
        path, group = place
        file = pq.ParquetFile(path, metadata=self._footers[path])
        rows = file.read_row_group(group, [self._job.dataset.column], use_threads=False).column(0)
        order = np.random.default_rng(group).permutation(len(rows))
        return rows.take(order).chunk(0).flatten().to_numpy()
