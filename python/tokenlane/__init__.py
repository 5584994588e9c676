"""Packed, exactly resumable training batches from tokenized data, read where it lies."""

import importlib
from typing import TYPE_CHECKING

from tokenlane.checkpoint import merge
from tokenlane.errors import (
    CheckpointError,
    ConfigError,
    DataError,
    InternalError,
    OutOfMemoryError,
    ResourceError,
    StorageError,
    TokenlaneError,
    TokenlaneWarning,
)

if TYPE_CHECKING:
    from tokenlane.batch import Batch as Batch
    from tokenlane.column import Column as Column
    from tokenlane.documents import Documents as Documents
    from tokenlane.fim import FillInTheMiddle as FillInTheMiddle
    from tokenlane.kernel import Kernel as Kernel
    from tokenlane.loader import Loader as Loader
    from tokenlane.prefix_crop import PrefixCrop as PrefixCrop
    from tokenlane.pretokenize import tokenize as tokenize
    from tokenlane.provenance import Piece as Piece
    from tokenlane.provenance import Pieces as Pieces
    from tokenlane.sampler import LengthSampler as LengthSampler
    from tokenlane.shard import Shard as Shard
    from tokenlane.source import Source as Source
    from tokenlane.stats import Stats as Stats
    from tokenlane.tables import TableBatch as TableBatch
    from tokenlane.tables import TableLoader as TableLoader
    from tokenlane.token_file import TokenFile as TokenFile
    from tokenlane.windows import Windows as Windows

__version__ = "0.2.0"

# Each is imported when first used, so that checkpoints can be merged without the extension.
_MODULE_OF = {
    "Batch": "batch",
    "Column": "column",
    "Documents": "documents",
    "FillInTheMiddle": "fim",
    "Kernel": "kernel",
    "LengthSampler": "sampler",
    "Loader": "loader",
    "Piece": "provenance",
    "Pieces": "provenance",
    "PrefixCrop": "prefix_crop",
    "Shard": "shard",
    "Source": "source",
    "Stats": "stats",
    "TableBatch": "tables",
    "TableLoader": "tables",
    "TokenFile": "token_file",
    "Windows": "windows",
    "tokenize": "pretokenize",
}

__all__ = [
    "CheckpointError",
    "ConfigError",
    "DataError",
    "InternalError",
    "OutOfMemoryError",
    "ResourceError",
    "StorageError",
    "TokenlaneError",
    "TokenlaneWarning",
    "merge",
]
__all__ += _MODULE_OF

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "_core":
            return importlib.import_module("tokenlane._support.extras").load_extension()
        if name in ("kernel", "torch"):
            return importlib.import_module(f"tokenlane.{name}")
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'tokenlane' has no attribute {name!r}")
        return getattr(importlib.import_module(f"tokenlane.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
