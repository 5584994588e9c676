"""Packed, exactly resumable training batches from pre-tokenized Parquet."""

from tokenlane.errors import (
    CheckpointError,
    ConfigError,
    DataError,
    StorageError,
    TokenlaneError,
    TokenlaneWarning,
)

__version__ = "0.1.0"

__all__ = [
    "CheckpointError",
    "ConfigError",
    "DataError",
    "StorageError",
    "TokenlaneError",
    "TokenlaneWarning",
]
