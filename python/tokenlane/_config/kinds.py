"""The kinds of value that settings have: how each is checked, and how a flag spells it."""

import argparse
import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any, get_args

from tokenlane._config.checks import (
    MAX_COUNT,
    MAX_ID,
    check_bool,
    check_choice,
    check_column,
    check_int,
    check_name,
)
from tokenlane._config.paths import check_cache_dir, check_paths
from tokenlane._config.ranks import choose_part
from tokenlane._config.schedule import check_schedule
from tokenlane._config.spec import Kind, Spec
from tokenlane._support.units import parse_bytes


def count(text: str) -> int:
    """An integer, also as 1e9 or 1_000."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(Decimal(text))  # A float would round a 64-bit seed.


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("give a name, = and a value")
    return name, value


def part(text: str) -> tuple[int, int]:
    match = re.fullmatch("([0-9]+)/([0-9]+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N, where I counts from 0 to N - 1")
    return int(match[1]), int(match[2])


def integer(least: int, most: int = MAX_COUNT, metavar: str = "N") -> Kind:
    check = functools.partial(check_int, least=least, most=most)
    return Kind(check, {"type": count, "metavar": metavar})


def choice(literal: Any) -> Kind:
    choices = get_args(literal)
    return Kind(functools.partial(check_choice, choices=choices), {"choices": choices})


def schedule(of: Kind) -> Kind:
    """One value, or a mapping from counts of tokens to values, which a flag writes 0:4,1B:8."""
    flag = of.flag or {}

    def value_or_schedule(text: str) -> Any:
        if ":" not in text:
            return flag["type"](text)
        points = (point.partition(":") for point in text.split(","))
        return {key: flag["type"](it) for key, _, it in points}

    spelling = f"{flag['metavar']}|TOKENS:{flag['metavar']},..."
    check = functools.partial(check_schedule, check=of.check)
    return Kind(check, {"type": value_or_schedule, "metavar": spelling})


def options(check: Callable[[str, Any], Any]) -> Kind:
    """A mapping, to which each use of the flag adds a key."""
    return Kind(check, {"action": _AddOption, "type": pair, "metavar": "KEY=VALUE"})


class _AddOption(argparse.Action):
    """Drivers need booleans and mappings as such. Any other value stays text, as a key must."""

    def __call__(self, parser: Any, args: Any, given: Any, flag: str | None = None) -> None:
        name, value = given
        if value.lower() in ("true", "false"):
            value = value.lower() == "true"
        elif value.startswith("{"):
            with contextlib.suppress(ValueError):
                value = json.loads(value)
        vars(args).setdefault(self.dest, {})[name] = value


BOOLEAN = Kind(check_bool, {"action": argparse.BooleanOptionalAction})
COLUMN = Kind(check_column, {"metavar": "COLUMN"})
NAME = Kind(check_name, {"metavar": "NAME"})
OBJECT = Kind(lambda _, it: it, None)  # Whoever uses it checks it.
TOKEN_ID = integer(0, MAX_ID, "ID")
BYTES = Kind(parse_bytes, {"metavar": "SIZE"})
PATHS = Kind(check_paths, {"metavar": "FILE"}, is_path=True)
CACHE_DIR = Kind(lambda _, it: check_cache_dir(it), {"metavar": "FOLDER"}, is_path=True)
PART = Kind(lambda _, it: choose_part(it), {"type": part, "metavar": "I/N"})


def add_flags(parser: argparse.ArgumentParser, spec: type[Spec], names: Iterable[str]) -> None:
    """One for each of those settings that text can give. One that is left out sets nothing."""
    sections: dict[str, Any] = {}
    for name in names:
        it = spec.settings[name]
        if it.kind.flag is not None:
            if it.section not in sections:
                sections[it.section] = parser.add_argument_group(it.section)
            is_shown = type(it.default) in (int, str)
            sections[it.section].add_argument(
                f"--{it.flag or name.replace('_', '-')}",
                dest=name,
                default=argparse.SUPPRESS,
                help=it.help.replace("%", "%%") + f" (default: {it.default})" * is_shown,
                **it.kind.flag,
            )


def given_flags(args: argparse.Namespace, spec: type[Spec]) -> dict[str, Any]:
    return {name: it for name, it in vars(args).items() if name in spec.settings}
