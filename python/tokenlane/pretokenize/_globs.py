"""Globs over paths with `/`, the same for local files, S3 and the Hub."""

import fnmatch
import re
from collections.abc import Sequence

_WILDCARD = re.compile(r"[*?\[]")


def split_glob(path: str) -> tuple[str, str]:
    """The folder before the first wildcard, and the pattern below it."""
    wildcard = _WILDCARD.search(path)
    if not wildcard:
        return path, "*"
    cut = path.rfind("/", 0, wildcard.start()) + 1
    return path[:cut], path[cut:]


def matches(pattern: str, path: str) -> bool:
    """Whether `pattern` names `path` or a folder above it. `**` stands for any folders."""
    return _matches(pattern.strip("/").split("/"), path.split("/"))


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


def leads_to(pattern: str, folder: str) -> bool:
    """Whether `pattern` may name something in `folder`."""
    for wanted, name in zip(pattern.split("/"), folder.split("/"), strict=False):
        if wanted in ("**", ""):
            break
        if not fnmatch.fnmatchcase(name, wanted):
            return False
    return True


def picks(pattern: str | None, path: str) -> bool:
    """Whether `--files` picks a path. A pattern with no `/` applies at any depth."""
    return pattern is None or matches(pattern if "/" in pattern else f"**/{pattern}", path)


def is_hidden(path: str) -> bool:
    """Whether a path is one of the markers and side files that tools leave among data."""
    return any(name.startswith((".", "_")) for name in path.split("/"))
