"""Packed, exactly resumable training batches from tokenized data, read where it lies."""

import ast
import importlib
import inspect
import sys
from typing import TYPE_CHECKING

__version__ = "0.2.0"

# Each is imported when first used, so that checkpoints can be merged without the extension.
if TYPE_CHECKING:
    from tokenlane.batch import Batch as Batch
    from tokenlane.checkpoint import merge as merge
    from tokenlane.column import Column as Column
    from tokenlane.documents import Documents as Documents
    from tokenlane.errors import CheckpointError as CheckpointError
    from tokenlane.errors import ConfigError as ConfigError
    from tokenlane.errors import DataError as DataError
    from tokenlane.errors import InternalError as InternalError
    from tokenlane.errors import OutOfMemoryError as OutOfMemoryError
    from tokenlane.errors import ResourceError as ResourceError
    from tokenlane.errors import StorageError as StorageError
    from tokenlane.errors import TokenlaneError as TokenlaneError
    from tokenlane.errors import TokenlaneWarning as TokenlaneWarning
    from tokenlane.kernel import Kernel as Kernel
    from tokenlane.loader import Loader as Loader
    from tokenlane.prefix_crop import PrefixCrop as PrefixCrop
    from tokenlane.pretokenize import tokenize as tokenize
    from tokenlane.provenance import Piece as Piece
    from tokenlane.sampler import LengthSampler as LengthSampler
    from tokenlane.shard import Shard as Shard
    from tokenlane.source import Source as Source
    from tokenlane.stats import Stats as Stats
    from tokenlane.tables import TableBatch as TableBatch
    from tokenlane.tables import TableLoader as TableLoader
    from tokenlane.token_file import TokenFile as TokenFile
    from tokenlane.windows import Windows as Windows
else:
    _MODULE_OF = {
        it.names[0].name: it.module
        for it in ast.walk(ast.parse(inspect.getsource(sys.modules[__name__])))
        if isinstance(it, ast.ImportFrom) and it.module.startswith("tokenlane.")
    }
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name == "_core":
            return importlib.import_module("tokenlane._support.extras").load_extension()
        if name in ("checkpoint", "errors", "kernel", "torch"):
            return importlib.import_module(f"tokenlane.{name}")
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'tokenlane' has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULE_OF[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
