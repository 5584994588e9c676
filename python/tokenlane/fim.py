"""Fill-in-the-middle, as a setting of a source."""

import numbers
from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any

from tokenlane._config import kinds
from tokenlane._config.spec import Kind, Spec, setting
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError

_RATES, _SENTINELS = "Rates", "Sentinels"


def _check_rate(name: str, rate: Any) -> float:
    if isinstance(rate, bool) or not (isinstance(rate, numbers.Real) and 0 <= float(rate) <= 1):
        raise ConfigError(f"{name} is {quoted(rate)}; give a share from 0 to 1, as 0.5.")
    return float(rate)


_RATE = Kind(_check_rate, {})


class FillInTheMiddle(Spec):
    """Moves a random span of a piece to its end, so that a model learns to fill gaps.

    Give it to a `Source` as `fim=`. It works on each piece of a row, and drops no token.
    """

    rate: float = setting(_RATES, _RATE, default=0.5)
    """The share of the pieces that it rearranges."""
    _: KW_ONLY
    spm_rate: float = setting(_RATES, _RATE, default=0.5)
    """The share of those that become `<prefix> <suffix> suffix <middle> prefix middle` (SPM). The
    others become `<prefix> prefix <suffix> suffix <middle> middle` (PSM)."""
    prefix: int = setting(_SENTINELS, kinds.TOKEN_ID)
    """The id of `<prefix>`, such as that of `<|fim_prefix|>`."""
    middle: int = setting(_SENTINELS, kinds.TOKEN_ID)
    """The id of `<middle>`."""
    suffix: int = setting(_SENTINELS, kinds.TOKEN_ID)
    """The id of `<suffix>`."""
    eos: int | None = setting(_SENTINELS, kinds.TOKEN_ID, default=None)
    """The id that ends a document, and stays last. By default the source's own."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if len({self.prefix, self.middle, self.suffix}) < 3:
            raise ConfigError(
                f"prefix, middle and suffix are {self.prefix}, {self.middle} and {self.suffix}; "
                "give three different ids. A tokenizer gives its unknown id for a name it lacks."
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FillInTheMiddle) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        given = (f"{name}={it}" for name, it in vars(self).items() if it is not None)
        return f"FillInTheMiddle({', '.join(given)})"


del FillInTheMiddle.__dataclass_fields__  # As for Source.


def _check_fim(name: str, given: Any) -> FillInTheMiddle:
    if isinstance(given, FillInTheMiddle):
        return given
    known = FillInTheMiddle.settings.keys()
    if not (isinstance(given, Mapping) and {"prefix", "middle", "suffix"} <= given.keys() <= known):
        raise ConfigError(
            f"{name} is {quoted(given)}; give a tokenlane.FillInTheMiddle, or its arguments: "
            "prefix, middle and suffix, and if need be rate, spm_rate and eos."
        )
    return FillInTheMiddle(**given)


def _read_flag(text: str) -> dict[str, float]:
    pairs = (it.partition("=") for it in kinds.names(text))
    return {name: float(it) if "rate" in name else kinds.count(it) for name, _, it in pairs}


FIM = Kind(_check_fim, {"type": _read_flag, "metavar": "rate=R,prefix=ID,middle=ID,suffix=ID"})
