"""Records in a text file: one on each line, or spanning lines, and so found only by a scan."""

import codecs
import functools
import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from tokenlane.pretokenize._read.records import BadRecordError, Reader, Records, decode
from tokenlane.pretokenize._read.stream import TextStream

Parsed = tuple[str, Sequence[object]]  # A record's text, and its kept values.


def _as_text(stored: bytes) -> Parsed:
    return decode(stored), []


class _StreamReader(Reader):
    """`parse` gives the text and kept values of each record, or raises `BadRecordError`."""

    def __init__(self, stream: TextStream, parse: Callable[[Any], Parsed] = _as_text) -> None:
        self._stream = stream
        self._parse = parse

    def _add(self, records: Records, found: Iterable[tuple[int, object]]) -> None:
        for position, stored in found:
            try:
                records.add(position, *self._parse(stored))
            except BadRecordError as fault:
                records.bad.append((position, str(fault)))

    def unpacked_size(self) -> int:
        return self._stream.unpacked_size()

    def close(self) -> None:
        self._stream.close()


class LineReader(_StreamReader):
    """Plain text, in which each line that is not blank is a document. It can start at any line."""

    def __init__(self, stream: TextStream, parse: Callable[[Any], Parsed] = _as_text) -> None:
        super().__init__(stream, parse)
        # The lines before the last jump are counted only if someone asks.
        self._jumped: Callable[[], int] = lambda: 0
        self._since = 0

    def read(self, start: int, stop: int) -> Records:
        stream = self._stream
        if stream.position < start:
            stream.skip_to(start - 1)
            stream.read_line()
            count = functools.partial(self._lines_before, stream.position)
            self._jumped, self._since = functools.cache(count), 0
        records = Records(stream.spec, stream.file, "line", self._jumped)
        if stream.position < stop:
            text = stream.read_lines(stop - stream.position)
            split = _split_lines(text)
            numbered = enumerate(split, self._since + 1)
            lines = {at: it for at, it in numbered if it and not it.isspace()}
            self._since += len(split)
            if texts := self._parse_at_once(text, lines):
                records.texts, records.positions = texts, list(lines)
            else:
                self._add(records, lines.items())
        self.position, self.ended = stream.position, stream.at_end()
        return records

    def _parse_at_once(self, text: bytes, lines: dict[int, bytes]) -> list[str] | None:
        """The texts of all these lines, if there is a quicker way than one by one."""
        return None

    def _lines_before(self, position: int) -> int:
        number = 0
        with closing(TextStream(self._stream.file, self._stream.spec)) as stream:
            while text := stream.position < position and stream.read_lines(
                min(position - stream.position, 1 << 20)
            ):
                number += len(_split_lines(text))
        return number


def _split_lines(text: bytes) -> list[bytes]:
    """Lines that end in LF, CRLF or CR, without the byte-order marks of files that were joined."""
    lines = text.splitlines() if b"\r" in text else io.BytesIO(text)  # Which is far faster.
    return [line.removesuffix(b"\n").removeprefix(codecs.BOM_UTF8) for line in lines]


class Lines:
    """A stream's lines with their ends, and how far they have got."""

    def __init__(self, stream: TextStream) -> None:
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
    """A record as it is stored."""

    position: int
    line: int
    stored: object


class ScanningReader(_StreamReader):
    """Reads the records that a scan finds."""

    def __init__(
        self, stream: TextStream, scan: Iterator[Found], parse: Callable[[Any], Parsed] = _as_text
    ) -> None:
        super().__init__(stream, parse)
        self._scan = scan
        self._next = next(scan, None)

    def read(self, start: int, stop: int) -> Records:
        stream = self._stream
        records = Records(stream.spec, stream.file, "line")
        found = []
        while self._next and self._next.position < stop:
            position, line, stored = self._next
            if position >= start:
                found.append((line, stored))
            self._next = next(self._scan, None)
        self._add(records, found)
        self.position, self.ended = (self._next or stream).position, self._next is None
        return records


def open_plain(stream: TextStream) -> Reader:
    if stream.spec.text_unit in (None, "line"):
        return LineReader(stream)
    scan = _scan_whole if stream.spec.text_unit == "file" else _scan_paragraphs
    return ScanningReader(stream, scan(Lines(stream)))


def _scan_whole(lines: Lines) -> Iterator[Found]:
    """The file as one document, without the blank lines at its two ends."""
    kept = [line.rstrip(b"\r\n") for line in lines]
    filled = [number for number, line in enumerate(kept) if line.strip()] or [0, -1]
    yield Found(0, 1, b"\n".join(kept[filled[0] : filled[-1] + 1]))


def _scan_paragraphs(lines: Lines) -> Iterator[Found]:
    """The runs of lines between blank ones."""
    while True:
        position, number = lines.begin_record()
        paragraph = [line.rstrip(b"\r\n") for line in itertools.takewhile(bytes.strip, lines)]
        if paragraph:
            yield Found(position, number, b"\n".join(paragraph))
        elif lines.count < number:
            return
