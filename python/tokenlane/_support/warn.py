"""Warnings that point at the user's line. The extension gives its own through here too."""

import inspect
import os
import warnings

from tokenlane.errors import TokenlaneWarning

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def warn(message: str) -> None:
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TokenlaneWarning, stacklevel=level)
