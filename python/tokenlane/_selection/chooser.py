"""Working out any number of selections over the same files, from one look at each."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._config.source_parts import Selection
from tokenlane._selection.chosen import Choice, bins_suffix

if TYPE_CHECKING:
    from tokenlane._selection.without import Keys

Numbers = NDArray[np.int64]
Edges = Mapping[str, Numbers]  # Those of one file, by the key of each rule of holdouts.
_EDGE_TOKENS = 2**20  # Finding an edge costs about as much as reading these: a page for each side.


class Chooser:
    """For `selections` and their `keys`, by name. The files' documents must be counted.

    Args:
        cuts: Those whose bins are to be counted too, each with the name of its selection.
    """

    def __init__(
        self,
        store: _core.Store,
        files: Sequence[_core.IndexedFile],
        selections: Mapping[str, Selection],
        keys: Mapping[str, "Keys"],
        cuts: Sequence[tuple[str, _core.Cut]],
    ) -> None:
        self._store, self._files, self._selections, self._cuts = store, files, selections, cuts
        self._rules = {it.rule.key: it.rule for it in selections.values() if it.rule}
        self._edges_of = {key: rule.edges_in(files) for key, rule in self._rules.items()}
        self._marker = None
        if any(it.goes_by_row for it in selections.values()):
            from tokenlane._selection.marks import Marker  # It imports pyarrow.

            self._marker = Marker(store, files, selections, keys)

    @property
    def reads_all(self) -> bool:
        """Whether it goes through every row, to judge by the largest file."""
        largest = max(range(len(self._files)), key=lambda it: self._files[it].tokens)
        return self._goes_by_row(self._files[largest], self._edges(largest))

    def choose(self, numbers: list[int]) -> list[dict[str, bytes]]:
        """For each of those files: each selection's `Choice` by its name, and any "bins"."""
        edges = {it: self._edges(it) for it in numbers}
        by_row = [it for it in numbers if self._goes_by_row(self._files[it], edges[it])]
        lengths = _core.read_row_lengths(self._store, [self._files[it] for it in by_row])
        found = {n: self._by_row(n, it, edges[n]) for n, it in zip(by_row, lengths, strict=True)}
        if by_range := {number: it for number, it in edges.items() if number not in found}:
            found |= self._by_range(by_range)
        return [found[it] for it in numbers]

    def _edges(self, number: int) -> Edges:
        return {key: edges_of(number) for key, edges_of in self._edges_of.items()}

    def _goes_by_row(self, file: _core.IndexedFile, edges: Edges) -> bool:
        """The other way reads a page at each edge, and cannot see empty rows. Both agree."""
        has_empty_rows = file.documents < file.rows
        return bool(self._cuts or self._marker) or any(
            len(it) * _EDGE_TOKENS > file.tokens
            or (len(it) and has_empty_rows and self._rules[key].counts_empty_rows)
            for key, it in edges.items()
        )

    def _by_range(self, edges: Mapping[int, Edges]) -> dict[int, dict[str, bytes]]:
        files = {number: self._files[number] for number in edges}
        found: dict[int, dict[str, bytes]] = {number: {} for number in edges}
        for name, selection in self._selections.items():
            assert selection.rule  # Each is a holdout alone.
            ranges = [
                _side(edges[number][selection.rule.key], file.documents, selection.is_held_out)
                for number, file in files.items()
            ]
            encoded = _core.choose_documents(self._store, list(files.values()), ranges)
            for (number, file), it in zip(files.items(), encoded, strict=True):
                found[number][name] = Choice.of(file, *it).to_bytes()
        return found

    def _by_row(self, number: int, lengths: Numbers, edges: Edges) -> dict[str, bytes]:
        file, found, bins = self._files[number], {}, {}
        marks_of = self._marker.mark(number, lengths) if self._marker and file.tokens else None
        for name, selection in self._selections.items():
            padding, kept, left_out = marks_of(name) if marks_of else (None, lengths, 0)
            if rule := selection.rule:
                counted_rows = (lengths > 0) | rule.counts_empty_rows
                kept = kept * (_held_out(edges[rule.key], counted_rows) == selection.is_held_out)
            choice = Choice.of(file, *_core.choose_rows(file, lengths, kept, padding), left_out)
            found[name] = choice.to_bytes()
            for cut in (cut for of, cut in self._cuts if of == name):
                counted = _core.count_bins(choice.view_of(file), kept, cut)
                bins[cut.bins_key + bins_suffix(choice.tag)] = counted
        return found | {"bins": json.dumps(bins).encode()}


def _side(edges: Numbers, documents: int, held_out: bool) -> list[_core.Range]:
    """The runs that those edges hold out, or else what lies between them."""
    ends = edges.tolist() if held_out else [0, *edges.tolist(), documents]
    return list(map(_core.Range, ends[::2], ends[1::2]))


def _held_out(edges: Numbers, counted: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Whether each row is in a run. The edges number only the rows that are `counted`."""
    sizes = np.diff(edges, prepend=0, append=np.count_nonzero(counted))
    rows = np.zeros_like(counted)
    rows[counted] = np.repeat(np.arange(len(sizes)) % 2 == 1, sizes)
    return rows
