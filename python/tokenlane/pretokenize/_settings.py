"""The user's choices, checked before any work."""

import codecs
import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from tokenlane._config.checks import check_bool, check_choice
from tokenlane._config.hub_address import is_on_hub
from tokenlane._config.paths import PathName, check_path, is_remote
from tokenlane._storage.globs import matches
from tokenlane._storage.options import check_storage_options
from tokenlane.errors import ConfigError

InputFormat = Literal["parquet", "jsonl", "csv", "text"]
TextUnit = Literal["line", "paragraph", "file"]
CsvQuotes = Literal["parse", "keep"]
LiteralSpecialTokens = Literal["id", "text"]
Engine = Literal["tokenizers", "gigatoken"]
TrainOn = Literal["assistant", "last", "all"]
OutputFormat = Literal["parquet", "npy"]
Dtype = Literal["uint8", "uint16", "uint32", "int16", "int32", "int64"]

IDS_COLUMN = "input_ids"
LABELS_COLUMN = "labels"
AS_STRING = ":string"
_LEAST_RECORD_LIMIT = 256_000_000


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
    storage_options: Mapping[str, object] | None = field(repr=False)

    def __post_init__(self) -> None:
        if self.input_format is not None:
            check_choice("--input-format", self.input_format, get_args(InputFormat))
        if not any(map(is_remote, self.sources)):
            check_storage_options(self.storage_options)
        if not any(map(is_on_hub, self.sources)):
            for name in ("config", "split", "revision", "cache_dir"):
                if getattr(self, name) is not None:
                    raise ConfigError(
                        f"{option(name)} applies only to hf://datasets/ inputs; leave it out."
                    )

    def picks(self, name: str) -> bool:
        """Whether `--files` picks a file. A pattern with no `/` applies at any depth."""
        pattern = self.pattern
        return pattern is None or matches(pattern if "/" in pattern else f"**/{pattern}", name)


@dataclass(frozen=True)
class Settings:
    """What fixes the shards' bytes, besides the input and the tokenizer.

    Attributes:
        text_column: Empty if conversations are found by their layout.
        train_on: None unless the records are conversations.
        max_document_size: May change between runs, and so is not recorded.
        chosen: The names of the settings for reading that the user gave. Not recorded either.
    """

    text_column: str
    text_unit: TextUnit
    encoding: str | None
    keep: list[str]
    format: OutputFormat
    shard_size: int
    shuffle_buffer: int
    seed: int
    csv_quotes: CsvQuotes
    literal_special_tokens: LiteralSpecialTokens
    train_on: TrainOn | None
    max_document_size: int
    chosen: frozenset[str]

    def __post_init__(self) -> None:
        if not isinstance(self.text_column, str):
            raise ConfigError(f"--text-column is {self.text_column!r}; give one column's name.")
        check_choice("--csv-quotes", self.csv_quotes, get_args(CsvQuotes))
        check_choice(
            "--literal-special-tokens", self.literal_special_tokens, get_args(LiteralSpecialTokens)
        )
        check_choice("--text-unit", self.text_unit, get_args(TextUnit))
        check_choice("--format", self.format, get_args(OutputFormat))
        if self.encoding is not None:
            _check_encoding(self.encoding)
        if self.keep and self.format == "npy":
            raise ConfigError("npy shards hold only ids; drop --keep, or use --format parquet.")
        written = [IDS_COLUMN, LABELS_COLUMN] if self.chat else [IDS_COLUMN]
        for name in self.kept_names:
            if not name or [*written, *self.kept_names].count(name) > 1:
                taken = " or ".join(f'"{column}"' for column in written)
                raise ConfigError(f'--keep names "{name}"; give each column once, and not {taken}.')
        if self.chat:
            check_choice("--train-on", self.train_on, get_args(TrainOn))
            if self.format == "npy":
                raise ConfigError("npy shards hold no labels; with --chat, use --format parquet.")
            if self.literal_special_tokens == "text":
                raise ConfigError(
                    "--literal-special-tokens text would spoil the chat template's own tokens; "
                    "leave it out with --chat."
                )

    @property
    def chat(self) -> bool:
        return self.train_on is not None

    @property
    def kept_names(self) -> list[str]:
        return [name.removesuffix(AS_STRING) for name in self.keep]

    @property
    def max_record_size(self) -> int:
        """The most that is held of one record, with its escapes and other fields."""
        return max(_LEAST_RECORD_LIMIT, 4 * self.max_document_size)

    def recorded(self) -> dict[str, object]:
        fields = dataclasses.asdict(self)
        del fields["max_document_size"], fields["chosen"]
        if not self.chat:
            del fields["train_on"]
        return fields


def option(name: str) -> str:
    """A setting's name as the command line spells it."""
    return "--" + name.replace("_", "-")


def check_chat(chat: bool, *, for_chat: dict[str, object], for_text: dict[str, object]) -> bool:
    """Refuse the settings that were given, and are for the other kind of record."""
    for name, value in (for_text if check_bool("chat", chat) else for_chat).items():
        if value is not None:
            raise ConfigError(
                f"with --chat the template places the special tokens; leave {option(name)} out."
                if chat
                else f"{option(name)} applies only to conversations; add --chat."
            )
    return chat


def check_out(out: PathName) -> Path:
    path = check_path("the output", out)
    if "://" in path or path.startswith("s3:/"):  # pathlib drops the second slash.
        raise ConfigError(
            "the output is a URL; give a folder on a local or shared disk. "
            "It can be copied to an object store once it is finished."
        )
    return Path(os.path.expanduser(path))


def _check_encoding(encoding: str) -> None:
    try:
        codecs.lookup(encoding)
        "a".encode(encoding)  # Refuses codecs that are not for text, such as base64.
    except LookupError:
        raise ConfigError(
            f"--encoding is {encoding!r}; give a name such as cp1252 or utf-16-le."
        ) from None
