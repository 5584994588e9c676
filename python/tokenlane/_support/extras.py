"""Importing what may be missing: the extras that only some users install, and the extension."""

import importlib
from types import ModuleType

from tokenlane.errors import ConfigError

_ON_PYPI = {
    "torch": "torch",
    "lightning": "lightning",
    "transformers": "transformers accelerate",
    "tokenize": "tokenizers huggingface_hub datasets 'backports.zstd; python_version<\"3.14\"'",
    "gigatoken": "'gigatoken>=0.10'",
    "trl": "'trl>=1.20'",
    "where": "duckdb",
    "s3": "'s3fs>=2025.2'",
    "gcs": "gcsfs",
    "azure": "adlfs",
    "http": "fsspec 'aiohttp>=3.12' beautifulsoup4",
    "hub": "fsspec 'aiohttp>=3.12' huggingface_hub datasets",
    "plot": "matplotlib",
    "mojo": "'mojo>=1.2,<2'",
}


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
        if error.name not in (package, module):
            raise
        raise missing(package, extra=extra, conda=conda) from None


def missing(package: str, *, extra: str, conda: str | None, user: str = "this") -> ConfigError:
    # Installing tokenlane[extra] would build it again, over a conda user's package.
    ways = [f"`pip install {_ON_PYPI[extra]}`"]
    if conda:
        ways.insert(0, f"`conda install -c conda-forge {conda}`")
    return MissingExtraError(
        f"{user} needs {package} (tokenlane's extra [{extra}]), which is not installed. Run "
        f"{', or '.join(ways)}."
    )


def load_extension() -> ModuleType:
    """`from tokenlane import _core` comes through here."""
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
