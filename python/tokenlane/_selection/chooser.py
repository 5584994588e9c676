"""Working out any number of selections over the same files, from one look at each."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tokenlane import _core
from tokenlane._config.source_parts import Selection
from tokenlane._selection.chosen import Choice, bins_suffix, by_names
from tokenlane._selection.shares import layers_of, sample_of
from tokenlane._support.cover import Cover, Numbers, running

if TYPE_CHECKING:
    from tokenlane._selection.marks import Marker, Marks
    from tokenlane._selection.without import Keys

MarksOf = Callable[[str], "Marks"]
_EDGE_TOKENS = 2**20  # Finding an edge costs about as much as reading these: a page for each side.


class _Ranges(NamedTuple):
    documents: list[_core.Range]
    left_out: int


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
        rules = {it.rule.key: it.rule for it in selections.values() if it.rule}
        self._edges_of = {key: rule.edges_in(files) for key, rule in rules.items()}
        self._marker: Marker | None = None
        if any(it.goes_by_row for it in selections.values()):
            from tokenlane._selection import marks  # It imports pyarrow.

            self._marker = marks.Marker(store, files, selections, keys)

    @property
    def reads_all(self) -> bool:
        """Whether it goes through every row, to judge by the largest file."""
        largest = max(range(len(self._files)), key=lambda it: self._files[it].tokens)
        return self._marker is not None or self._ranges(largest, None) is None

    def choose(self, numbers: list[int]) -> list[dict[str, bytes]]:
        """For each of those files: each selection's `Choice`s by its name, and any "bins"."""
        marks = {it: self._early_marks(it) for it in numbers}
        ranges = {it: self._ranges(it, marks[it]) for it in numbers}
        by_row = [it for it in numbers if ranges[it] is None]
        lengths = _core.read_row_lengths(self._store, [self._files[it] for it in by_row])
        found = {n: self._by_row(n, it, marks[n]) for n, it in zip(by_row, lengths, strict=True)}
        if by_range := {number: it for number, it in ranges.items() if it is not None}:
            found |= self._by_range(by_range)
        return [found[it] for it in numbers]

    def _marker_of(self, number: int) -> "Marker | None":
        marker = self._marker
        is_needed = marker and self._files[number].tokens and not marker.leaves_whole(number)
        return marker if is_needed else None

    def _early_marks(self, number: int) -> MarksOf | None:
        """Those that need no look at the tokens."""
        marker = self._marker_of(number)
        if not marker or marker.needs_lengths(number):
            return None
        return marker.mark(number, np.zeros(self._files[number].rows, np.int64))

    def _ranges(self, number: int, marks_of: MarksOf | None) -> dict[str, _Ranges] | None:
        """None if it is better to read every row's length. The two ways agree.

        This one reads a page at each edge, and cannot see empty rows.
        """
        file, found = self._files[number], {}
        if self._cuts or (self._marker_of(number) and not marks_of) or not file.tokens:
            return None
        for name, selection in self._selections.items():
            marks = marks_of and marks_of(name)
            by_row = marks or (selection.rule and selection.rule.counts_empty_rows)
            if selection.times or (by_row and file.documents < file.rows):
                return None
            kept = self._shares(number, selection, None)
            if marks:
                edges = np.flatnonzero(np.diff(marks.kept, prepend=False, append=False))
                kept.append(Cover.of(edges[::2], edges[1::2]))
            in_all = Cover.sum(kept)
            begins, ends, _ = in_all.with_levels(in_all.levels == len(kept)).ranges()
            inner_edges = np.count_nonzero(begins) + np.count_nonzero(ends < file.documents)
            if inner_edges * _EDGE_TOKENS > file.tokens:
                return None
            documents = list(map(_core.Range, begins.tolist(), ends.tolist()))
            found[name] = _Ranges(documents, marks.left_out if marks else 0)
        return found

    def _shares(self, number: int, selection: Selection, lengths: Numbers | None) -> list[Cover]:
        """What the holdout and the sample each leave of the documents, which `lengths` tell."""
        file = self._files[number]
        shares = [Cover.of(np.array([0]), np.array([file.documents]))]
        if rule := selection.rule:
            edges = self._edges_of[rule.key](number)
            if rule.counts_empty_rows and lengths is not None:
                edges = running(lengths > 0)[edges]
            held_out = Cover.of(edges[::2], edges[1::2])
            shares = [held_out if selection.is_held_out else shares[0].minus(held_out)]
        if selection.fraction:
            edges = sample_of(file, selection.fraction)
            shares.append(Cover.of(edges[::2], edges[1::2]))
        return shares

    def _by_range(self, ranges: Mapping[int, Mapping[str, _Ranges]]) -> dict[int, dict[str, bytes]]:
        files = [self._files[number] for number in ranges]
        found: dict[int, dict[str, bytes]] = {number: {"bins": b"{}"} for number in ranges}
        for name in self._selections:
            own = [it[name] for it in ranges.values()]
            encoded = _core.choose_documents(self._store, files, [it.documents for it in own])
            for number, file, it, of in zip(ranges, files, encoded, own, strict=True):
                found[number] |= by_names(name, [Choice.of(file, *it, of.left_out)])
        return found

    def _by_row(self, number: int, lengths: Numbers, marks_of: MarksOf | None) -> dict[str, bytes]:
        file, bins = self._files[number], {}
        found: dict[str, bytes] = {}
        if marker := self._marker_of(number):
            marks_of = marks_of or marker.mark(number, lengths)
        for name, selection in self._selections.items():
            kept, left_out, real, times = (
                marks_of(name) if marks_of else (lengths > 0, 0, None, None)
            )
            padding, tokens = real or (None, lengths)
            for edges, levels in self._shares(number, selection, lengths):
                in_share = np.zeros(len(lengths), bool)
                in_share[lengths > 0] = np.repeat(levels, np.diff(edges, append=file.documents))
                kept = kept & in_share
            choices: list[Choice] = []
            for layer in [kept] if times is None else layers_of(file, times * kept):
                chosen = _core.choose_rows(file, lengths, tokens * layer, padding)
                choices.append(choice := Choice.of(file, *chosen, 0 if choices else left_out))
                for cut in (cut for of, cut in self._cuts if of == name):
                    counted = _core.count_bins(choice.view_of(file), tokens * layer, cut)
                    bins[cut.bins_key + bins_suffix(choice.tag)] = counted
            found |= by_names(name, choices)
        return found | {"bins": json.dumps(bins).encode()}
