"""Sizes and counts of tokens, as people write and read them."""

import contextlib
import re
from fractions import Fraction
from typing import Any

from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_TOKENS = re.compile(r"\s*([\d_.]{1,40}(?:e[-+]?\d{1,2})?)\s*([kmbt]?)\s*", re.IGNORECASE)


def parse_tokens(name: str, count: Any) -> int:
    """The tokens in a setting such as 10**11, 1e11, "1e11", "100B" or "100_000_000_000"."""
    if match := _TOKENS.fullmatch(_as_text(count)):
        number, suffix = match.groups()
        power = "kmbt".index(suffix.lower()) + 1 if suffix else 0
        with contextlib.suppress(ValueError):
            tokens = Fraction(number) * 1000**power
            if tokens.denominator == 1 and tokens <= 2**62:
                return int(tokens)
    raise ConfigError(
        f"{name} is {quoted(count)}; give a whole number of tokens up to 2**62, such as 1e11 "
        'or "100B".'
    )


def parse_bytes(name: str, size: int | str) -> int:
    """The bytes in a setting such as 4096, "512MB" or "4GiB"."""
    match = _SIZE.fullmatch(_as_text(size).removesuffix(".0"))
    if match:
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        count = int(Fraction(number) * (1024 if binary else 1000) ** power)
        if 0 < count < 2**62:
            return count
    raise ConfigError(f'{name} is {quoted(size)}; give a number of bytes or a size such as "4GiB".')


def _as_text(value: object) -> str:
    """Anything but a short text or number matches no pattern."""
    return value[:100] if isinstance(value, str) else quoted(value)


def format_bytes(count: float) -> str:
    """A size to three or four figures, such as "1.5 GiB"."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:,.1f} TiB"
