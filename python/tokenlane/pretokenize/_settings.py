"""The settings of `tokenize`, checked before any work. A message names each by its flag."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Any, Literal

from tokenlane._config import kinds
from tokenlane._config.checks import check_bool, check_column
from tokenlane._config.hf_dataset import HuggingFaceDataset, is_dataset
from tokenlane._config.paths import PathName, Paths, check_path, check_paths, is_on_hub, is_remote
from tokenlane._config.spec import Converted, Kind, Spec, order_settings, setting
from tokenlane._storage.globs import matches
from tokenlane._storage.options import check_storage_options, given_options
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError

InputFormat = Literal["parquet", "jsonl", "csv", "text"]
TextUnit = Literal["line", "paragraph", "file"]
CsvQuotes = Literal["parse", "keep"]
LiteralSpecialTokens = Literal["id", "text"]
Engine = Literal["tokenizers", "gigatoken"]
RecordKind = Literal["text", "sft", "pairs"]
TrainOn = Literal["assistant", "last", "all"]
OutputFormat = Literal["parquet", "npy"]
Dtype = Literal["uint8", "uint16", "uint32", "int16", "int32", "int64"]

IDS_COLUMN = "input_ids"
LABELS_COLUMN = "labels"
PAIR_COLUMNS = ("prompt_ids", "chosen_ids", "rejected_ids")
ORIGIN = ("input_file", "input_line")
RULES = (
    4  # The version of plan.json. A run keeps the rules for records of the one that it began in.
)
AS_STRING = ":string"
_IMPLIED = {"text_unit": "line", "csv_quotes": "parse", "train_on": "assistant"}
# What these settings were in a run that did not record them.
UNRECORDED = _IMPLIED | {"literal_special_tokens": "id"}
_LEAST_RECORD_LIMIT = 256_000_000


def option(name: str) -> str:
    """A setting's name as the command line spells it."""
    return "--" + name.replace("_", "-")


def _text(metavar: str, wanted: str) -> Kind:
    def check(name: str, value: object) -> str:
        if not isinstance(value, str):
            raise ConfigError(f"{name} is {quoted(value)}; give {wanted}.")
        return value

    return Kind(check, {"metavar": metavar})


def _check_source(_: str, source: Any) -> tuple[Any, ...]:
    if is_dataset(source):
        return (source,)
    if isinstance(source, list | tuple) and any(map(is_dataset, source)):
        return tuple(part for it in source for part in _check_source("", it))
    return check_paths("the input", source)


def _check_out(_: str, out: PathName) -> Path:
    path = check_path("the output", out)
    if "://" in path or path.startswith("s3:/"):  # pathlib drops the second slash.
        raise ConfigError(
            "the output is a URL; give a folder on a local or shared disk. "
            "It can be copied to an object store once it is finished."
        )
    return Path(os.path.expanduser(path))


def _check_encoding(name: str, encoding: str) -> str:
    try:
        "a".encode(encoding)  # Also refuses codecs that are not for text, such as base64.
    except (LookupError, TypeError, ValueError):
        raise ConfigError(
            f"{name} is {quoted(encoding)}; give a name such as cp1252 or utf-16-le."
        ) from None
    return encoding


def _check_keep(name: str, keep: Any) -> list[str]:
    is_several = hasattr(keep, "__iter__") and not isinstance(keep, str)
    return [check_column(name, it) for it in (keep if is_several else [keep])]


def _token(text: str) -> str | int:
    if text.lower() in ("none", "false"):
        return False
    return int(text) if re.fullmatch("-?[0-9]+", text) else text


# Only the tokenizer can check a token.
_TOKEN = Kind(lambda _, it: it, {"type": _token, "metavar": "TOKEN"})
_PATH = Kind(check_path, {"metavar": "PATH"})
_HUB_NAME = _text("NAME", "a name")


class TokenizeSpec(Spec):
    """A setting that fixes the order is recorded with the shards, and a run cannot change it."""

    source: Converted[
        Paths | HuggingFaceDataset | Sequence[PathName | HuggingFaceDataset], tuple[Any, ...]
    ] = setting("Input", Kind(_check_source, None))
    """Files, folders, globs, URLs or `hf://datasets/org/name`. In Python, a `datasets.Dataset`."""
    out: Converted[PathName, Path] = setting("Output", Kind(_check_out, None))
    """A new or empty folder, or that of an unfinished run."""
    _: KW_ONLY

    tokenizer: Converted[PathName, str] = setting(
        "Tokenizer", Kind(check_path, {"metavar": "NAME", "required": True})
    )
    """A `tokenizer.json`, its folder, or a Hub name, with `@revision` if wanted."""
    engine: Engine = setting("Tokenizer", kinds.choice(Engine), default="tokenizers")
    """ "gigatoken" is quicker, and is checked against `tokenizers` as it goes."""
    bos: str | int | None = setting("Tokenizer", _TOKEN, default=None)
    """A token or an id that begins every document, once."""
    eos: str | int | None = setting("Tokenizer", _TOKEN, default=None)
    """A token or an id that ends every document, once. By default the tokenizer's EOS. False, or
    "none" as a flag, adds none."""
    add_special_tokens: bool = setting(
        "Tokenizer", kinds.BOOLEAN, default=True, flag="special-tokens"
    )
    """Whether to add what the tokenizer itself puts round a text, as is the default."""
    literal_special_tokens: LiteralSpecialTokens | None = setting(
        "Tokenizer", kinds.choice(LiteralSpecialTokens), default=None, fixes_order=True
    )
    """What a special token's spelling in a text becomes: its "id", or ordinary "text". By default
    it is text, but for a document's own BOS and EOS."""

    kind: RecordKind | None = setting(
        "Conversations",
        kinds.choice(RecordKind),
        default=None,
        fixes_order=lambda spec: spec.kind != "text",
    )
    """What a record is: a "text"; for "sft", a conversation, or a prompt and its completion; or one
    of the "pairs" of a chosen and a rejected answer. By default the first records tell."""
    chat: bool = setting("Conversations", kinds.BOOLEAN, default=False)
    """Whether to tokenize as transformers' `apply_chat_template` does. Messages always are, so this
    is for a prompt and completions that are strings."""
    chat_template: Converted[PathName | None, str | None] = setting(
        "Conversations", _PATH, default=None
    )
    """A Jinja file, in place of the model's."""
    train_on: TrainOn | None = setting(
        "Conversations",
        kinds.choice(TrainOn),
        default=None,
        fixes_order=lambda spec: spec.kind == "sft",
    )
    """The targets: the turns of the "assistant" (the default), its "last", or "all" tokens."""

    text_column: str | None = setting(
        "Input", _text("NAME", "one column's name"), default=None, fixes_order=True
    )
    """By default "text". "doc.text" names a field inside another. For conversations, the column of
    messages, if it has an unusual name."""
    text_unit: TextUnit | None = setting(
        "Input", kinds.choice(TextUnit), default=None, fixes_order=True
    )
    """What makes one document of a plain text file. By default a line."""
    csv_quotes: CsvQuotes | None = setting(
        "Input", kinds.choice(CsvQuotes), default=None, fixes_order=True
    )
    """ "parse" reads quotes as CSV does, and "keep" as text. By default they are parsed,
    and a file parted by tabs or bars that may mean either is refused."""
    input_format: InputFormat | None = setting("Input", kinds.choice(InputFormat), default=None)
    """By default each file's name tells it."""
    encoding: str | None = setting(
        "Input", Kind(_check_encoding, {"metavar": "NAME"}), default=None, fixes_order=True
    )
    """That of text files with no byte-order mark, if it is not UTF-8."""
    files: str | None = setting("Input", _text("GLOB", "one glob"), default=None)
    """A glob that picks among the files of each folder or Hub dataset."""
    skip_bad: bool = setting("Input", kinds.BOOLEAN, default=False)
    """Go on past bad records, and list them in the output's `_bad_records.jsonl`."""
    lenient: bool = setting("Input", kinds.BOOLEAN, default=False)
    """Take a record though its tokens may leave out or garble a part of it."""
    allow_missing: bool = setting("Input", kinds.BOOLEAN, default=False)
    """Go on though a file is empty, or missing from a list of shards."""
    max_document_size: Converted[int | str, int] = setting("Input", kinds.BYTES, default="64MB")
    """A longer text, in UTF-8, is a bad record."""
    storage_options: Mapping[str, object] | None = setting(
        "Input", kinds.options(lambda _, it: given_options(it)), default=None, flag="storage-option"
    )
    """For URLs, as `Loader` takes them."""

    config: str | None = setting("Hub", _HUB_NAME, default=None)
    """By default the dataset's own."""
    split: str | None = setting("Hub", _HUB_NAME, default=None)
    """By default "train"."""
    revision: str | None = setting("Hub", _HUB_NAME, default=None)
    """A branch, tag or commit."""
    cache_dir: Converted[PathName | None, str | None] = setting("Hub", _PATH, default=None)
    """The folder for downloads, in place of the Hub's cache."""

    format: OutputFormat = setting(
        "Output", kinds.choice(OutputFormat), default="parquet", fixes_order=True
    )
    """Of the shards."""
    dtype: Dtype | None = setting("Output", kinds.choice(Dtype), default=None)
    """By default the smallest that holds every id."""
    keep: Sequence[str] = setting(
        "Output",
        Kind(_check_keep, {"type": kinds.names, "action": "extend", "metavar": "A,B"}),
        default=(),
        fixes_order=True,
    )
    """Other columns to carry along. "name:string" stores any value as text."""
    shard_size: Converted[int | str, int] = setting(
        "Output", kinds.BYTES, default="512MB", fixes_order=True
    )
    """About how large a shard is."""
    shuffle_buffer: int = setting("Output", kinds.integer(0), default=10_000, fixes_order=True)
    """In documents. 0 keeps the input's order."""
    seed: int = setting("Output", kinds.integer(0, 2**64 - 1), default=42, fixes_order=True)
    """Of the shuffle."""

    workers: int | None = setting("Work", kinds.integer(1), default=None)
    """By default the cores that this job may use."""
    part: tuple[int, int] | None = setting("Work", kinds.PART, default=None)
    """Make only share I of N, counted from 0. By default that of a Slurm job array's task."""
    progress: bool = setting(
        "Work", Kind(check_bool, {"action": "store_false"}), default=True, flag="quiet"
    )
    """Progress is shown on standard error, unless this turns it off."""

    def _spelling(self, name: str) -> str:
        return option(name)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not any(map(is_remote, self.paths)):
            check_storage_options(self.storage_options)
        if not any(map(is_on_hub, self.paths)):
            for_hub = ["config", "split", "revision", "cache_dir"]
            self._refuse(for_hub, "{} applies only to hf://datasets/ inputs; leave it out.")
        if self.chat_template is not None:
            object.__setattr__(self, "chat", True)
        if self.chat:
            ends = ["bos", "eos"]
            self._refuse(ends, "the chat template places the special tokens; leave {} out.")
        if self.kind == "text" and self.chat:
            raise ConfigError("a text has no turns for a chat template; drop --kind or --chat.")
        if self.kind in ("text", "pairs"):
            self._refuse(["train_on"], "{} applies only to conversations; add --chat, or drop it.")
        if self.kind == "pairs":
            self._refuse(["text_column"], "a pair's columns go by their names; leave {} out.")
        if self.engine == "gigatoken" and (self.chat or self.spellings_as_text):
            flag = "--chat" if self.chat else "--literal-special-tokens text"
            raise ConfigError(f"gigatoken cannot do what {flag} needs. Leave --engine out.")
        self._check_columns()

    def _refuse(self, names: list[str], message: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise ConfigError(message.format(option(name)))

    def _check_columns(self) -> None:
        if self.format == "npy" and self.keep:
            raise ConfigError("npy shards hold only ids; drop --keep, or use --format parquet.")
        if self.format == "npy" and self.kind in ("sft", "pairs"):
            raise ConfigError("npy shards hold no labels and no pairs; use --format parquet.")
        written = [*self.written_columns, *ORIGIN * (self.kind in ("sft", "pairs"))]
        for name in self.kept_names:
            if not name or [*written, *self.kept_names].count(name) > 1:
                taken = " or ".join(f'"{column}"' for column in written)
                raise ConfigError(
                    f"--keep names {quoted(name)}; give each column once, and not {taken}."
                )

    @property
    def paths(self) -> tuple[str, ...]:
        """The inputs that are no `datasets.Dataset`."""
        return tuple(it for it in self.source if isinstance(it, str))

    @property
    def column(self) -> str:
        """The text's. Empty if examples are found by their layout."""
        usual = "text" if self.kind == "text" else ""
        return usual if self.text_column is None else self.text_column

    @property
    def written_columns(self) -> Sequence[str]:
        """Those with a value for each token."""
        by_kind = {"sft": (IDS_COLUMN, LABELS_COLUMN), "pairs": PAIR_COLUMNS}
        return by_kind.get(self.kind or "", [IDS_COLUMN])

    @property
    def kept_names(self) -> list[str]:
        return [name.removesuffix(AS_STRING) for name in self.keep]

    @property
    def spellings_as_text(self) -> bool:
        return self.literal_special_tokens == "text"

    @property
    def max_record_size(self) -> int:
        """The most that is held of one record, with its escapes and other fields."""
        return max(_LEAST_RECORD_LIMIT, 4 * self.max_document_size)

    def picks(self, name: str) -> bool:
        """Whether `--files` picks a file. A pattern with no `/` applies at any depth."""
        pattern = self.files
        return pattern is None or matches(pattern if "/" in pattern else f"**/{pattern}", name)

    def recorded(self) -> dict[str, object]:
        """The `settings` of index.json."""
        given = order_settings(self) | {"text_column": self.column}
        return {name: _IMPLIED.get(name) if it is None else it for name, it in given.items()}


class EarlierSpec(TokenizeSpec):
    """Of a run that began before version 4. It reads fewer columns, whose sizes place its rows."""
