"""Telling whether two sets of files are the same data, wherever they lie."""

import hashlib
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tokenlane._state.sealed import Digest

# A file's size and the hash of its footer, or of samples of it where it has none.
FileMark = tuple[int, int]

_MOST_GROUPS = 32
_GROUP_DIGITS = 4


@dataclass(frozen=True)
class Fingerprint:
    digest: Digest
    files: int
    rows: int
    groups: str  # A short digest for each run of files, only to say where a difference begins.

    @classmethod
    def of(cls, marks: Sequence[FileMark], rows: int) -> Self:
        groups = _group_digests(marks, _group_size(len(marks)))
        return cls(_digest(marks)[:32], len(marks), rows, "".join(groups))

    def is_of(self, marks: Sequence[FileMark]) -> bool:
        return _digest(marks).startswith(self.digest)

    def first_difference(self, marks: Sequence[FileMark]) -> range:
        """The numbers of those other files among which the first change lies. May be empty."""
        size = _group_size(self.files)
        for group, digest in enumerate(_group_digests(marks[: self.files], size)):
            if not self.groups.startswith(digest, group * _GROUP_DIGITS):
                return range(group * size, min((group + 1) * size, len(marks)))
        return range(self.files, len(marks))[:1]


def _group_size(files: int) -> int:
    return max(1, -(-files // _MOST_GROUPS))


def _group_digests(marks: Sequence[FileMark], size: int) -> list[str]:
    return [_digest(marks[at : at + size])[:_GROUP_DIGITS] for at in range(0, len(marks), size)]


def _digest(marks: Sequence[FileMark]) -> str:
    return hashlib.sha256(b"".join(struct.pack("<QQ", *mark) for mark in marks)).hexdigest()
