"""tokenlane with its default settings, on the Parquet as it is."""

from collections.abc import Iterator

import numpy as np

from contest.job import SEQ_LEN, Ids, Job
from tokenlane import Loader


class Stream:
    def __init__(self, job: Job, state: bytes | None) -> None:
        self.loader = Loader(
            job.folder,
            SEQ_LEN,
            job.batch_size,
            column=self.column(job),
            rank=job.rank,
            world_size=job.world_size,
            cache_dir=job.cache,
        )
        if state is not None:
            self.loader.resume(state)

    def column(self, job: Job) -> str | None:
        return job.dataset.column

    def __iter__(self) -> Iterator[Ids]:
        return (np.from_dlpack(batch.tokens) for batch in self.loader)

    def state(self) -> bytes:
        return self.loader.checkpoint()
