"""How much of each document a run has trained on. It reads their lengths, and replays nothing."""

import bisect
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tokenlane import _core
from tokenlane._catalog.catalog import matches
from tokenlane._run.history import History
from tokenlane._run.placement import Placement
from tokenlane._run.versions import Version
from tokenlane._state.omissions import Exclusion, Omissions
from tokenlane._support.cover import Cover, Numbers
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError, DataError, StorageError

SCHEMA = pa.schema(
    {"_file": pa.string(), "_row": pa.int64(), "_tokens": pa.int64(), "tokens_seen": pa.int64()}
)
_ROWS_AT_ONCE, _FILES_AT_ONCE = 2**20, 32

Holders = list[tuple[Version, int]]  # The versions that had a file, latest first, with its number.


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
        own = version.data.catalog.files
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
        for file, own, lengths in zip(files, holders, _lengths(files, holders), strict=True):
            counts = [pa.nulls(file.rows, pa.int64())] * 2
            if lengths is not None:
                counts = list(map(pa.array, self._count(own, lengths)))
            path = pa.scalar(file.info.path.encode(errors="replace").decode())
            for first in range(0, len(counts[0]), _ROWS_AT_ONCE):
                some = [it.slice(first, _ROWS_AT_ONCE) for it in counts]
                rows = np.arange(first, first + len(some[0]))
                yield pa.record_batch([pa.repeat(path, len(rows)), rows, *some], SCHEMA)

    def _count(self, holders: Holders, lengths: Numbers) -> tuple[Numbers, Numbers]:
        """Each row's tokens, and how many of them were trained on. Neither counts an added EOS."""
        tokens, seen = lengths.copy(), np.zeros_like(lengths)
        edges = holders[0][0].row_edges(lengths)
        for version, file in holders:
            placements, ends = version.placements(file, lambda: edges), edges[1:].copy()
            has_eos = version.data.eos is not None
            for placement in placements if "unpad" in (version.record.chosen_by or {}) else ():
                begins, own_ends = placement.documents()
                rows = np.searchsorted(edges, begins, "right") - 1
                tokens[rows], ends[rows] = own_ends - begins - has_eos, own_ends
            until = self._excluded_from(version, file, len(lengths))
            for step in np.unique(until).tolist():
                trained = Cover.sum(self._trained(version, placements, step))
                counts = np.diff(trained.before(edges))
                if has_eos:
                    counts -= trained.at(ends - 1) * (lengths > 0)
                seen += counts * (until == step)
        return tokens, seen

    def _trained(
        self, version: Version, placements: Sequence[Placement], end: int
    ) -> Iterator[Cover]:
        for steps, seq_len in (it for it in self._spans if it[0].start < end):
            first, stop = steps.start, min(steps.stop, end)
            for it in placements if version.position(first) < version.position(stop) else ():
                given = functools.partial(
                    version.given, it, since=version.record.start, cut_at=seq_len
                )
                yield (
                    given(stop).minus(given(first))
                    if version.position(first) > version.record.start
                    else given(stop)
                )

    def _excluded_from(self, version: Version, file: int, rows: int) -> Numbers:
        """The step from which each row counts no more, or one for all of them."""
        exclusions = self._exclusions.get((version, file), [])
        until = np.full(rows if exclusions else 1, self._step)
        group_of = functools.partial(version.data.blocks.row_group_of, file)
        for it in reversed(exclusions):
            until[[row for _, row in it.documents]] = it.step
            for _, group in it.row_groups:
                first, end = (
                    bisect.bisect_left(range(rows), n, key=group_of) for n in (group, group + 1)
                )
                until[first:end] = it.step
            if it.files:
                until[:] = it.step
        return until


def _lengths(
    files: Sequence[_core.IndexedFile], holders: Sequence[Holders]
) -> Iterator[Numbers | None]:
    """Those of each file's rows, or None if it is lost. A few files are read side by side."""
    first = 0
    while first < len(files):
        version, end, rows = holders[first][0][0], first + 1, files[first].rows
        while end < min(len(files), first + _FILES_AT_ONCE) and holders[end][0][0] is version:
            if (rows := rows + files[end].rows) > 4 * _ROWS_AT_ONCE:
                break
            end += 1
        yield from _read(version, [it[0][1] for it in holders[first:end]])
        first = end


def _read(version: Version, files: list[int]) -> list[Numbers | None]:
    try:
        return list(version.read_lengths(files))
    except (DataError, StorageError):
        return [None] if len(files) == 1 else [_read(version, [it])[0] for it in files]
