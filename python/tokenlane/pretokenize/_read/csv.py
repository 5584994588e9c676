"""CSV, with Python's parser: Arrow's names no line, and lets an open quote swallow later rows."""

import csv
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from tokenlane.errors import DataError
from tokenlane.pretokenize._read.records import find_chat_columns, find_column, no_such_column
from tokenlane.pretokenize._read.scanned import Found, Lines
from tokenlane.pretokenize._settings import TokenizeSpec

_SEPARATORS = ",;\t|"
_OFTEN_UNQUOTED = "\t|"  # Files with these separators are often written with no regard to quotes.
_MOST_TITLE_ROWS = 20
_TITLE_SKIPPED = "this is the first record, as what stands above the header is taken for a title."
_QUOTES_PARSED = (
    "quotes were read as in CSV, which drops them and may join rows. If they are part of the text, "
    "tokenize into a new folder with --csv-quotes keep. If not, --csv-quotes parse says so."
)
_BAD_QUOTE = (
    'a quote is not closed, or one inside the text is not written ""; '
    "if quotes are just text in this file, pass --csv-quotes keep"
)


class _Header(NamedTuple):
    names: list[str]
    dialect: Any
    line: int
    has_quotes: bool
    has_title: bool = False


def scan_csv(lines: Lines, spec: TokenizeSpec, usual_separator: str) -> Iterator[Found]:
    csv.field_size_limit(2**31 - 1)
    header = _find_header(lines, spec, usual_separator)
    if not header:
        return
    names, separator = header.names, header.dialect.delimiter
    where = f"{lines.path}, line {header.line}"
    chat = find_chat_columns(spec.column, names) if spec.chat else {}
    if spec.chat and not chat:
        raise _no_column(where, names, spec.column, is_text=True)
    texts = chat.values() or [spec.column]
    columns = [_column(where, names, name, is_text=True) for name in texts]
    columns += (_column(where, names, name, is_text=False) for name in spec.kept_names)
    named = max(number for number, name in enumerate(names) if name or number in columns) + 1
    quotes_in_doubt = separator in _OFTEN_UNQUOTED and not (header.has_quotes or spec.csv_quotes)
    warnings: tuple[str, ...] = (_TITLE_SKIPPED,) if header.has_title else ()
    for position, line, row, first_line in _rows(lines, header.dialect):
        if quotes_in_doubt and f'{separator}"'.encode() in separator.encode() + first_line:
            warnings += (_QUOTES_PARSED,)
        values: list[bytes] | str
        if isinstance(row, str):
            values = row
        elif len(row) < named or any(row[len(names) :]):
            values = (
                f"the header has {len(names)} fields and this row {len(row)}; "
                f"text that holds {separator!r} or a line break must be in quotes"
            )
        else:
            cells = [row[column] for column in columns]
            if chat:
                fields = dict(zip(chat, cells, strict=False))
                cells[: len(chat)] = [json.dumps(fields, ensure_ascii=False)]
            values = [cell.encode("latin-1") for cell in cells]
        yield Found(position, line, values, warnings)
        warnings = ()


def _find_header(lines: Lines, spec: TokenizeSpec, usual_separator: str) -> _Header | None:
    """The first row that names the text's column, if only a title is above it. Else the first."""
    above: list[_Header] = []
    for row in _possible_headers(lines, spec, usual_separator):
        if _names_the_text(row, spec):
            # A title is set apart, or fills fewer cells. Data above a cell "text" does neither.
            set_apart = above and row.line > above[-1].line + 1
            if set_apart or all(_filled_cells(it) < max(2, _filled_cells(row)) for it in above):
                return row._replace(has_title=bool(above))
            break
        above.append(row)
        if len(above) > _MOST_TITLE_ROWS:
            break
    return above[0] if above else None


def _names_the_text(row: _Header, spec: TokenizeSpec) -> bool:
    if spec.chat:
        return bool(find_chat_columns(spec.column, row.names))
    return find_column(spec.column, row.names) is not None


def _filled_cells(row: _Header) -> int:
    return sum(bool(name.strip()) for name in row.names)


def _possible_headers(lines: Lines, spec: TokenizeSpec, usual_separator: str) -> Iterator[_Header]:
    """Each line with any name, in the dialect that reveals the text's among them."""
    separators = usual_separator + _SEPARATORS
    for line in lines:
        text = line.decode(errors="replace").rstrip("\r\n")
        if text.lower().startswith("sep=") and len(text) == 5:  # Excel's hint.
            separators = text[4]
        elif text.strip(f' "{_SEPARATORS}'):
            readers = [_header_reader(text, separator, spec) for separator in separators]
            yield max(
                (_Header(next(it), it.dialect, lines.count, '"' in text) for it in readers),
                key=lambda it: (_names_the_text(it, spec), len(it.names)),
            )


def _header_reader(text: str, separator: str, spec: TokenizeSpec) -> Any:
    """In a file typed as "id, text", the space belongs to the separator and not to the text."""
    spaced = 0 < text.count(separator) == text.count(f"{separator} ") and not text.endswith(" ")
    return csv.reader(
        [text],
        delimiter=separator,
        skipinitialspace=spaced,
        quoting=csv.QUOTE_NONE if spec.csv_quotes == "keep" else csv.QUOTE_MINIMAL,
    )


def _column(where: str, header: list[str], wanted: str, *, is_text: bool) -> int:
    name = find_column(wanted, header)
    if name is None:
        raise _no_column(where, header, wanted, is_text=is_text)
    if header.count(name) > 1:
        raise DataError(f'{where}: two columns are named "{name}". Rename one.')
    return header.index(name)


def _no_column(where: str, header: list[str], wanted: str, *, is_text: bool) -> DataError:
    fault = no_such_column(wanted, header, is_text=is_text)
    return DataError(f"{where}: {fault}. A CSV file needs a header, with at most a title above it.")


def _rows(lines: Lines, dialect: Any) -> Iterator[tuple[int, int, list[str] | str, bytes]]:
    """Each row's position, line number, fields or fault, and first line. Blank lines are none."""
    taken: list[bytes] = []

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
            yield position, line, _BAD_QUOTE, taken[0]
        else:
            if taken[0].strip():
                yield position, line, row, taken[0]
