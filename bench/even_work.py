"""How much shorter a step gets when each rank takes its costliest micro-batches first.

A simulation, on rows that tokenlane really packs and orders. Ranks wait for each other after each
micro-batch, as under FSDP. A row's time is its floating-point work in a dense model of 8 billion
parameters, with attention inside each piece.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray

import tokenlane.torch

PARAMETERS, LAYERS, WIDTH = 8e9, 32, 4096
RANKS, MICRO_BATCHES = 64, 8
# The sequences' length, and the median and the spread of the documents' log-normal lengths.
CASES = {
    "web, 8k": (2**13, 600, 1.0),
    "web, 32k": (2**15, 600, 1.3),
    "long, 128k": (2**17, 8000, 1.5),
}


def write_corpus(path: Path, median: int, spread: float) -> None:
    random, schema = np.random.default_rng(0), pa.schema({"input_ids": pa.list_(pa.int32())})
    with pq.ParquetWriter(path, schema) as writer:
        for _ in range(256):
            ends = np.cumsum(random.lognormal(np.log(median), spread, 4096).astype(np.int64) + 1)
            offsets = np.append(0, ends[: np.searchsorted(ends, 2**20) + 1]).astype(np.int32)
            rows = pa.ListArray.from_arrays(offsets, np.ones(offsets[-1], np.int32))
            writer.write_table(pa.table({"input_ids": rows}))


def work_of(edges: torch.Tensor, seq_len: int) -> NDArray[np.float64]:
    """For each row: 6 a parameter and token, and 6 a layer, channel and pair of its pieces."""
    starts, sizes = edges[:-1].numpy(), edges.diff().numpy().astype(np.float64)
    pairs = np.bincount(starts // seq_len, sizes**2)
    return 6 * PARAMETERS * seq_len + 6 * LAYERS * WIDTH * pairs


def job_time(path: Path, seq_len: int, steps: int, micro_batch_size: int | None) -> float:
    by_rank = []
    for rank in range(RANKS):
        with tokenlane.torch.Dataset(
            path,
            seq_len,
            MICRO_BATCHES,
            micro_batch_size=micro_batch_size,
            include=["cu_seqlens"],
            rank=rank,
            world_size=RANKS,
        ) as dataset:
            items = itertools.islice(
                dataset.stream(), steps * (MICRO_BATCHES if micro_batch_size else 1)
            )
            by_rank.append(np.concatenate([work_of(it["cu_seqlens"], seq_len) for it in items]))
    return float(np.max(by_rank, axis=0).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=4)
    steps = parser.parse_args().steps
    print(f"{RANKS} ranks, {MICRO_BATCHES} micro-batches of one row, {steps} steps")
    for name, (seq_len, *lengths) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            write_corpus(path := Path(folder, "corpus.parquet"), *lengths)
            as_dealt, by_cost = (job_time(path, seq_len, steps, it) for it in (None, 1))
        print(f"{name:12} a step is {1 - by_cost / as_dealt:.1%} shorter")


if __name__ == "__main__":
    main()
