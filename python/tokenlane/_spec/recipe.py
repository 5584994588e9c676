"""A run's settings in one file, whose keys are the settings of `Dataset` and `Source`."""

import contextlib
import difflib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tokenlane._config.checks import check_name
from tokenlane._config.paths import PathName, check_local_file, check_paths
from tokenlane._config.spec import Spec
from tokenlane._spec.dataset import DatasetSpec
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError
from tokenlane.source import LONE_NAME, Source

Arguments = dict[str, Any]

# Two ways to say one thing. To override one is to drop the other.
_RIVALS = [
    ({"batch_size"}, {"global_batch_size"}),
    ({"ends_with"}, {"starts_with"}),
    ({"group"}, {"rank", "world_size"}),
]


@dataclass(frozen=True)
class Recipe:
    """With known keys and absolute paths. The specs that take the values check them."""

    path: Path | None = None  # None for the empty recipe of whoever was given no file.
    sources: dict[str, Arguments] = field(default_factory=dict, repr=False)  # By name.
    settings: Arguments = field(default_factory=dict, repr=False)  # All but `source`.

    @classmethod
    def read(cls, path: PathName) -> Self:
        from tokenlane._spec import recipe_formats  # Only recipes pay for importing YAML.

        file = check_local_file("recipe", path)
        with _naming(file):
            written = recipe_formats.parse(file)
            if not isinstance(written, dict) or not written:
                raise ConfigError("holds no settings. Give keys such as source and seq_len.")
            settings = _read_arguments(written, DatasetSpec, file.parent)
            return cls(file, _read_sources(settings.pop("source", {}), file.parent), settings)

    def arguments(self, spec: type[Spec], overrides: Mapping[str, Any]) -> Arguments:
        """Those of its settings that `spec` has, and its sources, under the `overrides`."""
        own = {key: it for key, it in self.settings.items() if key in spec.settings}
        sources = {} if "source" in overrides else {"source": self.make_sources()}
        return overridden(own | sources, overrides)

    def make_sources(self) -> dict[str, Source]:
        if not self.sources:
            raise ConfigError(f"{self.path}: has no source. Add one, such as source: data/web.")
        sources = {}
        for name, arguments in self.sources.items():
            with _naming(f"{self.path}: source {name!r}" if self.path else f"source {name!r}"):
                sources[name] = Source(**arguments)
        return sources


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


def _read_sources(written: Any, folder: Path) -> dict[str, Arguments]:
    """From one source, or a mapping of names to sources. Each is its path or its arguments."""
    is_mixture = isinstance(written, dict) and all(
        name not in Source.settings or (isinstance(it, dict) and "path" in it)
        for name, it in written.items()
    )
    sources = {}
    for name, source in (written if is_mixture else {LONE_NAME: written}).items():
        with _naming(f"source {quoted(check_name('the name of a source', name))}"):
            if isinstance(source, list) and any(isinstance(it, dict) for it in source):
                raise ConfigError("a mixture is no list. Give each source a name, as its key.")
            given = source if isinstance(source, dict) else {"path": source}
            arguments = _read_arguments(given, Source, folder)
            if "path" not in arguments:
                raise ConfigError("has no path. Add its folder, files, glob or URL.")
            sources[name] = arguments | {"path": check_paths("path", arguments["path"])}
    return sources


def _read_arguments(written: Arguments, spec: type[Spec], folder: Path) -> Arguments:
    """Without the keys that are null, as they are by default too."""
    arguments = {}
    for key, value in written.items():
        if key not in spec.settings:
            raise _unknown(key, spec)
        kind, default = spec.settings[key].kind, spec.settings[key].default
        if value is None and default is not None:
            raise ConfigError(f"{key} has no value. Give it one.")
        if value is not None and kind.flag is None and key != "source":
            raise ConfigError(f"{key} is a Python object. Give it as from_recipe(path, {key}=...).")
        if isinstance(value, dict) and key == "storage_options" and "ca_bundle" in value:
            value = value | {"ca_bundle": _located(folder, value["ca_bundle"])}
        if value is not None:
            arguments[key] = _located(folder, value) if kind.is_path else value
    return arguments


def _located(folder: Path, path: Any) -> Any:
    if isinstance(path, list):
        return [_located(folder, it) for it in path]
    is_local = isinstance(path, str) and path and "://" not in path
    return os.path.join(folder, os.path.expanduser(path)) if is_local else path


def _unknown(key: str, spec: type[Spec]) -> ConfigError:
    if key in Source.settings or key in DatasetSpec.settings:
        place = "at the top of the recipe" if spec is Source else "in a source"
        return ConfigError(f"the key {key!r} belongs {place}. Move it there.")
    nearest = difflib.get_close_matches(key.lower()[:100], spec.settings, n=1)
    advice = f"Did you mean {nearest[0]!r}?" if nearest else f"Use {', '.join(spec.settings)}."
    return ConfigError(f"the key {quoted(key)} is unknown. {advice}")


@contextlib.contextmanager
def _naming(where: object) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None
