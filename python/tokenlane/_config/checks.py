"""Checks of single settings. Each returns the plain value, or raises ConfigError with its name."""

import operator
from collections.abc import Collection
from typing import Any, TypeVar

from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError

MAX_ID = 2**31 - 1
MAX_COUNT = 2**62
MAX_LANES = 2**16
MAX_VISITS = 256

Choice = TypeVar("Choice", bound=str)


def check_int(name: str, value: Any, least: int, most: int = MAX_COUNT) -> int:
    """NumPy's integers pass. Booleans and floats do not."""
    try:
        if not isinstance(value, bool) and least <= operator.index(value) <= most:
            return operator.index(value)
    except TypeError:
        pass
    wanted = f"of {least:,} or more" if most == MAX_COUNT else f"from {least:,} to {most:,}"
    if most == MAX_COUNT and isinstance(value, int) and value > most:
        wanted = f"up to {most:,}"
    raise ConfigError(f"{name} is {quoted(value)}; give an integer {wanted}.")


def check_optional_int(name: str, value: Any, least: int, most: int = MAX_COUNT) -> int | None:
    return None if value is None else check_int(name, value, least, most)


def check_bool(name: str, value: Any) -> bool:
    """The text "false" from a configuration file must not count as true."""
    if value in (True, False):
        return bool(value)
    raise ConfigError(f"{name} is {quoted(value)}; give True or False.")


def check_choice(name: str, value: Choice, choices: Collection[Choice]) -> Choice:
    if isinstance(value, str) and value in choices:
        return value
    raise ConfigError(f"{name} is {quoted(value)}; give one of {', '.join(map(repr, choices))}.")


def check_column(name: str, value: Any) -> str:
    """Messages quote a column's name whole, and a URL in its place may hold a secret."""
    if "://" in check_name(name, value):
        raise ConfigError(f"{name} is {quoted(value)}; give the name of a column, and no URL.")
    return str(value)


def check_name(name: str, value: Any) -> str:
    if isinstance(value, str) and value and not any("\ud800" <= c <= "\udfff" for c in value):
        return value
    raise ConfigError(f"{name} is {quoted(value)}; give a name, as a string that is not empty.")
