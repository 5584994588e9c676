"""Importing what only some users install."""

import importlib
from types import ModuleType

from tokenlane.errors import ConfigError


class MissingExtraError(ConfigError, ImportError):
    """An optional package is needed and not installed."""


def require(module: str, *, extra: str, conda: str | None) -> ModuleType:
    """Import `module`, or say how to install it.

    Args:
        extra: The extra of tokenlane that brings it.
        conda: Its conda-forge package, if it has one.
    """
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        if error.name != package:
            raise
        ways = [f"`pip install '.[{extra}]'` in tokenlane's checkout"]
        if conda:
            ways.insert(0, f"`conda install -c conda-forge {conda}`")
        raise MissingExtraError(
            f"this needs {package}, which is not installed. Run {', or '.join(ways)}."
        ) from None
