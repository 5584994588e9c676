"""Holding a table's columns to their stored types, and giving them in others."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction

import numpy as np

from tokenlane import _core
from tokenlane.column import Column, Unit, lengths_of
from tokenlane.errors import ConfigError

_MOST_BATCH_VALUES = 2**30
_NANOSECONDS = {"day": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_STORED_UNIT = re.compile(r"\[(day|s|ms|us|ns)\b[^:]*$")  # As in "list<item: timestamp[us]>".
_LENGTH_WANTED = (
    "has one value a row, so leave its length out",
    "is a list, so give it one length, as in Column(length=50)",
    "is a list of lists, so give it two lengths, as in Column(length=(20, 5))",
)


def plan_columns(columns: Mapping[str, Column], table: _core.Table, rows: int) -> list[_core.Shape]:
    """Hold the columns to the types that the table has, for batches of so many rows."""
    shapes = []
    for (name, column), (stored, depth, kind) in zip(
        columns.items(), table.column_types, strict=True
    ):
        lengths = lengths_of(column)
        if stored == "str":
            if column != Column(()):
                raise ConfigError(
                    f'column "{name}" ({kind}) holds strings, which come whole. Give it Column().'
                )
            shapes.append(_core.Shape((), False, 0, False, None))
            continue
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
        conversion = None
        if column.dtype or column.unit:
            target = dtype.name, dtype.kind, dtype.itemsize
            conversion = _core.Conversion(*target, scale.numerator, scale.denominator)
        keep_last, to_longest = column.side == "left", column.pad_to == "longest"
        shapes.append(_core.Shape(lengths, keep_last, padding, to_longest, conversion))
    return shapes


def _scale_of(name: str, kind: str, unit: Unit | None) -> Fraction:
    """How many of the wanted unit make one that is stored."""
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
