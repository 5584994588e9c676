"""Changes of course at scale: opening after fifty, a thousand set_weights, and what was seen."""

import argparse
import gc
import itertools
import logging
import pickle
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import corpora
from scale import megatron_pair, thousand_row_groups
from timing import in_new_process, medians, peak_memory, report
from tokenlane import Loader, Source
from tokenlane._synthetic import web_like_rows

CHANGES, SOURCES = 50, 10
FILES = 10_000  # Of a billion tokens each.
KINDS = ("files added", "without", "weights", "files added", "files removed")


def loader_of(sources: dict[str, dict[str, Any]], seq_len: int, cache: Path) -> Loader:
    opened = {name: Source(**it) for name, it in sources.items()}
    job = {"global_batch_size": 2**23 // seq_len, "rank": 0, "world_size": 256}
    return Loader(opened, seq_len, **job, cache_dir=cache)


def open_after(sources: dict[str, Any], seq_len: int, cache: Path, state: bytes) -> list[float]:
    """Seconds to open and to resume, up to a plan of the first step, and the growth of memory."""
    before, start = peak_memory(), time.perf_counter()
    loader = loader_of(sources, seq_len, cache)
    opened = time.perf_counter()
    loader.resume(state)
    loader._run.epochs.order_at(loader.step)
    return [opened - start, time.perf_counter() - opened, peak_memory() - before]


def change_fifty_times(out: Path) -> None:
    """All in the first epoch, of which they go through 60%. Two of them double `seq_len`."""
    folder = corpora.linked(corpora.made("thousand-row-groups", thousand_row_groups), FILES + 1000)
    files, rng = iter(sorted(map(str, corpora.files_in(folder)))), random.Random(0)
    sizes = [FILES // SOURCES + 41 * (2 * it - SOURCES + 1) // 2 for it in range(SOURCES)]
    sources: dict[str, dict[str, Any]] = {
        f"s{number}": {"path": list(itertools.islice(files, size)), "weight": 1}
        for number, size in enumerate(sizes)
    }
    seq_len, seconds = 4096, []
    loader = loader_of(sources, seq_len, out)
    steps = int(0.6 * len(loader)) // CHANGES
    for number in range(CHANGES):
        loader.seek(loader.step + steps)
        state, kind, source = (
            loader.checkpoint(),
            KINDS[number % 5],
            rng.choice([*sources.values()]),
        )
        if number in (22, 42):
            seq_len *= 2
        elif kind == "files added":
            source["path"] = source["path"] + list(itertools.islice(files, 37))
        elif kind == "files removed":
            source["path"] = source["path"][:-3]
        elif kind == "without":
            listed = {"_file": source["path"][number : number + 4] * 500}
            source["without"] = pa.table(listed | {"_row": rng.sample(range(10**6), 2000)})
        else:
            source["weight"] = rng.uniform(0.9, 1.1)
        del loader
        gc.collect()
        start = time.perf_counter()
        loader = loader_of(sources, seq_len, out)
        loader.resume(state, allow_changes=True, partly_read="rest")
        seconds.append(time.perf_counter() - start)
    (out / "run.pickle").write_bytes(pickle.dumps((sources, seq_len, loader.checkpoint(), seconds)))


def fifty_changes() -> None:
    cache = corpora.made("fifty-changes", change_fifty_times)
    sources, seq_len, state, seconds = pickle.loads((cache / "run.pickle").read_bytes())
    opened, resumed, memory = medians(in_new_process, open_after, sources, seq_len, cache, state)
    print(f"\nTen trillion tokens in {SOURCES} sources, after {CHANGES} changes")
    print(f"  seconds for a change: median {np.median(seconds):.1f}, most {max(seconds):.1f}")
    print(f"  checkpoint {len(state) / 1e3:.0f} kB, memory {memory / 1e6:,.0f} MB")
    print(f"  seconds to open with no resume: {opened:.1f}")
    report("  seconds to open and resume", opened + resumed, 10, at_most=True)


def thousand_weights() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for number in range(50):
            table = pa.table({"input_ids": web_like_rows(500, number)})
            pq.write_table(table, f"{folder}/{number}.parquet")
        sources = {f"source-{it}": Source(f"{folder}/{it}.parquet", 1) for it in range(50)}
        loader, rng, calls = Loader(sources, 2048, 16), random.Random(0), []
        for _ in itertools.islice(loader.stream(), 1000):
            start = time.perf_counter()
            loader.set_weights({name: rng.random() for name in sources})
            calls.append(time.perf_counter() - start)
        state, start = loader.checkpoint(), time.perf_counter()
        loader.seek(10**6)
        next(loader.stream())
        seek = time.perf_counter() - start
    print(f"\n1,000 calls of set_weights on 50 sources: the last took {calls[-1] * 1000:.0f} ms")
    report("  MB of checkpoint", len(state) / 1e6, 1, at_most=True)
    report("  seconds for a seek and its batch", seek, 0.1, at_most=True)


def seen_rate(prefix: Path, packing: Any, changes: int) -> list[float]:
    """Documents a second, and the growth of memory."""
    loader = Loader(prefix, 4096, 512, packing=packing)
    for number in range(changes + 1):
        loader.seek(loader.step + len(loader) // (2 * changes + 2))
        state, loader = (
            loader.checkpoint(),
            Loader(prefix, 4096, 512, packing=packing, visits=2 + number),
        )
        loader.resume(state, allow_changes=True)
    before, start = peak_memory(), time.perf_counter()
    documents = sum(map(len, loader.seen()))
    return [documents / (time.perf_counter() - start), peak_memory() - before]


def seen() -> None:
    """Megatron's index has the lengths, so that this times the arithmetic."""
    with tempfile.TemporaryDirectory(dir=corpora.DATA) as folder:
        for number, ending in itertools.product(range(20), (".bin", ".idx")):
            Path(f"{folder}/{number}{ending}").hardlink_to(f"{megatron_pair(10**6)}{ending}")
        paths = [f"{folder}/{it}.bin" for it in range(20)]
        cases = [("20 files", paths, "concat", 0), ("20 files", paths, "concat", 3)]
        cases += [
            ("20 files", paths, "best_fit", 0),
            ("one file", megatron_pair(2 * 10**7), "concat", 0),
        ]
        for name, path, packing, changes in cases:
            rate, memory = medians(in_new_process, seen_rate, path, packing, changes)
            print(f"\nseen: 20 million documents in {name}, {packing}, {changes} changes")
            print(f"  MB of memory: {memory / 1e6:.0f}")
            report("  million documents a second", rate / 1e6, 10)


logging.getLogger("tokenlane").addHandler(logging.NullHandler())

if __name__ == "__main__":
    parts: dict[str, Callable[[], None]] = {
        "fifty": fifty_changes,
        "weights": thousand_weights,
        "seen": seen,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for part in parser.parse_args().parts:
        parts[part]()
