"""What a column of a table becomes in a batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
from numpy.typing import DTypeLike

from tokenlane._config.checks import MAX_ID, check_choice, check_column, check_int
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError

if TYPE_CHECKING:
    import torch

Side = Literal["left", "right"]
PadTo = Literal["length", "longest"]
Unit = Literal["day", "s", "ms", "us", "ns"]
MaskName = str | Callable[[str], str]


@dataclass(frozen=True)
class Column:
    """How a `TableLoader` shapes one column.

    Args:
        length: None for one value a row, a number for a list, and the outer and the inner length
            for a list of lists. Strings come whole, so their column takes no setting.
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
        columns = {check_column("a column", name): Column() for name in names}
    if not isinstance(columns, Mapping) or not columns:
        raise ConfigError(
            f"columns is {quoted(columns)}; name those to read, as in "
            '{"items": Column(length=50)}.'
        )
    return {check_column("a column", name): _checked(name, it) for name, it in columns.items()}


def _checked(name: str, column: Column) -> Column:
    if not isinstance(column, Column):
        raise ConfigError(f'column "{name}" is given as {quoted(column)}; give a tokenlane.Column.')
    padding = column.padding.item() if isinstance(column.padding, np.generic) else column.padding
    if not isinstance(padding, int | float):
        raise ConfigError(f'the padding of column "{name}" is {quoted(padding)}; give a number.')
    return Column(
        tuple(
            check_int(f'the length of column "{name}"', it, 1, MAX_ID) for it in lengths_of(column)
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
            f'the dtype of column "{name}" is {quoted(given)}; give bool, or an integer or '
            'float type that NumPy has, such as "int64".'
        )
    return dtype.name


def lengths_of(column: Column) -> Sequence[int]:
    if isinstance(column.length, Sequence) and not isinstance(column.length, str):
        return column.length
    return () if column.length is None else (column.length,)
