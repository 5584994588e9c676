"""Warnings of a source's files: those that do not seem to belong, and those that seem missing."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from tokenlane import _core
from tokenlane._catalog import formats
from tokenlane._catalog.discovery import Found
from tokenlane._catalog.formats import Survey
from tokenlane._checks.series import check_series
from tokenlane._storage.globs import matches
from tokenlane._support.warn import warn

_LONG_DOCUMENT = 2**13
_TRAIN = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.IGNORECASE)
_HELD_OUT = re.compile(r"(?<![a-z])(test|validation|valid|val|dev|eval)(?![a-z])", re.IGNORECASE)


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
