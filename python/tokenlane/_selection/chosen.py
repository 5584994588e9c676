"""A selection once it is worked out, and its file. docs/formats.md describes the bytes."""

import functools
import hashlib
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, NamedTuple, Self

import numpy as np

from tokenlane import _core
from tokenlane.errors import DataError

_MAGIC = b"TLCHOSE1"
# Of each file: the bytes of its sections, or WHOLE, those of its runs, and its tag.
_ENTRY = np.dtype([("sections", "<i8"), ("runs", "<i8"), ("tag", "<u8")])
_TRAILER = struct.Struct("<qqq16s8s")  # Files, bytes of sections, rows left out, checksum, magic.
_RECORD = struct.Struct("<qq")
_WHOLE = -1
_SAME_FILE = (-2, 0, 1)  # An entry of its own, before each of a file's layers but the first.


@dataclass(frozen=True)
class Choice:
    """What is chosen of one file, as the extension encodes it. With no `sections`, all of it."""

    sections: bytes | None
    runs: bytes = b""
    left_out: int = 0  # Rows that `without` matched. For the rest of an epoch, the repeats.

    @classmethod
    def of(cls, file: _core.IndexedFile, sections: bytes, runs: bytes, left_out: int = 0) -> Self:
        choice = cls(sections, runs, left_out)
        return cls(None, b"", left_out) if choice.view_of(file).tokens == file.tokens else choice

    @property
    def tag(self) -> int:
        if self.sections is None:
            return 0
        digest = hashlib.sha256(self.sections)
        digest.update(self.runs)
        return int.from_bytes(digest.digest()[:8], "little")

    def view_of(self, file: _core.IndexedFile) -> _core.IndexedFile:
        """It has the counts, and nothing to read them by."""
        if self.sections is None:
            return file
        return _core.view_of(
            file, self.sections, _core.RunStore(_core.FileInfo(""), 0, b""), 0, " "
        )

    def to_bytes(self) -> bytes:
        size = _WHOLE if self.sections is None else len(self.sections)
        return _RECORD.pack(size, self.left_out) + (self.sections or b"") + self.runs

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        size, left_out = _RECORD.unpack_from(data)
        if size == _WHOLE:
            return cls(None, b"", left_out)
        return cls(data[_RECORD.size :][:size], data[_RECORD.size + size :], left_out)


def by_names(name: str, layers: Sequence[Choice]) -> dict[str, bytes]:
    """A file's layers, as a pass keeps them."""
    named = {f"{name} {number}": it.to_bytes() for number, it in enumerate(layers)}
    return named | {name: bytes([len(layers)])}


def from_names(name: str, read: Callable[[str], bytes]) -> list[Choice]:
    return [Choice.from_bytes(read(f"{name} {number}")) for number in range(read(name)[0])]


def bins_suffix(tag: int) -> str:
    """What ends the key of a file's bins, if they are those of a choice."""
    return f" of {tag:016x}" if tag else ""


class ChosenWriter:
    """Takes the layers of each file of a source, in storage order."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._sections = bytearray()
        self._entries: list[tuple[int, int, int]] = []
        self._left_out = 0

    def add(self, layers: Sequence[Choice]) -> None:
        for number, choice in enumerate(layers):
            self._file.write(choice.runs)
            self._sections += choice.sections or b""
            size = _WHOLE if choice.sections is None else len(choice.sections)
            self._entries += [_SAME_FILE] * (number > 0) + [(size, len(choice.runs), choice.tag)]
            self._left_out += choice.left_out

    def finish(self) -> None:
        directory = self._sections + np.array(self._entries, _ENTRY).tobytes()
        counts = len(self._entries), len(self._sections), self._left_out
        self._file.write(directory + _TRAILER.pack(*counts, _checksum(directory), _MAGIC))


class Layer(NamedTuple):
    """One `Choice` within a `Chosen`."""

    sections: bytes | None
    runs: range
    tag: int


class Chosen:
    """The `span` of a file in `store`, or all of `held`. The runs are read when needed.

    Raises:
        DataError: It is damaged.
    """

    def __init__(
        self, store: _core.Store, info: _core.FileInfo, span: range, held: bytes = b""
    ) -> None:
        self.store, self.info, self.size = store, info, len(span)
        self.runs = _core.RunStore(info, span.start, held)
        trailer_start = len(span) - _TRAILER.size
        files, sections, self.left_out, checksum, magic = _TRAILER.unpack(
            self._read(trailer_start, len(span))
        )
        if magic != _MAGIC or min(files, sections) < 0:
            raise self._damaged()
        start = trailer_start - sections - files * _ENTRY.itemsize
        self._directory = self._read(start, trailer_start)
        if _checksum(self._directory) != checksum:
            raise self._damaged()
        self._entries = np.frombuffer(self._directory, _ENTRY, offset=sections)

    @property
    def digest(self) -> str | None:
        """Of the chosen rows. None if those are all."""
        tags = self._entries["tag"]
        return hashlib.sha256(tags.tobytes()).hexdigest()[:32] if tags.any() else None

    @functools.cached_property
    def layers(self) -> list[list[Layer]]:
        """Those of each file. Only with `times` has it more than one."""
        files: list[list[Layer]] = []
        at, first_byte, is_same_file = 0, 0, False
        for size, runs, tag in self._entries.tolist():
            if not is_same_file and size != _SAME_FILE[0]:
                files.append([])
            if not (is_same_file := size == _SAME_FILE[0]):
                sections = None if size == _WHOLE else self._directory[at : at + size]
                files[-1].append(Layer(sections, range(first_byte, first_byte + runs), tag))
                at, first_byte = at + max(size, 0), first_byte + runs
        return files

    @functools.cached_property
    def places(self) -> list[tuple[int, int]]:
        """The layer and the file of each of `views()`. All first layers come first, and so on."""
        return sorted((n, file) for file, own in enumerate(self.layers) for n in range(len(own)))

    def views(self, files: Sequence[_core.IndexedFile]) -> list[_core.IndexedFile]:
        """The files as the selection leaves them."""
        if len(files) != len(self.layers):
            raise self._damaged()
        return [self.view_of(files[at], self.layers[at][layer]) for layer, at in self.places]

    def view_of(self, file: _core.IndexedFile, layer: Layer) -> _core.IndexedFile:
        if layer.sections is None:
            return file
        return _core.view_of(
            file, layer.sections, self.runs, layer.runs.start, bins_suffix(layer.tag)
        )

    def choices(self, file: int, *, with_count: bool = False) -> list[Choice]:
        """Raises DataError if they are not what was written. The count is that of all files."""
        layers = self.layers[file]
        choices = [Choice(it.sections, self._read(it.runs.start, it.runs.stop)) for it in layers]
        if [it.tag for it in choices] != [it.tag for it in layers]:
            raise self._damaged()
        return [replace(choices[0], left_out=self.left_out * with_count), *choices[1:]]

    def pieces(self) -> Iterator[bytes]:
        """Its bytes, some at a time."""
        size, step = self.size, 2**24
        return (self._read(at, min(at + step, size)) for at in range(0, size, step))

    def _read(self, begin: int, end: int) -> bytes:
        if begin < 0:
            raise self._damaged()
        return self.runs.read(self.store, _core.Range(begin, end)) if begin < end else b""

    def _damaged(self) -> DataError:
        return DataError(f"{self.info.path}: its selection is damaged. Delete it and start again.")


def _checksum(directory: bytes | bytearray) -> bytes:
    return hashlib.sha256(directory).digest()[:16]
