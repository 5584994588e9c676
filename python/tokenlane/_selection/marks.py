"""`where`, `without`, `times` and `unpad` of several selections, from one read of a file."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._config.source_parts import MOST_COPIES, Selection
from tokenlane._selection.columns import FileColumns, partitions_of
from tokenlane._selection.padding import find_unpadded
from tokenlane._selection.where import Conditions
from tokenlane._selection.without import Keys
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError, DataError

Numbers = NDArray[np.int64]


class Marks(NamedTuple):
    """What one selection says of each row of a file."""

    kept: NDArray[np.bool_]
    left_out: int = 0  # How many rows `without` matched.
    real: tuple[Numbers, Numbers] | None = None  # The padding before its tokens, and their count.
    times: NDArray[np.float64] | None = None


class Marker:
    """Raises ConfigError at once if a selection does not suit the first file."""

    def __init__(
        self,
        store: _core.Store,
        files: Sequence[_core.IndexedFile],
        selections: Mapping[str, Selection],
        keys: Mapping[str, Keys],
    ) -> None:
        self._store, self._files = store, files
        self._selections, self._keys = selections, keys
        self._partitions = partitions_of([file.info.path for file in files])
        self._texts = list(dict.fromkeys(it.where for it in selections.values() if it.where))
        times = (it.times for it in selections.values())
        self._times = list(dict.fromkeys(it for it in times if isinstance(it, str)))
        has_sql = self._texts or self._times
        self._conditions = Conditions(self._texts, self._times) if has_sql else None
        self._lists = {it.identity: it for it in keys.values()}
        for keys_of_one in self._lists.values():
            keys_of_one.check_files([file.info.path for file in files])
        unpads = {it.unpad for it in selections.values() if it.unpad}
        self._pads = set(filter(str.isdecimal, unpads))
        self._masks = unpads - self._pads
        self._needed(self._open(next(number for number, it in enumerate(files) if it.tokens)))

    def leaves_whole(self, number: int) -> bool:
        """Whether that is clear with no look at the file."""
        path = self._files[number].info.path
        has_rules = self._conditions or any(
            it.times or it.unpad for it in self._selections.values()
        )
        return not has_rules and not any(it.may_match(path) for it in self._lists.values())

    def needs_lengths(self, number: int) -> bool:
        return bool(self._masks or self._pads) or "_tokens" in self._needed(self._open(number))

    def mark(self, number: int, lengths: Numbers) -> Callable[[str], Marks]:
        """Read a file's columns. The result gives a selection's marks, by its name."""
        file = self._open(number)
        values, matched, real = defaultdict(list), defaultdict(list), defaultdict(list)
        for table in file.tables(self._needed(file), lengths):
            results = self._conditions.evaluate(table, file) if self._conditions else []
            for text, result in zip([*self._texts, *self._times], results, strict=True):
                values[text].extend(result.chunks)  # Kept as a bit a row, since there may be many.
            for identity, keys in self._lists.items():
                matched[identity].append(keys.matches(table, file))
            for name in self._masks:
                real[name].append(_find_real_tokens(table, name, file))
        for pad in self._pads:
            real[pad].append(find_unpadded(self._store, self._files[number], int(pad), lengths))

        def marks_of(name: str) -> Marks:
            selection, marks = self._selections[name], Marks(np.ones(len(lengths), bool))
            if selection.where:
                marks = Marks(pa.chunked_array(values[selection.where]).to_numpy())
            if keys := self._keys.get(name):
                is_listed = np.concatenate(matched[keys.identity])
                marks = Marks(marks.kept & ~is_listed, int(is_listed.sum()))
            if selection.unpad:
                padding, tokens = map(np.concatenate, zip(*real[selection.unpad], strict=True))
                marks = marks._replace(real=(padding, tokens))
            if isinstance(selection.times, str):
                times = np.where(marks.kept, pa.chunked_array(values[selection.times]), 0)
                return marks._replace(times=_checked_times(times, file))
            if selection.times:
                return marks._replace(times=np.where(marks.kept, float(selection.times), 0))
            return marks

        return marks_of

    def _open(self, number: int) -> FileColumns:
        return FileColumns(self._store, self._files[number], self._partitions[number])

    def _needed(self, file: FileColumns) -> set[str]:
        """The columns that the selections read."""
        of_masks = [_column_with_mask(name, file) for name in self._masks]
        of_lists = [name for keys in self._lists.values() for name in keys.columns(file)]
        of_conditions = self._conditions.columns(file) if self._conditions else []
        return {*of_masks, *of_lists, *of_conditions}


def _checked_times(times: NDArray[np.float64], file: FileColumns) -> NDArray[np.float64]:
    if len(wrong := np.flatnonzero(~((times >= 0) & (times <= MOST_COPIES)))):
        found = "no number" if np.isnan(times[wrong[0]]) else f"{times[wrong[0]]:g}"
        raise ConfigError(
            f"{file.path}, row {wrong[0]}: times gives {found}, and must give 0 to {MOST_COPIES}. "
            "End a `case` with `else`, and put coalesce(..., 1) round what may be null."
        )
    return times


def _with_fields(table: pa.Table) -> pa.Table:
    """Each field of a struct becomes a column, as `a.b`."""
    has_structs = any(map(pa.types.is_struct, table.schema.types))
    return _with_fields(table.flatten()) if has_structs else table


def _column_with_mask(name: str, file: FileColumns) -> str:
    own = [it for it in file.schema if f"{name}.".startswith(f"{it.name}.")]
    fields = _with_fields(pa.schema(own).empty_table()).schema
    kind = fields.field(name).type if name in fields.names else None
    item = getattr(kind, "value_type", pa.string())
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null
    if not any(is_of_kind(item) for is_of_kind in kinds):
        raise ConfigError(
            f"{file.path}: unpad={quoted(name)} must name a list with a 0 for each token of "
            f"padding and a 1 for each other. {file.describe()}"
        )
    return str(max((it.name for it in own), key=len))


def _find_real_tokens(table: pa.Table, name: str, file: FileColumns) -> tuple[Numbers, Numbers]:
    """For each row, how much padding comes first, and how many real tokens follow."""
    masks, lengths = _with_fields(table)[name].combine_chunks(), table["_tokens"].to_numpy()

    def refuse(wrong: NDArray[np.bool_], cause: str) -> None:
        if wrong.any():
            row = table["_row"][int(wrong.argmax())]
            raise DataError(f"{file.path}, row {row}: its {name} {cause}")

    sizes = masks.value_lengths().fill_null(0).to_numpy()
    refuse(sizes != lengths, "is not as long as its tokens. Correct it, or leave unpad out.")
    flat = masks.flatten().cast(pa.float64()).fill_null(0).to_numpy()
    real, ends = np.flatnonzero(flat), np.cumsum(lengths)
    refuse(
        np.diff(np.searchsorted(np.flatnonzero(flat > 1), ends), prepend=0) > 0,
        "numbers packed documents, which unpad would join. Leave unpad out.",
    )
    first, last = np.searchsorted(real, ends - lengths), np.searchsorted(real, ends)
    kept, real = last - first, np.append(real, 0)
    refuse(
        (kept > 0) & (real[last - 1] - real[first] >= kept),
        "has a 0 between two 1s, so it marks more than padding. Leave unpad out.",
    )
    return np.where(kept > 0, real[first] - (ends - lengths), 0), kept
