"""Warnings of a source's files: those that do not seem to belong, and those that seem missing.

A series is the files, or folders, whose names differ only in a number: `train-00002-of-00004`,
which states its total, or plain `train-00002`.
"""

import fnmatch
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from tokenlane import _core
from tokenlane._catalog import formats
from tokenlane._catalog.discovery import Found
from tokenlane._catalog.formats import Survey
from tokenlane._storage.globs import matches
from tokenlane._support.warn import warn

_LONG_DOCUMENT = 2**13
_TRAIN = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.IGNORECASE)
_HELD_OUT = re.compile(r"(?<![a-z])(test|validation|valid|val|dev|eval)(?![a-z])", re.IGNORECASE)
_N_OF_M = re.compile(r"(?<!\d)(?P<number>\d{1,6})[-_. ]?of[-_. ]?(?P<total>\d{1,6})(?!\d)", re.I)
_LAST_NUMBER = re.compile(r"(?<!\d)(?P<number>\d{1,6})(?=\D*(\.bz2|\.lz4)?$)(?<!\.bz2)(?<!\.lz4)")
_HASH = re.compile(r"^[-_.][0-9a-f]{8,}")  # The Hub's uploads once had one after the total.
# Hive partitions, Spark's and DuckDB's files, and dates all skip numbers when nothing is lost.
_MAY_SKIP = re.compile(
    r"=|[0-9a-f]{8}-[0-9a-f]{4}-|(^|/)data_\d+\.[^/]*$|(?<!\d)(19|20)\d\d[-_/]\d\d(?!\d)[^/]*$"
)
_SUFFIXES = re.compile(
    r"(\.(parquet|parq|pq|jsonl?|ndjson|csv|tsv|txt|text"
    r"|gz|gzip|zstd?|bz2|xz|lzma|lz4|br|snappy|zip))+$",
    re.I,
)
# What browsers, file managers, wget, sync tools and people add to the name of a copy.
_COPY_MARK = re.compile(
    r"^copy of "
    r"|( ?\(\d+\)| ?\([^()]*copy[^()]*\)|( - |[ _-])(copy( ?\d+)?|backup|bak|old|orig)"
    r"|\.(bak|old|orig|sync-conflict-[\w-]+))+(?=\.|$)"
    r"|(?<=[a-z])\.\d$",
    re.I,
)

_Item = TypeVar("_Item")


def warn_of_files(survey: Survey, where: str) -> None:
    for found, paths, partners, indexes in survey.taken:
        if found.root is not None:
            names = [it.path[len(found.root) + 1 :] for it in found.files]
            warn_of_splits(found.root, names, functools.partial('give "{}/{}"'.format, found.root))
        if paths and not found.is_one_file:
            check_series(found.where, paths + [index.path for index in indexes])
            _warn_of_other_data(found, {*paths, *partners})
    _warn_of_stray_arrays(survey.data, where)
    _warn_of_absent_delimiter(survey.data, where)


def warn_of_splits(where: str, names: Sequence[str], advice: Callable[[str], str]) -> None:
    """If held-out files lie among those for training. `advice` words a glob of the latter."""
    held_out = [name for name in names if _HELD_OUT.search(name)]
    train = [it for name in names if (it := _TRAIN.search(name)) and not _HELD_OUT.search(name)]
    if not train or not held_out:
        return
    first, start, end = train[0].string, train[0].start(), train[0].end()
    near = [first[begin:stop] for begin in (start, max(start - 1, 0)) for stop in (end, end + 1)]
    cures = (
        advice(pattern)
        for pattern in [f"{first[:end]}*", f"{first[: end + 1]}*", *(f"**/*{it}*" for it in near)]
        if all(matches(pattern, it.string) for it in train)
        and not any(matches(pattern, name) for name in held_out)
    )
    cure = next(cures, f"give a glob or a list that leaves out {held_out[0]}")
    warn(
        f"{where}: its names show training and held-out files together, and all of them are read. "
        f"For the training split alone, {cure}."
    )


def _warn_of_other_data(found: Found, taken: set[str]) -> None:
    rest = replace(found, files=[file for file in found.files if file.path not in taken])
    if other := formats.other_data(rest):
        warn(
            f"{found.where}: has data in two formats, and {other[0]} ({other[1]}) is not read. To "
            "read both, give a list with a glob for each; to read one, give its glob."
        )


def _warn_of_stray_arrays(files: list[_core.IndexedFile], where: str) -> None:
    """Any array of integers passes for tokens, but a corpus is written with one type."""
    arrays = {it.column_type(0): it for it in files if it.reader is formats.ANY_ARRAY and it.rows}
    if len(arrays) > 1:
        one, other, *_ = (f"{it.info.path} ({kind})" for kind, it in arrays.items())
        warn(
            f"{where}: {one} and {other} differ in type, and both are read as tokens. If one holds "
            "something else, such as the documents' ends, leave it out with a glob."
        )


def _warn_of_absent_delimiter(files: list[_core.IndexedFile], where: str) -> None:
    delimited = [file for file in files if file.is_delimited]
    if delimited and all(file.rows == 1 and file.tokens > _LONG_DOCUMENT for file in delimited):
        warn(
            f"{where}: the id that should part its documents does not occur early in any file. "
            "Check ends_with or starts_with, and dtype."
        )


# Names that show missing or doubled data


class _Member(NamedTuple):
    """A numbered name, cut round its number. A total of 0 is one that the name does not state."""

    folder: str
    before: str
    digits: str
    after: str
    total: int
    ending: str  # What follows the numbers and is the same for a whole series.

    @property
    def number(self) -> int:
        return int(self.digits)

    @property
    def name(self) -> str:
        return self.before + self.digits + self.after

    @property
    def path(self) -> str:
        return self.folder + self.name

    def sibling(self, number: int) -> str:
        """The name of another member."""
        return f"{self.before}{number:0{len(self.digits)}}{self.after}"


def check_series(where: str, paths: Sequence[str]) -> None:
    """Warn, once for each, if the names show that data is missing or is there twice.

    Args:
        where: The folder or glob that gave `paths`. What a glob leaves out is not missing.
        paths: Whole paths of the data files. Add a folder's index.json if it has one: that lists
            the shards, whose plain numbers may then have gaps.
    """
    counted = sorted(filter(None, map(_counted_member, _with_folders(paths))))
    if doubled := [*_copies(paths), *_stale_series(counted, paths)]:
        warn(
            f"{where}: {_first_of(doubled)}. Both are read, so their data may repeat. "
            "Remove one, or give a glob that leaves it out."
        )
    if missing := [*_short_series(where, counted), *_gaps(where, paths)]:
        warn(
            f"{where}: {_first_of(missing)}. Finish the copy or download. To read only some "
            "shards on purpose, give a glob that picks their numbers."
        )


def _first_of(findings: list[str]) -> str:
    more = len(findings) - 1
    return findings[0] + (f" (and {more:,} more like it)" if more else "")


def _grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> Iterable[list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups.values()


def _stem(path: str) -> str:
    return _SUFFIXES.sub("", path)


def _member(folder: str, found: re.Match[str], total: int) -> _Member:
    name, (start, end) = found.string, found.span("number")
    ending = _stem(_HASH.sub("", name[found.end() :]))
    return _Member(folder, name[:start], found["number"], name[end:], total, ending)


def _with_folders(paths: Sequence[str]) -> set[str]:
    """The paths, and every folder above them."""
    found = set()
    for path in paths:
        while path and path not in found:
            found.add(path)
            path = path.rpartition("/")[0]
    return found


def _counted_member(path: str) -> _Member | None:
    """If its name says "N of M". A copy is no member."""
    name = path.rpartition("/")[2]
    found = _N_OF_M.search(name)
    if not found or int(found["number"]) > int(found["total"]) or _COPY_MARK.search(name):
        return None
    return _member(path.removesuffix(name), found, int(found["total"]))


def _copies(paths: Sequence[str]) -> Iterator[str]:
    """Files named as another is, but for the mark of a copy or the way in which they are stored."""
    unmarked = functools.cache(lambda part: _COPY_MARK.sub("", part))
    for alike in _grouped(sorted(paths), lambda it: _stem("/".join(map(unmarked, it.split("/"))))):
        original = min(alike, key=len)
        # "scan (1)" and "scan (2)" with no "scan" are numbered files, and not copies.
        for path in alike:
            if path != original and (
                _marks(path) > _marks(original) or _stem(path) == _stem(original)
            ):
                yield f"{path} looks like a copy of {original}"


def _marks(path: str) -> int:
    return sum(len(_COPY_MARK.findall(part)) for part in path.split("/"))


def _stale_series(counted: list[_Member], paths: Sequence[str]) -> Iterator[str]:
    """What is left when a dataset is written again, into other shards, in the same folder."""
    by_stem = {_stem(path): path for path in paths}
    for series in _grouped(counted, lambda it: (it.folder, it.before, it.ending)):
        first = series[0]
        if other := next((it for it in series if it.total != first.total), None):
            yield f"{first.path} and {other.name} are of two series with different totals"
        elif whole := by_stem.get(first.folder + first.before.rstrip("-_. ") + first.ending):
            yield f"{whole} looks like the whole of the series of {first.name}"
        for one, *others in _grouped(series, lambda it: (it.number, it.total)):
            if other := next((it for it in others if _stem(it.name) != _stem(one.name)), None):
                yield f"{one.path} and {other.name} have the same number"


def _short_series(where: str, counted: list[_Member]) -> Iterator[str]:
    """Series with fewer members than their total. They may count from 0 or from 1."""
    for series in _series(counted):
        first, numbers = series[0], {it.number for it in series}
        found = f"the series of {first.path} has {len(numbers):,} of its {first.total:,}"
        if name := _first_absent(where, series, range(1, first.total)):
            yield f"{found}, and lacks {name}"
        elif len(numbers) < first.total:
            ends = [_first_absent(where, series, [end]) for end in (0, first.total)]
            if not numbers & {0, first.total} and all(ends):
                yield f"{found}, and lacks {ends[0]} or {ends[1]}"


def _gaps(where: str, paths: Sequence[str]) -> Iterator[str]:
    """Holes in plain numbers, if those count up from 0 or 1 and are mostly there."""
    indexed = {path.removesuffix("index.json") for path in paths}
    members = []
    for path in sorted(paths):
        name = path.rpartition("/")[2]
        folder = path.removesuffix(name)
        if folder in indexed or _N_OF_M.search(name) or _MAY_SKIP.search(path):
            continue
        if found := _LAST_NUMBER.search(name):
            members.append(_member(folder, found, 0))
    for series in _series(members):
        numbers = {it.number for it in series}
        counts = range(min(numbers), max(numbers) + 1)
        if counts.start <= 1 and len(numbers) >= min(0.75 * len(counts), len(counts) - 1):
            first = min(series, key=lambda it: it.number)
            if absent := _first_absent(where, [first, *series], counts):
                yield f"the numbers from {first.path} on skip {absent}"


def _series(members: list[_Member]) -> Iterator[list[_Member]]:
    """One series may be dealt out among folders. If a number recurs, each folder has its own."""
    for alike in _grouped(members, lambda it: (it.before, it.total, it.ending)):
        if len({it.number for it in alike}) == len({(it.folder, it.number) for it in alike}):
            yield alike
        else:
            yield from _grouped(alike, lambda it: it.folder)


def _first_absent(where: str, series: list[_Member], wanted: Iterable[int]) -> str | None:
    """The name of the first wanted member that is not there, though `where` would have found it."""
    first, numbers = series[0], {it.number for it in series}
    parts = where.split("/")
    if first.name in parts:
        return None
    picking = [part for part in parts if fnmatch.fnmatchcase(first.name, part)]
    names = (first.sibling(number) for number in wanted if number not in numbers)
    return next((it for it in names if all(fnmatch.fnmatchcase(it, p) for p in picking)), None)
