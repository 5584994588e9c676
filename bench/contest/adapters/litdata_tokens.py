"""litdata, as its README sets it up for pre-training: `optimize`, then `TokensLoader`."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import litdata
import numpy as np

from contest.job import SEQ_LEN, Dataset, Ids, Job, widened


def convert(dataset: Dataset, out: Path) -> None:
    litdata.optimize(
        functools.partial(_documents, dataset),
        inputs=list(range(len(dataset.files))),
        output_dir=str(out),
        chunk_size=SEQ_LEN * min(8012, dataset.tokens // SEQ_LEN // 16),  # Enough for all workers.
        item_loader=litdata.TokensLoader(),
        num_workers=min(len(os.sched_getaffinity(0)), len(dataset.files)),
        start_method="fork",  # Spawned workers would put their imports into the time.
    )


def _documents(dataset: Dataset, number: int) -> Iterator[Ids]:
    for ids, lengths in dataset.documents(dataset.files[number]):
        yield from np.split(ids, lengths.cumsum()[:-1])


class Stream:
    def __init__(self, job: Job, state: dict[str, Any] | None) -> None:
        os.environ.update(GLOBAL_RANK=str(job.rank), WORLD_SIZE=str(job.world_size))
        sequences = litdata.StreamingDataset(
            str(job.folder),
            item_loader=litdata.TokensLoader(block_size=SEQ_LEN),
            shuffle=True,
            drop_last=True,
        )
        self._loader = litdata.StreamingDataLoader(
            sequences, batch_size=job.batch_size, num_workers=job.workers, collate_fn=np.array
        )
        if state is not None:
            self._loader.load_state_dict(state)

    def __iter__(self) -> Iterator[Ids]:
        return map(widened, self._loader)

    def state(self) -> dict[str, Any]:
        return self._loader.state_dict()
