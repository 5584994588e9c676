"""The fuzz target for recipes, up to the checked settings. It opens no data.

An input is YAML after a "y", TOML after a "t", and else JSON.
"""

import contextlib
import os
from pathlib import Path

from python_target import fuzz, mutate_json

from tokenlane import ConfigError
from tokenlane._spec import recipe_formats  # noqa: F401  Only what is imported is instrumented.
from tokenlane._spec.dataset import DatasetSpec
from tokenlane._spec.recipe import Recipe

FOLDER = Path(os.environ["FUZZ_SEEDS"])


def check(data):
    suffix = {b"y": ".yaml", b"t": ".toml"}.get(data[:1], ".json")
    path = FOLDER / f"input{suffix}"
    path.write_bytes(data if suffix == ".json" else data[1:])
    with contextlib.suppress(ConfigError):
        DatasetSpec(**{"seq_len": 8} | Recipe.read(path).arguments(DatasetSpec, {}))


if __name__ == "__main__":
    fuzz(check, mutate_json)
