"""What a `Source` says of which rows and tokens count."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    import pyarrow


@dataclass(frozen=True)
class Selection:
    where: str | None = None
    without: "str | pyarrow.Table | None" = None
    holdout: Fraction | None = None
    is_held_out: bool = False  # Whether it is the `holdout`, and not the rest.
    unpad: str | None = None

    def __bool__(self) -> bool:
        return self.goes_by_row or self.holdout is not None

    @property
    def goes_by_row(self) -> bool:
        """Whether every row must be looked at."""
        return any(it is not None for it in (self.where, self.without, self.unpad))

    @property
    def sides(self) -> list[Self]:
        """It, and with a holdout the other side too."""
        other = replace(self, is_held_out=not self.is_held_out)
        return [self] if self.holdout is None else [self, other]

    def arguments(self) -> dict[str, Any]:
        """Those of `Source` that were given, for people."""
        without = self.without if isinstance(self.without, str | None) else "<a table>"
        holdout = self.holdout and float(self.holdout)
        given = {"where": self.where, "without": without, "holdout": holdout, "unpad": self.unpad}
        return {name: it for name, it in given.items() if it is not None}
