"""Which files belong together in the formats that are told by their names."""

import re
from collections.abc import Container, Iterator
from typing import NamedTuple

from tokenlane import _core
from tokenlane._catalog.discovery import Found, series_of
from tokenlane.errors import DataError

# The first is told by its content, and the last takes any array.
PARQUET, *BY_NAME = _core.readers()
ANY_ARRAY = BY_NAME[-1]

# How a data file is named, and what stands there in the names of its mask and of its labels.
_TARGETS = [
    # GPT-NeoX's preprocess_data_with_mask.py
    (re.compile(r"text(?=_document\.bin$)"), [], ["label"]),
    (re.compile(r"input_ids(?=_document\.bin$)"), [], ["labels"]),
    # open-instruct's and OLMo's masks, and what people save from a tokenizer's result
    (
        re.compile(r"(token_ids|input_ids|tokens)(?=[^/]*\.npy$)"),
        ["labels_mask", "label_mask", "loss_mask"],
        ["labels"],
    ),
]
_PIECE = re.compile(r"(?P<stem>.*)-(?P<number>\d{1,6})-of-(?P<total>\d{1,5})\.bin", re.DOTALL)


class Member(NamedTuple):
    """A data file and its partners, any of which may be missing.

    Attributes:
        further: Its mask, labels and their index, then any later pieces of the data file.
    """

    reader: _core.Reader
    path: str
    partner_paths: list[str]
    file: _core.FileInfo | None
    partners: list[_core.FileInfo | None]
    further: list[_core.FileInfo | None]

    @property
    def is_whole(self) -> bool:
        return all([self.file, *self.partners[: self.reader.required_partners]])

    @property
    def further_paths(self) -> list[str]:
        """A pair of Megatron's that is too small for labels may be data of its own."""
        mask, labels, index, *pieces = self.further or [None] * 3
        if self.file and labels and index and labels.size < self.file.size:
            labels = index = None
        return [it.path for it in (mask, labels, index, *pieces) if it]


def members(found: Found, named: Container[str], *, has_dtype: bool) -> list[Member]:
    """Those of the first format that has a whole one here. Empty if none has.

    A partner stands for its data file, unless that is among the paths `named` by the source.
    With a dtype, the pieces of a .bin are bare arrays, as they are in stored runs.
    """
    for reader in BY_NAME:
        some = list(_members_of(reader, found, has_dtype))
        if any(member.is_whole for member in some):
            claimed = {path for member in some for path in member.further_paths}
            some = [it for it in some if it.path not in claimed]
            _refuse_missing(some)
            own = {file.path for file in found.files}
            return [it for it in some if it.path in own or it.path not in named]
    for reader in reversed(BY_NAME):  # The plainest format that explains a stray partner.
        _refuse_missing([it for it in _members_of(reader, found, has_dtype) if not it.file])
    if not found.is_one_file:
        return []
    file = found.files[0]
    head = found.head(file)
    reader = next((it for it in BY_NAME if head.startswith(tuple(it.magics))), ANY_ARRAY)
    return [Member(reader, file.path, [], file, [], [])]


def other_data(found: Found, taken: Container[str], *, has_dtype: bool) -> list[Member]:
    """Of one format, those that would be read if they lay by themselves."""
    for reader in BY_NAME:
        whole = [it for it in _members_of(reader, found, has_dtype) if it.is_whole]
        if others := [it for it in whole if _joined(it.path, found) not in taken]:
            return others
    return []


def _members_of(reader: _core.Reader, found: Found, has_dtype: bool) -> Iterator[Member]:
    """Each once, in storage order."""
    suffixes, partners = reader.suffixes, reader.partners
    endings = sorted([*suffixes, *partners], key=len, reverse=True)
    if reader is ANY_ARRAY:  # It must not take what is left of another format's member.
        endings = [it for other in BY_NAME for it in other.partners] + endings
    may_be_cut = partners == [".idx"] and not has_dtype
    paths, seen = {file.path for file in found.files}, set()
    for file in found.files:
        own = _joined(file.path, found) if may_be_cut else file.path
        ending = next((it for it in endings if own.endswith(it)), None)
        if ending is None or ending not in (*suffixes, *partners):
            continue
        stem = own.removesuffix(ending)
        path = own if ending in suffixes else stem + suffixes[0]
        if path in seen or (path != file.path and path in paths):
            continue
        seen.add(path)
        data, later = found.neighbour(path), []
        if may_be_cut and not data and (pieces := _pieces(stem, file.path, found)):
            data, *later = pieces
        targets = _targets(path, found)
        further = [*targets, *later] if later or any(targets) else []
        partner_paths = [stem + it for it in partners]
        beside = [found.neighbour(it) for it in partner_paths]
        yield Member(reader, data.path if data else path, partner_paths, data, beside, further)


def _targets(path: str, found: Found) -> list[_core.FileInfo | None]:
    """A data file's mask, its labels, and the index of those."""
    for word, *kinds in _TARGETS:
        if word.search(path):
            there = ((found.neighbour(word.sub(it, path, 1)) for it in names) for names in kinds)
            mask, labels = (next(filter(None, it), None) for it in there)
            if not path.endswith(".bin"):
                return [mask, labels, None]
            stem = word.sub(kinds[1][0], path).removesuffix(".bin")
            index = found.neighbour(f"{stem}.idx")
            if bool(labels) != bool(index):
                raise _missing(f"{stem}.idx" if labels else f"{stem}.bin", path, "for its labels")
            return [mask, labels, index]
    return [None] * 3


def _joined(path: str, found: Found) -> str:
    """Pythia's X.bin is published as X-00000-of-00020.bin and on, under the one X.idx."""
    piece = _PIECE.fullmatch(path)
    if not piece or found.neighbour(f"{path.removesuffix('.bin')}.idx"):
        return path
    return f"{piece['stem']}.bin" if found.neighbour(f"{piece['stem']}.idx") else path


def _pieces(stem: str, given: str, found: Found) -> list[_core.FileInfo]:
    """They may count from 0 or from 1, and up to the total or one less."""
    paths = [given] if given.endswith(".bin") else found.paths_beside(given)
    one = next((it for it in map(_PIECE.fullmatch, paths) if it and it["stem"] == stem), None)
    if one is None:
        return []
    pieces, total = [], int(one["total"])
    for number in range(total + 1):
        path = f"{stem}-{number:0{len(one['number'])}}-of-{one['total']}.bin"
        if piece := found.neighbour(path):
            pieces.append(piece)
        elif 0 < number < total:
            raise _missing(path, f"{stem}.idx", "as a piece of its data")
    return pieces


def _refuse_missing(all_members: list[Member]) -> None:
    # A first partner that is optional holds the boundaries, so all files have it or none.
    some_have_first = any(any(member.partners[:1]) for member in all_members)
    masked = {series_of(it.path): it for it in all_members if any(it.further[:2])}
    for member in all_members:
        needed = max(member.reader.required_partners, some_have_first)
        paths = [member.path, *member.partner_paths]
        files = [member.file, *member.partners]
        there = next(path for path, file in zip(paths, files, strict=True) if file)
        for path, file in list(zip(paths, files, strict=True))[: 1 + needed]:
            if file is None:
                raise _missing(path, there, f"as {member.reader.name} data")
        if not any(member.further[:2]) and (other := masked.get(series_of(member.path))):
            raise DataError(
                f"{member.path}: lacks its targets, which {other.path} has beside it. Copy them "
                "again, or leave that file out with a glob."
            )


def _missing(path: str, needed_by: str, why: str) -> DataError:
    joining = " If it came in parts, join them with `cat`." if path.endswith(".bin") else ""
    return DataError(
        f"{path}: is missing, and {needed_by} needs it {why}. Copy it again, or leave that file "
        f"out with a glob.{joining}"
    )
