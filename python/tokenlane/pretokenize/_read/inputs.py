"""From what the user named to a list of files in a fixed order, each with its format."""

import os
from pathlib import Path
from typing import NamedTuple

from tokenlane._catalog.file_names import warn_of_splits
from tokenlane._support.warn import warn
from tokenlane.errors import ConfigError, StorageError
from tokenlane.pretokenize._read.files import File, Store
from tokenlane.pretokenize._read.hub import list_dataset
from tokenlane.pretokenize._settings import InputFormat, Selection, is_on_hub

_FORMATS: dict[str, InputFormat] = {
    ".parquet": "parquet",
    ".parq": "parquet",
    ".pq": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
    ".txt": "text",
    ".text": "text",
}
# The last two are not read, but must get a message and not be passed over.
_COMPRESSED = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".lz4", ".xz", ".zip")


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
    return (os.path.splitext(stem)[1], last) if last in _COMPRESSED else (last, "")


def list_inputs(selection: Selection, out: Path) -> list[Input]:
    """The sources as given, and in each the files by the bytes of their names."""
    store = Store(selection.storage_options)
    inputs: list[Input] = []
    for source in selection.sources:
        files: list[File]
        if is_on_hub(source):
            files = [*list_dataset(source, selection)]
        else:
            files = [it for it in store.list_files(source, outside=out) if selection.picks(it.name)]
        files.sort(key=lambda file: os.fsencode(file.name))
        if not files:
            picked = f' that --files "{selection.pattern}" picks' if selection.pattern else ""
            raise StorageError(f"{source}: there is no file{picked}. Check the path.")
        inputs += _with_formats(source, files, selection.input_format)
        warn_of_splits(source, [file.name for file in files], lambda it: f"pass --files '{it}'")
    _refuse_repeats(inputs)
    return inputs


def _with_formats(source: str, files: list[File], told: InputFormat | None) -> list[Input]:
    if told:
        return [Input(file, told) for file in files]
    formats = [_FORMATS.get(_suffixes(file.name)[0]) for file in files]
    inputs = [Input(file, found) for file, found in zip(files, formats, strict=True) if found]
    others = [file.name for file, found in zip(files, formats, strict=True) if not found]
    if not inputs:
        raise ConfigError(
            f"{source}: the name {others[0]} does not tell its format. "
            "Pass --input-format with parquet, jsonl, csv or text."
        )
    if odd := next((each for each in inputs if each.format != inputs[0].format), None):
        raise ConfigError(
            f"{source} holds files of several formats, such as {inputs[0].file.name} and "
            f"{odd.file.name}. Pick the data, as with --files '*{inputs[0].suffix}*', "
            "or give each format as an input of its own."
        )
    if others:
        warn(
            f"{source}: left out {len(others):,} of {len(files):,} files, such as {others[0]}, "
            "whose names tell no format. --input-format reads them all."
        )
    return inputs


def _refuse_repeats(inputs: list[Input]) -> None:
    seen: set[str] = set()
    for file, _ in inputs:
        real_path = file.path if "://" in file.path else os.path.realpath(file.path)
        if real_path in seen:
            raise ConfigError(f"{file.path} is in the input twice; name each file once.")
        seen.add(real_path)
