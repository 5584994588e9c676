"""A few rows from all over a source, which show what its files do not state."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._config.checks import MAX_ID
from tokenlane._config.paths import is_remote
from tokenlane._config.targets import IGNORED_LABEL
from tokenlane._support.side_by_side import side_by_side
from tokenlane.errors import DataError, StorageError

T = TypeVar("T")

_PLACES, _TOKENS = 8, 2**16
_BY_ROW_GROUP = _core.Cut(_core.Packing.CONCAT, MAX_ID, None, 1)


class Sample(NamedTuple):
    """The front of one row group."""

    path: str
    values: NDArray[np.int32]
    ends: NDArray[np.int32]  # Of the rows that it has whole.

    @property
    def starts(self) -> NDArray[np.int32]:
        return np.append(np.int32(0), self.ends)[:-1]


def take_samples(
    store: _core.Store, columns: list[str], files: Sequence[_core.IndexedFile], column: int = 0
) -> list[Sample | None]:
    """Of one of the `columns` that the files are indexed for. None where the read fails."""
    blocks = _core.Blocks(store, _core.Index(columns, files), _BY_ROW_GROUP)

    def read(block: int) -> Sample | None:
        with contextlib.suppress(DataError, StorageError):  # The batch that needs it will raise.
            values, ends = blocks.read_front(block, column, _TOKENS)
            path = files[blocks.file_of(block)].info.path
            return Sample(path, values, ends[ends < _TOKENS])
        return None

    return side_by_side(read, spread(range(blocks.blocks)), is_remote(files[0].info.path))


def spread(items: Sequence[T]) -> list[T]:
    """A few at even steps, with the first and the last."""
    places = {(len(items) - 1) * it // (_PLACES - 1) for it in range(_PLACES)}
    return [items[it] for it in sorted(places)] if items else []


def marks_only_padding(mask: Sample) -> bool:
    """Whether each row's 1s lie together, among 0s."""
    rises = np.diff(mask.values, prepend=0) > 0
    rises[mask.starts] = mask.values[mask.starts] > 0
    rows = np.searchsorted(mask.ends, np.flatnonzero(rises), side="right")
    return bool(np.isin(mask.values, (0, 1)).all() and np.diff(rows).all())


def is_shifted(labels: Sample, ids: Sample) -> bool | None:
    """Whether most labels are the next token's id, or else their own. None if they are neither."""
    at = np.flatnonzero(labels.values[:-1] != IGNORED_LABEL)
    as_next, as_own = (np.sum(labels.values[at] == ids.values[at + it]) for it in (1, 0))
    is_clear = as_next != as_own and max(as_next, as_own) > len(at) / 2
    return bool(as_next > as_own) if is_clear else None
