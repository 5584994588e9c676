"""Which of some files hold the same data: copies, and the same rows in other shards."""

import os
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import NamedTuple

from tokenlane import _core
from tokenlane._catalog import series
from tokenlane._catalog.discovery import series_of, shape_of
from tokenlane._catalog.series import grouped

TOO_LARGE_FOR_CHANCE = 128  # Tokens, or bytes of text, in files that are alike.
_SAMPLE_BYTES = 2**16
_OF_A_PART_OR_JOIN = re.compile(r"[\W\d_]+|part|shard|chunk|merged|combined|joined|all|full", re.I)

# Gives a range of a file's bytes, or their hash, by its name, an offset and a size.
Read = Callable[[str, int, int], Hashable]


class Shard(NamedTuple):
    """A data file. One of text has bytes in place of tokens, and no count of rows."""

    size: int
    tokens: int
    rows: int = 0
    mark: Hashable = None  # The same for any two files with the same bytes.
    # If nothing but its ending says that it holds tokens. Empty if its name says that it does not.
    array_type: str | None = None

    @classmethod
    def of(cls, file: _core.IndexedFile) -> "Shard":
        rows = 0 if file.is_delimited else file.rows
        return cls(file.info.size, file.tokens, rows, file.content_hash)

    @property
    def middle(self) -> tuple[int, int]:
        """The offset and size of the bytes that tell it from a file with the same mark."""
        count = min(self.size, _SAMPLE_BYTES)
        return (self.size - count) // 2, count


def among(shards: Mapping[str, Shard], read: Read) -> Iterator[tuple[str, set[str]]]:
    """Each cause of a repeat, with the files or folders that seem stale."""
    yield from series.doubled(shards)
    yield from _copies(shards, read)
    yield from _joins(shards)


def equal_files(shards: Mapping[str, Shard], read: Read) -> Iterator[tuple[str, str]]:
    pairs = ((it[0], it[1]) for it in _alike(shards))
    return (it for it in pairs if _are_equal(it, shards, read))


def _alike(shards: Mapping[str, Shard]) -> list[list[str]]:
    return [it for it in grouped(shards, shards.get) if it[1:] and shards[it[0]].tokens]


def _are_equal(names: tuple[str, str], shards: Mapping[str, Shard], read: Read) -> bool:
    one, other = (shards[it] for it in names)
    return one == other and one.tokens > 0 and len({read(it, *one.middle) for it in names}) == 1


def _copies(shards: Mapping[str, Shard], read: Read) -> Iterator[tuple[str, set[str]]]:
    """Equal files whose names differ only in a number are taken to be meant, as to upsample."""

    def unnumbered(path: str) -> tuple[str, str]:
        return os.path.dirname(path), re.sub(r"\d+", "#", os.path.basename(path))

    pairs = list(series.copies(shards))
    for alike in _alike(shards):
        first = min(alike, key=len)
        if shards[first].tokens >= TOO_LARGE_FOR_CHANCE:
            pairs += [(it, first) for it in alike if unnumbered(it) != unnumbered(first)]
    if same := [it for it in pairs if _are_equal(it, shards, read)]:
        yield "{} is a copy of {}".format(*same[0]), {copy for copy, _ in same}


def _joins(shards: Mapping[str, Shard]) -> Iterator[tuple[str, set[str]]]:
    """A file or a series with just the rows and tokens of a longer series, or of all the others."""
    by_tokens = {it.tokens: [name] for name, it in shards.items()}
    (largest,) = by_tokens[max(by_tokens)]
    others = [it for it in shards if it != largest]
    each_series = sorted((it for it in grouped(shards, series_of) if it[1:]), key=len)
    for parts in (*each_series, others):
        tokens = sum(shards[it].tokens for it in parts)
        whole = by_tokens.setdefault(tokens, parts)
        if len(whole) >= len(parts) or whole[0] in parts or not tokens:
            continue
        rows = sum(shards[it].rows for it in whole)
        if rows > 1 and rows != sum(shards[it].rows for it in parts):
            continue
        # Rows of one length, and small numbers, add up by chance.
        is_irregular = rows >= TOO_LARGE_FOR_CHANCE and tokens % rows != 0
        words = {_OF_A_PART_OR_JOIN.sub("", os.path.basename(it)) for it in (*whole, *parts)}
        is_named_so = len(words) == 1 and shape_of(whole[0]) != shape_of(parts[0])
        if is_irregular or (is_named_so and not whole[1:]):
            joined = f"the series of {whole[0]}" if whole[1:] else whole[0]
            yield f"{joined} is the join of {len(parts):,} files such as {parts[0]}", {*parts}
