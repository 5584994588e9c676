"""The rest of an epoch after a change: what a source now chooses, less what it has given.

A file that is chosen and packed as before keeps its blocks, and a new file is whole. Only for the
others is there a pass, whose result is kept as a selection is.
"""

import functools
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tokenlane import _core
from tokenlane._catalog.catalog import key_of, matches
from tokenlane._catalog.passes import Pass
from tokenlane._catalog.selections import Selections
from tokenlane._run.placement import Placement
from tokenlane._run.versions import Rows, Version
from tokenlane._selection.chosen import Choice, Chosen
from tokenlane._state.sealed import to_json
from tokenlane._support.cover import NOTHING, Cover, running

# For each block, as a pass keeps it and as the extension takes it.
_KEPT = np.dtype([("runs", "<u4"), ("units", "<u4"), ("checksum", "<u4")])
_WRITTEN = np.dtype([("first_byte", "<i8"), ("runs", "<i4"), ("units", "<i4"), ("checksum", "<i8")])
_RUN_BYTES = 8


class Turn(NamedTuple):
    """An earlier version's part in the epoch: from the position `since`, up to `step`."""

    version: Version
    since: int
    step: int


class Rest:
    """That of `new`, after those turns in that epoch.

    Args:
        selections: Those of its files, among which the pass's result is kept.
        whole_over: Partly read documents that are longer than this come again whole.
    """

    def __init__(
        self,
        new: Version,
        epoch: int,
        turns: Sequence[Turn],
        selections: Selections,
        whole_over: int | None,
    ) -> None:
        self._new, self._epoch, self._turns, self._whole_over = new, epoch, turns, whole_over
        self._files = new.data.catalog.files
        self._numbers = [matches(self._files, it.version.data.catalog.files) for it in turns]
        self._written = [
            file
            for file, numbers in enumerate(zip(*self._numbers, strict=True))
            if self._files[file].tokens and set(numbers) != {None} and not self._is_same(file)
        ]
        self._chosen = self._find_or_make(selections) if self._written else None
        self.repeats = self._chosen.left_out if self._chosen else 0

    def tape(self) -> _core.Tape:
        new, (last, _, step), kinds = self._new, self._turns[-1], _core.StretchKind
        position = last.position(step)
        is_spent = last.record.epochs_at(position) // 1 > self._epoch
        entries, firsts = self._entries()
        stretches, needs_earlier = {}, False
        for file, own in new.data.entries_of.items():
            then = self._numbers[-1][file]
            for layer, entry in enumerate(own):
                kind, first = kinds.NEW, 0
                if file in firsts:
                    kind, first = kinds.WRITTEN, firsts[file]
                    firsts[file] += new.first_blocks[entry + 1] - new.first_blocks[entry]
                elif then is not None and is_spent:
                    kind = kinds.GONE
                elif then is not None and self._files[file].tokens:
                    kind, first = (
                        kinds.EARLIER,
                        last.first_blocks[last.data.entries_of[then][layer]],
                    )
                    needs_earlier = True
                stretches[entry] = _core.Stretch(new.first_blocks[entry], kind, first)
        chosen = self._chosen
        return _core.carry(
            new.whole,
            [stretches[it] for it in range(len(stretches))],
            last.order(step).rest_at(position) if needs_earlier else None,
            entries,
            chosen.runs if chosen else None,
            chosen.store if chosen else new.data.catalog.store,
            new.shape.packing == "concat",
            new.shape.visits_of(new.record),
        )

    def _is_same(self, file: int) -> bool:
        """Whether the last version had the very blocks of it."""
        new, last, then = self._new, self._turns[-1].version, self._numbers[-1][file]

        def blocks_of(version: Version, number: int) -> object:
            tags = [version.data.entries[it].tag for it in version.data.entries_of[number]]
            return tags, version.shape.of_blocks, version.record.block_tokens

        return (
            not self._whole_over
            and then is not None
            and blocks_of(new, file) == blocks_of(last, then)
        )

    def _find_or_make(self, selections: Selections) -> Chosen:
        def facts(version: Version) -> object:
            it = version.record
            rows = [it.fingerprint.digest, it.selection, it.block_tokens, version.shape.of_blocks]
            order = [version.key, it.lanes, it.group_units, version.shape.visits, to_json(it.since)]
            return rows if version is self._new else rows + order

        def finish(done: Pass) -> None:
            def choices() -> Iterator[list[list[Choice]]]:
                return ([[Choice.from_bytes(read(""))]] for _, read in done.results())

            selections.keep([key], choices)

        turns = [
            [facts(it), since, it.position(step), it.order(step).cuttings_before(it.position(step))]
            for it, since, step in self._turns
        ]
        key = key_of("rest", facts(self._new), self._whole_over, turns)
        files = {number: self._files[number] for number in self._written}
        while not (chosen := selections.chosen.get(key) or selections.find(key)):
            self._new.data.catalog.make_pass(key, files, self._work, finish)
        selections.chosen[key] = chosen
        return chosen

    def _entries(self) -> tuple[bytes, dict[int, int]]:
        """Those of all written blocks, and the number of each file's first."""
        layers = [it for (it,) in self._chosen.layers] if self._chosen else []
        kept = np.frombuffer(b"".join(it.sections or b"" for it in layers), _KEPT)
        entries = np.zeros(len(kept), _WRITTEN)
        entries[list(_KEPT.fields or ())] = kept
        entries["first_byte"] = running(kept["runs"])[:-1] * _RUN_BYTES
        firsts = running(np.array([len(it.sections or b"") // _KEPT.itemsize for it in layers]))
        return entries.tobytes(), dict(zip(self._written, firsts.tolist(), strict=False))

    # The pass

    def _work(self, files: list[int]) -> list[dict[str, bytes]]:
        lengths = functools.cache(lambda: self._new.read_lengths(files))  # Only if one needs them.

        def rows_of(at: int) -> Rows:
            return functools.cache(lambda: self._new.row_edges(lengths()[at]))

        return [{"": self._left_of(it, rows_of(at)).to_bytes()} for at, it in enumerate(files)]

    def _left_of(self, file: int, rows: Rows) -> Choice:
        given = NOTHING
        for (version, since, step), numbers in zip(self._turns, self._numbers, strict=True):
            placements = [] if (then := numbers[file]) is None else version.placements(then, rows)
            if since == version.record.start and version.record.since:
                given = _forgetting(given, placements, version.record.since.whole_over)
            more = (version.given(it, step, since=since) for it in placements)
            given = Cover.sum([given, *more])
        placements = self._new.placements(file, rows)
        counted = _forgetting(given, placements, self._whole_over)
        repeats, sections, runs = 0, [], []
        if self._whole_over:
            repeats = _count_left(placements, counted) - _count_left(placements, given)
        for placement in placements:  # What was given counts against the first layers that have it.
            own, units = placement.runs_of(placement.chosen.minus(counted).positive())
            counted = counted.minus(placement.chosen).positive()
            entries, edges = np.zeros(len(units), _KEPT), own[:, 1:].astype("<u4")
            entries["runs"], entries["units"] = np.bincount(own[:, 0], minlength=len(units)), units
            by_block = np.split(edges, running(entries["runs"])[1:-1])
            entries["checksum"] = list(map(zlib.crc32, by_block))
            sections.append(entries.tobytes())
            runs.append(edges.tobytes())
        return Choice(b"".join(sections), b"".join(runs), repeats)


def _forgetting(given: Cover, placements: Sequence[Placement], longer_than: int | None) -> Cover:
    """Of each chosen document of that length, only the copies that were given whole."""
    if not longer_than or not placements:
        return given
    edges = np.concatenate([np.stack(it.documents(), 1) for it in placements])
    begins, ends = np.unique(edges[edges[:, 1] - edges[:, 0] > longer_than], axis=0).T
    if not len(begins):
        return given
    long = Cover.of(begins, ends)
    cuts = np.union1d(given.edges, np.concatenate([begins, ends]))
    levels, is_long = given.at(cuts), long.at(cuts) > 0
    least = np.minimum.reduceat(levels[is_long], np.searchsorted(cuts[is_long], begins))
    others = Cover(cuts, levels).with_levels(levels * ~is_long)
    return others.plus(Cover.of(begins, ends, least))


def _count_left(placements: Sequence[Placement], given: Cover) -> int:
    begins, ends, levels = (
        Cover.sum(it.chosen for it in placements).minus(given).positive().ranges()
    )
    return int((ends - begins) @ levels)
