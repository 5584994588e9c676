"""Globs over paths with `/`, the same in every store."""

import fnmatch
import re
from collections.abc import Sequence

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
