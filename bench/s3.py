"""The loader on S3 against bare ranged GETs, with a delay added to each request.

    python bench/s3.py
    python bench/s3.py --fsspec --busy-thread

It starts MinIO and a relay on loopback. The bare client repeats the requests that the loader has
just made, as many at once, and drops the bytes, whereas the loader decodes and packs them.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tokenlane
from s3_relay import Relay
from tokenlane import _core

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from minio_server import MinioServer

SEQ_LEN, BATCH_SIZE, LANES = 2048, 32, 32  # Few lanes, as one rank of a large job has.
FILE_TOKENS = 2**25


def write_file(path: Path, row_group_tokens: int) -> None:
    """Documents of 1,024 Zipf ids, as pyarrow writes them."""
    ids = np.exp(np.random.default_rng(0).random(FILE_TOKENS) * np.log(50_257)).astype(np.int32)
    rows = pa.ListArray.from_arrays(np.arange(0, FILE_TOKENS + 1, 1024, dtype=np.int32), ids)
    pq.write_table(pa.table({"input_ids": rows}), path, row_group_size=row_group_tokens // 1024)


def bare_bytes_per_second(port: int, requests: list[bytes], in_flight: int) -> float:
    """Each connection is timed by itself, so that the end, when some are idle, costs nothing."""
    todo = iter(requests)

    def fetch(_: int) -> float:
        buffer, total = bytearray(1 << 20), 0
        with socket.create_connection(("127.0.0.1", port)) as link:
            started = time.perf_counter()
            for request in todo:
                link.sendall(request)
                reply = HTTPResponse(link)
                reply.begin()
                if reply.status != 206:
                    raise RuntimeError(f"a bare GET gave HTTP {reply.status}")
                while count := reply.readinto(buffer):
                    total += count
            return total / (time.perf_counter() - started)

    with ThreadPoolExecutor(in_flight) as pool:
        return sum(pool.map(fetch, range(in_flight)))


def fsspec_bytes_per_second(port: int, requests: list[bytes], args: argparse.Namespace) -> float:
    from s3fs import S3FileSystem

    pattern = rb"(?is)GET /(\S+) .*range: bytes=(\d+)-(\d+)"
    ranges = itertools.cycle(filter(None, (re.match(pattern, it) for it in requests)))

    async def fetch(fs: S3FileSystem, seconds: float) -> float:
        total, started = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < seconds:
            path, first, last = next(ranges).groups()
            total += len(await fs._cat_file(path.decode(), start=int(first), end=int(last) + 1))
        return total / elapsed

    async def fetch_side_by_side() -> float:
        pool = {"max_pool_connections": args.in_flight}
        endpoint = f"http://127.0.0.1:{port}"
        fs = S3FileSystem(
            endpoint_url=endpoint, config_kwargs=pool, asynchronous=True, skip_instance_cache=True
        )
        client = await fs.set_session()
        for seconds in (0.1, args.seconds):  # The first makes the connections.
            rates = await asyncio.gather(*(fetch(fs, seconds) for _ in range(args.in_flight)))
        await client.close()
        return sum(rates)

    return asyncio.run(fetch_side_by_side())


@contextlib.contextmanager
def beside_a_busy_thread() -> Iterator[None]:
    """It holds the GIL for as long as Python lets it."""
    done = threading.Event()

    def spin() -> None:
        while not done.is_set():
            sum(range(1000))

    with ThreadPoolExecutor(1) as pool:
        pool.submit(spin)
        try:
            yield
        finally:
            done.set()


def loader_bytes_per_second(loader: tokenlane.Loader, seconds: float) -> float:
    before, started = loader.stats.bytes_read, time.perf_counter()
    for _ in loader.stream():
        if (elapsed := time.perf_counter() - started) >= seconds:
            break
    return (loader.stats.bytes_read - before) / elapsed


def share_waited(loader: tokenlane.Loader, tokens_per_second: float, seconds: float) -> float:
    """The share of a consumer's time that it spends in `next`, after the first round of lanes."""
    batches = loader.stream()
    for _ in range(-(-LANES // BATCH_SIZE)):
        next(batches)
    waited, started = 0.0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        time.sleep(SEQ_LEN * BATCH_SIZE / tokens_per_second)
        asked = time.perf_counter()
        next(batches)
        waited += time.perf_counter() - asked
    return waited / (time.perf_counter() - started)


def measure(minio: MinioServer, file: Path, args: argparse.Namespace) -> dict[str, float]:
    url, index = f"s3://{minio.new_bucket()}/tokens", file.with_suffix(".index")
    for number in range(args.files):
        minio.upload(file, f"{url}/{number}.parquet")
    command = [sys.executable, "-m", "tokenlane", "index", url, "--output", str(index)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    relay = Relay(minio.port, args.delay, None if args.through_minio else file)
    options = {
        "endpoint_url": f"http://127.0.0.1:{relay.port}",
        "requests_in_flight": args.in_flight,
    }

    def open_loader(seed: int) -> tokenlane.Loader:
        # With more visits, data of this size would be read once and then kept in memory.
        order = {"seed": seed, "lanes": LANES, "visits": 1}
        return tokenlane.Loader(index, SEQ_LEN, BATCH_SIZE, storage_options=options, **order)

    neighbour = beside_a_busy_thread if args.busy_thread else contextlib.nullcontext
    rounds, waits = [], []
    for seed in range(args.rounds):
        with open_loader(seed) as loader:
            loader_bytes_per_second(loader, 1)  # Until it has its buffers.
            relay.take_requests()
            with neighbour():
                ours = loader_bytes_per_second(loader, args.seconds)
        requests = relay.take_requests()
        with neighbour():
            if args.fsspec:
                bare = fsspec_bytes_per_second(relay.port, requests, args)
            else:
                bare = bare_bytes_per_second(relay.port, requests, args.in_flight)
        rounds.append((ours, bare))
        with open_loader(seed) as loader:
            waits.append(share_waited(loader, args.tokens_per_second, args.consumer_seconds))
    return {
        "loader_mb_per_s": round(statistics.median(ours for ours, _ in rounds) / 1e6),
        "bare_mb_per_s": round(statistics.median(bare for _, bare in rounds) / 1e6),
        "ratio": round(statistics.median(ours / bare for ours, bare in rounds), 3),
        "consumer_waits_percent": round(100 * statistics.median(waits), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--row-group-tokens", type=int, nargs="+", default=[2**18, 2**20, 2**25])
    add("--files", type=int, default=8, help="of 34 million tokens each")
    add("--delay", type=float, default=0.03, help="seconds added to each request")
    add("--through-minio", action="store_true", help="let MinIO serve the ranges, on these cores")
    add("--fsspec", action="store_true", help="read through s3fs, and compare with s3fs alone")
    add("--busy-thread", action="store_true", help="run Python without a pause beside both")
    add("--in-flight", type=int, default=16)
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=2, help="of the loader in each round")
    add("--tokens-per-second", type=float, default=5e6, help="of the consumer")
    add("--consumer-seconds", type=float, default=3, help="in each round")
    args = parser.parse_args()
    _core.HAS_S3 &= not args.fsspec
    for row_group_tokens in args.row_group_tokens:
        with MinioServer() as minio, tempfile.TemporaryDirectory() as folder:
            minio.become_the_only_s3()
            os.environ["XDG_CACHE_HOME"] = folder
            file = Path(folder, "tokens.parquet")
            write_file(file, row_group_tokens)
            figures = {"row_group_tokens": row_group_tokens, **measure(minio, file, args)}
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
