"""CSV, with Python's parser: Arrow's names no line, and lets an open quote swallow later rows."""

import contextlib
import csv
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from tokenlane.pretokenize._read.records import (
    BadFileError,
    BadRecordError,
    choose_columns,
    decode,
    find_text_columns,
)
from tokenlane.pretokenize._read.stream import TextStream
from tokenlane.pretokenize._read.text import Found, Lines, Parsed, ScanningReader
from tokenlane.pretokenize._settings import TokenizeSpec

_SEPARATORS = ",;\t|"
_OFTEN_UNQUOTED = "\t|"  # Files with these separators are often written with no regard to quotes.
_MOST_TITLE_ROWS = 20
_SNIFFED_CHARACTERS = 4096
_NEEDS_HEADER = " A CSV file needs a header, with at most a title and a blank line above it."
_BAD_QUOTE = (
    'a quote is not closed, or one inside the text is not written ""; '
    "if quotes are just text in this file, pass --csv-quotes keep"
)


class _Line(NamedTuple):
    number: int
    text: str


def open_csv(stream: TextStream, usual_separator: str) -> ScanningReader:
    lines, spec = Lines(stream), stream.spec
    csv.field_size_limit(2**31 - 1)
    head, separators = _read_head(lines, spec, usual_separator + _SEPARATORS)
    if not head:
        return ScanningReader(stream, iter(()))
    separator = _sniff(head[-1].text, separators)
    header = head[-1] if _is_under_a_title(head, separators, spec) else head[0]
    reader = _reader(header.text, separator, spec)
    names = next(reader)
    where = f"{stream.file.path}, line {header.number}"
    texts, kept = choose_columns(where, spec, names, _NEEDS_HEADER)
    columns = [names.index(name) for name in (*texts.values(), *kept.values())]
    named = max(number for number, name in enumerate(names) if name or number in columns) + 1

    def parse(row: list[str] | None) -> Parsed:
        if row is None:
            raise BadRecordError(_BAD_QUOTE)
        if len(row) < named or any(row[len(names) :]):
            raise BadRecordError(
                f"the header has {len(names)} fields and this row {len(row)}; "
                f"text that holds {separator!r} or a line break must be in quotes"
            )
        cells = [decode(row[column].encode("latin-1")) for column in columns]
        if spec.kind != "text":
            fields = dict(zip(texts, cells, strict=False))
            return json.dumps(fields, ensure_ascii=False), cells[len(texts) :]
        return cells[0], cells[1:]

    in_doubt = separator in _OFTEN_UNQUOTED and not ('"' in header.text or spec.csv_quotes)
    return ScanningReader(stream, _rows(lines, reader.dialect, len(names), in_doubt), parse)


def _read_head(lines: Lines, spec: TokenizeSpec, separators: str) -> tuple[list[_Line], str]:
    """The filled lines up to one that names the text's column, and the separators that show it.

    If there is no such line, it gives only the first, and every separator.
    """
    head: list[_Line] = []
    for line in lines:
        text = line.decode(errors="replace").rstrip("\r\n")
        if text.lower().startswith("sep=") and len(text) == 5:  # Excel's hint.
            separators = text[4]
        elif text.strip(f' "{_SEPARATORS}'):
            head.append(_Line(lines.count, text))
            fit = [
                it for it in separators if find_text_columns(spec, next(_reader(text, it, spec)))
            ]
            if fit:
                return head, "".join(fit)
            if len(head) > _MOST_TITLE_ROWS:
                break
    return head[:1], separators


def _sniff(header: str, separators: str) -> str:
    """Rows of prose would mislead the sniffer, and so would the comma in "text;price, net"."""
    with contextlib.suppress(csv.Error):  # One column has no separator.
        return csv.Sniffer().sniff(header[:_SNIFFED_CHARACTERS], separators).delimiter
    return separators[0]


def _is_under_a_title(head: list[_Line], separators: str, spec: TokenizeSpec) -> bool:
    """A title is set apart, or fills fewer cells. Data above a cell "text" does neither."""
    *above, own = (max(_filled_cells(line, it, spec) for it in separators) for line in head)
    own = max(own, 2) if spec.lenient else own  # Over a lone column, it may then be either.
    return bool(above) and (head[-1].number > head[-2].number + 1 or max(above) < own)


def _filled_cells(line: _Line, separator: str, spec: TokenizeSpec) -> int:
    return sum(bool(cell.strip()) for cell in next(_reader(line.text, separator, spec)))


def _reader(line: str, separator: str, spec: TokenizeSpec) -> Any:
    """In a file typed as "id, text", the space belongs to the separator and not to the text."""
    spaced = 0 < line.count(separator) == line.count(f"{separator} ") and not line.endswith(" ")
    quoting: Any = csv.QUOTE_NONE if spec.csv_quotes == "keep" else csv.QUOTE_MINIMAL
    return csv.reader([line], delimiter=separator, skipinitialspace=spaced, quoting=quoting)


def _rows(lines: Lines, dialect: Any, fields: int, in_doubt: bool) -> Iterator[Found]:
    """Each row's fields, or None if it has a bad quote. Blank lines are no rows.

    If quotes are `in_doubt`, the first row that begins a field with one must settle that.
    """
    taken: list[bytes] = []
    separator = dialect.delimiter.encode()

    def next_line() -> str:
        taken.append(next(lines))
        # One character for each byte, so that a byte that is not UTF-8 spoils only its own row.
        return taken[-1].decode("latin-1")

    while True:
        position, line = lines.begin_record()
        taken.clear()
        try:
            row = next(csv.reader(iter(next_line, None), dialect, strict=True))
        except StopIteration:
            return
        except csv.Error:
            lines.put_back(taken[1:])  # An open quote may have taken in good rows.
            row = None
        if row is None or taken[0].strip():
            if in_doubt and row and separator + b'"' in separator + taken[0]:
                if all(it.count(separator) + 1 == fields and b'""' not in it for it in taken):
                    raise BadFileError(
                        f"has quotes in line {line} that may be CSV's or a part of the text. Pass "
                        "--csv-quotes parse to drop them, or --csv-quotes keep with a new folder"
                    )
                in_doubt = False
            yield Found(position, line, row)
