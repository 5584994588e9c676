"""A few rows from all over a source, which show what its files do not state."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._config.checks import MAX_ID
from tokenlane._config.paths import is_remote
from tokenlane._support.side_by_side import side_by_side
from tokenlane.errors import DataError, StorageError

T = TypeVar("T")

_PLACES, _TOKENS = 8, 2**16
_THOROUGH_PLACES, _THOROUGH_TOKENS = 256, 2**22
_BY_ROW_GROUP = _core.Cut(_core.Packing.CONCAT, MAX_ID, None, 1)


class Sample(NamedTuple):
    """The front of one row group."""

    path: str
    values: NDArray[np.int32]
    ends: NDArray[np.int32]  # Of the rows that it has whole.

    @property
    def starts(self) -> NDArray[np.int32]:
        return np.append(np.int32(0), self.ends)[:-1]

    @property
    def edges(self) -> NDArray[np.int32]:
        """Of all its rows, with one that it has only the front of."""
        return np.union1d(self.ends, [0, len(self.values)]).astype(np.int32)

    def only(self, kept: NDArray[np.bool_]) -> Self:
        ends = np.unique(np.cumsum(kept, dtype=np.int32)[self.ends - 1])
        return self._replace(values=self.values[kept], ends=ends[ends > 0])


def take_samples(
    store: _core.Store,
    columns: list[str],
    files: Sequence[_core.IndexedFile],
    column: int = 0,
    *,
    tokens: int = _TOKENS,
    thorough: bool = False,
) -> list[Sample | None]:
    """Of one of the `columns` that the files are indexed for. None where the read fails.

    With `thorough`, it takes all of a source that is small.
    """
    if not files:
        return []
    is_whole = thorough and sum(it.tokens for it in files) < _THOROUGH_TOKENS
    places, most = (_THOROUGH_PLACES, _THOROUGH_TOKENS) if is_whole else (_PLACES, tokens)
    blocks = _core.Blocks(store, _core.Index(columns, files), _BY_ROW_GROUP)

    def read(block: int) -> Sample | None:
        with contextlib.suppress(DataError, StorageError):  # The batch that needs it will raise.
            values, ends = blocks.read_front(block, column, most)
            path = files[blocks.file_of(block)].info.path
            return Sample(path, values, ends[ends < most])
        return None

    return side_by_side(read, spread(range(blocks.blocks), places), is_remote(files[0].info.path))


def spread(items: Sequence[T], count: int = _PLACES) -> list[T]:
    """A few at even steps, with the first and the last."""
    places = {(len(items) - 1) * it // (count - 1) for it in range(count)}
    return [items[it] for it in sorted(places)] if items else []


def joined(samples: Sequence[Sample]) -> Sample:
    """As one, in which a row that was cut short counts as whole."""
    firsts = np.cumsum([0, *(len(it.values) for it in samples)], dtype=np.int32)
    ends = [it.edges[1:] + first for it, first in zip(samples, firsts, strict=False)]
    values = [it.values for it in samples]
    return Sample(samples[0].path, np.concatenate(values), np.concatenate(ends))


def marks_only_padding(mask: Sample) -> bool:
    """Whether each row's 1s lie together, among 0s."""
    rises = np.diff(mask.values, prepend=0) > 0
    rises[mask.starts] = mask.values[mask.starts] > 0
    rows = np.searchsorted(mask.ends, np.flatnonzero(rises), side="right")
    return bool(np.isin(mask.values, (0, 1)).all() and np.diff(rows).all())


def find_padding_id(rows: Sample) -> int | None:
    """One that fills many of its rows up at their start or end, and hardly repeats elsewhere."""
    ids, starts, ends = rows.values, rows.starts, rows.ends
    is_new = np.append(True, ids[1:] != ids[:-1])
    is_new[starts] = True
    firsts = np.flatnonzero(is_new)
    sizes = np.diff(firsts, append=len(ids))
    at_edge = np.isin(firsts, starts) != np.isin(firsts + sizes, ends)
    found, counts = np.unique(ids[firsts[at_edge & (sizes > 2)]], return_counts=True)
    if counts.max(initial=0) < max(2, len(ends) / 20):
        return None
    repeats = (sizes - 1) * (ids[firsts] == (pad := int(found[counts.argmax()])))
    return pad if repeats[at_edge].sum() > 10 * repeats[~at_edge].sum() else None
