"""Records in a text file: one on each line, or spanning lines, and so found only by a scan."""

import codecs
import functools
import io
import itertools
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

from tokenlane.pretokenize._read.records import BadRecordError, Records, decode
from tokenlane.pretokenize._read.stream import TextStream
from tokenlane.pretokenize._settings import TokenizeSpec


class _StreamReader:
    def __init__(self, stream: TextStream, spec: TokenizeSpec) -> None:
        self._stream = stream
        self._spec = spec
        self.position = 0
        self.ended = False

    def _no_records(self, locate: Callable[[int], str]) -> Records:
        kept: dict[str, object] = {name: [] for name in self._spec.kept_names}
        return Records(locate, self._spec.max_document_size, kept)

    def unpacked_size(self) -> int:
        return self._stream.unpacked_size()

    def close(self) -> None:
        self._stream.close()


class LineReader(_StreamReader):
    """Plain text, in which each line that is not blank is a document. It can start at any line."""

    def read(self, start: int, stop: int) -> Records:
        stream = self._stream
        if stream.position < start:
            stream.skip_to(start - 1)
            stream.read_line()
        locate = functools.partial(self._locate, stream.position)
        records = self._no_records(locate)
        if stream.position < stop:
            text = stream.read_lines(stop - stream.position)
            lines = enumerate(_split_lines(text))
            self._parse(
                text, {at: line for at, line in lines if line and not line.isspace()}, records
            )
        self.position, self.ended = stream.position, stream.at_end()
        return records

    def _parse(self, text: bytes, lines: dict[int, bytes], records: Records) -> None:
        for position, line in lines.items():
            try:
                records.add(position, *self._parse_line(line))
            except BadRecordError as fault:
                records.bad.append((position, str(fault)))

    def _parse_line(self, line: bytes) -> tuple[str, list[object]]:
        return decode(line), []

    def _locate(self, position: int, lines_after: int) -> str:
        number = lines_after + 1
        with closing(self._stream.again()) as stream:
            while text := stream.position < position and stream.read_lines(
                min(position - stream.position, 1 << 20)
            ):
                number += len(_split_lines(text))
        return f"{self._stream.file.path}, line {number}"


def _split_lines(text: bytes) -> list[bytes]:
    """Lines that end in LF, CRLF or CR, without the byte-order marks of files that were joined."""
    lines = text.splitlines() if b"\r" in text else io.BytesIO(text)  # Which is far faster.
    return [line.removesuffix(b"\n").removeprefix(codecs.BOM_UTF8) for line in lines]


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


class ScanningReader(_StreamReader):
    """Reads the records that a scan finds. `parse` gives the text and kept values of each."""

    def __init__(
        self,
        stream: TextStream,
        spec: TokenizeSpec,
        scan: Iterator[Found],
        parse: Callable[[list[bytes]], tuple[str, list[object]]] = _decode_each,
    ) -> None:
        super().__init__(stream, spec)
        self._found = scan
        self._parse = parse
        self._advance()

    def _advance(self) -> None:
        self._next = next(self._found, None)
        self.ended = self._next is None
        self.position = self._next.position if self._next else self._stream.position

    def read(self, start: int, stop: int) -> Records:
        path = self._stream.file.path
        records = self._no_records(lambda line: f"{path}, line {line}")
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


def scan_plain(lines: Lines, spec: TokenizeSpec) -> Iterator[Found]:
    return _scan_whole(lines) if spec.text_unit == "file" else _scan_paragraphs(lines)


def _scan_whole(lines: Lines) -> Iterator[Found]:
    """The file as one document, without the blank lines at its two ends."""
    kept = [line.rstrip(b"\r\n") for line in lines]
    filled = [number for number, line in enumerate(kept) if line.strip()] or [0, -1]
    yield Found(0, 1, [b"\n".join(kept[filled[0] : filled[-1] + 1])])


def _scan_paragraphs(lines: Lines) -> Iterator[Found]:
    """The runs of lines between blank ones."""
    while True:
        position, number = lines.begin_record()
        paragraph = [line.rstrip(b"\r\n") for line in itertools.takewhile(bytes.strip, lines)]
        if paragraph:
            yield Found(position, number, [b"\n".join(paragraph)])
        elif lines.count < number:
            return
