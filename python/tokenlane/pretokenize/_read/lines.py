"""Files with a record on each line, which can be entered at any line."""

import functools
from contextlib import closing

from tokenlane.pretokenize._read.records import BadRecordError, Records, decode
from tokenlane.pretokenize._read.stream import TextStream, split_lines
from tokenlane.pretokenize._settings import TokenizeSpec


class LineReader:
    """Plain text, in which each line that is not blank is a document."""

    def __init__(self, stream: TextStream, spec: TokenizeSpec) -> None:
        self._stream = stream
        self._spec = spec
        self._kept_names = spec.kept_names
        self.position = 0
        self.ended = False

    def read(self, start: int, stop: int) -> Records:
        stream = self._stream
        if stream.position < start:
            stream.skip_to(start - 1)
            stream.read_line()
        locate = functools.partial(self._locate, stream.position)
        records = Records.with_lists(locate, self._spec)
        if stream.position < stop:
            text = stream.read_lines(stop - stream.position)
            lines = enumerate(split_lines(text))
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
                number += len(split_lines(text))
        return f"{self._stream.file.path}, line {number}"

    def unpacked_size(self) -> int:
        return self._stream.unpacked_size()

    def close(self) -> None:
        self._stream.close()
