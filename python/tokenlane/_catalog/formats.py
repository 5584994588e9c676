"""Telling a format from the names of its files, by what each reader of the extension declares."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator
from typing import NamedTuple

from tokenlane import _core
from tokenlane._catalog import file_names
from tokenlane._catalog.discovery import Found
from tokenlane.errors import DataError

# The first is told by its content, and the last takes any array.
PARQUET, *BY_NAME = _core.readers()
ANY_ARRAY = BY_NAME[-1]

_LONG_SERIES = 8

# Formats that are not read: how a file of each is named, what it is, and what reads it.
_UNREAD = [
    (r"shard\.\d+\.mds(\.\w+)?", "MosaicML's MDS", "streaming.StreamingDataset"),
    (r"chunk-\d+-\d+(\.\w+)?\.bin", "litdata", "litdata.StreamingDataset"),
    (r"shard_ledger\.json", "a Levanter cache", "Levanter's TreeCache"),
]


class Member(NamedTuple):
    """A data file and its partners, any of which may be missing."""

    reader: _core.Reader
    path: str
    partner_paths: list[str]
    file: _core.FileInfo | None
    partners: list[_core.FileInfo | None]

    @property
    def is_whole(self) -> bool:
        return all([self.file, *self.partners[: self.reader.required_partners]])


def may_be_parquet(found: Found) -> list[_core.FileInfo]:
    """All its files, but for long series of another format, whose two ends answer for them."""
    endings = tuple(it for reader in BY_NAME for it in (*reader.suffixes, *reader.partners))
    by_shape = defaultdict(list)
    for file in found.files:
        if file.path.endswith(endings):
            by_shape[file_names.shape_of(file.path)].append(file)
    others = {
        file.path
        for series in by_shape.values()
        if len(series) >= _LONG_SERIES
        and not any(_head(found, it).startswith(b"PAR1") for it in (series[0], series[-1]))
        for file in series
    }
    return [file for file in found.files if file.path not in others]


def members(found: Found, named: Container[str]) -> list[Member]:
    """Those of the first format that has a whole one here. Empty if none has.

    A partner stands for its data file, unless that is among the paths `named` by the source.
    """
    for reader in BY_NAME:
        some = list(_members_of(reader, found))
        if any(member.is_whole for member, _ in some):
            _refuse_missing([member for member, _ in some], found)
            return [member for member, itself in some if itself or member.path not in named]
    for reader in reversed(BY_NAME):  # The plainest format that explains a stray partner.
        _refuse_missing([it for it, _ in _members_of(reader, found) if not it.file], found)
    if not found.is_one_file:
        return []
    file = found.files[0]
    head = _head(found, file)
    reader = next((it for it in BY_NAME if head.startswith(tuple(it.magics))), ANY_ARRAY)
    return [Member(reader, file.path, [], file, [])]


def other_data(found: Found) -> tuple[str, str] | None:
    """A file that would be read if it lay by itself, and its format."""
    whole = (it for reader in BY_NAME for it, _ in _members_of(reader, found) if it.is_whole)
    return next(((member.path, member.reader.name) for member in whole), None)


def refuse_unread_formats(found: Found) -> None:
    for file in (*found.files, *found.side_files):
        folder, _, name = file.path.rpartition("/")
        for pattern, what, its_reader in _UNREAD:
            # Anybody may name bare arrays as litdata names its chunks, but not with its index.
            if re.fullmatch(pattern, name) and (
                not name.endswith(".bin") or found.neighbour(f"{folder}/index.json")
            ):
                raise DataError(
                    f"{file.path}: is {what}, which tokenlane does not read. Read it with "
                    f"{its_reader} and write the ids to Parquet, as a list for each document; or "
                    "run `tokenlane tokenize` on the text that it was made from."
                )


def not_parquet(found: Found, file: _core.FileInfo) -> DataError:
    """For a file that is named as Parquet, and has no trace of it."""
    head = _head(found, file)
    if not head:
        cause = "is empty (0 bytes), not Parquet. Copy it again, or remove it"
    elif head.startswith((b"\x1f\x8b", b"\x28\xb5\x2f\xfd")):
        cause = "is compressed as a whole, so it cannot be read in ranges. Decompress it first"
    else:
        cause = (
            'is not a Parquet file: it neither starts nor ends with "PAR1". If it is text, '
            "`tokenlane tokenize` makes Parquet of it; otherwise restore it or leave it out"
        )
    return DataError(f"{file.path}: {cause}.")


def _head(found: Found, file: _core.FileInfo) -> bytes:
    return found.storage.read(file, 0, min(file.size, 16))


def _members_of(reader: _core.Reader, found: Found) -> Iterator[tuple[Member, bool]]:
    """Each once, in storage order, with whether the data file itself was found."""
    suffixes, partners = reader.suffixes, reader.partners
    endings = sorted([*suffixes, *partners], key=len, reverse=True)
    if reader is ANY_ARRAY:  # It must not take what is left of another format's member.
        endings = [it for other in BY_NAME for it in other.partners] + endings
    paths, seen = {file.path for file in found.files}, set()
    for file in found.files:
        ending = next((it for it in endings if file.path.endswith(it)), None)
        if ending is None or ending not in (*suffixes, *partners):
            continue
        stem = file.path.removesuffix(ending)
        path = file.path if ending in suffixes else stem + suffixes[0]
        if path in seen or (path != file.path and path in paths):
            continue
        seen.add(path)
        partner_paths = [stem + it for it in partners]
        beside = [found.neighbour(it) for it in partner_paths]
        yield Member(reader, path, partner_paths, found.neighbour(path), beside), path in paths


def _refuse_missing(all_members: list[Member], found: Found) -> None:
    # A first partner that is optional holds the boundaries, so all files have it or none.
    some_have_first = any(any(member.partners[:1]) for member in all_members)
    for member in all_members:
        needed = max(member.reader.required_partners, some_have_first)
        paths = [member.path, *member.partner_paths]
        files = [member.file, *member.partners]
        there = next(path for path, file in zip(paths, files, strict=True) if file)
        for path, file in list(zip(paths, files, strict=True))[: 1 + needed]:
            if file is None:
                raise DataError(
                    f"{path}: is missing, and {there} needs it as {member.reader.name} data. Copy "
                    "it again, or leave that file out with a glob."
                )
        is_guess = member.reader is ANY_ARRAY and not found.is_one_file
        if is_guess and file_names.denies_tokens(member.path):
            raise DataError(
                f"{member.path}: by its name it holds no token ids. Leave it out with a glob, or "
                "give a list of the files to read."
            )
