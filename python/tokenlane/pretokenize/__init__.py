"""From raw text to the shards that the loader reads best."""

import os
from collections.abc import Sequence
from pathlib import Path

from tokenlane._units import parse_bytes
from tokenlane.pretokenize._machine import choose_share
from tokenlane.pretokenize._settings import (
    Dtype,
    InputFormat,
    OutputFormat,
    Selection,
    Settings,
    TextUnit,
    check_count,
    check_out,
)
from tokenlane.pretokenize._summary import Summary

__all__ = ["Summary", "tokenize"]


def tokenize(
    source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    tokenizer: str | os.PathLike[str],
    bos: str | int | None = None,
    eos: str | int | None = None,
    add_special_tokens: bool = True,
    text_column: str = "text",
    text_unit: TextUnit = "line",
    input_format: InputFormat | None = None,
    encoding: str | None = None,
    skip_bad: bool = False,
    files: str | None = None,
    config: str | None = None,
    split: str | None = None,
    revision: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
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
        source: Files, folders, globs, `s3://` URLs or `hf://datasets/org/name`.
        tokenizer: A `tokenizer.json`, its folder, or a Hub name, with `@revision` if wanted.
        bos: A token, or an id if it is an int, to begin every document with exactly once.
        eos: The same, to end every document.
        add_special_tokens: Whether to add what the tokenizer itself puts round a text.
        text_unit: What makes one document of a plain text file.
        input_format: The files' format, if their names do not tell it.
        encoding: That of text files with no byte-order mark, if it is not UTF-8.
        skip_bad: Count bad records and go on, instead of stopping at the first.
        files: A glob that picks among the files of each folder or Hub dataset.
        config: With `split`, `revision` and `cache_dir`, for Hub datasets only.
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
    sources = [source] if isinstance(source, str | os.PathLike) else source
    selection = Selection(
        sources=tuple(os.fspath(each) for each in sources),
        pattern=files,
        input_format=input_format,
        config=config,
        split=split,
        revision=revision,
        cache_dir=None if cache_dir is None else os.fspath(cache_dir),
    )
    settings = Settings(
        text_column=text_column,
        text_unit=text_unit,
        encoding=encoding,
        keep=[keep] if isinstance(keep, str) else list(keep),
        format=format,
        shard_size=parse_bytes("--shard-size", shard_size),
        shuffle_buffer=shuffle_buffer,
        seed=seed,
    )
    check_out(os.fspath(out))
    if workers is not None:
        check_count("--workers", workers, least=1)
    share = choose_share(part)

    # These bring in pyarrow, which `import tokenlane` does without.
    from tokenlane.pretokenize._encoder import open_encoder
    from tokenlane.pretokenize._run import run

    encoder = open_encoder(
        os.fspath(tokenizer), bos=bos, eos=eos, add_special_tokens=add_special_tokens, dtype=dtype
    )
    return run(
        selection,
        Path(out).expanduser(),
        settings,
        encoder,
        skip_bad=skip_bad,
        workers=workers,
        share=share,
        progress=progress,
    )
