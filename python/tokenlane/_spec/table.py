"""The settings of a `TableLoader`."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any

from tokenlane._config import kinds
from tokenlane._config.checks import MAX_ID, check_int, check_name
from tokenlane._config.paths import Paths
from tokenlane._config.schedule import Schedule
from tokenlane._config.spec import Converted, Kind, Spec, setting
from tokenlane._spec.stream import BATCH, DATA, ORDER, STEPS, StreamSpec
from tokenlane._support.quoting import quoted
from tokenlane.column import Column, MaskName, check_columns
from tokenlane.errors import ConfigError


def _check_batch_size(name: str, size: Any) -> Schedule[int]:
    """A table has no schedules."""
    is_checked = isinstance(size, Schedule)
    return size if is_checked else Schedule.of([(0, check_int(name, size, 1, MAX_ID))])


class MaskSpec(Spec):
    """The names of a batch's masks. A subclass has the `columns`."""

    _: KW_ONLY
    mask_name: MaskName = setting(BATCH, kinds.OBJECT, default="{}_mask")
    """Names each column's mask: a pattern with `{}`, or a function."""
    row_mask: str = setting(BATCH, kinds.NAME, default="row_mask")
    """Names the mask of the rows."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for number, key in enumerate(self.keys):
            if key in self.keys[:number]:
                raise ConfigError(
                    f'two arrays of a batch would be named "{key}". Give another mask_name, such '
                    'as "{}.mask", or another row_mask.'
                )
        vars(self)["mask_name"] = self.masks.__getitem__  # A lambda would not pickle.

    @functools.cached_property
    def masks(self) -> dict[str, str]:
        """The name of each column's mask."""
        name, columns = self.mask_name, vars(self)["columns"]
        if callable(name):
            return {it: check_name(f'the mask of column "{it}"', name(it)) for it in columns}
        if not (isinstance(name, str) and "{}" in name):
            raise ConfigError(
                f'mask_name is {quoted(name)}; give a pattern such as "{{}}_mask", or a function.'
            )
        return {it: name.replace("{}", it) for it in columns}

    @functools.cached_property
    def keys(self) -> list[str]:
        """A batch's: each column and its mask, then the mask of the rows."""
        return [*(key for pair in self.masks.items() for key in pair), self.row_mask]


class TableSpec(MaskSpec, StreamSpec):
    source: Converted[Paths, tuple[str, ...]] = setting(DATA, kinds.PATHS)
    """A folder, file, glob or URL, or a list of them."""
    columns: Converted[Mapping[str, Column] | Sequence[str], dict[str, Column]] = setting(
        DATA, Kind(lambda _, it: check_columns(it), None)
    )
    """Those to read, by name; "a.b" inside a struct or a list of structs. A list names ones that
    need no length."""
    batch_size: Converted[int | None, Schedule[int] | None] = setting(
        STEPS, Kind(_check_batch_size, None), default=None
    )
    """Rows for each rank and step."""
    _: KW_ONLY
    global_batch_size: Converted[int | None, Schedule[int] | None] = setting(
        STEPS, Kind(_check_batch_size, None), default=None
    )
    """The same for all ranks together, in place of `batch_size`."""
    drop_last: bool = setting(ORDER, kinds.BOOLEAN, default=False, fixes_order=True)
    """Leave out the rows that do not fill an epoch's last step. With False, rows are repeated to
    fill it, and `row_mask` and the columns' masks are false for those."""
    block_values: int | None = setting(
        ORDER, kinds.integer(1, MAX_ID), default=None, fixes_order=True
    )
    """Row groups with more values in these columns are cut. By default the checkpoint's, else
    2**22."""
