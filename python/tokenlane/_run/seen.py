"""How much of each document a run has trained on. It reads their lengths, and replays nothing."""

import bisect
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokenlane import _core
from tokenlane._catalog.catalog import matches
from tokenlane._run.history import History
from tokenlane._run.placement import Placement
from tokenlane._run.versions import Version
from tokenlane._state.omissions import Exclusion, Omissions
from tokenlane._support.cover import Cover, Numbers, distinct
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError, DataError, StorageError

SCHEMA = pa.schema(
    {"_file": pa.string(), "_row": pa.int64(), "_tokens": pa.int64(), "tokens_seen": pa.int64()}
)
_ROWS_AT_ONCE, _FILES_AT_ONCE = 2**17, 32

Holders = list[tuple[Version, int]]  # The versions that had a file, latest first, with its number.


class _Reader(NamedTuple):
    """A version that had a file."""

    version: Version
    placements: list[Placement]
    excluded: list[tuple[int, range]]  # From those steps on, which rise, those rows.


def seen_of(history: History, name: str | None, step: int) -> pa.RecordBatchReader:
    """What cannot be known at all is refused now, and not when the batches are read."""
    if history.saved.order == 1:
        raise ConfigError("a run in order 1 cannot tell what it has seen. Use find() for one row.")
    names = list(history.versions)
    if name not in names and (name is not None or len(names) > 1):
        raise ConfigError(f"the source is {quoted(name)}; give one of {', '.join(names)}.")
    versions = history.versions[name := name or names[0]]
    files: list[_core.IndexedFile] = []
    holders: list[Holders] = []
    for version in reversed(versions):
        own = version.catalog.files
        for number, known in enumerate(matches(own, files) if files else [None] * len(own)):
            if known is None:
                files.append(own[number])
                holders.append([])
            holders[-1 if known is None else known].append((version, number))
    ledger = _Ledger(history, name, step)
    return pa.RecordBatchReader.from_batches(SCHEMA, ledger.batches(files, holders))


class _Ledger:
    def __init__(self, history: History, name: str, step: int) -> None:
        saved, self._step = history.saved, step
        timeline, skips = history.plan.timeline, Omissions(skipped=saved.skipped)
        pairs = itertools.pairwise(timeline.mixes(saved.sequences))
        edges = {timeline.step_of(it.start) for last, it in pairs if it.seq_len != last.seq_len}
        edges |= {0, step, *(edge for it in saved.skipped for edge in (it.start, it.stop))}
        # The steps that were trained on, in runs that each have one seq_len.
        self._spans = [
            (range(first, stop), timeline.phase_at(first).seq_len)
            for first, stop in itertools.pairwise(sorted(edges))
            if skips.unskipped(first) == first
        ]
        self._exclusions: dict[tuple[Version, int], list[Exclusion]] = defaultdict(list)
        for version in history.versions[name]:
            for it in Omissions(saved.exclusions).excluded_at(
                step, name, version.record.fingerprint
            ):
                for file, own in it.by_file().items():
                    self._exclusions[version, file].append(own)

    def batches(
        self, files: Sequence[_core.IndexedFile], holders: Sequence[Holders]
    ) -> Iterator[pa.RecordBatch]:
        for file, own, edges in zip(files, holders, _row_edges(files, holders), strict=True):
            path = pa.scalar(file.info.path.encode(errors="replace").decode())
            count = file.rows if edges is None else len(edges) - 1
            readers = [] if edges is None else [self._reader(*it, edges) for it in own]
            for first in range(0, count, _ROWS_AT_ONCE):
                rows = np.arange(first, min(first + _ROWS_AT_ONCE, count))
                counts: Sequence[Any] = [pa.nulls(len(rows), pa.int64())] * 2
                if edges is not None:
                    counts = self._count(readers, first, edges[first : first + len(rows) + 1])
                yield pa.record_batch([pa.repeat(path, len(rows)), rows, *counts], SCHEMA)

    def _reader(self, version: Version, file: int, edges: Numbers) -> _Reader:
        group_of, rows = (
            functools.partial(version.data.blocks.row_group_of, file),
            range(len(edges) - 1),
        )
        excluded = []
        for it in self._exclusions.get((version, file), []):
            spans = [rows] if it.files else [range(row, row + 1) for _, row in it.documents]
            for _, group in it.row_groups:
                spans.append(
                    range(*(bisect.bisect_left(rows, n, key=group_of) for n in (group, group + 1)))
                )
            excluded += [(it.step, span) for span in spans]
        return _Reader(version, version.placements(file, lambda: edges), excluded)

    def _count(
        self, readers: Sequence[_Reader], first: int, edges: Numbers
    ) -> tuple[Numbers, Numbers]:
        """Each row's tokens, and how many of them were trained on. Neither counts an added EOS."""
        tokens, ends = np.diff(edges), edges[1:].copy()
        covers = []
        for version, whole, excluded in readers:
            placements = [it.within(edges[0], edges[-1]) for it in whole]
            for it in placements if "unpad" in (version.record.chosen_by or {}) else ():
                begins, own_ends, _ = it.chosen.ranges(edges)
                is_here = (begins >= edges[0]) & (begins < edges[-1])
                rows = np.searchsorted(edges, begins[is_here], "right") - 1
                tokens[rows], ends[rows] = (own_ends - begins)[is_here], own_ends[is_here]
            until = np.full(len(tokens) if excluded else 1, self._step)
            for step, span in reversed(excluded):
                until[max(span.start - first, 0) : max(span.stop - first, 0)] = step
            for step in distinct(until).tolist():
                trained = Cover.sum(self._trained(version, placements, step))
                if excluded:
                    rows = np.flatnonzero(until == step)
                    trained = trained.times(Cover.of(edges[rows], edges[rows + 1]))
                covers.append(trained)
        trained = Cover.sum(covers)
        seen = np.diff(trained.before(edges))
        if readers[0].version.data.eos is None:
            return tokens, seen
        return tokens - (tokens > 0), seen - trained.at(ends - 1) * (tokens > 0)

    def _trained(
        self, version: Version, placements: Sequence[Placement], end: int
    ) -> Iterator[Cover]:
        start = version.record.start
        for steps, seq_len in (it for it in self._spans if it[0].start < end):
            first, stop = steps.start, min(steps.stop, end)
            for it in placements if version.position(first) < version.position(stop) else ():
                yield version.given(it, stop, since=start, cut_at=seq_len)
                edges, levels = version.given(it, first, since=start, cut_at=seq_len)
                yield Cover(edges, -levels)


def _row_edges(
    files: Sequence[_core.IndexedFile], holders: Sequence[Holders]
) -> Iterator[Numbers | None]:
    """Those of each file, or None if it is lost. A few files are read side by side."""
    first = 0
    while first < len(files):
        version, end, rows = holders[first][0][0], first + 1, files[first].rows
        while end < min(len(files), first + _FILES_AT_ONCE) and holders[end][0][0] is version:
            if (rows := rows + files[end].rows) > _ROWS_AT_ONCE * _FILES_AT_ONCE:
                break
            end += 1
        yield from _read(version, [it[0][1] for it in holders[first:end]])
        first = end


def _read(version: Version, files: list[int]) -> list[Numbers | None]:
    try:
        return list(map(version.row_edges, version.read_lengths(files)))
    except (DataError, StorageError):
        return [None] if len(files) == 1 else [_read(version, [it])[0] for it in files]
