"""Cases in which a loader can be far slower than usual: small data, stats, and S3's delays."""

import argparse
import functools
import itertools
import os
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import corpora
from timing import in_turns, medians, report
from tokenlane import Loader, Source
from tokenlane._synthetic import write_web_like

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import fault_proxy
from minio_server import MinioServer


def one_file(rows: int, row_group_size: int) -> Path:
    """Of about a thousand tokens a row."""

    def fill(folder: Path) -> None:
        write_web_like(folder / "part-0.parquet", rows, 0, row_group_size=row_group_size)

    return corpora.made(f"rows-{rows}-by-{row_group_size}", fill) / "part-0.parquet"


def small() -> None:
    """One pass over one row group. The usual CPU is that of a pass over a billion tokens."""

    def one_pass(loader: Loader, read: list[int]) -> int:
        before, tokens = loader.stats.bytes_read, sum(int(it.lengths.sum()) for it in loader)
        read.append(loader.stats.bytes_read - before)
        return tokens

    for packing in ("concat", "best_fit", "rows"):
        files = {it: one_file(1000 * it, 1000 * it) for it in (1, 5, 50)}
        files[1000] = corpora.linked(corpora.web(), 4)
        settings = {"packing": packing, "repeat": False, "truncate": packing == "rows"}
        read = {it: [] for it in files}
        passes = {
            size: functools.partial(one_pass, Loader(it, 2048, 8, **settings), read[size])
            for size, it in files.items()
        }
        corpora.warm(corpora.web())
        cpu = {size: it.cpu_ns_a_token for size, it in in_turns(passes, 3).items()}
        for size in (1, 5, 50):
            times = max(read[size]) / files[size].stat().st_size
            report(f"{packing}, {size} million tokens: times read", times, 1.5, at_most=True)
            report("  times the usual CPU", cpu[size] / cpu[1000], 3, at_most=True)


def ask_for_stats() -> tuple[float, float, float]:
    """Seconds for a counter, for all of them, and for all of them the first time."""
    random, file = np.random.default_rng(0), one_file(1000, 1000)
    schedules = [{key * 10**9: random.random() + 0.01 for key in range(1000)} for _ in range(30)]
    sources = {f"source-{number}": Source(file, it) for number, it in enumerate(schedules)}
    with warnings.catch_warnings(action="ignore"):  # They share a file.
        loader = Loader(sources, 2048, 512)
    counters, whole, first = [], [], 999 * 10**9 // (2048 * 512) - 500
    for step in range(first, first + 1000):
        loader.seek(step)
        start = time.perf_counter()
        assert loader.stats.wait_seconds == 0
        counters.append(time.perf_counter() - start)
        start = time.perf_counter()
        loader.stats.flat()
        whole.append(time.perf_counter() - start)
    return statistics.median(counters), statistics.median(whole), whole[0]


def stats() -> None:
    """Thirty sources whose weights change a thousand times."""
    counter, whole, first = medians(ask_for_stats)
    report("µs for a counter", counter * 1e6, 50, at_most=True)
    report("ms for all of it, at each step", whole * 1e3, 5, at_most=True)
    print(f"  ms for the first call, late in the run: {first * 1e3:.0f}")


def opening(minio: MinioServer, proxy: fault_proxy.FaultProxy) -> None:
    """Sixty files with a cached index, at 30 ms a request."""
    url, options = f"s3://{minio.new_bucket()}", {"endpoint_url": proxy.endpoint}
    files = [f"{url}/{number}/part.parquet" for number in range(60)]
    for it in files:
        minio.upload(one_file(10, 10), it)
    named = {f"source-{number}": f"{url}/{number}" for number in range(60)}

    def open_slowly(source: Any) -> tuple[float, int]:
        proxy.rule, proxy.calls, start = fault_proxy.delayed(0.03), [], time.perf_counter()
        Loader(source, 64, 1, storage_options=options)
        return time.perf_counter() - start, len(proxy.calls)

    for name, source in {"a folder": url, "a list": files, "60 sources": named}.items():
        open_slowly(source)  # Fills the cache.
        seconds, requests = medians(open_slowly, source)
        print(f"{name}: {seconds:.2f} s for {requests} requests, or {requests * 0.03:.2f} in turn")


def slow_tail(minio: MinioServer, proxy: fault_proxy.FaultProxy) -> None:
    """One request in 100 takes 5 s, and one of 8 ranks takes a batch every 0.1 s."""
    url, options = f"s3://{minio.new_bucket()}", {"endpoint_url": proxy.endpoint}
    for number in range(40):
        minio.upload(one_file(5000, 16), f"{url}/{number}.parquet")
    share, requests = medians(consume_slowly, url, options, proxy)
    report(f"percent of the time lost, over {requests:,} requests", 100 * share, 1, at_most=True)


def consume_slowly(
    url: str, options: dict[str, str], proxy: fault_proxy.FaultProxy
) -> tuple[float, int]:
    """The share of the time that it waits, and the requests."""
    proxy.rule = fault_proxy.forward
    with Loader(url, 2048, 32, rank=0, world_size=8, storage_options=options) as loader:
        batches, calls, waited = loader.stream(), itertools.count(), 0.0
        next(batches)
        proxy.rule = fault_proxy.when(lambda _: next(calls) % 100 == 10, fault_proxy.delayed(5))
        start = time.perf_counter()
        for _ in range(300):
            time.sleep(0.1)
            waited -= time.perf_counter()
            next(batches)
            waited += time.perf_counter()
        return waited / (time.perf_counter() - start), next(calls)


def s3() -> None:
    with MinioServer() as minio, tempfile.TemporaryDirectory() as cache:
        minio.become_the_only_s3()
        os.environ["XDG_CACHE_HOME"] = cache
        for case in (opening, slow_tail):
            with fault_proxy.FaultProxy(minio.port) as proxy:
                case(minio, proxy)


if __name__ == "__main__":
    parts = {it.__name__: it for it in (small, stats, s3)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for part in parser.parse_args().parts:
        parts[part]()
