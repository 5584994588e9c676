"""What a user says of flat files that do not say it themselves."""

from dataclasses import dataclass
from typing import Any, Self

from tokenlane._config.checks import MAX_ID, check_optional_int
from tokenlane.errors import ConfigError


@dataclass(frozen=True)
class Hints:
    dtype: str | None = None  # As NumPy names it.
    ends_with: int | None = None
    starts_with: int | None = None

    @classmethod
    def checked(cls, dtype: Any, ends_with: int | None, starts_with: int | None) -> Self:
        if ends_with is not None and starts_with is not None:
            raise ConfigError("give either ends_with or starts_with, the id that parts documents.")
        return cls(
            None if dtype is None else _check_dtype(dtype),
            check_optional_int("ends_with", ends_with, 0, MAX_ID),
            check_optional_int("starts_with", starts_with, 0, MAX_ID),
        )

    @property
    def bits(self) -> int:
        """Of each id; 0 with no dtype."""
        return int(self.dtype.rpartition("int")[2]) if self.dtype else 0

    @property
    def is_unsigned(self) -> bool:
        return (self.dtype or "").startswith("u")


NO_HINTS = Hints()


def _check_dtype(dtype: Any) -> str:
    import numpy as np  # The commands that read only checkpoints start without it.

    try:
        checked = np.dtype(dtype)
    except (TypeError, ValueError):
        checked = np.dtype(object)
    if checked.kind not in "iu" or not checked.isnative:
        raise ConfigError(
            f'dtype is {dtype!r}; give a little-endian integer type of NumPy\'s, such as "uint16".'
        )
    return str(checked.name)
