"""Progress on standard error: bars on a terminal, and a line for each shard in a log."""

import sys

from tqdm import tqdm

from tokenlane.pretokenize._job.plan import Plan
from tokenlane.pretokenize._job.tasks import Done


class Progress:
    """Follows one run's share of the shards, of which `complete` were written earlier."""

    def __init__(self, plan: Plan, shards: range, complete: dict[int, int], *, shown: bool) -> None:
        """`complete` gives the tokens of each such shard."""
        self._plan = plan
        self._shards, self._written = len(shards), len(complete)
        self._files = sum(map(self._files_in, map(plan.chunks_of, shards)))
        self._files_read = sum(map(self._files_in, map(plan.chunks_of, complete)))
        self._logged = shown and not sys.stderr.isatty()
        self._tokens = sum(complete.values())
        self.new_tokens = 0
        hidden = self._logged or not shown
        self._input_bar = tqdm(
            desc=self._describe(),
            total=len(shards) * plan.chunks_per_shard,
            initial=len(complete) * plan.chunks_per_shard,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}",
            disable=hidden,
        )
        self._token_bar = tqdm(
            initial=self._tokens, unit=" tokens", unit_scale=True, disable=hidden
        )

    def _files_in(self, chunks: range) -> int:
        """How many files end in these chunks."""
        return self._plan.start_of(chunks.stop).file - self._plan.start_of(chunks.start).file

    def _describe(self) -> str:
        return (
            f"files {self._files_read:,}/{self._files:,}, shards {self._written:,}/{self._shards:,}"
        )

    def report(self, done: Done) -> None:
        chunk = done.task.chunk
        self.new_tokens += done.new_tokens
        self._tokens += done.new_tokens + done.saved_tokens
        if chunk is None:
            self._written += 1
        else:
            self._files_read += self._files_in(range(chunk, chunk + 1))
        self._input_bar.set_description_str(self._describe(), refresh=False)
        self._input_bar.update(chunk is not None)
        self._token_bar.update(done.new_tokens + done.saved_tokens)
        if chunk is None and self._logged:
            print(f"{self._describe()}, tokens {self._tokens:,}", file=sys.stderr, flush=True)

    def close(self) -> None:
        self._input_bar.close()
        self._token_bar.close()
