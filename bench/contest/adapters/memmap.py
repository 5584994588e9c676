"""One flat file of ids, read through `np.memmap` a sequence at a time."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from contest.ahead import map_ahead
from contest.job import SEQ_LEN, CountedOrder, Dataset, Ids, Job, widened

_STEPS_A_TASK = 8  # One batch is too little work to hand to a thread.


def convert(dataset: Dataset, out: Path) -> None:
    with (out / "tokens.bin").open("wb") as file:
        for sequences in dataset.sequences():
            file.write(sequences.data)


class Stream(CountedOrder):
    def __init__(self, job: Job, state: int | None) -> None:
        super().__init__(job, state)
        self.ids = np.memmap(job.folder / "tokens.bin", job.dataset.dtype, "r")
        self._rows = np.asarray(self.ids).reshape(-1, SEQ_LEN)
        self._threads = job.workers

    def __iter__(self) -> Iterator[Ids]:
        steps = self.steps(self.permutation(len(self._rows)))
        if not self._threads:
            return self.counted(map(self._gather, steps))
        tasks = (steps[it : it + _STEPS_A_TASK] for it in range(0, len(steps), _STEPS_A_TASK))
        gathered = map_ahead(self._gather, tasks, self._threads)
        return self.counted(itertools.chain.from_iterable(gathered))

    def _gather(self, numbers: Ids) -> Ids:
        return widened(self._rows[numbers])
