"""A loader's counters."""

from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property


@dataclass(frozen=True)
class Stats:
    """As they stood when asked for. All but `tokens` and `epochs` are this process's own."""

    bytes_read: int
    requests: int
    retries: int
    resident_bytes: int  # What counts against `memory_budget`.
    wait_seconds: float  # That the consumer spent waiting for a batch.
    # Summed over the threads.
    read_seconds: float
    decompress_seconds: float
    decode_seconds: float
    pack_seconds: float
    # In the batches handed out.
    padding_tokens: int
    truncated_documents: int
    truncated_tokens: int

    _count_epochs: Callable[[], dict[str, Fraction]] = field(repr=False, compare=False)
    _source_tokens: dict[str, int] = field(repr=False)

    @property
    def epochs(self) -> dict[str, float]:
        """How many times the whole job has been through each source. Over 1, tokens repeat."""
        return {name: float(epochs) for name, epochs in self._epochs.items()}

    @property
    def tokens(self) -> dict[str, int]:
        """What the whole job has had of each source.

        Exact for `concat`. For other packings it is `epochs` times the source's tokens.
        """
        return {name: int(it * self._source_tokens[name]) for name, it in self._epochs.items()}

    @cached_property
    def _epochs(self) -> dict[str, Fraction]:
        return self._count_epochs()
