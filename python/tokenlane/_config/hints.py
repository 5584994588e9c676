"""What a user says of flat files that do not say it themselves."""

from dataclasses import dataclass
from typing import Any

from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError


@dataclass(frozen=True)
class Hints:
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
