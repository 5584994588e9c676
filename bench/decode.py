"""The loader's whole job against pyarrow, over the first two billion tokens of ten billion."""

import argparse
import functools
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

import corpora
import tokenlane
from contest.adapters.pyarrow_loop import Stream as PyarrowLoop
from contest.job import BATCH_SIZE, SEQ_LEN, Dataset, Job
from timing import in_turns, report

# How many times less CPU than pyarrow takes only to decode.
GOALS = {"dictionary-snappy": 5, "huge-row-group": 4, "dictionary-zstd": 2.5, "plain-zstd": 1.5}


def stream(source: Path | tokenlane.Source, tokens: int, **settings: Any) -> int:
    steps = tokens // (SEQ_LEN * BATCH_SIZE)
    with tokenlane.Loader(source, SEQ_LEN, BATCH_SIZE, **settings) as loader:
        for batch in itertools.islice(loader.stream(), steps):
            np.from_dlpack(batch.tokens)
    return steps * SEQ_LEN * BATCH_SIZE


def pyarrow_decode(folder: Path) -> int:
    tokens = 0
    for file in map(pq.ParquetFile, corpora.files_in(folder)):
        for group in range(file.num_row_groups):
            column = file.read_row_group(group, use_threads=False).column(0)
            tokens += sum(len(chunk.values) for chunk in column.chunks)
    return tokens


def pyarrow_loop(folder: Path) -> int:
    job = Job(Dataset(folder, "input_ids", "int32", tokens=0), folder, cache=folder, workers=2)
    return sum(batch.size for batch in PyarrowLoop(job, None))


def compare(layout: str, tokens: int, rounds: int) -> None:
    files = corpora.web(layout)
    run = functools.partial(stream, corpora.linked(files), tokens)
    contenders = {"tokenlane": run, "pyarrow, decode only": lambda: pyarrow_decode(files)}
    if layout == "dictionary-snappy":
        contenders["pyarrow loop"] = lambda: pyarrow_loop(files)
        contenders["tokenlane, 1 thread"] = lambda: run(threads=1)
        contenders["tokenlane, 2 threads"] = lambda: run(threads=2)
    corpora.warm(files)
    found = in_turns(contenders, rounds)
    print(f"\n{layout}")
    for name, (rate, cpu) in found.items():
        print(f"  {name:22} {rate / 1e6:7,.0f} Mtokens/s {cpu:6.2f} CPU ns a token")
    rate, cpu = found["tokenlane"]
    report("  times less CPU", found["pyarrow, decode only"].cpu_ns_a_token / cpu, GOALS[layout])
    if "pyarrow loop" in found:
        report("  times the loop's rate", rate / found["pyarrow loop"].tokens_per_second, 4)
        one, two = found["tokenlane, 1 thread"], found["tokenlane, 2 threads"]
        more = two.cpu_ns_a_token / one.cpu_ns_a_token
        report("  CPU on two threads against one", more, 1.1, at_most=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="*", default=list(GOALS), help=", ".join(GOALS))
    parser.add_argument("--tokens", type=float, default=2e9)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    for layout in args.layouts:
        compare(layout, int(args.tokens), args.rounds)


if __name__ == "__main__":
    main()
