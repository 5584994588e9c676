"""What names show of missing or doubled files.

A series is the files, or folders, whose names differ only in a number: `train-00002-of-00004`,
which states its total, or plain `train-00002`.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import NamedTuple, TypeVar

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
# Whether a file of that name is not there, though it would have been read.
IsLost = Callable[[str], bool]


class _Member(NamedTuple):
    """A numbered name, cut round its number. A total of 0 is one that the name does not state."""

    folder: str
    before: str
    digits: str
    after: str
    total: int
    ending: str  # What follows the numbers and is the same for a whole series.
    below: str  # For a folder, the rest of the path of one of its files.

    @property
    def number(self) -> int:
        return int(self.digits)

    @property
    def path(self) -> str:
        return self.sibling(self.number)

    def sibling(self, number: int) -> str:
        return f"{self.folder}{self.before}{number:0{len(self.digits)}}{self.after}"


def grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> Iterable[list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups.values()


def copies(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each file that is named as another is but for the mark of a copy, and that other."""
    unmarked = functools.cache(lambda part: _COPY_MARK.sub("", part))
    for alike in grouped(names, lambda it: _stem("/".join(map(unmarked, it.split("/"))))):
        original = min(alike, key=len)
        # "scan (1)" and "scan (2)" with no "scan" are numbered files, and not copies.
        yield from ((it, original) for it in alike if alike[1:] and _marks(it) > _marks(original))


def doubled(names: Collection[str]) -> Iterator[tuple[str, set[str]]]:
    """What is left when data is written again in its folder, and the paths that seem stale."""
    by_stem = {_stem(alike[0]): alike for alike in grouped(names, _stem)}
    if twice := [sorted(it, key=len) for it in by_stem.values() if it[1:]]:
        cause = f"{twice[0][0]} and {twice[0][1]} are one file, stored in two ways"
        yield cause, {it for alike in twice for it in alike[1:]}
    for series in grouped(_counted(names), lambda it: (it.folder, it.before, it.ending)):
        first = max(series, key=lambda it: it.total)
        if others := [it.path for it in series if it.total != first.total]:
            yield f"{first.path} and {others[0]} are of two series with different totals", {*others}
        elif whole := by_stem.get(first.folder + first.before.rstrip("-_. ") + first.ending):
            yield f"{whole[0]} is named as the whole of the series of {first.path}", {*whole}
        if again := [it for it in grouped(series, lambda it: (it.number, it.total)) if it[1:]]:
            one, other, *_ = again[0]
            yield f"{one.path} and {other.path} have the same number in one series", set()


def short_series(names: Collection[str], is_lost: IsLost) -> Iterator[str]:
    """Series with fewer members than their total. They may count from 0 or from 1."""
    for series in _series(_counted(names)):
        first, numbers = series[0], {it.number for it in series}
        found = f"the series of {first.path} has {len(numbers):,} of its {first.total:,}"
        if name := _first_lost(series, range(1, first.total), is_lost):
            yield f"{found}, and lacks {name}"
        elif len(numbers) < first.total:
            ends = [_first_lost(series, [end], is_lost) for end in (0, first.total)]
            if not numbers & {0, first.total} and all(ends):
                yield f"{found}, and lacks {ends[0]} or {ends[1]}"


def gaps(names: Iterable[str], is_lost: IsLost) -> Iterator[str]:
    """Holes in plain numbers, if those count up from 0 or 1 and are mostly there."""
    members = []
    for path in sorted(names):
        name = path.rpartition("/")[2]
        if _N_OF_M.search(name) or _MAY_SKIP.search(path):
            continue
        if found := _LAST_NUMBER.search(name):
            members.append(_member(path.removesuffix(name), found))
    for series in _series(members):
        series.sort(key=lambda it: it.number)
        numbers = {it.number for it in series}
        counts = range(min(numbers), max(numbers) + 1)
        is_dense = counts.start <= 1 and len(numbers) >= min(0.75 * len(counts), len(counts) - 1)
        if is_dense and (lost := _first_lost(series, counts, is_lost)):
            yield f"the numbers from {series[0].path} on skip {lost}"


def _stem(path: str) -> str:
    return _SUFFIXES.sub("", path)


def _marks(path: str) -> int:
    return sum(len(_COPY_MARK.findall(part)) for part in path.split("/"))


def _member(folder: str, found: re.Match[str], total: int = 0, below: str = "") -> _Member:
    name, (start, end) = found.string, found.span("number")
    ending = _stem(_HASH.sub("", name[found.end() :]))
    return _Member(folder, name[:start], found["number"], name[end:], total, ending, below)


def _counted(names: Iterable[str]) -> list[_Member]:
    """The files and folders whose names say "N of M". A copy is no member."""
    members, seen = [], set()
    for file in names:
        path = file
        while path and path not in seen:
            seen.add(path)
            name = path.rpartition("/")[2]
            found = _N_OF_M.search(name)
            if (
                found
                and int(found["number"]) <= int(found["total"])
                and not _COPY_MARK.search(name)
            ):
                folder, below = path.removesuffix(name), file.removeprefix(path)
                members.append(_member(folder, found, int(found["total"]), below))
            path = path.rpartition("/")[0]
    return sorted(members)


def _series(members: list[_Member]) -> Iterator[list[_Member]]:
    """One series may be dealt out among folders. If a number recurs, each folder has its own."""
    for alike in grouped(members, lambda it: (it.before, it.total, it.ending)):
        if len({it.number for it in alike}) == len({(it.folder, it.number) for it in alike}):
            yield alike
        else:
            yield from grouped(alike, lambda it: it.folder)


def _first_lost(series: list[_Member], wanted: Iterable[int], is_lost: IsLost) -> str | None:
    first, numbers = series[0], {it.number for it in series}
    paths = (first.sibling(number) for number in wanted if number not in numbers)
    return next((it for it in paths if is_lost(it + first.below)), None)
