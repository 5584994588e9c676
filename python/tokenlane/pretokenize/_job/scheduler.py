"""Which worker does what next. None of it shows in the shards."""

from collections import Counter

from tokenlane.pretokenize._job.tasks import Job, Task
from tokenlane.pretokenize._read.readers import must_be_scanned

_SCANNING_SPEED_UP = 32  # About how much faster a worker scans text than it tokenizes it.


class Scheduler:
    """Gives each worker a range of chunks in a row, so that it reads its files forwards.

    A worker with none left takes over the second half of the longest range. Whoever finishes a
    shard's last chunk writes the shard.
    """

    def __init__(self, job: Job, shards: list[int], workers: int) -> None:
        self._job = job
        self._shards = shards
        count = len(shards) * job.plan.chunks_per_shard
        self._ranges = [
            range(count * worker // workers, count * (worker + 1) // workers)
            for worker in range(workers)
        ]
        self._chunks_done: Counter[int] = Counter()

    def next_task(self, worker: int, last: Task | None) -> Task | None:
        """What to do after the task `last`. None means that this worker may stop."""
        if last and last.chunk is not None:
            self._chunks_done[last.shard] += 1
            if self._chunks_done[last.shard] == self._job.plan.chunks_per_shard:
                return Task(last.shard, None)
        chunks = self._ranges[worker] or self._take_over()
        self._ranges[worker] = chunks[1:]
        return Task(*self._shard_and_chunk(chunks[0])) if chunks else None

    def _shard_and_chunk(self, number: int) -> tuple[int, int]:
        plan = self._job.plan
        shard = self._shards[number // plan.chunks_per_shard]
        return shard, plan.chunks_of(shard)[number % plan.chunks_per_shard]

    def _take_over(self) -> range:
        job = self._job
        longest = max(self._ranges, key=len)
        half = longest[len(longest) // 2 :]
        if not half:
            return half
        file, position = job.plan.start_of(self._shard_and_chunk(half[0])[1])
        gain = len(half) * job.plan.chunk_bytes * _SCANNING_SPEED_UP
        if must_be_scanned(job.inputs[file], job.spec) and position > gain:
            return range(0)
        self._ranges[self._ranges.index(longest)] = longest[: len(longest) // 2]
        return half
