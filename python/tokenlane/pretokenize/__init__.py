"""From raw text to the shards that the loader reads best.

It uses `_catalog`, `_storage` and `_core`, and no loader.
"""

from collections.abc import Mapping, Sequence
from typing import get_args

from tokenlane._config.checks import check_bool, check_choice, check_int, check_optional_int
from tokenlane._config.job_array import choose_part
from tokenlane._config.paths import PathName, Paths, check_path, check_paths
from tokenlane._support.units import parse_bytes
from tokenlane.pretokenize._settings import (
    CsvQuotes,
    Dtype,
    Engine,
    InputFormat,
    LiteralSpecialTokens,
    OutputFormat,
    Selection,
    Settings,
    TextUnit,
    TrainOn,
    check_chat,
    check_out,
)
from tokenlane.pretokenize._summary import Summary

__all__ = ["Summary", "tokenize"]


def tokenize(
    source: Paths,
    out: PathName,
    *,
    tokenizer: PathName,
    engine: Engine = "tokenizers",
    chat: bool = False,
    chat_template: PathName | None = None,
    train_on: TrainOn | None = None,
    bos: str | int | None = None,
    eos: str | int | None = None,
    add_special_tokens: bool = True,
    literal_special_tokens: LiteralSpecialTokens | None = None,
    text_column: str | None = None,
    text_unit: TextUnit | None = None,
    csv_quotes: CsvQuotes | None = None,
    input_format: InputFormat | None = None,
    encoding: str | None = None,
    skip_bad: bool = False,
    max_document_size: int | str = "64MB",
    files: str | None = None,
    config: str | None = None,
    split: str | None = None,
    revision: str | None = None,
    cache_dir: PathName | None = None,
    storage_options: Mapping[str, object] | None = None,
    format: OutputFormat = "parquet",
    dtype: Dtype | None = None,
    keep: Sequence[str] = (),
    shard_size: int | str = "512MB",
    shuffle_buffer: int = 10_000,
    seed: int = 42,
    workers: int | None = None,
    part: tuple[int, int] | None = None,
    progress: bool = True,
) -> Summary:
    """Tokenize text into shards in the folder `out`, or go on where an earlier call stopped.

    The shards are the same bytes for any `workers` and `part`, and after any interruption.

    Args:
        source: Files, folders, globs, URLs or `hf://datasets/org/name`.
        tokenizer: A `tokenizer.json`, its folder, or a Hub name, with `@revision` if wanted.
        engine: `"gigatoken"` is quicker, and is checked against `tokenizers` as it goes.
        chat: Whether the records are conversations, to be tokenized as transformers'
            `apply_chat_template` does. The shards then have a column `labels` too.
        chat_template: A Jinja file, in place of the model's template.
        train_on: The targets: the turns of the `"assistant"` (the default), the `"last"` of them,
            or `"all"` tokens.
        bos: A token, or an id if it is an int, to begin every document with exactly once.
        eos: The same, to end every document.
        add_special_tokens: Whether to add what the tokenizer itself puts round a text.
        literal_special_tokens: What a special token's spelling in a text becomes: its `"id"`, or
            ordinary `"text"`. By default its id, with a warning.
        text_column: By default `"text"`. `"doc.text"` names a field inside another. With `chat`,
            the column of messages, if it has an unusual name.
        text_unit: What makes one document of a plain text file. By default a line.
        csv_quotes: `"parse"` reads quotes as CSV does, and `"keep"` as text. By default they are
            parsed, with a warning if that changes a row parted by tabs or bars.
        input_format: The files' format, if their names do not tell it.
        encoding: That of text files with no byte-order mark, if it is not UTF-8.
        skip_bad: Count bad records and go on, instead of stopping at the first.
        max_document_size: A longer text, in UTF-8, is a bad record.
        files: A glob that picks among the files of each folder or Hub dataset.
        config: With `split`, `revision` and `cache_dir`, for Hub datasets only.
        storage_options: For URLs, as `Loader` takes them.
        dtype: By default the smallest that holds the tokenizer's largest id.
        keep: Other columns to carry along. `"name:string"` stores any value as text.
        shuffle_buffer: In documents. 0 keeps the input's order.
        workers: By default the cores that this job may use.
        part: `(i, n)` makes only share `i` of `n`, from 0. By default a Slurm job array's.

    Raises:
        ConfigError: A setting is wrong, or `out` holds other data or another run.
        DataError: An input is damaged or holds no text.
        StorageError: An input cannot be read or changed, or `out` cannot be written.
    """
    selection = Selection(
        sources=check_paths("the input", source),
        pattern=files,
        input_format=input_format,
        config=config,
        split=split,
        revision=revision,
        cache_dir=None if cache_dir is None else check_path("--cache-dir", cache_dir),
        storage_options=storage_options,
    )
    for_reading = {
        "text_column": text_column,
        "text_unit": text_unit,
        "csv_quotes": csv_quotes,
        "encoding": encoding,
        "literal_special_tokens": literal_special_tokens,
    }
    chat = check_chat(
        chat,
        for_chat={"chat_template": chat_template, "train_on": train_on},
        for_text={"bos": bos, "eos": eos},
    )
    settings = Settings(
        text_column=("" if chat else "text") if text_column is None else text_column,
        train_on="assistant" if chat and train_on is None else train_on,
        text_unit="line" if text_unit is None else text_unit,
        csv_quotes="parse" if csv_quotes is None else csv_quotes,
        literal_special_tokens="id" if literal_special_tokens is None else literal_special_tokens,
        max_document_size=parse_bytes("--max-document-size", max_document_size),
        chosen=frozenset(name for name, value in for_reading.items() if value is not None),
        encoding=encoding,
        keep=[keep] if isinstance(keep, str) else list(keep),
        format=format,
        shard_size=parse_bytes("--shard-size", shard_size),
        shuffle_buffer=check_int("--shuffle-buffer", shuffle_buffer, 0),
        seed=check_int("--seed", seed, 0, 2**64 - 1),
    )
    out = check_out(out)
    workers = check_optional_int("--workers", workers, 1)
    share = choose_part(part)
    check_choice("--engine", engine, get_args(Engine))

    # These bring in pyarrow, which `import tokenlane` does without.
    from tokenlane.pretokenize._encode.encoder import open_chat_encoder, open_encoder
    from tokenlane.pretokenize._job.driver import began_without_config_tokens, date_of_run, run

    name = check_path("--tokenizer", tokenizer)
    if chat:
        template = None if chat_template is None else check_path("--chat-template", chat_template)
        encoder = open_chat_encoder(name, template, dtype=dtype, date=date_of_run(out))
    else:
        encoder = open_encoder(
            name,
            bos=bos,
            eos=eos,
            add_special_tokens=check_bool("add_special_tokens", add_special_tokens),
            dtype=dtype,
            spellings_as_text=settings.literal_special_tokens == "text",
            with_config_tokens=not began_without_config_tokens(out),
        )
    return run(
        selection,
        out,
        settings,
        encoder.with_gigatoken() if engine == "gigatoken" else encoder,
        skip_bad=check_bool("skip_bad", skip_bad),
        workers=workers,
        share=share,
        progress=progress,
    )
