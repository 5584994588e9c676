"""Packed, exactly resumable training batches from pre-tokenized Parquet."""

from tokenlane.errors import (
    CheckpointError,
    ConfigError,
    DataError,
    StorageError,
    TokenlaneError,
    TokenlaneWarning,
)
from tokenlane.kernel import Kernel

__version__ = "0.1.0"

__all__ = [
    "CheckpointError",
    "ConfigError",
    "DataError",
    "Kernel",
    "StorageError",
    "TokenlaneError",
    "TokenlaneWarning",
]
