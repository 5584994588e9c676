"""The parts of a recipe, for whatever else a run reads them for, such as validation."""

from typing import Any

from tokenlane._config.paths import PathName
from tokenlane._spec.recipe import Recipe
from tokenlane.source import Source

__all__ = ["read_settings", "read_sources"]


def read_sources(path: PathName) -> dict[str, Source]:
    """Those that `Loader.from_recipe(path)` mixes, by name. A lone one is named "default".

    It reads no data.

    Raises:
        ConfigError: The file cannot be read, or a key is unknown, given twice or wrong.
    """
    return Recipe.read(path).make_sources()


def read_settings(path: PathName) -> dict[str, Any]:
    """All its other keys, those of `torch.Dataset` too. It raises as `read_sources` does."""
    return Recipe.read(path).settings
