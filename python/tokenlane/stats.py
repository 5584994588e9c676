"""A loader's counters."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Stats:
    """A loader's counters, as they stood when asked for.

    Of this process:
        bytes_read, requests, retries: Its use of the storage.
        resident_bytes: What counts against `memory_budget`.
        wait_seconds: How long training has waited for batches.
        read_seconds, decompress_seconds, decode_seconds, pack_seconds: Summed over its threads.

    In the batches that it handed out:
        padding_tokens: Those of the padding.
        truncated_documents, truncated_tokens: What `truncate=True` has cut short, and dropped.
        split_documents: Those that "best_fit" has cut in parts.
        repeating_rows, repeating_tokens: The rows that `mask_repeats` has left with no target.

    Of the whole job, by source:
        epochs: How often it has been through the source.
        tokens: `epochs` times the source's tokens, or a table's rows. It is exact for "concat".
        trained_tokens, skipped_tokens, excluded_tokens, damaged_tokens: What became of those.
            The last two count this rank's batches, and those of the ranks whose checkpoints it
            resumed from.
    """

    bytes_read: int
    requests: int
    retries: int
    resident_bytes: int
    wait_seconds: float
    read_seconds: float
    decompress_seconds: float
    decode_seconds: float
    pack_seconds: float
    padding_tokens: int
    truncated_documents: int
    truncated_tokens: int
    epochs: dict[str, float]
    tokens: dict[str, int]
    split_documents: int = 0
    repeating_rows: int = 0
    repeating_tokens: int = 0
    trained_tokens: dict[str, int] = field(default_factory=dict)
    skipped_tokens: dict[str, int] = field(default_factory=dict)
    excluded_tokens: dict[str, int] = field(default_factory=dict)
    damaged_tokens: dict[str, int] = field(default_factory=dict)

    def flat(self, prefix: str = "data/") -> dict[str, float]:
        """For any logger: numbers by names such as "data/wait_seconds" and "data/epochs/web"."""
        numbers: dict[str, float] = {}
        for name, value in vars(self).items():
            if isinstance(value, dict):
                numbers |= {f"{prefix}{name}/{source}": it for source, it in value.items()}
            else:
                numbers[prefix + name] = value
        return numbers


class PendingStats(Stats):
    """For a loop that asks only for counters. Anything else, even `vars()`, makes it a `Stats`."""

    @classmethod
    def of(cls, by_source: Callable[[], dict[str, Any]], *counting: Any) -> Stats:
        """Each counter is the attribute of that name, of one of the objects `counting`."""
        stats = object.__new__(cls)
        counters = {
            name: getattr(it, name) for it in counting for name in _counters_of(it.__class__)
        }
        object.__setattr__(stats, "__dict__", {**counters, "_rest": by_source})
        return stats

    def __getattribute__(self, name: str) -> Any:
        known = object.__getattribute__(self, "__dict__")
        if name not in known and "_rest" in known:
            counters = {key: it for key, it in known.items() if key != "_rest"}
            object.__setattr__(self, "__dict__", vars(Stats(**counters, **known["_rest"]())))
            object.__setattr__(self, "__class__", Stats)
        return object.__getattribute__(self, name)


@functools.cache
def _counters_of(kind: type) -> list[str]:
    return [name for name in Stats.__annotations__ if hasattr(kind, name)]
