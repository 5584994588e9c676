"""The loader's settings as flags, for the commands that open one."""

import argparse
from collections.abc import Callable
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args

from tokenlane._config.settings import Packing
from tokenlane.cli._output import progress_bar
from tokenlane.errors import ConfigError
from tokenlane.source import LONE_NAME, Source

if TYPE_CHECKING:
    from tokenlane.loader import Loader

T = TypeVar("T")

_SETTINGS = (
    "seq_len batch_size global_batch_size world_size seed lanes shuffle eos packing block_tokens "
    "truncate extra_columns memory_budget threads"
)


def count(text: str) -> int:
    """An integer, also as 1e9 or 1_000."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(Decimal(text))  # A float would round a 64-bit seed.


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
    add("--storage-option", metavar="KEY=VALUE", **PAIRS, help="for S3; may be repeated")


def add_source_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", nargs="*", metavar="DATA", help="folders, files, globs, s3:// URLs, a saved index")
    add("--source", metavar="NAME=DATA", **PAIRS, help="one source of a mixture, in place of DATA")
    add("--source-column", metavar="NAME=COLUMN", **PAIRS, help="that source's column")
    add_storage_options(parser)


def add_loader_options(parser: argparse.ArgumentParser) -> None:
    add_source_options(parser)
    add = parser.add_argument_group("settings, as tokenlane.Loader takes them").add_argument
    add("--weight", metavar="NAME=WEIGHT", **PAIRS, help="0.7, or a schedule: 0:0.7,1e11:0.2")
    add("--seq-len", type=count, default=2048, help="default: 2048")
    add("--batch-size", type=batch_size, help="for each rank (default: 8), or a schedule")
    add("--global-batch-size", type=batch_size, help="for all ranks, in place of --batch-size")
    add("--world-size", type=count, help="data-parallel ranks (default: 1)")
    add("--seed", type=count)
    add("--lanes", type=count, help="default: 256")
    add("--no-shuffle", dest="shuffle", action="store_const", const=False)
    add("--eos", type=count, metavar="ID")
    add("--source-eos", metavar="NAME=ID", **PAIRS, help="that source's own; `none` adds none")
    add("--packing", choices=get_args(Packing))
    add("--block-tokens", type=count)
    add("--truncate", action="store_const", const=True)
    add("--extra-columns", type=names, metavar="A,B")
    add("--memory-budget", metavar="SIZE", help="default: 4GiB")
    add("--threads", type=count)


def open_loader(args: argparse.Namespace, **overrides: Any) -> "Loader":
    """That of rank 0, unless `overrides` say otherwise."""
    from tokenlane.loader import Loader

    settings = {name: it for name in _SETTINGS.split() if (it := getattr(args, name)) is not None}
    if "global_batch_size" not in settings:
        settings.setdefault("batch_size", 8)
    paths = source_paths(args)
    weights, columns = by_source("--weight", args.weight, paths), source_columns(args)
    eos = by_source("--source-eos", args.source_eos, paths)
    sources = {
        name: Source(
            it,
            _weight(weights[name]) if name in weights else None,
            columns.get(name),
            eos=_own_eos(eos.get(name)),
            **source_hints(args, name, paths),
        )
        for name, it in paths.items()
    }
    settings = {"rank": 0, "world_size": 1, **settings, **storage_settings(args), **overrides}
    with progress_bar("indexing"):
        return Loader(sources, **settings)


def storage_settings(args: argparse.Namespace) -> dict[str, Any]:
    options = dict(args.storage_option)
    return {"column": args.column, "cache_dir": args.cache_dir, "storage_options": options}


def source_paths(args: argparse.Namespace) -> dict[str, list[str]]:
    if bool(args.data) == bool(args.source):
        raise ConfigError("give either DATA, or --source NAME=DATA for each source of a mixture.")
    paths = {LONE_NAME: args.data} if args.data else {}
    for name, path in args.source:
        paths.setdefault(name, []).append(path)
    return paths


def source_columns(args: argparse.Namespace) -> dict[str, str]:
    return by_source("--source-column", args.source_column, source_paths(args))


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
    return {count(key): value(it) for key, _, it in points}


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("give a name, = and a value")
    return name, value


PAIRS: dict[str, Any] = {"action": "append", "default": [], "type": _pair}
# A value for one source, or with no name for all of them.
_OF_SOURCES: dict[str, Any] = PAIRS | {"type": lambda text: text.rpartition("=")[::2]}
