"""From what the user named to a list of files in a fixed order, each with its format.

The format gives the right reader for each input, whose failures are put in the user's terms.
"""

import contextlib
import fnmatch
import functools
import glob
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from tokenlane._catalog.discovery import claims_parquet, is_side_file, is_visible
from tokenlane._catalog.folder import Folder
from tokenlane._catalog.repeats import Shard
from tokenlane._catalog.series import short_series
from tokenlane._config.paths import is_on_hub
from tokenlane._support.quoting import quoted
from tokenlane._support.warn import warn
from tokenlane.errors import ConfigError, DataError, StorageError
from tokenlane.pretokenize._read.csv import open_csv
from tokenlane.pretokenize._read.dataset import DatasetFile, DatasetReader, find_dataset
from tokenlane.pretokenize._read.files import File, HubFile, Listing, Store, list_dataset
from tokenlane.pretokenize._read.json import open_json
from tokenlane.pretokenize._read.parquet import ENCRYPTED, ParquetReader
from tokenlane.pretokenize._read.records import BadFileError, Reader
from tokenlane.pretokenize._read.stream import SUFFIXES, TextStream, damage_errors
from tokenlane.pretokenize._read.text import open_plain
from tokenlane.pretokenize._settings import InputFormat, TokenizeSpec, option

_FORMATS: dict[str, InputFormat] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
    ".txt": "text",
    ".text": "text",
}
_ABOUT_THE_DATA = re.compile(
    r"""(.*/)? (
        ((readme|licen[cs]e)([-_][a-z]+)? | notice | copying | citation | requirements | makefile
            | (md5|sha\d+)sums?) (\.(txt|md|rst|html|pdf|cff|bib))?
        | (metadata|dataset_infos?)\.json | thumbs\.db
    )""",
    re.IGNORECASE | re.VERBOSE,
)
# The formats that heed each of these settings.
_HEEDED_BY = {
    "text_column": {"parquet", "jsonl", "csv"},
    "text_unit": {"text"},
    "csv_quotes": {"csv"},
    "encoding": {"jsonl", "csv", "text"},
}


class Input(NamedTuple):
    file: File
    format: InputFormat

    @property
    def kind(self) -> tuple[InputFormat, str]:
        """Files of one kind are taken to hold about as many tokens a byte."""
        return self.format, _suffixes(self.file.name)[1]

    @property
    def suffix(self) -> str:
        return _suffixes(self.file.name)[0]


def _suffixes(name: str) -> tuple[str, str]:
    """The suffixes that tell the format and the compression. Either may be empty."""
    stem, last = os.path.splitext(name.lower())
    return (os.path.splitext(stem)[1], last) if last in SUFFIXES else (last, "")


def list_inputs(spec: TokenizeSpec, *, is_new: bool = True) -> list[Input]:
    """The sources as given, and in each the files by the bytes of their names.

    Args:
        is_new: If not, the output was begun on these files, and goes on whatever they are.
    """
    store = Store(None, spec.storage_options)
    # Before the first request, so that no store gets credentials that may be another's.
    store.keep_apart(spec.paths)
    store.reach(*(it for it in spec.paths if not is_on_hub(it)))
    inputs: list[Input] = []
    for number, source in enumerate(spec.source):
        if dataset := find_dataset(source, number, store):
            if spec.files:
                raise ConfigError(f"--files has no effect on {dataset.path}; drop it.")
            inputs.append(Input(dataset, "parquet"))  # It has the same columns and types.
            continue
        if is_on_hub(source):
            listing = list_dataset(source, spec)
        else:
            listing = store.list_files(source, spec, is_new=is_new)
        files = sorted(listing.files, key=lambda file: os.fsencode(file.name))
        if not files:
            picked = f" that --files {quoted(spec.files)} picks" if spec.files else ""
            raise StorageError(f"{source}: there is no file{picked}. Check the path.")
        found = _with_formats(source, files, spec.input_format)
        inputs += found
        if is_new and listing.seen:
            folder = _folder_of(source, listing, {it.file.name: it.file for it in found})
            folder.check()
            for doubt in folder.doubts():
                warn(doubt)
        if is_new and not spec.input_format:
            _refuse_files_left_out(source, files, found)
            _refuse_what_is_no_data(source, found)
        if is_new and not (spec.allow_missing or spec.text_unit == "file"):
            _refuse_empty_files(found, listing)
    _refuse_repeats(inputs)
    shared = os.path.commonprefix([it.file.path for it in inputs]).rfind("/") + 1
    inputs = [it._replace(file=replace(it.file, folder_length=shared)) for it in inputs]
    if is_new:
        _refuse_idle_settings(inputs, spec)
    if is_new and spec.paths and not spec.allow_missing:
        _check_expanded_glob(spec.paths)
    return inputs


def _folder_of(source: str, listing: Listing, files: dict[str, File]) -> Folder:
    @functools.cache
    def read(name: str, offset: int, count: int) -> int:
        if isinstance(
            file := files[name], HubFile
        ):  # Its version is a hash, and spares a download.
            return hash(file.version)
        with file.open() as opened:
            opened.seek(offset)
            return hash(opened.read(count))

    return Folder(
        source,
        listing.root,
        {name: Shard(it.size, it.size) for name, it in files.items()},
        listing.picks,
        listing.seen,
        rivals={*filter(is_visible, listing.seen)},
        read=read,
        splits=None if listing.is_split else (),
    )


def _refuse_idle_settings(inputs: list[Input], spec: TokenizeSpec) -> None:
    formats = {each.format for each in inputs}
    for name, heeded_by in _HEEDED_BY.items():
        if getattr(spec, name) is not None and not formats & heeded_by:
            raise ConfigError(
                f"{option(name)} has no effect, as {inputs[0].file.path} is read as "
                f"{inputs[0].format}. Drop it, or name the right format with --input-format."
            )


def _check_expanded_glob(sources: tuple[str, ...]) -> None:
    """A shell turns a glob into files. They are a series if they are all that one would give."""
    start = os.path.commonprefix(sources).rstrip("0123456789")
    pattern = f"{glob.escape(start)}*{os.path.splitext(sources[0])[1]}"
    if sources[1:] and all(map(os.path.isfile, sources)) and {*glob.glob(pattern)} <= {*sources}:
        for lack in short_series(sources, lambda it: fnmatch.fnmatchcase(it, pattern)):
            raise DataError(f"{lack}. Finish the copy or download, or pass --allow-missing.")


def _refuse_empty_files(inputs: list[Input], listing: Listing) -> None:
    """A Spark job that marks its success leaves some. One of Parquet fails when it is opened."""
    for file, format in inputs:
        succeeded = os.path.join(os.path.dirname(file.name), "_SUCCESS") in listing.seen
        if not (file.size or succeeded or format == "parquet"):
            raise DataError(
                f"{file.path} is empty (0 bytes). If a copy failed, copy it again. If not, pass "
                "--allow-missing."
            )


def _refuse_files_left_out(source: str, files: list[File], inputs: list[Input]) -> None:
    """Beside plain text, a script or a web page may be a document too."""
    first, read = inputs[0], {it.file.name for it in inputs}
    for name in (it.name for it in files if it.name not in read):
        if not (_ABOUT_THE_DATA.fullmatch(name) or (first.format != "text" and is_side_file(name))):
            raise ConfigError(
                f"{source}: the name {name} does not tell its format. To read every file, pass "
                f"--input-format {first.format}. To leave it out, pass a glob, as in --files "
                f"'*{first.suffix}*'."
            )


def _refuse_what_is_no_data(source: str, inputs: list[Input]) -> None:
    """Such as a LICENSE.txt among plain text."""
    data = _without_descriptions(inputs)
    if len(data) < len(inputs):
        odd = next(it for it in inputs if _ABOUT_THE_DATA.fullmatch(it.file.name))
        raise ConfigError(
            f"{source}: {odd.file.name} seems to describe the data. Pick the data with --files and "
            f"a glob that fits {data[0].file.name}. To read every file, pass --input-format "
            f"{odd.format}."
        )


def _without_descriptions(inputs: list[Input]) -> list[Input]:
    """All of them, if that would leave none."""
    return [it for it in inputs if not _ABOUT_THE_DATA.fullmatch(it.file.name)] or inputs


def _format_of(name: str) -> InputFormat | None:
    suffix = _suffixes(name)[0]
    return "parquet" if claims_parquet(name) or claims_parquet(suffix) else _FORMATS.get(suffix)


def _with_formats(source: str, files: list[File], told: InputFormat | None) -> list[Input]:
    if told:
        return [Input(file, told) for file in files]
    formats = [_format_of(file.name) for file in files]
    inputs = [Input(file, found) for file, found in zip(files, formats, strict=True) if found]
    if not inputs:
        raise ConfigError(
            f"{source}: the name {files[0].name} does not tell its format. "
            "Pass --input-format with parquet, jsonl, csv or text."
        )
    first, *others = _without_descriptions(inputs)
    if odd := next((each for each in others if each.format != first.format), None):
        raise ConfigError(
            f"{source} holds files of several formats, such as {first.file.name} and "
            f"{odd.file.name}. Pick the data, as with --files '*{first.suffix}*', "
            "or give each format as an input of its own."
        )
    return [it for it in inputs if it.format == first.format]


def _refuse_repeats(inputs: list[Input]) -> None:
    seen: set[str] = set()
    for file, _ in inputs:
        real_path = file.path if "://" in file.path else os.path.realpath(file.path)
        if real_path in seen:
            raise ConfigError(f"{file.path} is in the input twice; name each file once.")
        seen.add(real_path)


def open_reader(source: Input, spec: TokenizeSpec) -> Reader:
    if isinstance(source.file, DatasetFile):
        return DatasetReader(source.file, spec)
    if source.format == "parquet":
        return ParquetReader(source.file, spec)
    if source.format == "text" and spec.keep:
        raise ConfigError(f"{source.file.path} is plain text, with no other column; drop --keep.")
    if source.format == "text" and spec.kind != "text":
        raise ConfigError(
            f"{source.file.path} is read as plain text, which has no turns. Drop --chat and "
            "--kind, or name the file's format with --input-format."
        )
    stream = TextStream(source.file, spec)
    if source.format == "jsonl":
        return open_json(stream, source.suffix)
    if source.format == "csv":
        return open_csv(stream, "\t" if source.suffix == ".tsv" else ",")
    return open_plain(stream)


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
