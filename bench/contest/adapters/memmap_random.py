"""The memmap, with the kernel told not to read ahead."""

import mmap

from contest.adapters import memmap
from contest.job import Job

convert = memmap.convert


class Stream(memmap.Stream):
    def __init__(self, job: Job, state: int | None) -> None:
        super().__init__(job, state)
        self.ids.base.madvise(mmap.MADV_RANDOM)
