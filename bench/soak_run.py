"""The run that bench/soak.py plays: its files, its sources, and what it excludes on the way."""

import itertools
import random
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tokenlane import Loader, Source

SETTINGS: dict[str, Any] = {"seq_len": 512, "lanes": 24, "eos": 50_256, "block_tokens": 30_000}
STEP_SIZES = 12, 24
ROWS = 1200  # In each file.
DAMAGED = "code/0.parquet", 3  # A file and its row group.

_FIRST_EXCLUSION, _BETWEEN_EXCLUSIONS = 240, 12_000  # Sequences, at the edge of any step.

Checksums = dict[int, int]  # Of each sequence's tokens, by its number.


def write_files(folder: Path) -> None:
    """Parquet's row groups are both smaller and larger than a block."""
    import format_kit

    import making

    rng = np.random.default_rng(0)

    def documents() -> list[list[int]]:
        return [rng.integers(0, 50_256, length).tolist() for length in rng.integers(0, 1000, ROWS)]

    for number, rows_in_group in enumerate([20, 50, 400]):
        columns = {"input_ids": documents(), "score": rng.integers(0, 5, ROWS)}
        making.write(folder / f"web/{number}.parquet", columns, row_group_size=rows_in_group)
    making.write(folder / DAMAGED[0], documents(), row_group_size=20)
    for name, write in ("books", format_kit.write_megatron), ("wiki", format_kit.write_arrow):
        (folder / name).mkdir()
        write(folder / name / "0", documents())


def open_loader(roots: Mapping[str, str], **settings: Any) -> Loader:
    """`roots` has where each source's copy of the files lies."""
    sources = {
        "web": Source(f"{roots['web']}/web", 4, where="score >= 2"),
        "code": Source(f"{roots['code']}/code", 2),
        "books": Source(f"{roots['books']}/books", 2, holdout=0.1),
        "wiki": Source(f"{roots['wiki']}/wiki", 1),
    }
    return Loader(sources, **SETTINGS, **settings)


def steps(loader: Loader, sequences: int, step_size: int) -> Iterator[Checksums]:
    """This rank's, once the job has had so many sequences. Some steps end with an exclusion."""
    for batch, end in zip(loader.stream(), itertools.count(sequences + step_size, step_size)):
        if end % _BETWEEN_EXCLUSIONS == _FIRST_EXCLUSION:
            dice = random.Random(end)
            files = ["web/1.parquet", "books/0.bin", "wiki/0.arrow"]
            loader.exclude([(file, dice.randrange(ROWS)) for file in files * 3])
        yield dict(zip(batch.sequence_ids.tolist(), map(zlib.crc32, batch.tokens), strict=True))


class Reference:
    """An unbroken run on whole, local files. It excludes the row group that others find damaged."""

    def __init__(self, folder: Path) -> None:
        roots = dict.fromkeys(["web", "code", "books", "wiki"], str(folder))
        loader = open_loader(roots, batch_size=min(STEP_SIZES), threads=1)
        loader.exclude(row_groups=[DAMAGED])
        self._steps = steps(loader, 0, min(STEP_SIZES))
        self._checksums: Checksums = {}

    def of(self, numbers: range) -> Checksums:
        while len(self._checksums) < numbers.stop:
            self._checksums |= next(self._steps)
        return {i: self._checksums[i] for i in numbers}
