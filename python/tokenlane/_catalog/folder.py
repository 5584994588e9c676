"""Whether the files of a folder or glob are one dataset, for the loaders and for `tokenize`.

What they prove is refused, with globs that go on. What their names only suggest is a doubt.
"""

import itertools
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tokenlane._catalog import repeats, series
from tokenlane._catalog.discovery import finished_name, shape_of
from tokenlane._catalog.repeats import Read, Shard
from tokenlane._catalog.series import grouped
from tokenlane._storage.globs import globs_for, matches
from tokenlane.errors import DataError

_MOST_GLOBS = 16
_HELD_OUT_WORDS = (
    "testing|test|validation|validate|valid|val|evaluation|evals(?![a-z])|eval|hold.?out|held.?out"
)
_TRAIN = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.I)
_HELD_OUT = re.compile(rf"(?<![a-z])({_HELD_OUT_WORDS}|dev)(?![a-z])", re.I)
_MAY_BE_HELD_OUT = re.compile(f"{_HELD_OUT_WORDS}|dev", re.I)  # Also inside a word.
_FILLER = "data|set|split"
# A file or a folder that is named for nothing else.
_ONLY_HELD_OUT = re.compile(
    rf"(^|/)(split=)?({_HELD_OUT_WORDS})([-_ ]?({_FILLER}))*\d*(/|([-_]\d[^/]*|\.[^/]*)?$)", re.I
)
# A split's word, and what else differs between the names of two splits.
_NOT_OF_A_TOPIC = re.compile(
    rf"training|train|({_HELD_OUT_WORDS})(s(?![a-z]))?|dev|{_FILLER}"
    r"|\b[0-9a-f]{8,}\b|\bof\b|[\W\d_]"
)


class _Fault(NamedTuple):
    cause: str
    purpose: str = ""  # Of reading only `kept`.
    kept: Sequence[str] = ()
    globs: Sequence[str] = ()  # One of these may name just those.
    is_repeat: bool = False


@dataclass(frozen=True)
class Folder:
    """Its files go by their names below `root`.

    Attributes:
        where: The folder or glob, as it was given.
        shards: The files that would be read, in storage order.
        picks: Whether a file of that name would be read too.
        seen: The names of all the files that were listed.
        rivals: Those that some glob would read, and each folder that was not listed, as `name/`.
        splits: The folders that a manifest names as splits. None if one split was chosen.
        unlisted: The shards that the index.json beside them does not know.
        set_aside: Those that the dataset's card has in another split or config, and in which.
    """

    where: str
    root: str
    shards: Mapping[str, Shard]
    picks: Callable[[str], bool]
    seen: Collection[str]
    rivals: Collection[str]
    read: Read
    splits: Sequence[str] | None = ()
    unlisted: Sequence[str] = ()
    set_aside: Mapping[str, str] = field(default_factory=dict)

    def check(self, *, for_loader: bool = False) -> None:
        """A loader's new run refuses repeats in a list too."""
        if fault := next(self._faults(), None):
            cure, purpose = "", "To read the files just as they are"
            if for_loader and fault.is_repeat:
                purpose = "To resume a run that began on all of them"
            if fault.kept:
                cure = f" {fault.purpose}, give {self.source_of(fault.kept, globs=fault.globs)}."
            raise DataError(
                f"{self.where}: {fault.cause}.{cure} {purpose}, give "
                f"{self._worded(self._globs(self.shards, self._passes))}."
            )

    def doubts(self) -> Iterator[str]:
        unindexed = [it for it in self.shards if _beside(it, "index.json") not in self.seen]
        twins = list(repeats.equal_files(self.shards, self.read))
        for found, advice in [
            (series.gaps(unindexed, self._is_lost), "Check that no shard is missing"),
            (
                [f"{it} is named as a copy of {of}" for it, of in series.copies(self.shards)]
                + [f"{one} and {other} are the same" for one, other in twins],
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
        if self.picks("README.md") and (aside := self.set_aside.keys() & self.shards.keys()):
            cause = f"README.md puts {min(aside)} in the {self.set_aside[min(aside)]}"
            yield self._without(cause, aside, "For the training data alone")
        unlisted = [it for it in self.unlisted if self.picks(_beside(it, "index.json"))]
        if unlisted := [it for it in unlisted if it in self.shards]:
            yield self._without(f"index.json does not list {unlisted[0]}, so it is stale", unlisted)
        for cause, stale in repeats.among(self.shards, self.read):
            fault = self._without(f"{cause}, so data would repeat. Remove what is stale", stale)
            yield fault._replace(is_repeat=True)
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
        suspects = list(filter(_MAY_BE_HELD_OUT.search, names))
        held_out = list(filter(_is_held_out, suspects))
        if not any(map(_TRAIN.search, {*names} - {*held_out})):
            held_out = list(filter(_ONLY_HELD_OUT.search, suspects))
        twins = tuple(_held_out_twins({*names, *_folders_of(names)} if suspects else ()))
        held_out = sorted({*held_out, *(it for it in suspects if it.startswith(twins))})
        train = min((it for it in {*names} - {*held_out} if "train" in it.lower()), default=None)
        kinds = {_MAY_BE_HELD_OUT.findall(name.lower())[0] for name in held_out}
        if splits[1:]:
            chosen = next(filter(_TRAIN.search, splits), splits[0])
            cause = f"has the splits {', '.join(splits)}"
            yield self._without(cause, set(splits) - {chosen}, f"For {chosen} alone")
        elif held_out and (len(held_out) < len(names) or len(kinds) > 1):
            cause = f"has several splits: {held_out[0]} is held out by its name"
            fault = self._without(cause, set(held_out), "For the training split alone")
            yield fault._replace(globs=_globs_of_training(train) if train else ())


def _beside(path: str, name: str) -> str:
    return path[: path.rfind("/") + 1] + name


def _folders_of(paths: Iterable[str]) -> set[str]:
    """Each ends with `/`."""
    folders = {_beside(it, "") for it in paths}
    return {it[: slash.end()] for it in folders for slash in re.finditer("/", it)}


def _is_held_out(path: str) -> bool:
    """The outermost name that has a split's word decides, so `train/unit-test.jsonl` is not."""
    named = (it for it in path.split("/") if _TRAIN.search(it) or _HELD_OUT.search(it))
    return bool(_HELD_OUT.search(next(named, "")) or _ONLY_HELD_OUT.search(path))


def _held_out_twins(paths: Iterable[str]) -> Iterator[str]:
    """Those that differ from another in just the split, however that is joined to the rest.

    So it has `owtval` beside `owttrain`, and `web_val` beside `web`, but not `latest` beside `la`.
    """

    def words(path: str) -> list[str]:
        return _MAY_BE_HELD_OUT.findall(path.lower())

    for twins in grouped(paths, lambda it: _NOT_OF_A_TOPIC.sub("", it.lower())):
        plain = min(twins, key=lambda it: len(words(it)))
        for path in (it for it in twins if len(words(it)) > len(words(plain))):
            has_train = plain.lower().count("train") > path.lower().count("train")
            if has_train or {*_HELD_OUT.findall(path.lower())} - {*words(plain), "dev"}:
                yield path


def _globs_of_training(path: str) -> list[str]:
    start, end = next(itertools.chain(_TRAIN.finditer(path), re.finditer("(?i)train", path))).span()
    begins, stops = (start, max(start - 1, 0)), (end, end + 1)
    return [f"**/*{path[begin:stop]}*" for begin in begins for stop in stops]
