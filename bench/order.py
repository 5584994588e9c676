"""How well the order mixes, and what it costs."""

import argparse
import functools
import itertools
import time
import warnings
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import corpora
from contest import inputs
from contest.adapters import tokenlane_shards
from contest.job import SEQ_LEN
from timing import in_new_process, in_turns, peak_memory, report
from tokenlane import Loader, Source, TokenlaneWarning
from tokenlane._checks.forecast import forecast_cost
from tokenlane._checks.mixing import forecast_neighbours
from tokenlane._synthetic import web_like_rows

TOPICS, STEP_SIZE, BUDGET, VISITS = 2000, 512, 4 * 2**30, 4
OLD_AUTO = {"order": 1, "lanes": "auto"}


def topics() -> Path:
    """Ten billion tokens, in five row groups for each topic. An id is its topic."""

    def fill(folder: Path) -> None:
        offsets = np.arange(1001, dtype=np.int32) * 1000
        for topic in range(TOPICS):
            rows = pa.ListArray.from_arrays(offsets, np.full(10**6, topic, np.int32))
            pq.write_table(pa.table({"input_ids": rows}), folder / f"{topic:04}-0.parquet")
            for copy in range(1, 5):
                (folder / f"{topic:04}-{copy}.parquet").symlink_to(f"{topic:04}-0.parquet")

    return corpora.made("topics", fill)


def wide() -> Path:
    """250 million tokens of 151,936 ids."""

    def fill(folder: Path) -> None:
        for file in corpora.files_in(corpora.web()):
            rows = pq.read_table(file)["input_ids"].combine_chunks()
            ids = rows.values.to_numpy()
            ids = (3 * ids + np.arange(len(ids)) % 3).astype(np.int32)
            table = pa.table({"input_ids": pa.ListArray.from_arrays(rows.offsets, ids)})
            pq.write_table(table, folder / file.name, row_group_size=1000)

    return corpora.made("wide", fill)


def shared(count: int, copies: int, **settings: Any) -> dict[str, Source]:
    """Sources of 250 million tokens times `copies`, whose weights fall as 1/n."""
    weights = np.random.default_rng(0).permutation(1 / np.arange(1, count + 1))
    folder = corpora.linked(wide(), copies)
    return {f"s{n}": Source(folder, round(it, 6), **settings) for n, it in enumerate(weights)}


def mixing() -> None:
    """Of the tokens really read, from four places in the epoch."""

    def distance(counts: np.ndarray) -> float:
        return float(np.abs(counts / counts.sum() - 1 / TOPICS).sum() / 2)

    with Loader(topics(), SEQ_LEN, STEP_SIZE) as loader:
        places = []
        for place in range(4):
            loader.seek(place * (len(loader) - 100) // 3)
            batches = itertools.islice(loader.stream(), 100)
            ids = (np.from_dlpack(it.tokens).ravel() for it in batches)
            places.append([np.bincount(it, minlength=TOPICS) for it in ids])
    drawn = np.random.default_rng(0).multinomial(STEP_SIZE, [1 / TOPICS] * TOPICS, (4, 100))
    for steps in (10, 100):
        ours, perfect = (
            np.mean([distance(span.sum(axis=0)) for span in it.reshape(-1, steps, TOPICS)])
            for it in (np.array(places), drawn)
        )
        print(f"{steps} steps: {ours:.3f}, and a perfect shuffle {perfect:.3f}")
        report("  over a perfect shuffle", ours / perfect, 1.2, at_most=True)


def neighbours() -> None:
    """As `tokenlane plan` works them out."""
    for name, copies in {"ten billion": 40, "a trillion": 4000}.items():
        with Loader(corpora.linked(wide(), copies), SEQ_LEN, STEP_SIZE) as loader:
            for it, goal in zip(forecast_neighbours(loader._run), (0.1, 0.3), strict=True):
                what = f"{name} tokens, within {it.steps} steps (perfect: {it.shuffle_share:.3f})"
                report(what, it.share, goal, at_most=True)


def _job_reads(source: Any, size: int, ranks: int, step_size: int) -> float:
    """Up to three ranks read their whole epoch, and the others are taken to read as much."""
    read = []
    for rank in sorted({ranks * it // 7 for it in (1, 3, 6)})[: 1 if ranks < 64 else 3]:
        job = {"global_batch_size": step_size, "rank": rank, "world_size": ranks}
        with Loader(source, SEQ_LEN, **job) as loader:
            before = loader.stats.bytes_read
            for _ in loader:
                pass
            read.append(loader.stats.bytes_read - before)
    forecast = forecast_cost(loader._run).epoch_bytes / np.mean(read)
    print(f"  plan forecasts {forecast:.2f} times that rank's reads")
    return float(np.mean(read)) * ranks / size / VISITS


def _bytes_in(folder: Path) -> int:
    return sum(it.stat().st_size for it in folder.iterdir())


def reads() -> None:
    """The job's bytes in an epoch, over the data's size times `visits`."""
    for copies, ranks in [(40, 1), (40, 8), (40, 64), (40, 1024), (4000, 1024)]:
        folder = corpora.linked(wide(), copies)
        ratio = _job_reads(folder, _bytes_in(folder), ranks, 1024)
        report(f"{copies / 4:,.0f} billion tokens on {ranks} ranks", ratio, 1.3, at_most=True)
    for count, copies, goal in [(10, 20, 2), (200, 4, 4)]:
        size = count * _bytes_in(corpora.linked(wide(), copies))
        ratio = _job_reads(shared(count, copies), size, 64, 1024)
        report(f"{count} sources on 64 ranks", ratio, goal, at_most=True)


def _memory_of(source: Any, steps: int) -> int:
    set_warnings()
    before = peak_memory()
    stream(source, steps)
    return peak_memory() - before


def memory() -> None:
    """One rank, for long enough that each lane has begun a second visit."""
    for count, copies in [(1, 3), (1, 16), (1, 40), (1, 4000), (200, 1), (200, 40)]:
        taken = in_new_process(_memory_of, shared(count, copies), 1500)
        what = f"{count} sources of {copies / 4:,} billion tokens, over the budget"
        report(what, taken / BUDGET, 1, at_most=True)


def caps() -> None:
    """Seconds, with 500 sources of 250 million tokens that each have a `max_epochs`."""
    sources = shared(500, 1, max_epochs=4)
    Loader(sources, SEQ_LEN, STEP_SIZE)  # It fills the cache of the index.
    times = [time.perf_counter()]
    loader = Loader(sources, SEQ_LEN, STEP_SIZE)
    times.append(time.perf_counter())
    loader.seek(3 * len(loader))
    state = loader.checkpoint()
    times.append(time.perf_counter())
    loader.resume(state)
    times.append(time.perf_counter())
    for what, seconds in zip(("opening", "seeking", "resuming"), np.diff(times), strict=True):
        report(what, seconds, 2, at_most=True)


def huge_pages() -> None:
    """Ten billion tokens as DuckDB writes them, on one of eight ranks from a cold start."""

    def fill(folder: Path) -> None:
        rows = duckdb.read_parquet(list(map(str, corpora.files_in(wide()))))
        rows.write_parquet(str(folder / "part-0.parquet"))

    folder = corpora.linked(corpora.made("duckdb", fill))
    job = {"batch_size": 64, "rank": 3, "world_size": 8}
    run = functools.partial(stream, folder, 1500, **job)
    ours, old = in_turns({"ours": run, "old": functools.partial(run, order=1)}, 1).values()
    rates = ours.tokens_per_second / 1e6, old.tokens_per_second / 1e6
    print("DuckDB's files: {:.1f} Mtokens/s, and in order 1 {:.1f}".format(*rates))
    taken = in_new_process(_memory_of, folder, 2)
    report("  one rank's memory over the budget", taken / BUDGET, 1, at_most=True)


def shards(format: str) -> Path:
    convert = functools.partial(tokenlane_shards.convert, inputs.synthetic(1), format=format)
    return corpora.made(f"shards-{format}", convert)


def stream(source: object, steps: int, **settings: object) -> int:
    with Loader(source, SEQ_LEN, **{"batch_size": STEP_SIZE, **settings}) as loader:
        return sum(it.tokens.size for it in itertools.islice(loader.stream(), steps))


def speed() -> None:
    """A third of an epoch of ten billion tokens, on one rank, beside order 1 at its best."""
    kinds = {"pyarrow": corpora.web(), "pyarrow, 151,936 ids": wide()}
    for name, files in (kinds | {"shards": shards("parquet"), "flat": shards("npy")}).items():
        corpora.warm(files)
        run = functools.partial(stream, corpora.linked(files), 3000)
        old = functools.partial(run, **OLD_AUTO, memory_budget="8GiB")
        ours, auto = in_turns({"ours": run, "auto": old}, 3).values()
        for what, it in {name: ours, '  lanes="auto"': auto}.items():
            print(f"{what}: {it.tokens_per_second / 1e6:.0f} Mtokens/s, {it.cpu_ns_a_token:.1f} ns")
        report(
            '  rate over that of lanes="auto"', ours.tokens_per_second / auto.tokens_per_second, 1
        )


def padding() -> None:
    def fill(folder: Path) -> None:
        table = pa.table({"input_ids": web_like_rows(100_000, 0)})
        pq.write_table(table, folder / "part-0.parquet", row_group_size=30)

    folder = corpora.made("small-row-groups", fill)
    loader = Loader(folder, 2**17, 1, packing="best_fit", repeat=False)
    percent = 100 * np.mean([1 - it.lengths[0] / 2**17 for it in loader])
    report(
        "best_fit at 128k from row groups of 30,000 tokens, padding in %", percent, 2, at_most=True
    )


def set_warnings() -> None:
    warnings.simplefilter("error", TokenlaneWarning)
    warnings.filterwarnings("ignore", ".*has waited for batches")  # Nothing trains here.
    warnings.filterwarnings("ignore", ".*has a page of")  # In order 1.


if __name__ == "__main__":
    every = (mixing, neighbours, reads, memory, caps, huge_pages, speed, padding)
    parts = {it.__name__: it for it in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    set_warnings()
    for part in parser.parse_args().parts:
        parts[part]()
