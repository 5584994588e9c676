"""Files whose records span lines, and so are found only by scanning from the start."""

import codecs
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tokenlane.pretokenize._read.records import BadRecordError, Records, decode
from tokenlane.pretokenize._read.stream import TextStream
from tokenlane.pretokenize._settings import TokenizeSpec


class Lines:
    """A stream's lines with their ends, and how far they have got."""

    def __init__(self, stream: TextStream) -> None:
        self.path = stream.file.path
        self.position = self.count = 0
        self._stream = stream
        self._record_start = 0
        self._put_back: list[bytes] = []
        self._lines = self._read()

    def _read(self) -> Iterator[bytes]:
        while text := self._stream.read_lines():
            yield from text.splitlines(keepends=True)
            self._stream.check_record_size(self._record_start)

    def begin_record(self) -> tuple[int, int]:
        """The position and the number of the next line, from which a record's size counts."""
        self._record_start = self.position
        return self.position, self.count + 1

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        line = self._put_back.pop() if self._put_back else next(self._lines)
        self.position += len(line)
        self.count += 1
        return line.removeprefix(codecs.BOM_UTF8)

    def put_back(self, lines: list[bytes]) -> None:
        """Give the last few lines again."""
        self._put_back += reversed(lines)
        self.position -= sum(map(len, lines))
        self.count -= len(lines)


class Found(NamedTuple):
    """A record, with its text and then its kept values, or with its fault."""

    position: int
    line: int
    values: list[bytes] | str
    warnings: tuple[str, ...] = ()


def _decode_each(values: list[bytes]) -> tuple[str, list[object]]:
    return decode(values[0]), [*map(decode, values[1:])]


class ScanningReader:
    """Reads the records that a scan finds. `parse` gives the text and kept values of each."""

    def __init__(
        self,
        stream: TextStream,
        spec: TokenizeSpec,
        scan: Iterator[Found],
        parse: Callable[[list[bytes]], tuple[str, list[object]]] = _decode_each,
    ) -> None:
        self._stream = stream
        self._spec = spec
        self._found = scan
        self._parse = parse
        self._advance()

    def _advance(self) -> None:
        self._next = next(self._found, None)
        self.ended = self._next is None
        self.position = self._next.position if self._next else self._stream.position

    def read(self, start: int, stop: int) -> Records:
        path = self._stream.file.path
        records = Records.with_lists(lambda line: f"{path}, line {line}", self._spec)
        while self._next and self.position < stop:
            _, line, values, warnings = self._next
            if self.position >= start:
                for warning in warnings:
                    records.warnings.setdefault(warning, line)
                try:
                    if isinstance(values, str):
                        raise BadRecordError(values)
                    records.add(line, *self._parse(values))
                except BadRecordError as fault:
                    records.bad.append((line, str(fault)))
            self._advance()
        return records

    def unpacked_size(self) -> int:
        return self._stream.unpacked_size()

    def close(self) -> None:
        self._stream.close()


def scan_whole(lines: Lines) -> Iterator[Found]:
    """The file as one document, without the blank lines at its two ends."""
    kept = [line.rstrip(b"\r\n") for line in lines]
    filled = [number for number, line in enumerate(kept) if line.strip()] or [0, -1]
    yield Found(0, 1, [b"\n".join(kept[filled[0] : filled[-1] + 1])])


def scan_paragraphs(lines: Lines) -> Iterator[Found]:
    """The runs of lines between blank ones."""
    while True:
        position, number = lines.begin_record()
        paragraph = [line.rstrip(b"\r\n") for line in itertools.takewhile(bytes.strip, lines)]
        if paragraph:
            yield Found(position, number, [b"\n".join(paragraph)])
        elif lines.count < number:
            return
