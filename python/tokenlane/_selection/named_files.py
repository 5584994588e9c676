"""Which of a source's files the `_file` column of `without` names.

A list may also serve other sources, or a larger corpus, so a name of none of them proves nothing.
"""

import contextlib
import posixpath
import re
from collections.abc import Collection, Sequence

from tokenlane import _core
from tokenlane._config.paths import check_paths, is_on_hub, is_remote
from tokenlane._storage.access import StoreFile, find_file
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError, StorageError

_BYTES_COMPARED = 2**16


def plain_name(name: str) -> str:
    """A whole path, or a path's end. It does not depend on the working folder."""
    if name.startswith(("~/", "file://", "s3a://")):
        (name,) = check_paths("_file", name)
    scheme, mark, rest = name.partition("://") if is_remote(name) else ("", "", name)
    return scheme + mark + re.sub(r"^(\.\./)+", "", posixpath.normpath(rest))


def ends_of(path: str) -> list[str]:
    parts = plain_name(path).split("/")
    return ["/".join(parts[first:]) for first in range(len(parts))]


def stray_names(
    where: str, names: Collection[str], paths: Sequence[str], storage: _core.Storage
) -> list[str]:
    """Those of `names` that are no file's, here or elsewhere.

    Raises:
        ConfigError: One could mean two of `paths`, or one of them as it lay in another place.
    """
    meant: dict[str, str] = {}
    for path in paths:
        for end in filter(names.__contains__, ends_of(path)):
            if meant.setdefault(end, path) != path:
                raise ConfigError(
                    f"{where}: its _file {quoted(end)} names both {meant[end]} and {path}. Give "
                    "more of the path."
                )
    others = [name for name in names if name not in meant]
    by_end = {end.lower(): path for path in paths for end in ends_of(path)} if others else {}
    if is_remote(paths[0]):  # Each look is a request, so one file answers for its folder.
        others = list({posixpath.dirname(it): it for it in others}.values())
    strays = []
    for name in others:
        there = _find(name, paths[0], storage)
        alike = next(filter(None, map(by_end.get, ends_of(name.lower()))), None)
        if alike and (_is_copy(there, alike, storage) if there else not meant):
            raise ConfigError(
                f"{where}: its _file {quoted(name)} names none of this source's files, but looks "
                f"like {alike}. If that is meant, give only the end of its path, spelt exactly. If "
                "not, remove those rows, or leave without= out of this source."
            )
        if not there:
            strays.append(name)
    return strays


def _find(name: str, own: str, storage: _core.Storage) -> _core.FileInfo | None:
    """The file of that name in a folder above `own`, or at that whole path in the same store."""
    parts, root = own.split("/"), 5 if is_on_hub(own) else 3 if is_remote(own) else 1
    places = ["/".join([*parts[:depth], name]) for depth in reversed(range(root, len(parts)))]
    if is_remote(name) or name.startswith("/"):
        places = [name] if name.split("/")[:root] == parts[:root] or not is_remote(name) else []
    with contextlib.suppress(StorageError):
        return next(filter(None, (find_file(storage, it) for it in places)), None)
    return None


def _is_copy(file: _core.FileInfo, path: str, storage: _core.Storage) -> bool:
    own = find_file(storage, path)
    if not own or own.size != file.size:
        return False
    return len({StoreFile(storage, it).read(_BYTES_COMPARED) for it in (own, file)}) == 1
