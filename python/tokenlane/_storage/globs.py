"""Globs over paths with `/`, the same in every store."""

import fnmatch
import glob
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence

_WILDCARD = re.compile(r"[*?\[]")


def split_glob(path: str, start: int = 0) -> tuple[str, str | None]:
    """The folder before the first wildcard and the pattern below it, or the path and None."""
    wildcard = _WILDCARD.search(path, start)
    if not wildcard:
        return path, None
    cut = path.rfind("/", 0, wildcard.start()) + 1
    return path[:cut], path[cut:]


def matches(pattern: str, path: str) -> bool:
    """Whether `pattern` names `path` or a folder above it. `**` stands for any folders."""
    return _matches(pattern.strip("/").split("/"), path.split("/"))


def may_match_within(pattern: str, folder: str) -> bool:
    """Whether `pattern` could name anything in `folder`."""
    for part, name in zip(pattern.split("/"), folder.split("/"), strict=False):
        if part == "**":
            return True
        if not fnmatch.fnmatchcase(name, part):
            return False
    return True


def globs_for(
    wanted: Sequence[str], others: Collection[str], passes: Callable[[str, Sequence[str]], bool]
) -> Iterator[str]:
    """A few globs that name the `wanted` paths in their order, and none of the `others`.

    Args:
        others: One that ends with `/` stands for anything in that folder.
        passes: Whether a glob will do for the paths that it names.
    """

    def names(pattern: str, path: str) -> bool:
        return (may_match_within if path.endswith("/") else matches)(pattern, path.rstrip("/"))

    start = os.path.commonprefix(list(wanted))
    runs = [list(it) for _, it in itertools.groupby(wanted, lambda it: it[: len(start) + 1])]
    for pattern in _likely_globs(start, runs):
        fixed = _WILDCARD.split(pattern)[0].rstrip("/")
        if (
            not any(names(pattern, it) for it in others if it.startswith(fixed))
            and all(matches(pattern, it) for it in wanted)
            and passes(pattern, wanted)
        ):
            yield pattern
            return
    if not runs[1:]:
        yield from wanted
        return
    halves = [[*itertools.chain(*it)] for it in (runs[: len(runs) // 2], runs[len(runs) // 2 :])]
    for half, rest in zip(halves, reversed(halves), strict=True):
        yield from globs_for(half, [*others, *rest], passes)


def _likely_globs(start: str, runs: Sequence[Sequence[str]]) -> list[str]:
    """For paths that begin with `start`, in runs by their next character. The plainest is first."""
    folder, ending = glob.escape(start.rpartition("/")[0]), os.path.splitext(runs[0][0])[1]
    globs = [folder] if folder else []
    if not runs[1:]:
        return globs
    starts = [glob.escape(it) for it in (start.rstrip("0123456789-_."), start)]
    if (next_ones := "".join(it[0][len(start) :][:1] for it in runs)).isalnum():
        starts.append(f"{starts[-1]}[{next_ones}]")
    globs += [f"{it}*{end}" for it in starts for end in (ending, "")]
    return [*globs, f"{folder}/**/*{ending}".lstrip("/")]


def _matches(pattern: Sequence[str], names: Sequence[str]) -> bool:
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(pattern[1:], names[depth:]) for depth in range(len(names)))
    return (
        bool(names)
        and fnmatch.fnmatchcase(names[0], pattern[0])
        and _matches(pattern[1:], names[1:])
    )
