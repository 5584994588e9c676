"""What a `Source` says of which rows and tokens count."""

import math
import numbers
import os
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Self

from tokenlane._config.checks import check_name
from tokenlane._config.paths import check_paths
from tokenlane.errors import ConfigError

if TYPE_CHECKING:
    import pyarrow


@dataclass(frozen=True)
class Selection:
    where: str | None = None
    without: "str | pyarrow.Table | None" = None
    holdout: Fraction | None = None
    is_held_out: bool = False  # Whether it is the `holdout`, and not the rest.
    unpad: str | None = None

    @classmethod
    def checked(cls, where: Any, without: Any, holdout: Any, unpad: Any) -> Self:
        if where is not None and not (isinstance(where, str) and where.strip()):
            raise ConfigError(f'where is {where!r}; give an SQL condition, such as "score >= 3".')
        return cls(
            where=where and check_name("where", where),
            without=None if without is None else _check_without(without),
            holdout=None if holdout is None else _check_holdout(holdout),
            unpad=None if unpad is None else check_name("unpad, a column of 0 and 1,", unpad),
        )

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


EVERYTHING = Selection()


def _check_without(without: Any) -> "str | pyarrow.Table":
    if isinstance(without, str | os.PathLike):
        return check_paths("without", without)[0]
    if not hasattr(without, "__arrow_c_stream__"):
        raise ConfigError(
            f"without is a {type(without).__name__}; give a Parquet or CSV file, or an Arrow "
            'table such as pyarrow.table({"id": [...]}).'
        )
    import pyarrow

    return pyarrow.table(without)


def _check_holdout(share: Any) -> Fraction:
    if not (isinstance(share, numbers.Real) and math.isfinite(share) and 0 < float(share) < 1):
        raise ConfigError(f"holdout is {share!r}; give a share between 0 and 1, such as 0.002.")
    return Fraction(str(share))
