"""Where the pieces of a packed batch came from."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._run.tokens import TokenRun
from tokenlane.provenance import Pieces

Int64s = NDArray[np.int64]


class Origins:
    """It takes the `document_columns` at once, so that a failed read loses no batch.

    Args:
        ranks: The rank and world size that `batch_at` was given.
    """

    def __init__(
        self, run: TokenRun, packed: _core.TokenBatch, ranks: tuple[int | None, ...] = (None, None)
    ) -> None:
        self._run, self._packed, self._ranks = run, packed, ranks
        columns = run.spec.document_columns and run.document_columns
        self._columns = columns.of(packed, self._sources(), run.data) if columns else {}

    def names(self, sources: Iterable[int]) -> list[str | None]:
        return [self._run.names[it] if it >= 0 else None for it in sources]

    def pieces(self, origins: NDArray[np.int32]) -> Pieces:
        """From each one's size, its packed piece or else -1, and how far into that it begins."""
        sizes, numbers, offsets = origins[:, 0], origins[:, 1], origins[:, 2]
        cu_seqlens = np.append(0, sizes).cumsum(dtype=np.int32)
        run, files = self._run, self._packed.origins[numbers, 0]
        is_padding = (numbers < 0) | (files < 0)
        sources = np.where(is_padding, -1, self._sources()[numbers])
        pairs = zip(sources.tolist(), files.tolist(), strict=True)
        paths = [run.data[source].paths[file] if source >= 0 else None for source, file in pairs]
        columns = {
            name: np.where(is_padding, None if it.dtype == object else np.nan, it[numbers])  # type: ignore[arg-type]
            for name, it in self._columns.items()
        }

        def find_places() -> list[Int64s]:
            rows, starts = self._with_rows()[numbers, 1:].T
            return [np.where(is_padding | (rows < 0), -1, it) for it in (rows, starts + offsets)]

        names = np.array([*run.names, None], object)[sources]
        return Pieces(cu_seqlens, is_padding, names, np.array(paths, object), columns, find_places)

    def _sources(self) -> Int64s:
        packed = self._packed
        return np.array(packed.sources)[packed.boundaries[:-1] // packed.width]

    def _with_rows(self) -> Int64s:
        """A stream makes no pass over a file only to number its rows, so that is made up here."""
        packed, known = self._packed, self._packed.origins
        if not np.any((known[:, 0] >= 0) & (known[:, 1] < 0)):
            return known
        rank, world_size = self._ranks
        again = self._run.as_of(packed.step).batch_at(packed.step, rank, world_size, trace=True)
        # The pass may meet damage that the stream did not.
        return again.origins if np.array_equal(again.boundaries, packed.boundaries) else known
