"""Warnings that point at the user's line. The extension gives its own through here too."""

import inspect
import os
import warnings
from contextvars import ContextVar

from tokenlane.errors import TokenlaneWarning

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

# Where a helper thread leaves its warnings, for the thread that has the user's line on its stack.
held_warnings: ContextVar[list[str] | None] = ContextVar("held_warnings", default=None)


def warn(message: str) -> None:
    if (held := held_warnings.get()) is not None:
        held.append(message)
        return
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TokenlaneWarning, stacklevel=level)
