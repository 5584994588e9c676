"""The loader's settings as flags and a recipe, for the commands that open one."""

import argparse
import contextlib
import dataclasses
import json
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args

from tokenlane._config.settings import OnDamage, Packing
from tokenlane._recipe.recipe import Arguments, Recipe, overridden
from tokenlane._support.units import parse_tokens
from tokenlane._support.warn import warn
from tokenlane.cli._output import progress_bar
from tokenlane.errors import ConfigError
from tokenlane.source import LONE_NAME, Source

if TYPE_CHECKING:
    from tokenlane.loader import Loader

T = TypeVar("T")

_SETTINGS = (
    "seq_len", "batch_size", "global_batch_size", "world_size", "seed", "lanes", "shuffle", "eos",
    "packing", "block_tokens", "truncate", "extra_columns", "memory_budget", "threads",
    "whole_epochs", "on_damage", "index",
)  # fmt: skip


def count(text: str) -> int:
    """An integer, also as 1e9 or 1_000."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(Decimal(text))  # A float would round a 64-bit seed.


def lanes(text: str) -> int | str:
    try:
        return text if text == "auto" else count(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither auto nor a number") from None


def tokens(text: str) -> int:
    """A count of tokens, also as 100B."""
    try:
        return parse_tokens("it", text)
    except ConfigError as error:
        raise ValueError(error) from None


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def add_storage_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--column", help="default: input_ids, else tokens, else the only list of integers")
    add("--dtype", metavar="[NAME=]TYPE", **_OF_SOURCES, help="of bare arrays, such as uint16")
    for flag, verb in [("--ends-with", "ends"), ("--starts-with", "starts")]:
        meaning = f"the id that {verb} each document, in files that store no boundaries"
        add(flag, metavar="[NAME=]ID", **_OF_SOURCES, help=meaning)
    add("--cache-dir", metavar="FOLDER", help="for the index (default: the user's cache folder)")
    add("--storage-option", metavar="KEY=VALUE", **PAIRS, help="for URLs; may be repeated")


def add_source_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", nargs="*", metavar="DATA", help="folders, files, globs, URLs, a saved index")
    add("--recipe", metavar="FILE", help="the settings as YAML, TOML or JSON; flags override it")
    add("--source", metavar="NAME=DATA", **PAIRS, help="one source of a mixture, in place of DATA")
    add("--source-column", metavar="NAME=COLUMN", **PAIRS, help="that source's column")
    add_storage_options(parser)
    parser.set_defaults(complete=_complete_sources)


def add_loader_options(parser: argparse.ArgumentParser, *, default_sizes: bool = True) -> None:
    """Without `default_sizes`, the sequence length and the batch size stay unset unless given."""
    add_source_options(parser)
    parser.set_defaults(complete=_complete_with_sizes if default_sizes else _complete_settings)
    add = parser.add_argument_group("settings, as tokenlane.Loader takes them").add_argument
    eight = " (default: 8)" * default_sizes
    add("--weight", metavar="NAME=WEIGHT", **PAIRS, help="0.7, or a schedule: 0:0.7,1e11:0.2")
    add("--seq-len", type=count, help="default: 2048" if default_sizes else None)
    add("--batch-size", type=batch_size, help=f"for each rank{eight}, or a schedule")
    add("--global-batch-size", type=batch_size, help="for all ranks, in place of --batch-size")
    add("--world-size", type=count, help="data-parallel ranks (default: 1)")
    add("--seed", type=count)
    add("--lanes", type=lanes, help="a number, or auto, which mixes best (default: 256)")
    add("--no-shuffle", dest="shuffle", action="store_const", const=False)
    add("--eos", type=count, metavar="ID")
    add("--source-eos", metavar="NAME=ID", **PAIRS, help="that source's own; `none` adds none")
    add("--packing", choices=get_args(Packing))
    add("--block-tokens", type=tokens)
    add("--truncate", action="store_const", const=True)
    add("--extra-columns", type=names, metavar="A,B")
    add("--whole-epochs", action="store_const", const=True)
    add("--on-damage", choices=get_args(OnDamage))
    add("--index", metavar="FILE", help="what `tokenlane index` or save_index() wrote for the run")
    add("--memory-budget", metavar="SIZE", help="default: 4GiB")
    add("--threads", type=count)


def add_part_option(parser: argparse.ArgumentParser) -> None:
    def part(text: str) -> tuple[int, int]:
        match = re.fullmatch("([0-9]+)/([0-9]+)", text)
        if not match or int(match[1]) >= int(match[2]):
            raise argparse.ArgumentTypeError(f"{text!r} is not I/N, where I counts from 0 to N - 1")
        return int(match[1]), int(match[2])

    meaning = "share I of N, from 0 (default: the job array's)"
    parser.add_argument("--part", type=part, metavar="I/N", help=meaning)


def _complete_sources(args: argparse.Namespace) -> None:
    """Read `args.recipe`, and have `args.data` or `args.source` name its sources too."""
    args.recipe = Recipe() if args.recipe is None else Recipe.read(args.recipe)
    paths = {name: list(it["path"]) for name, it in args.recipe.sources.items()}
    if not paths:
        return
    if args.data and (args.source or len(paths) > 1):
        raise ConfigError(
            f"the recipe's sources are {', '.join(paths)}. In place of DATA, give --source "
            "NAME=DATA for each that lies elsewhere."
        )
    given = _grouped(args.source) or dict.fromkeys(paths if args.data else [], args.data)
    for name in sorted(given.keys() - paths.keys()):
        warn(f"--source adds {name!r} to the recipe's sources, {', '.join(paths)}.")
    paths |= given
    args.data = paths.pop(LONE_NAME) if list(paths) == [LONE_NAME] else []
    args.source = [(name, path) for name, group in paths.items() for path in group]


def _complete_settings(args: argparse.Namespace) -> None:
    """Give each flag that was left out the recipe's value, so that commands can read `args`."""
    _complete_sources(args)
    vars(args).update({name: it for name, it in loader_settings(args).items() if name in _SETTINGS})


def _complete_with_sizes(args: argparse.Namespace) -> None:
    _complete_settings(args)
    if args.seq_len is None:
        args.seq_len = 2048
    if args.batch_size is None and args.global_batch_size is None:
        args.batch_size = 8


def open_loader(args: argparse.Namespace, **overrides: Any) -> "Loader":
    from tokenlane.loader import Loader

    arguments = loader_arguments(args, **overrides)
    if args.recipe.path is None:  # Flags do not say which columns the run will use.
        arguments.setdefault("extra_columns", [])
    with progress_bar("indexing"):
        return Loader(**arguments)


def loader_arguments(args: argparse.Namespace, **overrides: Any) -> Arguments:
    """All that `Loader` takes, with `source` as `Source`s by name.

    `overrides` go before the flags, and those before the recipe. By default it is rank 0 of 1.
    """
    defaults = {"source": make_sources(args, source_arguments(args)), "rank": 0, "world_size": 1}
    return overridden(defaults | loader_settings(args), overrides)


def loader_settings(args: argparse.Namespace) -> Arguments:
    """The arguments of `Loader`, but for `source`, that the flags or the recipe give."""
    flags = {name: getattr(args, name) for name in _SETTINGS}
    flags["stored_targets"] = args.recipe.implies_stored_targets or None
    return overridden(args.recipe.settings, _given(flags) | storage_settings(args))


def storage_options_of(pairs: Iterable[tuple[str, str]]) -> Arguments:
    """Drivers need flags and mappings as such. Any other value stays text, as a key must."""
    options: Arguments = dict(pairs)
    for name, text in options.items():
        if text.lower() in ("true", "false"):
            options[name] = text.lower() == "true"
        elif text.startswith("{"):
            with contextlib.suppress(ValueError):
                options[name] = json.loads(text)
    return options


def storage_settings(args: argparse.Namespace) -> Arguments:
    options = storage_options_of(args.storage_option)
    return _given({"column": args.column, "cache_dir": args.cache_dir, "storage_options": options})


def source_arguments(args: argparse.Namespace) -> dict[str, Arguments]:
    """The arguments of each `Source` that the flags or the recipe give, by its name."""
    if bool(args.data) == bool(args.source):
        raise ConfigError(
            "give either DATA, or --source NAME=DATA for each source of a mixture, or a --recipe "
            "that has them."
        )
    paths = _grouped(args.source) or {LONE_NAME: args.data}
    columns = by_source("--source-column", args.source_column, paths)
    weights = by_source("--weight", getattr(args, "weight", []), paths)
    eos = by_source("--source-eos", getattr(args, "source_eos", []), paths)
    sources = {}
    for name, path in paths.items():
        flags = {
            "path": path,
            "weight": _weight(weights[name]) if name in weights else None,
            "column": columns.get(name),
            "eos": _own_eos(eos.get(name)),
            **source_hints(args, name, paths),
        }
        sources[name] = overridden(args.recipe.sources.get(name, {}), _given(flags))
    return sources


def make_sources(args: argparse.Namespace, arguments: dict[str, Arguments]) -> dict[str, Source]:
    recipe: Recipe = dataclasses.replace(args.recipe, sources=arguments)
    return recipe.make_sources()


def _given(arguments: Arguments) -> Arguments:
    return {name: it for name, it in arguments.items() if it is not None}


def _grouped(pairs: list[tuple[str, str]]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name, it in pairs:
        groups.setdefault(name, []).append(it)
    return groups


def source_hints(args: argparse.Namespace, source: str, sources: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `Source` that flags give one source, by its name or for all."""
    hints: dict[str, Any] = {}
    for name in ("dtype", "ends_with", "starts_with"):
        flag, pairs = f"--{name.replace('_', '-')}", getattr(args, name)
        own = by_source(flag, [pair for pair in pairs if pair[0]], sources)
        text = own.get(source, dict(pairs).get(""))
        hints[name] = text if text is None or name == "dtype" else _id(flag, text)
    return hints


def _own_eos(text: str | None) -> int | Literal[False] | None:
    if text is None:
        return None
    return False if text.lower() in ("none", "false") else _id("--source-eos", text)


def _id(flag: str, text: str) -> int:
    try:
        return count(text)
    except ValueError:
        raise ConfigError(f"{flag} is {text!r}; give a token's id, such as 50256.") from None


def by_source(flag: str, pairs: list[tuple[str, str]], sources: dict[str, Any]) -> dict[str, str]:
    for name, _ in pairs:
        if name not in sources:
            raise ConfigError(f"{flag} names {name!r}, and the sources are {', '.join(sources)}.")
    return dict(pairs)


def batch_size(text: str) -> int | dict[int, int]:
    return _schedule(text, count)


def _weight(text: str) -> float | dict[int, float]:
    try:
        return _schedule(text, float)
    except ValueError:
        raise ConfigError(f"--weight is {text!r}; give 0.7, or 0:0.7,1e11:0.2.") from None


def _schedule(text: str, value: Callable[[str], T]) -> T | dict[int, T]:
    if ":" not in text:
        return value(text)
    points = (point.partition(":") for point in text.split(","))
    return {tokens(key): value(it) for key, _, it in points}


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("give a name, = and a value")
    return name, value


PAIRS: dict[str, Any] = {"action": "append", "default": [], "type": _pair}
# A value for one source, or with no name for all of them.
_OF_SOURCES: dict[str, Any] = PAIRS | {"type": lambda text: text.rpartition("=")[::2]}
