"""What a column that is packed along with the tokens holds for each."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tokenlane import _core
from tokenlane.errors import DataError


class ColumnType(NamedTuple):
    dtype: str = "int32"
    width: int | None = None  # If it holds a list.

    def __str__(self) -> str:
        values = {"int32": "integers", "float32": "floats", "bool": "booleans"}[self.dtype]
        return f"lists of {self.width} {values}" if self.width else values


def types_in(files: Sequence[_core.IndexedFile], column: int) -> dict[ColumnType, str]:
    """Each with a file that has it."""
    found = {}
    for file in files:
        is_boolean = "bool" in file.column_type(column).rpartition(":")[2]
        dtype = "float32" if file.keeps_floats(column) else "bool" if is_boolean else "int32"
        if (kind := ColumnType(dtype, file.values_a_token(column))) not in found:
            found[kind] = file.info.path
    return found


def is_plain(types: Iterable[ColumnType]) -> bool:
    """Whether they could be labels, a mask or positions."""
    return all(it.dtype != "float32" and it.width is None for it in types)


def common_type(name: str, types: Mapping[ColumnType, str]) -> ColumnType:
    apart = {(it.dtype == "float32", it.width): (it, path) for it, path in types.items()}
    if len(apart) > 1:
        (one, here), (other, there), *_ = apart.values()
        raise DataError(
            f'column "{name}" has {one} in {here}, and {other} in {there}. Save it with one type '
            "in all files."
        )
    first = next(iter(types), ColumnType())
    return first if len(types) == 1 else first._replace(dtype="int32")
