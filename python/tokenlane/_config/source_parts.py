"""The parts of a `Source` that the layers below it take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Protocol, Self

from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError

if TYPE_CHECKING:
    import numpy as np
    import pyarrow
    from numpy.typing import NDArray

MOST_COPIES = 64
MAX_KEYS = 50_000_000  # In `without`.


@dataclass(frozen=True)
class Hints:
    """What a user says of flat files that do not say it themselves."""

    dtype: str | None = None  # As NumPy names it.
    ends_with: int | None = None
    starts_with: int | None = None

    @property
    def bits(self) -> int:
        """Of each id; 0 with no dtype."""
        return int(self.dtype.rpartition("int")[2]) if self.dtype else 0

    @property
    def is_unsigned(self) -> bool:
        return (self.dtype or "").startswith("u")


NO_HINTS = Hints()


def check_dtype(name: str, dtype: Any) -> str:
    import numpy as np  # The commands that read only checkpoints start without it.

    try:
        checked = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        checked = np.dtype(object)
    if checked.kind not in "iu" or not checked.isnative:
        raise ConfigError(
            f"{name} is {quoted(dtype)}; give a little-endian integer type of NumPy's, such as "
            '"uint16".'
        )
    return str(checked.name)


class HoldoutRule(Protocol):
    """Which rows of a source's files are held out."""

    key: str  # Tells it from any other in the keys of saved selections.
    counts_empty_rows: bool  # If not, its edges count only the rows that have a token.

    def alone(self) -> "HoldoutRule":
        """For the other side: all of the holdout, without what the run's other sources hold out."""

    def edges_in(self, files: Sequence[Any]) -> "Callable[[int], NDArray[np.int64]]":
        """For an indexed file's number: where each run that is held out begins and ends, rising."""


@dataclass(frozen=True)
class Selection:
    """What a `Source` says of which rows and tokens count."""

    where: str | None = None
    without: "str | pyarrow.Table | None" = None
    holdout: Fraction | None = None
    is_held_out: bool = False  # Whether it is the `holdout`, and not the rest.
    unpad: str | None = None  # A column, or the digits of an id.
    rule: HoldoutRule | None = None  # The run sets it, from the `holdout` of each of its sources.
    times: Fraction | str | None = None
    fraction: Fraction | None = None
    recalled: str | None = None  # The digest of the rows that it once chose, by which it then goes.

    def __bool__(self) -> bool:
        return self.goes_by_row or bool(self.holdout or self.rule or self.fraction or self.recalled)

    @property
    def goes_by_row(self) -> bool:
        """Whether every row must be looked at."""
        return any(it is not None for it in (self.where, self.without, self.unpad, self.times))

    @property
    def sides(self) -> list[Self]:
        """It, and with a holdout the other side too."""
        if not (self.holdout and self.rule) or self.recalled:
            return [self]
        other = replace(self, is_held_out=not self.is_held_out, rule=self.rule.alone())
        return [self, replace(other, times=None, fraction=None)]

    def arguments(self) -> dict[str, Any]:
        """Those of `Source` that were given, for people."""
        without = self.without if isinstance(self.without, str | None) else "<a table>"
        given = {"where": self.where, "without": without, "times": self.times}
        given |= {"fraction": self.fraction, "holdout": self.holdout, "unpad": self.unpad}
        return {
            name: float(it) if isinstance(it, Fraction) else it
            for name, it in given.items()
            if it is not None
        }
