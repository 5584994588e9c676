"""A table's column in another type, or unit of time, than it is stored in."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenlane.errors import DataError

Array = NDArray[Any]


@dataclass(frozen=True)
class Conversion:
    """For the arrays of a packer that pads with 0, which every type holds."""

    column: str
    dtype: np.dtype[Any]
    padding: float
    scale: Fraction  # How many of the wanted unit make one that is stored.

    def __call__(self, stored: Array, mask: Array, where: str) -> Array:
        """Raises DataError, which begins with `where`, if a value does not fit."""
        values = stored if self.scale == 1 else self._rescaled(stored, where)
        converted, misfits = _cast(values, self.dtype)
        if misfits.any():
            raise DataError(
                f'{where}: column "{self.column}" has the value {values[misfits][0]}, which its '
                f"dtype, {self.dtype}, cannot hold. Give a dtype that can, or mend the data."
            )
        if self.padding != 0:
            np.copyto(converted, np.array(self.padding, self.dtype), where=~mask)
        return converted

    def _rescaled(self, times: Array, where: str) -> Array:
        times, most = times.astype(np.int64), np.iinfo(np.int64).max // self.scale.numerator
        if (far := (times > most) | (times < -most)).any():
            raise DataError(
                f'{where}: column "{self.column}" has the stored time {times[far][0]}, which int64 '
                "cannot hold in its unit. Give a longer unit."
            )
        return times * self.scale.numerator // self.scale.denominator


def _cast(values: Array, dtype: np.dtype[Any]) -> tuple[Array, NDArray[np.bool_]]:
    """The values in that type, and which have changed. A float may be rounded to a finite one."""
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
        if values.dtype.kind == dtype.kind == "f":
            return converted, np.isinf(converted) != np.isinf(values)
        if dtype.kind != "f" and np.can_cast(values.dtype, dtype):
            return converted, np.zeros(values.shape, bool)
        # The first misses the digits that an int64 loses as a float, and the second a lost sign.
        return converted, (converted != values) | (converted.astype(values.dtype) != values)
