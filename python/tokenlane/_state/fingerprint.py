"""Telling whether two sets of files are the same data, wherever they lie."""

import hashlib
import struct
from collections.abc import Iterable, Sequence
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
    names: Digest | None = None  # Of the files' names, if some files have the same mark.

    @classmethod
    def of(cls, marks: Sequence[FileMark], rows: int, names: Iterable[str]) -> Self:
        groups = _group_digests(marks, _group_size(len(marks)))
        listed = "/".join(names).encode(errors="replace") if len({*marks}) < len(marks) else None
        by_name = hashlib.sha256(listed).hexdigest()[:32] if listed else None
        return cls(_digest(marks)[:32], len(marks), rows, "".join(groups), by_name)

    @property
    def key(self) -> str:
        """It tells apart all that a fingerprint can. It begins as the digest does."""
        return self.digest[:16] + self.names[:16] if self.names else self.digest

    def is_same(self, other: Self) -> bool:
        """One that 0.1.0 stored has no names."""
        if self.files != other.files:
            return False
        return self.key == other.key if self.names and other.names else self.digest == other.digest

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
