"""`where`, `without` and `unpad` of several selections, from one read of a file's columns."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._config.selection import Selection
from tokenlane._selection.padding import check_mask, find_real_tokens
from tokenlane._selection.rows import Rows, partitions_of
from tokenlane._selection.where import Conditions
from tokenlane._selection.without import Keys

Numbers = NDArray[np.int64]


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
        self.selections, self.keys = selections, keys
        self._partitions = partitions_of([file.info.path for file in files])
        self._texts = list(dict.fromkeys(it.where for it in selections.values() if it.where))
        self._conditions = Conditions(self._texts) if self._texts else None
        self._lists = {it.identity: it for it in keys.values()}
        for keys_of_one in self._lists.values():
            keys_of_one.check_files([file.info.path for file in files])
        self._masks = {it.unpad for it in selections.values() if it.unpad}
        self._columns(self._rows(next(number for number, it in enumerate(files) if it.tokens)))

    def mark(self, number: int, lengths: Numbers) -> "Marks":
        rows, marks = self._rows(number), Marks(self, lengths)
        for table in rows.tables(self._columns(rows), lengths):
            met = self._conditions.evaluate(table, rows) if self._conditions else []
            for text, flags in zip(self._texts, met, strict=True):
                marks.met[text] += flags.chunks
            for identity, keys in self._lists.items():
                marks.matched[identity].append(keys.matches(table, rows))
            for name in self._masks:
                marks.real[name].append(find_real_tokens(table, name, rows))
        return marks

    def _rows(self, number: int) -> Rows:
        return Rows(self._store, self._files[number], self._partitions[number])

    def _columns(self, rows: Rows) -> set[str]:
        for name in self._masks:
            check_mask(name, rows)
        of_lists = [name for keys in self._lists.values() for name in keys.columns(rows)]
        return {
            *self._masks,
            *of_lists,
            *(self._conditions.columns(rows) if self._conditions else ()),
        }


class Marks:
    """What was found of one file's rows, in pieces."""

    def __init__(self, marker: Marker, lengths: Numbers) -> None:
        self._marker, self._lengths = marker, lengths
        self.met: dict[str, list[pa.Array]] = defaultdict(list)  # A bit a row, as there are many.
        self.matched: dict[str, list[NDArray[np.bool_]]] = defaultdict(list)
        self.real: dict[str, list[Any]] = defaultdict(list)

    def of(self, name: str) -> tuple[Numbers | None, Numbers, int]:
        """A selection's padding before each row, the tokens it keeps, and the rows it matched."""
        selection, keys = self._marker.selections[name], self._marker.keys.get(name)
        padding, kept, left_out = None, self._lengths, 0
        if selection.unpad:
            padding, kept = map(np.concatenate, zip(*self.real[selection.unpad], strict=True))
        if selection.where:
            kept = kept * pa.chunked_array(self.met[selection.where]).to_numpy()
        if keys:
            matched = np.concatenate(self.matched[keys.identity])
            kept, left_out = kept * ~matched, int(matched.sum())
        return padding, kept, left_out
