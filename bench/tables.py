"""How fast `TableLoader` is, beside replay-rec's `ParquetDataset`, and that the two agree.

    python bench/tables.py

The table has a million rows as pyarrow writes them by default: four numeric columns, and two lists
of 1 to 100 items, padded to 50. Both loaders shuffle, and give torch tensors with masks in batches
of 1,024. replay-rec is tried with each number of DataLoader workers up to the cores, and two sizes
of partition, and the fastest counts. It needs other releases of NumPy and pyarrow, so the first run
makes it an environment under bench/data/.

Each loader runs in a process of its own. "First epoch" is timed from the constructor on, without
imports and with no cached index. "Later epochs" is the median of those after it. With its default
budget tokenlane keeps this table's decompressed pages from epoch to epoch. With the smaller one it
does not, as for a large table.
"""

import argparse
import hashlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from timing import ROUNDS

DATA = Path(__file__).parent / "data"
TORCH = "torch==2.13.0"
REPLAY = ["replay-rec[torch]==0.22.0", "numpy<2.2", "pyarrow<24"]
NUMBERS = ["user_id", "age", "rating", "timestamp"]
LISTS = ["item_ids", "category_ids"]
LENGTH = 50
BATCH_SIZE = 1024

Batches = Iterable[dict[str, Any]]


def write_table(path: Path, rows: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(0)
    offsets = np.concatenate([[0], np.cumsum(rng.integers(1, 2 * LENGTH + 1, rows))])
    items = (100_000 ** rng.random(offsets[-1])).astype(np.int64)  # Zipf's law, roughly.
    columns = {
        "user_id": np.arange(rows),
        "age": rng.integers(18, 90, rows, dtype=np.int32),
        "rating": rng.random(rows, dtype=np.float32),
        "timestamp": rng.integers(1_600_000_000, 1_800_000_000, rows),
        "item_ids": pa.ListArray.from_arrays(offsets, items),
        "category_ids": pa.ListArray.from_arrays(offsets, items % 500 + 1),
    }
    draft = path.with_suffix(".draft")
    pq.write_table(pa.table(columns), draft)
    draft.replace(path)


def make_replay_environment(python: str) -> str:
    folder = DATA / "replay-env"
    inner, stamp = str(folder / "bin" / "python"), folder / "installed"
    if not stamp.exists() or stamp.read_text().split() != [TORCH, *REPLAY]:
        subprocess.run([python, "-m", "venv", folder], check=True)
        for packages in ([TORCH], [TORCH, *REPLAY]):  # torch first, or pip may choose another.
            subprocess.run([inner, "-m", "pip", "install", "-q", *packages], check=True)
        stamp.write_text(" ".join([TORCH, *REPLAY]))
    return inner


def tokenlane_opener(table: str, budget: str, cache_dir: str) -> Callable[[], Batches]:
    from tokenlane import Column
    from tokenlane.torch import TableDataset

    columns = dict.fromkeys(NUMBERS, Column()) | dict.fromkeys(LISTS, Column(LENGTH))
    return lambda: TableDataset(
        table, columns, BATCH_SIZE, memory_budget=budget, cache_dir=cache_dir
    )


def replay_opener(table: str, workers: int, partition: int) -> Callable[[], Batches]:
    import torch
    from replay.data.nn.parquet import ParquetDataset

    metadata: dict[str, Any] = {name: {"padding": 0} for name in NUMBERS}
    metadata |= {name: {"shape": LENGTH, "padding": 0} for name in LISTS}

    def open_dataset() -> Batches:
        generator = torch.Generator().manual_seed(0)
        dataset = ParquetDataset(table, metadata, partition, BATCH_SIZE, generator=generator)
        dataset.do_compute_length = False
        return torch.utils.data.DataLoader(
            dataset, batch_size=None, num_workers=workers, persistent_workers=workers > 0
        )

    return open_dataset


def digest(batches: Batches) -> dict[str, str]:
    """Of every array's type, values and shape, with each row once and in storage order."""
    parts: dict[str, list[Any]] = {}
    for batch in batches:
        for key in (name + suffix for name in NUMBERS + LISTS for suffix in ("", "_mask")):
            parts.setdefault(key, []).append(batch[key].numpy().copy())
    _, firsts = np.unique(np.concatenate(parts["user_id"]), return_index=True)
    if np.all(np.diff(firsts) > 0):
        raise SystemExit("the rows were not shuffled")
    arrays = ((key, np.concatenate(parts.pop(key))[firsts]) for key in list(parts))
    return {key: f"{it.dtype}{it.shape}{hashlib.sha256(it).hexdigest()}" for key, it in arrays}


def measure(task: dict[str, Any]) -> dict[str, Any]:
    """Runs in the loader's own process."""
    warnings.filterwarnings("ignore", module="replay|torch")
    with tempfile.TemporaryDirectory() as cache_dir:
        if task["loader"] == "tokenlane":
            open_loader = tokenlane_opener(task["table"], task["budget"], cache_dir)
        else:
            open_loader = replay_opener(task["table"], task["workers"], task["partition"])
        if not task["epochs"]:
            return digest(open_loader())
        seconds, start = [], time.perf_counter()
        loader = open_loader()
        for _ in range(task["epochs"]):
            rows = sum(len(batch["user_id"]) for batch in loader)
            seconds.append((now := time.perf_counter()) - start)
            start = now
            assert rows >= task["rows"]
    return {"first": seconds[0], "later": statistics.median(seconds[1:])}


def run(python: str, **task: Any) -> dict[str, Any]:
    Path(task["table"]).read_bytes()  # Into the page cache.
    command = [python, __file__, "--task", json.dumps(task)]
    environment = os.environ | {
        "OMP_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
    }  # replay advises it.
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment)
    result: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return result


def report(name: str, **task: Any) -> dict[str, float]:
    """The medians of some processes."""
    rounds, rows = [run(**task) for _ in range(ROUNDS)], task["rows"]
    seconds = {key: statistics.median(it[key] for it in rounds) for key in rounds[0]}
    print(f"{name:<44}{rows / seconds['first'] / 1e6:>12.2f}{rows / seconds['later'] / 1e6:>14.2f}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--python", default=sys.executable, help="for replay-rec's environment")
    parser.add_argument("--task", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.task:
        print(json.dumps(measure(json.loads(args.task))))
        return

    DATA.mkdir(exist_ok=True)
    table = DATA / f"table-{args.rows}.parquet"
    if not table.exists():
        write_table(table, args.rows)
    replay_python = make_replay_environment(args.python)
    ours = {"python": sys.executable, "loader": "tokenlane", "table": str(table), "rows": args.rows}
    theirs = ours | {"python": replay_python, "loader": "replay"}

    print(f"{'Million rows a second':<44}{'first epoch':>12}{'later epochs':>14}")
    own = report("tokenlane", **ours, budget="4GiB", epochs=6)
    unkept = report("tokenlane, 600MB budget", **ours, budget="600MB", epochs=6)
    peers = [
        report(
            f"replay-rec, {workers} workers, partition {partition:,}",
            **theirs | {"workers": workers, "partition": partition, "epochs": 2},
        )
        for workers in (0, *range(2, len(os.sched_getaffinity(0)) + 1))
        for partition in (32 * BATCH_SIZE, 128 * BATCH_SIZE)
    ]
    for name, ours_took in (("tokenlane", own), ("with the 600MB budget", unkept)):
        first, later = (min(it[key] for it in peers) / ours_took[key] for key in ("first", "later"))
        print(f"{name + ' against the fastest':<44}{first:>11.1f}x{later:>13.1f}x", flush=True)

    expected = run(**theirs, workers=0, partition=32 * BATCH_SIZE, epochs=0)
    found = run(**ours, budget="4GiB", epochs=0)
    if differing := [key for key in expected if expected[key] != found[key]]:
        raise SystemExit(f"The loaders differ in {', '.join(differing)}.")
    print(f"All {len(expected)} arrays agree in type, shape and every value.")


if __name__ == "__main__":
    main()
