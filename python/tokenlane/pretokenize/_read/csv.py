"""CSV, with Python's parser: Arrow's names no line, and lets an open quote swallow later rows."""

import csv
from collections.abc import Iterator
from typing import Any

from tokenlane.errors import DataError
from tokenlane.pretokenize._read.records import find_column, no_such_column
from tokenlane.pretokenize._read.scanned import Found, Lines
from tokenlane.pretokenize._settings import Settings

_SEPARATORS = ",;\t|"


def scan_csv(lines: Lines, *, settings: Settings, usual_separator: str) -> Iterator[Found]:
    csv.field_size_limit(2**31 - 1)
    header, dialect = _read_header(lines, settings.text_column, usual_separator)
    if not header:
        return
    where = f"{lines.path}, line {lines.count}"
    columns = [_column(where, header, settings.text_column, is_text=True)]
    columns += (_column(where, header, name, is_text=False) for name in settings.kept_names)
    named = max(number for number, name in enumerate(header) if name or number in columns) + 1
    for position, line, row in _rows(lines, dialect):
        if isinstance(row, str):
            yield Found(position, line, row)
        elif len(row) < named or any(row[len(header) :]):
            fault = (
                f"the header has {len(header)} fields and this row {len(row)}; "
                f"text that holds {dialect.delimiter!r} or a line break must be in quotes"
            )
            yield Found(position, line, fault)
        else:
            yield Found(position, line, [row[column].encode("latin-1") for column in columns])


def _read_header(lines: Lines, text_column: str, usual_separator: str) -> tuple[list[str], Any]:
    """The names in the first line with any, and the dialect that reveals the text's among them."""
    separators = usual_separator + _SEPARATORS
    for line in lines:
        text = line.decode(errors="replace").rstrip("\r\n")
        if text.lower().startswith("sep=") and len(text) == 5:  # Excel's hint.
            separators = text[4]
        elif text.strip(f' "{_SEPARATORS}'):
            readers = [_header_reader(text, separator) for separator in separators]
            return max(
                ((next(reader), reader.dialect) for reader in readers),
                key=lambda found: (bool(find_column(text_column, found[0])), len(found[0])),
            )
    return [], None


def _header_reader(text: str, separator: str) -> Any:
    """In a file typed as "id, text", the space belongs to the separator and not to the text."""
    spaced = 0 < text.count(separator) == text.count(f"{separator} ") and not text.endswith(" ")
    return csv.reader([text], delimiter=separator, skipinitialspace=spaced)


def _column(where: str, header: list[str], wanted: str, *, is_text: bool) -> int:
    name = find_column(wanted, header)
    if name is None:
        fault = no_such_column(wanted, header, is_text=is_text)
        raise DataError(f"{where}: {fault}. A CSV file must begin with its header.")
    if header.count(name) > 1:
        raise DataError(f'{where}: two columns are named "{name}". Rename one.')
    return header.index(name)


def _rows(lines: Lines, dialect: Any) -> Iterator[tuple[int, int, list[str] | str]]:
    """Each row's position, its line, and its fields or its fault. Blank lines are no rows."""
    taken: list[bytes] = []

    def next_line() -> str:
        taken.append(next(lines))
        # One character for each byte, so that a byte that is not UTF-8 spoils only its own row.
        return taken[-1].decode("latin-1")

    while True:
        position, line = lines.position, lines.count + 1
        taken.clear()
        try:
            row = next(csv.reader(iter(next_line, None), dialect, strict=True))
        except StopIteration:
            return
        except csv.Error:
            lines.put_back(taken[1:])  # An open quote may have taken in good rows.
            yield position, line, 'a quote is not closed, or one inside the text is not written ""'
        else:
            if taken[0].strip():
                yield position, line, row
