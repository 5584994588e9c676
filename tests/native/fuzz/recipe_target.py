"""The fuzz target for recipes, up to the checked settings. It opens no data.

An input is YAML after a "y", TOML after a "t", and else JSON.
"""

import contextlib
import inspect
import os
from pathlib import Path

from python_target import fuzz, mutate_json

from tokenlane import ConfigError, Loader
from tokenlane._config.settings import Settings
from tokenlane._recipe import formats  # noqa: F401  Only what is imported is instrumented.
from tokenlane._recipe.recipe import Recipe

FOLDER = Path(os.environ["FUZZ_SEEDS"])
DEFAULTS = {name: it.default for name, it in inspect.signature(Loader).parameters.items()}


def check(data):
    suffix = {b"y": ".yaml", b"t": ".toml"}.get(data[:1], ".json")
    path = FOLDER / f"input{suffix}"
    path.write_bytes(data if suffix == ".json" else data[1:])
    with contextlib.suppress(ConfigError):
        recipe = Recipe.read(path)
        settings = Settings.checked(DEFAULTS | recipe.settings)
        settings.check_against(recipe.make_sources().values())


if __name__ == "__main__":
    fuzz(check, mutate_json)
