"""Files with a record on each line, which can be entered at any line: JSON Lines and text."""

import functools
import json
from contextlib import closing

import pyarrow as pa
import pyarrow.json

from tokenlane.pretokenize._read.records import (
    BadRecordError,
    Records,
    decode,
    find_column,
    no_such_column,
)
from tokenlane.pretokenize._read.stream import TextStream, split_lines
from tokenlane.pretokenize._settings import Settings


class LineReader:
    """Plain text, in which each line that is not blank is a document."""

    def __init__(self, stream: TextStream, settings: Settings) -> None:
        self._stream = stream
        self._settings = settings
        self._kept_names = settings.kept_names
        self.position = 0
        self.ended = False

    def read(self, start: int, stop: int) -> Records:
        stream = self._stream
        if stream.position < start:
            stream.skip_to(start - 1)
            stream.read_line()
        locate = functools.partial(self._locate, stream.position)
        records = Records(locate, {name: [] for name in self._kept_names})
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
                records.add(position, *self._parse_line(decode(line)))
            except BadRecordError as fault:
                records.bad.append((position, str(fault)))

    def _parse_line(self, line: str) -> tuple[str, list[object]]:
        return line, []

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


class JsonLinesReader(LineReader):
    """Arrow parses many lines at once. It names no line, so any doubt is settled line by line."""

    def _parse(self, text: bytes, lines: dict[int, bytes], records: Records) -> None:
        texts = None if self._kept_names else self._parse_at_once(text, lines)
        if texts is None:
            super()._parse(text, lines, records)
        else:
            records.texts, records.positions = texts, list(lines)

    def _parse_at_once(self, text: bytes, lines: dict[int, bytes]) -> list[str] | None:
        if not lines or not all(line.startswith(b"{") for line in lines.values()):
            return None
        schema = pa.schema({self._settings.text_column: pa.large_string()})
        try:
            [column] = pa.json.read_json(
                pa.BufferReader(text),
                pa.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
                pa.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
            ).columns
            # To Arrow a missing field is a null.
            return (
                column.to_pylist() if len(column) == len(lines) and not column.null_count else None
            )
        except (pa.ArrowException, UnicodeDecodeError, OverflowError):
            return None

    def _parse_line(self, line: str) -> tuple[str, list[object]]:
        record = _parse_object(line)
        wanted = self._settings.text_column
        name = wanted if wanted in record else find_column(wanted, record)
        if name is None:
            raise BadRecordError(no_such_column(wanted, record, is_text=True))
        text = "" if record[name] is None else record[name]
        if not isinstance(text, str):
            shown = json.dumps(text, ensure_ascii=False)[:40]
            raise BadRecordError(f'"{name}" is {shown}, not a string')
        kept = [record.get(find_column(name, record) or name) for name in self._kept_names]
        if "\\ud" in line or "\\uD" in line:
            _refuse_lone_surrogates([text, kept])
        return text, kept


def _parse_object(line: str) -> dict[str, object]:
    try:
        record = json.loads(line, strict=False)
    except (ValueError, RecursionError) as error:
        if line.lstrip().startswith("[") or line.strip() == "{":
            raise BadRecordError(_NOT_JSON_LINES) from None
        reason = str(error).replace("line 1 ", "").partition(" (char")[0]
        raise BadRecordError(f"this is not valid JSON ({reason})") from None
    if not isinstance(record, dict):
        raise BadRecordError(_NOT_JSON_LINES)
    return record


_NOT_JSON_LINES = (
    "this is not one JSON object on one line, as JSON Lines needs; "
    "convert a JSON array with `jq -c '.[]'`, and indented objects with `jq -c .`"
)


def _refuse_lone_surrogates(values: object) -> None:
    try:
        json.dumps(values, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        escape = ascii(error.object[error.start]).strip("'")
        raise BadRecordError(f"{escape} is half of a UTF-16 pair, not a character") from None
