"""The rest of an epoch after a change: what a source now chooses, less what it has given.

A file that is chosen and packed as before keeps its blocks, and a new file is whole. Only for the
others is there a pass. The result is kept as a selection is: see docs/formats.md.
"""

import functools
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._catalog.catalog import key_of, matches
from tokenlane._catalog.passes import Pass
from tokenlane._catalog.selections import Selections
from tokenlane._run.placement import Placement
from tokenlane._run.versions import Rows, Version
from tokenlane._selection.chosen import Choice, Chosen, Layer
from tokenlane._support.cover import NOTHING, Cover, Numbers, distinct, running
from tokenlane.errors import CheckpointError


class Turn(NamedTuple):
    """An earlier version's part in the epoch: from the position `since`, up to `step`."""

    version: Version
    since: int
    step: int


class _Tables(NamedTuple):
    """What a kept rest ends with."""

    headings: bytes  # Of its tape's pages.
    stretches: bytes
    lanes: bytes  # The edges of those that the last version had.
    before: bytes  # The sizes of that version's blocks, if it was in a whole epoch.


class Rest:
    """That of `new`, after those turns in that epoch.

    Args:
        whole_over: Partly read documents that are longer than this come again whole.
    """

    def __init__(
        self, new: Version, epoch: int, turns: Sequence[Turn], whole_over: int | None
    ) -> None:
        self._new, self._turns, self._whole_over = new, turns, whole_over
        last, _, step = turns[-1]
        self._is_spent = last.record.epochs_at(last.position(step)) >= epoch + 1

    def kept(self, selections: Selections) -> Chosen:
        """From an index or the cache, or else worked out. It then counts among those selections."""
        key = self._key()
        while not (chosen := selections.chosen.get(key) or selections.find(key)):
            self._make(selections, key)
        selections.chosen[key] = chosen
        selections.rests.add(key)
        return chosen

    def tape(self, kept: Chosen) -> _core.Tape:
        """It opens none of the files or selections that the source has had."""
        new, (last, _, step) = self._new, self._turns[-1]
        *files, sizes = (it for (it,) in kept.layers[: -len(_Tables._fields)])
        tables = _Tables(*(it.sections or b"" for (it,) in kept.layers[len(files) + 1 :]))
        headings, stretches, lanes = (np.frombuffer(it, "<i8") for it in tables[:3])
        earlier = given = None
        if _core.Stretch.EARLIER in stretches[1::3]:
            order = last.order(step, np.frombuffer(tables.before, "<u4"))
            position = last.position(step)
            earlier, given = order.tape_at(position), order.given_at(position, lanes.tolist())

        def lists_in(layers: Sequence[Layer], start: int) -> _core.KeptLists:
            entries = np.frombuffer(b"".join(it.sections or b"" for it in layers), "<u4")
            entries = entries.reshape(-1, 3)[:, 1:].ravel()
            return _core.KeptLists(start, entries, kept.runs, kept.store)

        return _core.carry(
            len(sizes.runs) // 4, self._group_units(int(headings[-3])), headings,
            lists_in([sizes], sizes.runs.start), stretches, earlier, given, lists_in(files, 0),
            new.counts_tokens,
        )  # fmt: skip

    def _group_units(self, size: int) -> int:
        new = self._new
        return _core.group_units_for(size, new.stand_in, new.shape.visits_of(new.record))

    def _key(self) -> str:
        def rows_of(version: Version) -> object:
            it = version.record
            counts = it.tokens, it.units, it.block_tokens  # They differ with an added EOS.
            return it.fingerprint.key, it.selection, counts, version.of_blocks

        turns = [[rows_of(it), since, it.order_until(step)] for it, since, step in self._turns]
        new = self._new.record.group_units, self._new.shape.visits_of(self._new.record)
        return key_of("rest", rows_of(self._new), new, self._whole_over, self._is_spent, turns)

    def _make(self, selections: Selections, key: str) -> None:
        new, last, files = self._new, self._turns[-1].version, self._new.catalog.files
        if last.data.eos != new.data.eos:
            raise CheckpointError(
                f"the files of source {new.name!r} store their EOS only before or only after the "
                "change. Give the new files as another source."
            )
        written = {
            number: file
            for number, file in enumerate(files)
            if file.tokens
            and not self._is_same(number)
            and any(it[number] is not None for it in self._numbers)
        }

        def layers(done: Pass) -> Iterator[list[list[Choice]]]:
            units = {}
            for file, read in done.results():
                yield [[choice := Choice.from_bytes(read(""))]]
                units[file] = np.frombuffer(choice.sections or b"", "<u4")[::3]
            sizes, stretches = self._laid_out(units)
            pages = np.split(sizes, range(_core.PAGE_BLOCKS, len(sizes), _core.PAGE_BLOCKS))
            yield [[_listing(map(len, pages), pages)]]
            yield from ([[Choice(it)]] for it in self._tables(sizes, stretches))

        new.catalog.make_pass(
            key, written, self._work, lambda done: selections.keep([key], lambda: layers(done)),
            reads_all=bool(self._whole_over) or not new.counts_tokens,
        )  # fmt: skip

    @functools.cached_property
    def _numbers(self) -> list[list[int | None]]:
        """Those that its files had in each turn."""
        files = self._new.catalog.files
        matched = functools.cache(lambda catalog: matches(files, catalog.files))
        return [matched(it.version.catalog) for it in self._turns]

    def _is_same(self, file: int) -> bool:
        """Whether the last version had the very blocks of it."""
        new, last, then = self._new, self._turns[-1].version, self._numbers[-1][file]

        def blocks_of(version: Version, number: int) -> object:
            tags = [version.data.entries[it].tag for it in version.data.entries_of[number]]
            return tags, version.of_blocks, version.record.block_tokens

        return (
            not self._whole_over
            and then is not None
            and blocks_of(new, file) == blocks_of(last, then)
        )

    def _laid_out(
        self, written: Mapping[int, NDArray[np.uint32]]
    ) -> tuple[NDArray[np.uint32], Numbers]:
        """Each block's units, and the stretches."""
        new, (last, _, step) = self._new, self._turns[-1]
        sizes, firsts, stretches, entries = new.whole.sizes(), new.first_blocks, {}, 0
        left = functools.cache(lambda: last.order(step).rest_at(last.position(step)).sizes())
        for file, own in new.data.entries_of.items():
            then, done = self._numbers[-1][file], 0
            for layer, entry in enumerate(own):
                blocks, kind, first = sizes[firsts[entry] : firsts[entry + 1]], _core.Stretch.NEW, 0
                if file in written:
                    kind, first = _core.Stretch.WRITTEN, entries + done
                    blocks[:] = written[file][done : (done := done + len(blocks))]
                elif then is not None and self._is_spent:
                    blocks[:] = 0
                elif then is not None and len(blocks):
                    kind, first = (
                        _core.Stretch.EARLIER,
                        last.first_blocks[last.data.entries_of[then][layer]],
                    )
                    blocks[:] = left()[first : first + len(blocks)]
                stretches[entry] = firsts[entry], kind, first
            entries += done
        return sizes, np.array([stretches[it] for it in range(len(stretches))], "<i8")

    def _tables(self, sizes: NDArray[np.uint32], stretches: Numbers) -> _Tables:
        last, since, step = self._turns[-1]
        tape = _core.Tape(sizes, self._group_units(int(sizes.sum(dtype=np.int64))))
        given = last.order(step).given_at(last.position(step))
        return _Tables(
            tape.headings().tobytes(),
            stretches.tobytes(),
            given.lane_edges().tobytes() if given else b"",
            last.whole.sizes().tobytes() if since >= last.record.carried_end else b"",
        )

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
        repeats, sizes, runs = 0, [], []
        if self._whole_over:
            repeats = _count_left(placements, counted) - _count_left(placements, given)
        for placement in placements:  # What was given counts against the first layers that have it.
            own, units = placement.runs_of(placement.chosen.minus(counted).positive())
            counted = counted.minus(placement.chosen).positive()
            counts, edges = np.bincount(own[:, 0], minlength=len(units)), own[:, 1:].astype("<u4")
            sizes += units.tolist()
            runs += np.split(edges, running(counts)[1:-1])
        return replace(_listing(sizes, runs), left_out=repeats)


def _listing(counts: Iterable[int], lists: Iterable[NDArray[np.uint32]]) -> Choice:
    """Lists that are read one at a time, each with a count of the caller's."""
    each = [it.tobytes() for it in lists]
    entries = zip(counts, map(len, each), map(zlib.crc32, each), strict=True)
    return Choice(np.array(list(entries), "<u4").tobytes(), b"".join(each))


def _forgetting(given: Cover, placements: Sequence[Placement], longer_than: int | None) -> Cover:
    """Of each chosen document of that length, only the copies that were given whole."""
    if not longer_than or not placements:
        return given
    begins, ends = np.concatenate([it.documents() for it in placements], axis=1)
    is_long = ends - begins > longer_than
    begins, ends = distinct(begins[is_long]), distinct(ends[is_long])
    if not len(begins):
        return given
    long = Cover.of(begins, ends)
    cuts = distinct(np.concatenate([given.edges, begins, ends]))
    levels, is_long = given.at(cuts), long.at(cuts) > 0
    least = np.minimum.reduceat(levels[is_long], np.searchsorted(cuts[is_long], begins))
    others = Cover(cuts, levels).with_levels(levels * ~is_long)
    return others.plus(Cover.of(begins, ends, least))


def _count_left(placements: Sequence[Placement], given: Cover) -> int:
    begins, ends, levels = (
        Cover.sum(it.chosen for it in placements).minus(given).positive().ranges()
    )
    return int((ends - begins) @ levels)
