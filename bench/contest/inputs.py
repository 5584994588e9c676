"""The datasets that the loaders are given. Each is made once, under `corpora.DATA`."""

import hashlib
import itertools
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import corpora
from contest.job import Dataset
from tokenlane import _core
from tokenlane._catalog.catalog import Catalog
from tokenlane._storage.access import Access
from tokenlane._synthetic import web_like_rows, write_web_like

FULL_TOKENS = 250_000_000
_COLUMN = "input_ids"


def synthetic(scale: float) -> Dataset:
    rows = round(corpora.ROWS_IN_FILE * scale)

    def fill(folder: Path) -> None:
        for number in range(corpora.FILES):
            write_web_like(folder / f"part-{number}.parquet", rows, number)

    return _described(corpora.web() if scale == 1 else corpora.made(f"web-{rows}", fill), _COLUMN)


def users_own(path: str, column: str | None, scale: float, cache: Path) -> Dataset:
    """Its first files, as many as match the synthetic data in size: the peers must copy them."""
    catalog = Catalog(Access(cache, None), [path], [(column, _core.Role.TOKENS)])
    chosen, tokens = [], 0
    for file in catalog.files:
        if file.tokens and tokens < FULL_TOKENS * scale:
            chosen.append(file)
            tokens += file.tokens
    identity = repr([(it.info.path, it.info.size, it.info.version) for it in chosen])
    column = catalog.index.columns[0]
    name = "own-" + hashlib.sha256((identity + column).encode()).hexdigest()[:12]
    return _described(_links(name, [Path(it.info.path) for it in chosen]), column)


def first_files(dataset: Dataset, count: int) -> Dataset:
    folder = _links(f"{dataset.folder.name}-first-{count}", dataset.files[:count])
    return replace(_described(folder, dataset.column), dtype=dataset.dtype)


def copied(dataset: Dataset, copies: int) -> Dataset:
    """So many times as large, in real files: links would share their pages in the cache."""

    def fill(folder: Path) -> None:
        for copy, file in itertools.product(range(copies), dataset.files):
            shutil.copyfile(file, folder / f"{copy:05}-{file.name}")

    folder = corpora.made(f"{dataset.folder.name}-copies-{copies}", fill)
    return replace(dataset, folder=folder, tokens=dataset.tokens * copies)


def origins(scale: float) -> Dataset:
    """Eight files whose ids are 1, 2, 3, ... in storage order, which leaves 0 to padding."""
    groups, rows = 8, max(16, round(400 * scale))

    def fill(folder: Path) -> None:
        last = 0
        for number in range(8):
            offsets = web_like_rows(groups * rows, number).offsets
            ids = np.arange(offsets[-1].as_py(), dtype=np.int32) + (last + 1)
            table = pa.table({_COLUMN: pa.ListArray.from_arrays(offsets, ids)})
            path = folder / f"part-{number}.parquet"
            pq.write_table(table, path, row_group_size=rows, use_dictionary=False)
            last = int(ids[-1])

    return _described(corpora.made(f"origins-{rows}", fill), _COLUMN)


def sorted_by_source(scale: float) -> tuple[Path, list[float]]:
    """Twenty unequal sources, one after another, with each one's share. An id is its source."""
    rows, length = 4000, 1000
    files = [
        max(1, round(12 * (source + 1) * scale))
        for source in np.random.default_rng(0).permutation(20)
    ]

    def fill(folder: Path) -> None:
        offsets = np.arange(rows + 1, dtype=np.int32) * length
        for source, count in enumerate(files):
            lists = pa.ListArray.from_arrays(offsets, np.full(rows * length, source, np.int32))
            first = folder / f"{source:02}-0000.parquet"
            pq.write_table(pa.table({_COLUMN: lists}), first, row_group_size=1000)
            for copy in range(1, count):
                (folder / f"{source:02}-{copy:04}.parquet").symlink_to(first.name)

    return corpora.made(f"sorted-{sum(files)}", fill), [it / sum(files) for it in files]


def _links(name: str, files: Sequence[Path]) -> Path:
    def fill(folder: Path) -> None:
        for number, file in enumerate(files):
            (folder / f"{number:05}.parquet").symlink_to(file.resolve())

    return corpora.made(name, fill)


def _described(folder: Path, column: str) -> Dataset:
    tokens = largest = 0
    for file in corpora.files_in(folder):
        for rows in pq.ParquetFile(file).iter_batches(1000, columns=[column]):
            ids = rows.column(0).flatten()
            tokens += len(ids)
            largest = max(largest, pc.max(ids).as_py() or 0)
    return Dataset(folder.absolute(), column, "uint16" if largest < 2**16 else "int32", tokens)
