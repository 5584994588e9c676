"""JSON objects: one on each line, or laid out freely, as in an array."""

import functools
import json
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.json

from tokenlane.errors import DataError
from tokenlane.pretokenize._read.records import (
    USE_CHAT,
    BadRecordError,
    decode,
    find_column,
    find_text_columns,
    no_such_column,
)
from tokenlane.pretokenize._read.stream import TextStream
from tokenlane.pretokenize._read.text import Found, LineReader, Parsed, ScanningReader
from tokenlane.pretokenize._settings import TokenizeSpec

_ARRAY = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*[{\]]")
_INDENTED_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{[ \t]*[\r\n]")
_BETWEEN_RECORDS = re.compile(r"[ \t\r\n,\[\]\xef\xbb\xbf]*")  # The last three: a byte-order mark.
_DECODER = json.JSONDecoder(strict=False)
_WINDOW_BYTES = 1 << 20
_ABSENT = object()


def open_json(stream: TextStream, suffix: str) -> LineReader | ScanningReader:
    """How a file begins tells whether it needs a scan, not being JSON Lines."""
    parse = functools.partial(_parse_record, stream.spec)
    if _ARRAY.match(stream.head) or (suffix == ".json" and _INDENTED_OBJECT.match(stream.head)):
        return ScanningReader(stream, _scan(stream), parse)
    return JsonLinesReader(stream, parse)


class JsonLinesReader(LineReader):
    """Arrow parses many lines at once. It names no line, so any doubt is settled line by line."""

    def _parse_at_once(self, text: bytes, lines: dict[int, bytes]) -> list[str] | None:
        spec = self._stream.spec
        if spec.keep or spec.kind != "text":
            return None
        if not all(line.startswith(b"{") for line in lines.values()):
            return None
        if not lines or max(map(len, lines.values())) > spec.max_document_size:
            return None
        schema = pa.schema({spec.column: pa.large_string()})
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


def _scan(stream: TextStream) -> Iterator[Found]:
    """Each object, in or out of an array, from a window that moves over the file.

    `json` says where an object ends, so that the rules are those of JSON Lines. The streaming
    parsers refuse the NaN that Python writes, and some turn half a UTF-16 pair into "?".
    """
    window, at, line, open_arrays = "", 0, 1, 0
    while True:
        between = _BETWEEN_RECORDS.match(window, at)
        assert between
        start = between.end()
        line += between[0].count("\n")
        open_arrays += between[0].count("[") - between[0].count("]")
        position = stream.position - len(window) + start
        try:
            at = _DECODER.raw_decode(window, start)[1]
            if at < len(window) or stream.at_end():
                yield Found(position, line, window[start:at].encode("latin-1"))
                line += window.count("\n", start, at)
                continue
        except (ValueError, RecursionError) as error:
            if stream.at_end() and start == len(window) and not open_arrays:
                return
            # Only an open string, or a fault at the very end, may be the window's doing.
            reason, fault_at = getattr(error, "msg", str(error)), getattr(error, "pos", start)
            if stream.at_end() or (fault_at < len(window) - 16 and "Unterminated" not in reason):
                line += window.count("\n", start, fault_at)
                raise DataError(
                    f"{stream.file.path}, line {line}: the JSON is cut short or not valid "
                    f"({reason.removesuffix(' at')}), so the records after it cannot be told "
                    "apart. Mend the file, or fetch it again."
                ) from None
        window, at = window[start:], 0
        stream.check_record_size(position)
        # One character for each byte, so that positions are exact.
        window += stream.read(max(_WINDOW_BYTES, len(window) // 2)).decode("latin-1")


def _parse_record(spec: TokenizeSpec, stored: bytes) -> Parsed:
    """The text and the kept values of one JSON object."""
    spelled = decode(stored)
    record = _parse_object(spelled)
    text = (_text if spec.kind == "text" else _example)(record, spec)
    kept = [_field(record, name) for name in spec.kept_names]
    kept = [None if value is _ABSENT else value for value in kept]
    if "\\ud" in spelled or "\\uD" in spelled:
        refuse_lone_surrogates([text, kept])
    return text, kept


def _text(record: dict[str, Any], spec: TokenizeSpec) -> str:
    text = _field(record, wanted := spec.column)
    if text is _ABSENT:
        raise BadRecordError(no_such_column(spec, _field_names(record)))
    if not isinstance(text, str | None):
        shown = json.dumps(text, ensure_ascii=False)[:40]
        advice = f"; {USE_CHAT}" if shown.startswith("[{") else ""
        if shown.startswith('{"0":'):
            advice = '; in pandas, save the table with to_json(orient="records")'
        raise BadRecordError(f'"{wanted}" is {shown}, not a string{advice}')
    return text or ""


def _example(record: dict[str, Any], spec: TokenizeSpec) -> str:
    names = _field_names(record)
    if not (found := find_text_columns(spec, names)):
        raise BadRecordError(no_such_column(spec, names))
    return json.dumps({it: _field(record, name) for it, name in found.items()}, ensure_ascii=False)


def _field(record: dict[str, Any], wanted: str) -> object:
    """The field of that name, or else for "doc.text" the field "text" of the field "doc"."""
    name = wanted if wanted in record else find_column(wanted, record)
    if name is not None:
        return record[name]
    outer, dot, inner = wanted.partition(".")
    parent = _field(record, outer) if dot else _ABSENT
    if isinstance(parent, dict):
        return _field(parent, inner)
    return None if parent is None else _ABSENT


def _field_names(record: dict[str, Any]) -> list[str]:
    nested = {name: value for name, value in record.items() if isinstance(value, dict)}
    return [*record, *(f"{outer}.{inner}" for outer, value in nested.items() for inner in value)]


def _parse_object(spelled: str) -> dict[str, Any]:
    try:
        record = _DECODER.decode(spelled)
    except (ValueError, RecursionError) as error:
        if spelled.strip() == "{":
            raise BadRecordError(
                "this is not one JSON object on one line, as JSON Lines needs; "
                "indented objects are read from a file whose name ends in .json"
            ) from None
        reason = str(error).replace("line 1 ", "").partition(" (char")[0]
        raise BadRecordError(f"this is not valid JSON ({reason})") from None
    if not isinstance(record, dict):
        raise BadRecordError('this is not one JSON object, such as {"text": "..."}')
    return record


def refuse_lone_surrogates(values: object) -> None:
    try:
        json.dumps(values, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        escape = ascii(error.object[error.start]).strip("'")
        raise BadRecordError(f"{escape} is half of a UTF-16 pair, not a character") from None
