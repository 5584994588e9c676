"""What a column of a table becomes in a batch."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
from numpy.typing import DTypeLike

from tokenlane import _core
from tokenlane._config.checks import MAX_ID, check_choice, check_int, check_name
from tokenlane._stream.conversion import Conversion
from tokenlane.errors import ConfigError

if TYPE_CHECKING:
    import torch

Side = Literal["left", "right"]
PadTo = Literal["length", "longest"]
Unit = Literal["day", "s", "ms", "us", "ns"]
MaskName = str | Callable[[str], str]

_MOST_BATCH_VALUES = 2**30
_NANOSECONDS = {"day": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_STORED_UNIT = re.compile(r"\[(day|s|ms|us|ns)\b[^:]*$")  # As in "list<item: timestamp[us]>".
_LENGTH_WANTED = (
    "has one value a row, so leave its length out",
    "is a list, so give it one length, as in Column(length=50)",
    "is a list of lists, so give it two lengths, as in Column(length=(20, 5))",
)


@dataclass(frozen=True)
class Column:
    """How a `TableLoader` shapes one column.

    Args:
        length: None for one value a row, a number for a list, and the outer and the inner length
            for a list of lists.
        padding: The value at padding and at nulls. The batch's type must hold it.
        side: Where a short list is padded and a long one is cut. "left" keeps the last items.
        pad_to: "longest" makes each batch as long as its longest list, up to `length`.
        dtype: The type in a batch, NumPy's or torch's. By default the stored one. A value that it
            cannot hold is an error, except that a float is rounded to a shorter float.
        unit: What a timestamp, date or time is counted in, rounded down. By default as stored.
    """

    length: int | Sequence[int] | None = None
    padding: float = 0
    side: Side = "left"
    _: KW_ONLY
    pad_to: PadTo = "length"
    dtype: "DTypeLike | torch.dtype | None" = None
    unit: Unit | None = None


def check_columns(columns: Mapping[str, Column] | Sequence[str]) -> dict[str, Column]:
    """Each with its lengths as a tuple. They are checked here, where they have names."""
    if isinstance(columns, Sequence):
        names = [columns] if isinstance(columns, str) else columns
        columns = {check_name("a column", name): Column() for name in names}
    if not isinstance(columns, Mapping) or not columns:
        raise ConfigError(
            f'columns is {columns!r}; name those to read, as in {{"items": Column(length=50)}}.'
        )
    return {check_name("a column", name): _checked(name, it) for name, it in columns.items()}


def _checked(name: str, column: Column) -> Column:
    if not isinstance(column, Column):
        raise ConfigError(f'column "{name}" is given as {column!r}; give a tokenlane.Column.')
    padding = column.padding.item() if isinstance(column.padding, np.generic) else column.padding
    if not isinstance(padding, int | float):
        raise ConfigError(f'the padding of column "{name}" is {padding!r}; give a number.')
    return Column(
        tuple(
            check_int(f'the length of column "{name}"', it, 1, MAX_ID) for it in _lengths(column)
        ),
        padding,
        check_choice(f'the side of column "{name}"', column.side, get_args(Side)),
        pad_to=check_choice(f'pad_to of column "{name}"', column.pad_to, get_args(PadTo)),
        dtype=None if column.dtype is None else _dtype_name(name, column.dtype),
        unit=column.unit
        if column.unit is None
        else check_choice(f'the unit of column "{name}"', column.unit, get_args(Unit)),
    )


def _dtype_name(name: str, given: Any) -> str:
    try:
        dtype = np.dtype(given if isinstance(given, type) else str(given).removeprefix("torch."))
    except (TypeError, ValueError, SyntaxError):
        dtype = np.dtype(object)
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise ConfigError(
            f'the dtype of column "{name}" is {given!r}; give bool, or an integer or float type '
            'that NumPy has, such as "int64".'
        )
    return dtype.name


def _lengths(column: Column) -> Sequence[int]:
    if isinstance(column.length, Sequence) and not isinstance(column.length, str):
        return column.length
    return () if column.length is None else (column.length,)


def name_masks(columns: Iterable[str], mask_name: MaskName) -> dict[str, str]:
    if callable(mask_name):
        return {it: check_name(f'the mask of column "{it}"', mask_name(it)) for it in columns}
    if not (isinstance(mask_name, str) and "{}" in mask_name):
        raise ConfigError(
            f'mask_name is {mask_name!r}; give a pattern such as "{{}}_mask", or a function.'
        )
    return {name: mask_name.replace("{}", name) for name in columns}


def name_arrays(columns: Iterable[str], mask_name: MaskName, row_mask: str) -> tuple[str, ...]:
    """A batch's keys: each column and its mask, then the mask of the rows."""
    keys = [key for pair in name_masks(columns, mask_name).items() for key in pair]
    keys.append(check_name("row_mask", row_mask))
    seen = set()
    for key in keys:
        if key in seen:
            raise ConfigError(
                f'two arrays of a batch would be named "{key}". Give another mask_name, such as '
                '"{}.mask", or another row_mask.'
            )
        seen.add(key)
    return tuple(keys)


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
        lengths = _lengths(column)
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
