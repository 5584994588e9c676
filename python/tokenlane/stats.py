"""A loader's counters."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Stats:
    """As they stood when asked for."""

    # Of this process.
    bytes_read: int
    requests: int
    retries: int
    resident_bytes: int  # What counts against `memory_budget`.
    wait_seconds: float  # That the consumer spent waiting for a batch.
    # Summed over its threads.
    read_seconds: float
    decompress_seconds: float
    decode_seconds: float
    pack_seconds: float
    # In the batches of tokens that it handed out.
    padding_tokens: int
    truncated_documents: int
    truncated_tokens: int
    # What the whole job has had of each source.
    epochs: dict[str, float]
    tokens: dict[str, int]  # `epochs` times its tokens, or a table's rows. Exact for `concat`.
    split_documents: int = 0  # That `best_fit` has cut, in the batches that it handed out.
    # What became of those `tokens`. The last two count this rank's batches, and those of the ranks
    # whose checkpoints it resumed from.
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
