"""A run's settings in one file, whose keys are the arguments of `Loader` and `Source`."""

import contextlib
import difflib
import inspect
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tokenlane._config.checks import check_name
from tokenlane._config.paths import PathName, check_path, check_paths
from tokenlane._config.settings import TARGET_COLUMNS, check_extra_columns
from tokenlane._support.units import parse_tokens
from tokenlane.errors import ConfigError
from tokenlane.source import LONE_NAME, Source

Arguments = dict[str, Any]

# What torch.Dataset takes beyond Loader. They are listed, since a recipe is read without torch too.
DATASET_KEYS = (
    "format", "include", "flatten", "dtype", "device", "pin_memory", "group", "allow_changes",
    "micro_batch_size", "cross_documents",
)  # fmt: skip
_PATH_KEYS = ("path", "without", "index", "cache_dir", "ca_bundle")
_OBJECT_KEYS = ("transform", "group")
# Two ways to say one thing. To override one is to drop the other.
_RIVALS = [
    ({"batch_size"}, {"global_batch_size"}),
    ({"ends_with"}, {"starts_with"}),
    ({"group"}, {"rank", "world_size"}),
]


class FromRecipe:
    """Gives a class whose arguments are those of `Loader` its `from_recipe`."""

    @classmethod
    def from_recipe(cls, path: PathName, /, **overrides: Any) -> Self:
        """With the arguments in a YAML, TOML or JSON file, whose paths are relative to it.

        Args:
            overrides: Arguments in place of the file's, or beside them.

        Raises:
            ConfigError: The file cannot be read, or a key is unknown, given twice or wrong.
        """
        recipe = Recipe.read(path)
        arguments = overridden(cls._arguments_in(recipe), overrides)
        if "source" not in arguments:
            arguments["source"] = recipe.make_sources()
        if "seq_len" not in arguments:
            raise ConfigError(f"{recipe.path}: has no seq_len. Add the tokens in a sequence.")
        return cls(**arguments)

    @classmethod
    def _arguments_in(cls, recipe: "Recipe") -> Arguments:
        """Those that this class takes, but for `source`."""
        return recipe.settings


@dataclass(frozen=True)
class Recipe:
    """With known keys and absolute paths. The classes that take the values check them."""

    path: Path | None = None  # None for the empty recipe of a command that was given none.
    sources: dict[str, Arguments] = field(default_factory=dict)  # Of `Source`, by name.
    settings: Arguments = field(default_factory=dict)  # Of `Loader`, but for `source`.
    dataset_settings: Arguments = field(default_factory=dict)

    @classmethod
    def read(cls, path: PathName) -> Self:
        from tokenlane._recipe import formats  # Only recipes pay for importing YAML.

        file = Path(os.path.expanduser(check_path("recipe", path))).absolute()
        with _naming(file):
            written = formats.parse(file)
            if not isinstance(written, dict) or not written:
                raise ConfigError("holds no settings. Give keys such as source and seq_len.")
            written = _check_keys(written, _top_keys(), _source_keys(), "in a source")
            settings = _read_settings(written, file.parent)
            sources = _read_sources(settings.pop("source", {}), file.parent)
        of_dataset = {key: settings.pop(key) for key in DATASET_KEYS if key in settings}
        return cls(file, sources, settings, of_dataset)

    @property
    def implies_stored_targets(self) -> bool:
        """Whether a torch.Dataset would turn it on, so that commands index the same columns."""
        return implies_stored_targets(self.dataset_settings.get("format"), self.settings)

    def make_sources(self) -> dict[str, Source]:
        if not self.sources:
            raise ConfigError(f"{self.path}: has no source. Add one, such as source: data/web.")
        sources = {}
        for name, arguments in self.sources.items():
            with _naming(f"{self.path}: source {name!r}" if self.path else f"source {name!r}"):
                sources[name] = Source(**arguments)
        return sources


def implies_stored_targets(format: object, settings: Mapping[str, Any]) -> bool:
    """Whether a torch.Dataset turns it on: for two formats, if nothing else gives the targets."""
    named = check_extra_columns(settings.get("extra_columns"))
    is_open = "stored_targets" not in settings and settings.get("transform") is None
    has_masks = format in ("transformers", "megatron")
    return has_masks and is_open and named.keys().isdisjoint(TARGET_COLUMNS)


def overridden(arguments: Mapping[str, Any], overrides: Mapping[str, Any]) -> Arguments:
    """`storage_options` are overridden one by one, so that secrets can stay out of the file."""
    given = {key for key, value in overrides.items() if value is not None}
    dropped = {
        key for pair in _RIVALS for one, other in (pair, pair[::-1]) if one & given for key in other
    }
    merged = {**{key: it for key, it in arguments.items() if key not in dropped}, **overrides}
    options = [it.get("storage_options") for it in (arguments, overrides)]
    if isinstance(options[0], Mapping) and isinstance(options[1], Mapping):
        merged["storage_options"] = {**options[0], **options[1]}
    return merged


def _read_settings(written: Arguments, folder: Path) -> Arguments:
    settings = _with_paths_from(folder, written)
    for key in _OBJECT_KEYS:
        if key in settings:
            raise ConfigError(f"{key} is a Python object. Give it as from_recipe(path, {key}=...).")
    if settings.get("dtype", "int32") not in ("int32", "int64"):
        raise ConfigError(
            f"dtype is {settings['dtype']!r}; give int32 or int64, for a torch.Dataset's tensors. "
            "The dtype of bare arrays belongs in their source."
        )
    if "block_tokens" in settings:
        settings["block_tokens"] = parse_tokens("block_tokens", settings["block_tokens"])
    return settings


def _read_sources(written: Any, folder: Path) -> dict[str, Arguments]:
    """From one source, or a mapping of names to sources. Each is its path or its arguments."""
    known, misplaced = _source_keys(), _top_keys()
    is_mixture = isinstance(written, dict) and all(
        name not in known or (isinstance(it, dict) and "path" in it) for name, it in written.items()
    )
    sources = {}
    for name, source in (written if is_mixture else {LONE_NAME: written}).items():
        with _naming(f"source {check_name('the name of a source', name)!r}"):
            if isinstance(source, list) and any(isinstance(it, dict) for it in source):
                raise ConfigError("a mixture is no list. Give each source a name, as its key.")
            arguments = source if isinstance(source, dict) else {"path": source}
            arguments = _check_keys(arguments, known, misplaced, "at the top of the recipe")
            if "path" not in arguments:
                raise ConfigError("has no path. Add its folder, files, glob or URL.")
            arguments = _with_paths_from(folder, arguments)
            sources[name] = arguments | {"path": check_paths("path", arguments["path"])}
    return sources


def _with_paths_from(folder: Path, arguments: Arguments) -> Arguments:
    def located(path: Any) -> Any:
        if isinstance(path, list):
            return [it if isinstance(it, list) else located(it) for it in path]
        is_local = isinstance(path, str) and path and "://" not in path
        return os.path.join(folder, os.path.expanduser(path)) if is_local else path

    found = {key: located(it) if key in _PATH_KEYS else it for key, it in arguments.items()}
    if isinstance(found.get("storage_options"), dict):
        found["storage_options"] = _with_paths_from(folder, found["storage_options"])
    return found


def _check_keys(
    written: Arguments, known: Arguments, misplaced: Collection[str], their_place: str
) -> Arguments:
    """Without the keys that are null, as they are by default too. `known` has the defaults."""
    for key, value in written.items():
        if key in known:
            if value is None and known[key] is not None:
                raise ConfigError(f"{key} has no value. Give it one.")
        elif key in misplaced:
            raise ConfigError(f"the key {key!r} belongs {their_place}. Move it there.")
        else:
            nearest = difflib.get_close_matches(key.lower(), known, n=1)
            advice = f"Did you mean {nearest[0]!r}?" if nearest else f"Use {', '.join(known)}."
            raise ConfigError(f"the key {key!r} is unknown. {advice}")
    return {key: value for key, value in written.items() if value is not None}


def _top_keys() -> Arguments:
    from tokenlane.loader import Loader  # Which derives from FromRecipe.

    return _defaults(Loader) | dict.fromkeys(DATASET_KEYS)


def _source_keys() -> Arguments:
    return _defaults(Source)


def _defaults(of: type) -> Arguments:
    return {name: it.default for name, it in inspect.signature(of).parameters.items()}


@contextlib.contextmanager
def _naming(where: object) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None
