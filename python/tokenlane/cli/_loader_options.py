"""A run's settings as flags and a recipe, for the commands that open one."""

import argparse
import dataclasses
import glob
import json
import re
from collections.abc import Collection, Iterable
from typing import Any

from tokenlane._catalog.passes import Indexing
from tokenlane._checks.data import check_run
from tokenlane._config import kinds
from tokenlane._config.kinds import add_flags, given_flags
from tokenlane._config.ranks import find_ranks
from tokenlane._run.tokens import TokenRun, open_run
from tokenlane._spec.dataset import DatasetSpec
from tokenlane._spec.loader import LoaderSpec
from tokenlane._spec.recipe import Arguments, Recipe, overridden
from tokenlane._support.quoting import quoted
from tokenlane._support.warn import warn
from tokenlane.cli._output import progress_bar
from tokenlane.errors import ConfigError
from tokenlane.source import LONE_NAME, Source

# The flag of each setting of a source. One that the loader has too is told from that by its name.
_OF_SOURCES = {
    name: "--" + "source-" * (name in LoaderSpec.settings) + name.replace("_", "-")
    for name, it in Source.settings.items()
    if name not in ("path", "storage_options")
}


def add_run_options(parser: argparse.ArgumentParser, settings: Iterable[str] | None = None) -> None:
    """The sources, and those settings of the loader. By default all."""
    add = parser.add_argument
    add("data", nargs="*", metavar="DATA", help="folders, files, globs, URLs, a saved index")
    add("--recipe", metavar="FILE", help="the settings as YAML, TOML or JSON; flags override it")
    meaning = "one source of a mixture, in place of DATA"
    add("--source", dest="named", metavar="NAME=DATA", type=kinds.pair, **_MANY, help=meaning)
    add_flags(parser, LoaderSpec, settings or LoaderSpec.settings)
    add = parser.add_argument_group("A source's own, by its name or for all").add_argument
    for name, flag in _OF_SOURCES.items():
        it = Source.settings[name]
        add(flag, dest=f"source.{name}", metavar=_spelling(name), **_MANY, help=it.help)


_MANY: dict[str, Any] = {"action": "append", "default": []}


def recipe_of(args: argparse.Namespace) -> Recipe:
    """The file's, if one is given, under the flags."""
    recipe = Recipe() if args.recipe is None else Recipe.read(args.recipe)
    paths = _paths(args, recipe)
    sources = {name: {**recipe.sources.get(name, {}), "path": it} for name, it in paths.items()}
    for key, flag in _OF_SOURCES.items():
        given = [_for_sources(flag, key, it, sources) for it in vars(args)[f"source.{key}"]]
        for names, value in sorted(given, key=lambda it: -len(it[0])):  # A source's own come last.
            sources |= {name: overridden(sources[name], {key: value}) for name in names}
    settings = overridden(recipe.settings, given_flags(args, LoaderSpec))
    return dataclasses.replace(recipe, sources=sources, settings=settings)


def spec_of(recipe: Recipe, **overrides: Any) -> LoaderSpec:
    """With sizes for a look at the data, if none are given, and by default for rank 0 of 1."""
    usual: Arguments = {"seq_len": 2048, "batch_size": 8, "rank": 0, "world_size": 1}
    arguments = overridden(usual, recipe.arguments(DatasetSpec, overrides))
    own = {key: it for key, it in arguments.items() if key in LoaderSpec.settings}
    DatasetSpec(**arguments)  # It checks the settings that only a dataset has.
    return LoaderSpec(**own)


def open_checked(spec: LoaderSpec, *, lists_anew: bool = False) -> TokenRun:
    """As a loader would, and with its warnings."""

    with progress_bar("indexing") as progress:
        run = open_run(
            spec, find_ranks(spec.rank, spec.world_size), Indexing(None, progress, lists_anew)
        )
    check_run(run, spec)
    return run


def _paths(args: argparse.Namespace, recipe: Recipe) -> dict[str, Any]:
    if any(re.match(r"\w+=", it) and not glob.glob(it.split("/")[0]) for it in args.data):
        raise ConfigError("DATA has a KEY=VALUE. Give each its own --storage-option or --source.")
    paths = {name: it["path"] for name, it in recipe.sources.items()}
    if args.data and (args.named or len(paths) > 1) and paths:
        raise ConfigError(
            f"the recipe's sources are {', '.join(paths)}. In place of DATA, give --source "
            "NAME=DATA for each that lies elsewhere."
        )
    if bool(args.data) == bool(args.named) and not paths:
        raise ConfigError(
            "give either DATA, or --source NAME=DATA for each source of a mixture, or a --recipe "
            "that has them."
        )
    given: dict[str, list[str]] = (
        dict.fromkeys(paths or [LONE_NAME], args.data) if args.data else {}
    )
    for name, path in args.named:
        given.setdefault(name, []).append(path)
    for name in sorted(given.keys() - paths.keys()) if paths else ():
        warn(f"--source adds {name!r} to the recipe's sources, {', '.join(paths)}.")
    return paths | given


def _for_sources(flag: str, key: str, text: str, sources: Collection[str]) -> tuple[list[str], Any]:
    """The sources that a flag's text is for, and its value."""
    name, equals, value = text.partition("=")
    names, value = ([name], value) if equals and name in sources else (list(sources), text)
    if value == text and equals and key not in ("where", "without", "times", "fim"):  # With a =.
        raise ConfigError(f"{flag} names {quoted(name)}, and the sources are {', '.join(sources)}.")
    kind = Source.settings[key].kind
    parse = json.loads if kind is kinds.BOOLEAN else (kind.flag or {}).get("type", str)
    try:
        return names, parse(value)
    except ValueError:
        raise ConfigError(f"{flag} is {quoted(text)}; give {_spelling(key)}.") from None


def _spelling(key: str) -> str:
    return f"[NAME=]{(Source.settings[key].kind.flag or {}).get('metavar', 'VALUE')}"
