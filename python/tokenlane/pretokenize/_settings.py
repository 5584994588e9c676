"""The user's choices, checked before any work."""

import codecs
from dataclasses import dataclass
from typing import Any, Literal, get_args

from tokenlane.errors import ConfigError

InputFormat = Literal["parquet", "jsonl", "csv", "text"]
TextUnit = Literal["line", "paragraph", "file"]
OutputFormat = Literal["parquet", "npy"]
Dtype = Literal["uint8", "uint16", "uint32", "int16", "int32", "int64"]

IDS_COLUMN = "input_ids"
AS_STRING = ":string"


@dataclass(frozen=True)
class Selection:
    """Which files to read."""

    sources: tuple[str, ...]
    pattern: str | None
    input_format: InputFormat | None
    config: str | None
    split: str | None
    revision: str | None
    cache_dir: str | None

    def __post_init__(self) -> None:
        if not self.sources or not all(self.sources):
            raise ConfigError("the input is empty; give a file, a folder, a glob or a URL.")
        if self.input_format is not None:
            check_choice("--input-format", self.input_format, InputFormat)
        if not any(source.startswith("hf://") for source in self.sources):
            for name in ("config", "split", "revision", "cache_dir"):
                if getattr(self, name) is not None:
                    raise ConfigError(
                        f"{option(name)} applies only to hf://datasets/ inputs; leave it out."
                    )


@dataclass(frozen=True)
class Settings:
    """What fixes the shards' bytes, besides the input and the tokenizer."""

    text_column: str
    text_unit: TextUnit
    encoding: str | None
    keep: list[str]
    format: OutputFormat
    shard_size: int
    shuffle_buffer: int
    seed: int

    def __post_init__(self) -> None:
        check_choice("--text-unit", self.text_unit, TextUnit)
        check_choice("--format", self.format, OutputFormat)
        check_count("--shuffle-buffer", self.shuffle_buffer, least=0)
        check_count("--seed", self.seed, least=0)
        if self.encoding is not None:
            _check_encoding(self.encoding)
        if self.keep and self.format == "npy":
            raise ConfigError("npy shards hold only ids; drop --keep, or use --format parquet.")
        for name in self.kept_names:
            if not name or [IDS_COLUMN, *self.kept_names].count(name) > 1:
                raise ConfigError(
                    f'--keep names "{name}"; give each column once, and not "{IDS_COLUMN}".'
                )

    @property
    def kept_names(self) -> list[str]:
        return [name.removesuffix(AS_STRING) for name in self.keep]


def option(name: str) -> str:
    """A setting's name as the command line spells it."""
    return "--" + name.replace("_", "-")


def check_choice(name: str, value: object, literal: Any) -> None:
    if value not in get_args(literal):
        raise ConfigError(f"{name} is {value!r}; choose from {', '.join(get_args(literal))}.")


def check_count(name: str, value: object, *, least: int) -> None:
    if type(value) is not int or value < least:
        raise ConfigError(f"{name} is {value!r}; give a whole number, {least} or more.")


def check_out(out: str) -> None:
    if not out or "://" in out:
        raise ConfigError(
            f"the output is {out!r}; give a folder on a local or shared disk. "
            "It can be copied to an object store once it is finished."
        )


def _check_encoding(encoding: str) -> None:
    try:
        codecs.lookup(encoding)
        "a".encode(encoding)  # Refuses codecs that are not for text, such as base64.
    except LookupError:
        raise ConfigError(
            f"--encoding is {encoding!r}; give a name such as cp1252 or utf-16-le."
        ) from None
