"""The right reader for each input, and its failures in the user's terms."""

import contextlib
import functools
from collections.abc import Iterator

import pyarrow as pa

from tokenlane.errors import ConfigError, DataError, StorageError
from tokenlane.pretokenize._read.compression import damage_errors
from tokenlane.pretokenize._read.csv import scan_csv
from tokenlane.pretokenize._read.inputs import Input
from tokenlane.pretokenize._read.json import JsonLinesReader, parse_record, scan_json, spans_lines
from tokenlane.pretokenize._read.parquet import ENCRYPTED, ParquetReader
from tokenlane.pretokenize._read.records import BadFileError, Reader
from tokenlane.pretokenize._read.stream import TextStream
from tokenlane.pretokenize._read.text import LineReader, Lines, ScanningReader, scan_plain
from tokenlane.pretokenize._settings import TokenizeSpec


def open_reader(source: Input, spec: TokenizeSpec) -> Reader:
    if source.format == "parquet":
        return ParquetReader(source.file, spec)
    if source.format == "text" and spec.keep:
        raise ConfigError(f"{source.file.path} is plain text, with no other column; drop --keep.")
    if source.format == "text" and spec.chat:
        raise ConfigError(
            f"{source.file.path} is read as plain text, which has no turns. Drop --chat, or name "
            "the file's format with --input-format."
        )
    stream = TextStream(source.file, spec)
    if source.format == "jsonl":
        if not spans_lines(stream.head, source.suffix):
            return JsonLinesReader(stream, spec)
        parse = functools.partial(parse_record, spec)
        return ScanningReader(stream, spec, scan_json(stream), parse)
    if source.format == "csv":
        separator = "\t" if source.suffix == ".tsv" else ","
        return ScanningReader(stream, spec, scan_csv(Lines(stream), spec, separator))
    if spec.text_unit in (None, "line"):
        return LineReader(stream, spec)
    return ScanningReader(stream, spec, scan_plain(Lines(stream), spec))


def must_be_scanned(source: Input, spec: TokenizeSpec) -> bool:
    """Whether reaching a position is likely to take reading all that comes before it."""
    paragraphs = source.format == "text" and spec.text_unit in ("paragraph", "file")
    return paragraphs or source.format == "csv" or source.suffix == ".json" or bool(source.kind[1])


@contextlib.contextmanager
def reading(source: Input) -> Iterator[None]:
    """Name the file and the likely cause in whatever a reader raises."""
    path = source.file.path
    try:
        yield
    except BadFileError as fault:
        source.file.check_unchanged()
        raise DataError(f"{path} {fault}.") from None
    except UnicodeError as error:
        raise DataError(
            f"{path} is not in the encoding that its byte-order mark or --encoding gives "
            f"({error}). Save it as UTF-8."
        ) from None
    except (OSError, pa.ArrowException, *damage_errors()) as error:
        source.file.check_unchanged()
        if getattr(error, "errno", None):
            raise StorageError(
                f"{path} cannot be read ({error}). Run the same command again to go on."
            ) from None
        if "decrypt" in str(error):  # A column of Parquet, under a footer that is not encrypted.
            raise DataError(f"{path} {ENCRYPTED}.") from None
        raise DataError(
            f"{path} is damaged, cut short or not {source.format} ({error}). "
            "Fetch it again, or leave it out."
        ) from None
