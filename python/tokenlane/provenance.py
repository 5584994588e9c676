"""Where a batch's tokens came from."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Piece(NamedTuple):
    """Tokens `start` to `end` of a file's row. An added EOS counts as the row's last token."""

    sequence: int
    source: str
    file: str
    row: int
    start: int
    end: int


class Pieces:
    """Arrays with an entry for each interval of `cu_seqlens`, padding included.

    Attributes:
        cu_seqlens: Those of the batch or item, flattened.
        is_padding: Where it is true, the other arrays have None, -1 or NaN.
        source: The names of the pieces' sources.
        file: The paths of their files.
        columns: The `document_columns`. Each is also an attribute, unless that name is taken.
    """

    _labels_are_aligned = False  # Whether an item's labels lie at the outputs that predict them.

    def __init__(
        self,
        cu_seqlens: NDArray[np.int32],
        is_padding: NDArray[np.bool_],
        source: NDArray[np.object_],
        file: NDArray[np.object_],
        columns: dict[str, NDArray[Any]],
        find_places: Callable[[], Sequence[NDArray[np.int64]]],
    ) -> None:
        self.cu_seqlens, self.is_padding = cu_seqlens, is_padding
        self.source, self.file, self.columns = source, file, columns
        self._find_places = find_places

    @property
    def row(self) -> NDArray[np.int64]:
        """Each piece's row in its file, from 0."""
        return self._places[0]

    @property
    def start(self) -> NDArray[np.int64]:
        """How many of that row's tokens come before the piece."""
        return self._places[1]

    @cached_property
    def _places(self) -> Sequence[NDArray[np.int64]]:
        return self._find_places()

    def __getattr__(self, name: str) -> NDArray[Any]:
        columns: dict[str, NDArray[Any]] = vars(self).get("columns", {})
        if name not in columns:
            raise AttributeError(f"pieces have no {name!r}. Name a column in document_columns=.")
        return columns[name]

    def __len__(self) -> int:
        return len(self.is_padding)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_places": self._places, "_find_places": None}

    def __repr__(self) -> str:
        return f"<{len(self):,} Pieces of {', '.join(sorted(set(self.source) - {None}))}>"
