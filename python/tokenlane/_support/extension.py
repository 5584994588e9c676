"""Loading the extension, which `from tokenlane import _core` does through here."""

import importlib
from types import ModuleType

from tokenlane._support.extras import MissingExtraError


def load() -> ModuleType:
    # The extension imports NumPy as it starts. A daemon thread that Python's exit met in there
    # would be unwound through C++, and crash.
    importlib.import_module("numpy")
    try:
        return importlib.import_module("tokenlane._core")
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError):
            raise
        raise MissingExtraError(
            f"tokenlane was built for libraries that have since been replaced ({error}). That "
            "happens when conda updates pyarrow or aws-sdk-cpp. Build it again, with `pip install "
            "--force-reinstall --no-deps --no-cache-dir SOURCE`, where SOURCE is its checkout or "
            "git URL. The wheel (`make wheel`) and the conda package need no such care."
        ) from None
