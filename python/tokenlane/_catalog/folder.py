"""Whether the files of a folder or glob are one dataset, for the loaders and for `tokenize`.

What they prove is refused, with globs that go on. What their names only suggest is a doubt.
"""

import itertools
import json
import os
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tokenlane._catalog import series
from tokenlane._catalog.discovery import finished_name, series_of, shape_of
from tokenlane._catalog.series import grouped
from tokenlane._storage.globs import globs_for, matches
from tokenlane.errors import DataError

_MOST_GLOBS = 16
_SAMPLE_BYTES = 2**16
_TOO_LARGE_FOR_CHANCE = 128  # Tokens, or bytes of text, in files that are alike.
_HELD_OUT_WORDS = "test|testing|validation|valid|val|eval|evaluation|hold.?out|held.?out"
_TRAIN = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.I)
_HELD_OUT = re.compile(rf"(?<![a-z])({_HELD_OUT_WORDS}|dev)(?![a-z])", re.I)
# A file or a folder that is named for nothing else.
_ONLY_HELD_OUT = re.compile(rf"(^|/)(split=)?({_HELD_OUT_WORDS})(/|([-_]\d[^/]*|\.[^/]*)?$)", re.I)
_OF_A_PART_OR_JOIN = re.compile(r"[\W\d_]+|part|shard|chunk|merged|combined|joined|all|full", re.I)


class Shard(NamedTuple):
    """A data file. One of text has bytes in place of tokens, and no count of rows."""

    size: int
    tokens: int
    rows: int = 0
    mark: Hashable = None  # The same for any two files with the same bytes.
    # If nothing but its ending says that it holds tokens. Empty if its name says that it does not.
    array_type: str | None = None


class _Fault(NamedTuple):
    cause: str
    purpose: str = ""  # Of reading only `kept`.
    kept: Sequence[str] = ()
    globs: Sequence[str] = ()  # One of these may name just those.


@dataclass(frozen=True)
class Folder:
    """Its files go by their names below `root`.

    Attributes:
        where: The folder or glob, as it was given.
        shards: The files that would be read, in storage order.
        picks: Whether a file of that name would be read too.
        seen: The names of all the files that were listed.
        rivals: Those that some glob would read, and each folder that was not listed, as `name/`.
        read: Gives a range of a shard's bytes, by its offset and size.
        splits: The folders that a manifest names as splits. None if one split was chosen.
        unlisted: The shards that the index.json beside them does not know.
    """

    where: str
    root: str
    shards: Mapping[str, Shard]
    picks: Callable[[str], bool]
    seen: Collection[str]
    rivals: Collection[str]
    read: Callable[[str, int, int], Hashable]
    splits: Sequence[str] | None = ()
    unlisted: Sequence[str] = ()

    def check(self) -> None:
        if fault := next(self._faults(), None):
            cure = ""
            if fault.kept:
                cure = f" {fault.purpose}, give {self.source_of(fault.kept, globs=fault.globs)}."
            raise DataError(
                f"{self.where}: {fault.cause}.{cure} To read the files just "
                f"as they are, give {self._worded(self._globs(self.shards, self._passes))}."
            )

    def doubts(self) -> Iterator[str]:
        unindexed = [it for it in self.shards if _beside(it, "index.json") not in self.seen]
        twins = [it for it in self._alike() if self._are_equal(*it[:2])]
        for found, advice in [
            (series.gaps(unindexed, self._is_lost), "Check that no shard is missing"),
            (
                [f"{it} is named as a copy of {of}" for it, of in series.copies(self.shards)]
                + [f"{one} and {other} are the same" for one, other, *_ in twins],
                "Both are read. If that is not meant, leave one out with a glob",
            ),
        ]:
            if findings := list(found):
                more = f" (and {len(findings) - 1:,} more like it)" if findings[1:] else ""
                yield f"{self.where}: {findings[0]}{more}. {advice}."

    def source_of(self, *parts: Sequence[str], globs: Sequence[str] = ()) -> str:
        """What to give as the source, so that just those files are read."""
        found = [it for part in parts for it in self._globs(part)]
        wanted = {it for part in parts for it in part}
        for glob in globs if found[1:] else ():
            if all(matches(glob, it) == (it in wanted) for it in self.rivals):
                return self._worded([glob])
        return self._worded(found)

    def _globs(
        self, names: Iterable[str], passes: Callable[[str, Sequence[str]], bool] = lambda *_: True
    ) -> list[str]:
        wanted = list(names)
        globs = globs_for(wanted, set(self.rivals).difference(wanted), passes)
        return list(itertools.islice(globs, _MOST_GLOBS + 1))

    def _worded(self, globs: Sequence[str]) -> str:
        if len(globs) > _MOST_GLOBS:
            return "a list of their paths, sorted"
        paths = [f"{self.root}/{it}" for it in globs]
        return json.dumps(paths if paths[1:] else paths[0], ensure_ascii=False)

    def _passes(self, glob: str, names: Sequence[str]) -> bool:
        shards = {name: self.shards[name] for name in names}
        part = replace(self, shards=shards, picks=lambda it: matches(glob, it))
        return not any(part._lacks()) and not any(part._faults())  # The first is the quicker.

    def _is_lost(self, name: str) -> bool:
        return name not in self.seen and self.picks(name)

    def _without(self, cause: str, stale: Collection[str], purpose: str = "") -> _Fault:
        """`stale` has files or folders."""
        folders = tuple(f"{it}/" for it in stale if it not in self.shards)
        kept = [it for it in self.shards if it not in stale and not it.startswith(folders)]
        more = f" and {len(stale) - 1:,} more" if len(stale) > 1 else ""
        purpose = purpose or f"To leave out {min(stale, default='')}{more}"
        return _Fault(cause, purpose, kept if stale else ())

    def _faults(self) -> Iterator[_Fault]:
        yield from self._strays()
        yield from self._several_splits()
        unlisted = [it for it in self.unlisted if self.picks(_beside(it, "index.json"))]
        if unlisted := [it for it in unlisted if it in self.shards]:
            yield self._without(f"index.json does not list {unlisted[0]}, so it is stale", unlisted)
        for cause, stale in (*series.doubled(self.shards), *self._copies(), *self._joins()):
            yield self._without(f"{cause}, so data would repeat. Remove what is stale", stale)
        yield from (_Fault(f"{it}. Finish the copy or download") for it in self._lacks())

    def _lacks(self) -> Iterator[str]:
        yield from series.short_series(self.shards, self._is_lost)
        endings = tuple({os.path.splitext(it)[1] for it in self.shards} - {""})
        for name in self.seen:
            done = None if name.endswith(endings) else finished_name(name)
            if done and done.endswith(endings) and self._is_lost(done):
                yield f"{name} is unfinished, and there is no {done}"

    def _strays(self) -> Iterator[_Fault]:
        """Any array of integers passes for tokens, but a corpus has one type, or one series."""
        arrays = {name: it for name, it in self.shards.items() if it.array_type is not None}
        if named := [name for name, it in arrays.items() if not it.array_type]:
            yield self._without(f"by its name, {named[0]} holds no token ids", named)
        elif arrays:
            largest = max(arrays, key=lambda it: arrays[it].tokens)
            kind, shape = arrays[largest].array_type, shape_of(largest)
            if odd := [n for n in arrays if arrays[n].array_type != kind and shape_of(n) != shape]:
                cause = f"{largest} is {kind} and {odd[0]} is {arrays[odd[0]].array_type}"
                yield self._without(f"{cause}, so one may hold no token ids", odd)

    def _several_splits(self) -> Iterator[_Fault]:
        if self.splits is None:
            return
        names = list(self.shards)
        splits = [it for it in self.splits if any(name.startswith(f"{it}/") for name in names)]
        suspects = list(filter(_HELD_OUT.search, names))
        held_out = list(filter(_is_held_out, suspects))
        train = next(filter(_TRAIN.search, sorted({*names} - {*held_out})), None)
        if not train:
            held_out = list(filter(_ONLY_HELD_OUT.search, suspects))
        kinds = {it[0].lower() for name in held_out if (it := _HELD_OUT.search(name))}
        if splits[1:]:
            chosen = next(filter(_TRAIN.search, splits), splits[0])
            cause = f"has the splits {', '.join(splits)}"
            yield self._without(cause, set(splits) - {chosen}, f"For {chosen} alone")
        elif held_out and (len(held_out) < len(names) or len(kinds) > 1):
            cause = f"has several splits: {held_out[0]} is held out by its name"
            fault = self._without(cause, set(held_out), "For the training split alone")
            yield fault._replace(globs=_globs_of_training(train) if train else ())

    def _alike(self) -> list[list[str]]:
        groups = grouped((name for name, it in self.shards.items() if it.tokens), self.shards.get)
        return [it for it in groups if it[1:]]

    def _copies(self) -> Iterator[tuple[str, set[str]]]:
        """Within one series, equal files are taken to be meant, as links that upsample are."""
        pairs = list(series.copies(self.shards))
        for alike in self._alike():
            first = min(alike, key=len)
            if self.shards[first].tokens >= _TOO_LARGE_FOR_CHANCE:
                pairs += [(it, first) for it in alike if series_of(it) != series_of(first)]
        if same := [it for it in pairs if self._are_equal(*it)]:
            yield "{} is a copy of {}".format(*same[0]), {copy for copy, _ in same}

    def _are_equal(self, *names: str) -> bool:
        one, other = (self.shards[it] for it in names)
        count = min(one.size, _SAMPLE_BYTES)
        samples = (self.read(it, (one.size - count) // 2, count) for it in names)
        return one == other and one.tokens > 0 and len(set(samples)) == 1

    def _joins(self) -> Iterator[tuple[str, set[str]]]:
        """A file with just the rows and tokens of a series, or of all the other files."""
        counts = {name: (it.rows * (it.rows > 1), it.tokens) for name, it in self.shards.items()}
        by_tokens = {tokens: name for name, (_, tokens) in counts.items()}
        largest = by_tokens[max(by_tokens)]
        for parts in (*grouped(counts, series_of), [it for it in counts if it != largest]):
            whole = by_tokens.get(tokens := sum(counts[it][1] for it in parts))
            if whole is None or whole in parts or not parts[1:] or not tokens:
                continue
            rows = counts[whole][0]
            if rows and rows != sum(self.shards[it].rows for it in parts):
                continue
            # Rows of one length, and small numbers, add up by chance.
            is_irregular = rows >= _TOO_LARGE_FOR_CHANCE and tokens % rows != 0
            words = {_OF_A_PART_OR_JOIN.sub("", os.path.basename(it)) for it in (whole, *parts)}
            if is_irregular or (len(words) == 1 and shape_of(whole) != shape_of(parts[0])):
                yield f"{whole} is the join of {len(parts):,} files such as {parts[0]}", {*parts}


def _beside(path: str, name: str) -> str:
    return path[: path.rfind("/") + 1] + name


def _is_held_out(path: str) -> bool:
    """The outermost name that has a split's word decides, so `train/unit-test.jsonl` is not."""
    named = (it for it in path.split("/") if _TRAIN.search(it) or _HELD_OUT.search(it))
    return bool(_HELD_OUT.search(next(named, "")) or _ONLY_HELD_OUT.search(path))


def _globs_of_training(path: str) -> list[str]:
    start, end = next(_TRAIN.finditer(path)).span()
    begins, stops = (start, max(start - 1, 0)), (end, end + 1)
    return [f"**/*{path[begin:stop]}*" for begin in begins for stop in stops]
