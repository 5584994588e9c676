"""A saved index for a copy of its files in another place, which may lack some of them."""

import posixpath
from collections.abc import Mapping, Sequence

from tokenlane import _core
from tokenlane._catalog.passes import Indexing
from tokenlane._storage.access import Access
from tokenlane._storage.globs import split_glob


def moved(
    index: _core.Index, old: Sequence[str], new: Sequence[str], access: Access, indexing: Indexing
) -> _core.Index | None:
    """`old` and `new` are the source's paths. None unless some file is found to have moved."""
    if len(old) != len(new):
        return None
    places = dict(zip(map(_place_of, old), map(_place_of, new), strict=True))
    folders = [_folders_of(file.info.path, places) for file in index.files]
    if None in folders:
        return None
    access.reach(*new)
    pairs = list(filter(None, folders))
    return _core.move_index(access.storage, index, pairs, indexing.counter(len(pairs)))


def _place_of(path: str) -> str:
    return split_glob(path)[0].rstrip("/")


def _folders_of(path: str, places: Mapping[str, str]) -> tuple[str, str] | None:
    """The folder that the file has moved with, before and after."""
    for own in (path, posixpath.splitext(path)[0]):  # Megatron's files go by their stem too.
        if own in places:
            return posixpath.dirname(own), posixpath.dirname(places[own])
    while path := path.rpartition("/")[0]:
        if path in places:
            return path, places[path]
    return None
