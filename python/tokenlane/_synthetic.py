"""Seeded data in the shape of tokenized web text, for the demo and the benchmarks."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

VOCABULARY = 50_257

_MEAN_LENGTH = 1000
_SIGMA = 1.0
_TABLE_SIZE = 2**22


def web_like_rows(rows: int, seed: int) -> pa.ListArray:
    """Log-normal lengths of about 1,000 tokens, and ids that follow Zipf's law."""
    random = np.random.default_rng(seed)
    lengths = random.lognormal(np.log(_MEAN_LENGTH) - _SIGMA**2 / 2, _SIGMA, rows)
    offsets = np.concatenate([[0], np.ceil(lengths).cumsum()]).astype(np.int32)
    # Drawing from a table is many times quicker than a search for each token.
    shares = np.cumsum(1 / np.arange(1, VOCABULARY + 1))
    table = np.searchsorted(shares, np.linspace(0, shares[-1], _TABLE_SIZE)).astype(np.int32)
    return pa.ListArray.from_arrays(
        offsets, table[random.integers(_TABLE_SIZE, size=offsets[-1], dtype=np.int32)]
    )


def write_web_like(path: Path, rows: int, seed: int, **options: Any) -> None:
    """One file of 1,000 rows a group. `options` go to pyarrow's writer."""
    table = pa.table({"input_ids": web_like_rows(rows, seed)})
    pq.write_table(table, path, **{"row_group_size": 1000, "compression": "snappy", **options})
