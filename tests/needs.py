"""What some tests need of the machine. Missing, it is a skip at a desk and a failure in CI."""

import importlib
import importlib.util
import os
import shutil
from pathlib import Path

import pytest


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI lacks {what}", pytrace=False)
    pytest.skip(f"needs {what}", allow_module_level=True)


def program(name):
    return shutil.which(name) or missing(f"`{name}` on PATH")


def module(name):
    if importlib.util.find_spec(name.partition(".")[0]) is None:
        missing(f"the Python package {name}")
    return importlib.import_module(name)


def corpus():
    """The folder of files from real writers, which is kept outside the project."""
    if not os.environ.get("TOKENLANE_CORPUS"):
        pytest.skip("needs TOKENLANE_CORPUS", allow_module_level=True)
    folder = Path(os.environ["TOKENLANE_CORPUS"])
    for part in ("writers", "formats", "public"):
        if not (folder / part / "expected.json").is_file():
            missing(f"{folder / part / 'expected.json'}, in the corpus that TOKENLANE_CORPUS names")
    return folder
