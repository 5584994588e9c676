"""The right reader for each input, and its failures in the user's terms."""

import contextlib
import functools
from collections.abc import Iterator

import pyarrow as pa

from tokenlane.errors import ConfigError, DataError, StorageError
from tokenlane.pretokenize._read.csv import scan_csv
from tokenlane.pretokenize._read.inputs import Input
from tokenlane.pretokenize._read.lines import JsonLinesReader, LineReader
from tokenlane.pretokenize._read.parquet import ParquetReader
from tokenlane.pretokenize._read.records import Reader
from tokenlane.pretokenize._read.scanned import ScanningReader, scan_paragraphs, scan_whole
from tokenlane.pretokenize._read.stream import TextStream
from tokenlane.pretokenize._settings import Settings


def open_reader(source: Input, settings: Settings) -> Reader:
    if source.format == "parquet":
        return ParquetReader(source.file, settings)
    if source.format == "text" and settings.keep:
        raise ConfigError(f"{source.file.path} is plain text, with no other column; drop --keep.")
    stream = TextStream(source.file, settings.encoding)
    if source.format == "jsonl":
        return JsonLinesReader(stream, settings)
    if source.format == "csv":
        separator = "\t" if source.suffix == ".tsv" else ","
        scan = functools.partial(scan_csv, settings=settings, usual_separator=separator)
        return ScanningReader(stream, settings, scan)
    if settings.text_unit == "line":
        return LineReader(stream, settings)
    return ScanningReader(
        stream, settings, scan_whole if settings.text_unit == "file" else scan_paragraphs
    )


def must_be_scanned(source: Input, settings: Settings) -> bool:
    """Whether reaching a position is likely to take a pass over all that comes before it."""
    spans_lines = source.format == "text" and settings.text_unit != "line"
    return spans_lines or source.format == "csv" or bool(source.kind[1])


@contextlib.contextmanager
def reading(source: Input) -> Iterator[None]:
    """Name the file and the likely cause in whatever Arrow raises."""
    path = source.file.path
    try:
        yield
    except UnicodeError as error:
        raise DataError(
            f"{path} is not in the encoding that its byte-order mark or --encoding gives "
            f"({error}). Save it as UTF-8."
        ) from None
    except (OSError, pa.ArrowException) as error:
        source.file.check_unchanged()
        if getattr(error, "errno", None):
            raise StorageError(
                f"{path} cannot be read ({error}). Run the same command again to go on."
            ) from None
        raise DataError(
            f"{path} is damaged, cut short or not {source.format} ({error}). "
            "Fetch it again, or leave it out."
        ) from None
