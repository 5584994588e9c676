"""What the files of a new run are refused for, even if they were named one by one.

A stored run has no other way to name them, so it is not held to this.
"""

import itertools
import os
from collections.abc import Container, Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tokenlane import _core
from tokenlane._catalog import repeats
from tokenlane._catalog.catalog import Catalog
from tokenlane._catalog.repeats import Shard
from tokenlane._catalog.series import grouped
from tokenlane._run.samples import spread, take_samples
from tokenlane._run.sources import OpenSource
from tokenlane.errors import ConfigError, DataError

_LONGEST_DOCUMENT = 2**22


def refuse_files(catalog: Catalog) -> None:
    for cause, stale in itertools.chain(_repeats(catalog), _rewritten(catalog)):
        more = f" and {len(stale) - 1:,} more" if len(stale) > 1 else ""
        raise DataError(
            f"{cause}, so data would repeat. Leave out {min(stale, default='one')}{more}. If both "
            "are meant, read them as two sources."
        )
    _refuse_absent_delimiter(catalog)


def _repeats(catalog: Catalog) -> Iterator[tuple[str, set[str]]]:
    infos = {it.info.path: it.info for it in catalog.files}
    shards = {it.info.path: Shard.of(it) for it in catalog.files if it.tokens}

    def read(path: str, offset: int, size: int) -> bytes:
        return catalog.access.storage.read(infos[path], offset, size)

    if len(shards) > 1 and len(catalog.survey.taken) != 1:  # A lone folder has been checked.
        yield from repeats.among(shards, read)


def _rewritten(catalog: Catalog) -> Iterator[tuple[str, set[str]]]:
    """The same tokens in other bytes. Counts that many files have suggest nothing."""
    if catalog.columns[0][1] != _core.Role.TOKENS:
        return
    files = (it for it in catalog.files if it.tokens >= repeats.TOO_LARGE_FOR_CHANCE)
    groups = grouped(files, lambda it: (Shard.of(it).rows, it.tokens))
    pairs = [it for it in groups if len(it) == 2 and Shard.of(it[0]) != Shard.of(it[1])]
    for pair in spread(pairs):
        samples = [take_samples(catalog.store, catalog.index.columns, [it])[0] for it in pair]
        one, other = (it.values if it else np.empty(0) for it in samples)
        count = min(len(one), len(other))
        if count >= repeats.TOO_LARGE_FOR_CHANCE and np.array_equal(one[:count], other[:count]):
            first, second = (it.info.path for it in pair)
            yield f"{second} has the counts and the first tokens of {first}", {second}


def _refuse_absent_delimiter(catalog: Catalog) -> None:
    """A short file may lack it, as the last of those that were cut at a fixed size."""
    delimited = [it for it in catalog.files if it.is_delimited]
    if not (unparted := [it for it in delimited if it.rows == 1]):
        return
    name = "ends_with" if unparted[0].hints.ends_with >= 0 else "starts_with"
    wanted, columns = getattr(unparted[0].hints, name), catalog.index.columns
    samples = take_samples(catalog.store, columns, unparted, tokens=_LONGEST_DOCUMENT)
    lacking = [it for it in samples if it and wanted not in it.values]
    if len(lacking) < len(samples) or len(unparted) < len(delimited):
        lacking = [it for it in lacking if len(it.values) == _LONGEST_DOCUMENT]
    if lacking:
        raise ConfigError(
            f"{lacking[0].path}: {name} is {wanted}, which does not occur in its first "
            f"{len(lacking[0].values):,} tokens. Check that id, and dtype. If each file is one "
            f"document, leave {name} out."
        )


def refuse_shared_files(sources: Mapping[str, OpenSource], new: Container[str]) -> None:
    """Unless the repeat was asked for. Holdouts may overlap, since each has a loss of its own."""
    plain = {
        name: it
        for name, it in sources.items()
        if not (it.given.weight or it.given.times or it.selection.is_held_out)
    }
    for cause, names in shared_files(plain):
        if any(it in new for it in names):
            raise ConfigError(
                f"{cause} Give each source a glob of its own files, or a where= that the others do "
                f"not meet. If it is meant, give each source a weight, or {names[1]!r} times=1."
            )


def shared_files(sources: Mapping[str, OpenSource]) -> Iterator[tuple[str, list[str]]]:
    """Files, or copies of one, of which the sources together take more than they have."""
    takers = [
        _Taker(source, stored, chosen.tokens)
        for source in (sources.values() if len(sources) > 1 else ())
        for stored, chosen in zip(source.catalog.files, source.files, strict=False)
        if chosen.tokens
    ]
    for alike in grouped(takers, lambda it: (Shard.of(it.file), it.source.column)):
        if not _take_too_much(alike):
            continue
        is_one_path = len({it.file.info.path for it in alike}) == 1
        for same in filter(_take_too_much, [alike] if is_one_path else grouped(alike, _content)):
            names = list(dict.fromkeys(it.source.name for it in same))
            path, *others = dict.fromkeys(it.file.info.path for it in same)
            where = f"source {names[0]!r} and source {names[1]!r}"
            where += f", also as {others[0]}" if others else ""
            yield f"{path}: is in both {where}, so its tokens come twice.", names


class _Taker(NamedTuple):
    source: OpenSource
    file: _core.IndexedFile
    tokens: int  # That it takes of the file.


def _take_too_much(takers: list[_Taker]) -> bool:
    """Equal files in one source are a matter of that source."""
    most = {it.source.name: it.tokens for it in sorted(takers, key=lambda it: it.tokens)}
    return sum(most.values()) > takers[0].file.tokens


def _content(taker: _Taker) -> Hashable:
    file = taker.file
    if file.tokens < repeats.TOO_LARGE_FOR_CHANCE:
        return os.path.realpath(file.info.path)
    return taker.source.catalog.access.storage.read(file.info, *Shard.of(file).middle)
