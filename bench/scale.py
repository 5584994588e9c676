"""Time and memory for a huge row group, millions of row groups and a huge Megatron index."""

import argparse
import os
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import corpora
from timing import in_new_process, medians, peak_memory, report
from tokenlane import Loader, _core
from tokenlane._synthetic import web_like_rows

VISITS = 4
MIB = 2**20


def one_row_group(rows: int) -> Path:
    """As pyarrow writes Python's integers by default."""

    def fill(folder: Path) -> None:
        chunks = [web_like_rows(50_000, seed) for seed in range(rows // 50_000)]
        table = pa.table({"input_ids": pa.chunked_array(chunks).cast(pa.list_(pa.int64()))})
        pq.write_table(table, folder / "part-0.parquet")

    return corpora.made(f"one-row-group-{rows}", fill)


def stream_an_epoch(folder: Path, cache: str, eos: int | None) -> tuple[float, float, float, int]:
    """Seconds to the first batch and to the last, the growth of memory, and the bytes read."""
    before, start = peak_memory(), time.perf_counter()
    settings = {"lanes": 8, "visits": VISITS, "memory_budget": "256MiB", "cache_dir": cache}
    with Loader(folder, 2048, 32, eos=eos, **settings) as it:
        times = [time.perf_counter() - start for _ in it]
        return times[0], times[-1], peak_memory() - before, it.stats.bytes_read


def with_new_cache(folder: Path, eos: int | None) -> tuple[float, float, float, int]:
    with tempfile.TemporaryDirectory() as cache:
        if eos:
            command = [sys.executable, "-m", "tokenlane", "index", str(folder)]
            subprocess.run([*command, "--cache-dir", cache], check=True, capture_output=True)
        return in_new_process(stream_an_epoch, folder, cache, eos)


def huge_row_group() -> None:
    for rows, eos in [(50_000, None), (500_000, None), (500_000, 50_256)]:
        folder = one_row_group(rows)
        corpora.warm(folder)
        first, last, memory, read = medians(with_new_cache, folder, eos)
        print(f"\nOne row group of {rows // 1000} million tokens, eos={eos}: epoch in {last:.2f} s")
        report("  seconds to the first batch", first, 1, at_most=True)
        report("  MiB of memory", memory / MIB, 256 + 96, at_most=True)
        size = corpora.files_in(folder)[0].stat().st_size
        if rows == 500_000:  # In a smaller one, the lanes' ends and the reads ahead count for more.
            report("  times its bytes read, a visit", read / size / VISITS, 1.5, at_most=True)


def thousand_row_groups(folder: Path) -> None:
    """Each of a million tokens. They are all zero, since only the footer matters here."""
    rows = pa.ListArray.from_arrays(np.arange(0, 10**6 + 1, 1000), np.zeros(10**6, np.int32))
    table = pa.table({"input_ids": pa.chunked_array([rows] * 1000)})
    pq.write_table(table, folder / "part-0.parquet", row_group_size=1000)


def open_and_seek(folder: Path) -> tuple[float, ...]:
    """Seconds to open, the growth of memory, and seconds to place a step's lanes, with no I/O."""
    before, start = peak_memory(), time.perf_counter()
    loader = Loader(folder, 2048, 32, cache_dir=corpora.DATA / "cache")
    opened, seeks = time.perf_counter() - start, []
    for step in (0, 10**6, len(loader) - 1, 10**12):
        start = time.perf_counter()
        loader.seek(step)
        _core.locate(loader._run.epochs.order_at(0)[0], _core.Range(32 * step, 32 * step + 32))
        seeks.append(time.perf_counter() - start)
    return opened, peak_memory() - before, *seeks


def large_index() -> None:
    for files in (300, 3000):
        folder = corpora.linked(corpora.made("thousand-row-groups", thousand_row_groups), files)
        in_new_process(open_and_seek, folder)  # Fills the cache.
        opened, memory, *seeks = medians(in_new_process, open_and_seek, folder)
        print(f"\n{files * 1000:,} row groups, {files / 1000} trillion tokens")
        report("  seconds to open from the cache", opened, 1, at_most=True)
        report("  MB of memory", memory / 1e6, 300, at_most=True)
        print("  ms to seek to steps 0, 10^6, the epoch's last and 10^12:", end=" ")
        print(", ".join(f"{seconds * 1000:.1f}" for seconds in seeks))
        report("  ms for the slowest", max(seeks) * 1000, 50, at_most=True)


def megatron_pair(documents: int) -> Path:
    """Of 700 tokens each, on average. Only the index matters, so the ids are a hole."""

    def fill(folder: Path) -> None:
        lengths = np.random.default_rng(0).integers(1, 1400, documents, dtype=np.int32)
        with (folder / "web.idx").open("wb") as index:
            index.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, documents, documents + 1))
            lengths.tofile(index)
            (2 * (np.cumsum(lengths, dtype=np.int64) - lengths)).tofile(index)
            np.arange(documents + 1).tofile(index)
        with (folder / "web.bin").open("wb") as ids:
            ids.truncate(2 * int(lengths.sum(dtype=np.int64)))

    return corpora.made(f"megatron-{documents}", fill) / "web"


def open_megatron(prefix: Path, cache: str) -> tuple[float, float, float]:
    """Seconds to open, the growth of memory by then, and seconds more to a first batch."""
    before, start = peak_memory(), time.perf_counter()
    with Loader(prefix, 2048, 32, rank=0, world_size=8, cache_dir=cache) as loader:
        opened, memory = time.perf_counter(), peak_memory() - before
        next(loader.stream())
        return opened - start, memory, time.perf_counter() - opened


def set_cached(path: Path, *, cached: bool) -> None:
    """Put a file into the kernel's page cache, or drop it from there."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        while cached and file.read(16 * MIB):
            pass


def megatron_index() -> None:
    for documents in (10**7, 10**8):
        prefix, found = megatron_pair(documents), {}
        for _ in range(5):
            for cached, case in [(False, "from the disk"), (True, "from the page cache")]:
                set_cached(prefix.with_suffix(".idx"), cached=cached)
                with tempfile.TemporaryDirectory() as cache:
                    for name in (f"the first time, {case}", "again"):
                        found.setdefault(name, []).append(
                            in_new_process(open_megatron, prefix, cache)
                        )
        print(f"\nA Megatron index of {documents:,} documents")
        for name, rounds in found.items():
            opened, memory, batch = np.median(rounds, axis=0)
            report(f"  seconds to open {name}", opened, 2, at_most=True)
            report("    MB of memory", memory / 1e6, 100, at_most=True)
            print(f"    seconds more to the first batch: {batch:.2f}")


if __name__ == "__main__":
    parts = {"row-group": huge_row_group, "index": large_index, "megatron": megatron_index}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for part in parser.parse_args().parts:
        parts[part]()
