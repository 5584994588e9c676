"""Holding a table's columns to their stored types, and giving them in others."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane.column import Column, Unit, lengths_of
from tokenlane.errors import ConfigError, DataError

Array = NDArray[Any]

_MOST_BATCH_VALUES = 2**30
_NANOSECONDS = {"day": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_STORED_UNIT = re.compile(r"\[(day|s|ms|us|ns)\b[^:]*$")  # As in "list<item: timestamp[us]>".
_LENGTH_WANTED = (
    "has one value a row, so leave its length out",
    "is a list, so give it one length, as in Column(length=50)",
    "is a list of lists, so give it two lengths, as in Column(length=(20, 5))",
)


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


def plan_columns(
    columns: Mapping[str, Column], table: _core.Table, rows: int
) -> tuple[list[_core.Shape], list[Conversion]]:
    """Hold the columns to the types that the table has, for batches of so many rows.

    Gives each column's shape for the packer, and what is left to do to the packer's arrays.
    """
    shapes, conversions = [], []
    for (name, column), (stored, depth, kind) in zip(
        columns.items(), table.column_types, strict=True
    ):
        lengths = lengths_of(column)
        if len(lengths) != depth:
            raise ConfigError(f'column "{name}" ({kind}) {_LENGTH_WANTED[depth]}.')
        if rows * math.prod(lengths) > _MOST_BATCH_VALUES:
            raise ConfigError(
                f'column "{name}" would have {rows * math.prod(lengths):,} values in a batch, over '
                f"the limit of {_MOST_BATCH_VALUES:,}. Lower its length, or batch_size."
            )
        scale = _scale_of(name, kind, column.unit)
        dtype = np.dtype(str(column.dtype or ("int64" if column.unit else stored)))
        padding = _bits_of(column.padding, dtype)
        if padding is None:
            raise ConfigError(
                f'the padding of column "{name}" is {column.padding!r}, which its type, {dtype}, '
                "cannot hold. Give another, and tell padding by the mask, or give a wider dtype."
            )
        if dtype != stored or scale != 1:
            conversions.append(Conversion(name, dtype, column.padding, scale))
            padding = 0
        keep_last, to_longest = column.side == "left", column.pad_to == "longest"
        shapes.append(_core.Shape(lengths, keep_last, padding, to_longest))
    return shapes, conversions


def _scale_of(name: str, kind: str, unit: Unit | None) -> Fraction:
    if unit is None:
        return Fraction(1)
    if not (stored := _STORED_UNIT.search(kind)):
        raise ConfigError(f'column "{name}" ({kind}) holds no times, so leave its unit out.')
    return Fraction(_NANOSECONDS[stored[1]], _NANOSECONDS[unit])


def _bits_of(number: float, dtype: np.dtype[np.generic]) -> int | None:
    """None unless the type holds the number. A float may be rounded, but not to infinity."""
    try:
        with np.errstate(all="ignore"):
            held = np.array(number).astype(dtype)
        fits = np.isfinite(held) == math.isfinite(number) if dtype.kind == "f" else False
    except OverflowError:
        return None
    return int.from_bytes(held.tobytes(), "little") if fits or held.item() == number else None
