"""Working out any number of selections over the same files, from one look at each."""

import bisect
import functools
import itertools
import json
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._config.source_parts import Selection
from tokenlane._selection.chosen import Choice, bins_suffix

if TYPE_CHECKING:
    from tokenlane._selection.without import Keys

Numbers = NDArray[np.int64]
_MOST_RUNS = 256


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
        documents = [file.documents for file in files]
        shares = {it.holdout for it in selections.values() if it.holdout is not None}
        self._holdouts = {share: Holdout(documents, share) for share in shares}
        self._marker = None
        if any(it.goes_by_row for it in selections.values()):
            from tokenlane._selection.marks import Marker  # It imports pyarrow.

            self._marker = Marker(store, files, selections, keys)
        self.goes_by_row = bool(cuts or self._marker)

    def choose(self, numbers: list[int]) -> list[dict[str, bytes]]:
        """For each of those files: each selection's `Choice` by its name, and any "bins"."""
        files = [self._files[number] for number in numbers]
        if self.goes_by_row:
            return list(map(self._by_row, numbers, _core.read_row_lengths(self._store, files)))
        found: list[dict[str, bytes]] = [{} for _ in files]
        for name, selection in self._selections.items():
            assert selection.holdout is not None  # Each is a holdout alone.
            holdout = self._holdouts[selection.holdout]
            sides = (holdout.ranges(it, held_out=selection.is_held_out) for it in numbers)
            ranges = [[_core.Range(it.start, it.stop) for it in side] for side in sides]
            encoded = _core.choose_documents(self._store, files, ranges)
            for of_file, file, it in zip(found, files, encoded, strict=True):
                of_file[name] = Choice.of(file, *it).to_bytes()
        return found

    def _by_row(self, number: int, lengths: Numbers) -> dict[str, bytes]:
        file, found, bins = self._files[number], {}, {}
        marks_of = self._marker.mark(number, lengths) if self._marker and file.tokens else None

        @functools.lru_cache(2)
        def on_its_side(share: Fraction, held_out: bool) -> NDArray[np.bool_]:
            documents = np.zeros(file.documents, bool)
            for it in self._holdouts[share].ranges(number, held_out=held_out):
                documents[it.start : it.stop] = True
            rows = lengths > 0
            rows[rows] = documents
            return rows

        for name, selection in self._selections.items():
            padding, kept, left_out = marks_of(name) if marks_of else (None, lengths, 0)
            if selection.holdout is not None:
                kept = kept * on_its_side(selection.holdout, selection.is_held_out)
            choice = Choice.of(file, *_core.choose_rows(file, lengths, kept, padding), left_out)
            found[name] = choice.to_bytes()
            for cut in (cut for of, cut in self._cuts if of == name):
                counted = _core.count_bins(choice.view_of(file), kept, cut)
                bins[cut.bins_key + bins_suffix(choice.tag)] = counted
        return found | {"bins": json.dumps(bins).encode()}


class Holdout:
    """Which documents a holdout takes: runs of them, spread evenly over files with so many each.

    Checkpoints depend on it; docs/order.md has the rule.
    """

    def __init__(self, documents: Sequence[int], share: Fraction) -> None:
        self._starts = [0, *itertools.accumulate(documents)]
        total = self._starts[-1]
        held = min(max(int(total * share + Fraction(1, 2)), 1), total)
        runs = min(held, _MOST_RUNS)
        self._edges = [
            (total - held) * (2 * run + 1) // (2 * runs) + held * edge // runs
            for run in range(runs)
            for edge in (run, run + 1)
        ]

    def ranges(self, file: int, *, held_out: bool) -> list[range]:
        """A file's documents that are held out, or those that are not."""
        begin, end = self._starts[file : file + 2]
        first, last = (bisect.bisect_right(self._edges, it) for it in (begin, end))
        edges = [0, *(it - begin for it in self._edges[first:last]), end - begin]
        ranges = list(itertools.starmap(range, itertools.pairwise(edges)))
        return [it for it in ranges[(first + held_out) % 2 :: 2] if it]
