"""How well lanes="auto" mixes, and what it costs."""

import argparse
import functools
import itertools
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import corpora
from contest import inputs
from contest.adapters import tokenlane_shards
from contest.job import SEQ_LEN
from timing import in_new_process, in_turns, peak_memory, report
from tokenlane import Loader, Source, TokenlaneWarning
from tokenlane._synthetic import web_like_rows

TOPICS, STEP_SIZE, BUDGET = 2000, 512, 4 * 2**30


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


def mixing() -> None:
    """Of the tokens really read, from four places in the epoch."""

    def distance(counts: np.ndarray) -> float:
        return float(np.abs(counts / counts.sum() - 1 / TOPICS).sum() / 2)

    found = {}
    for lanes in (None, "auto"):
        with Loader(topics(), SEQ_LEN, STEP_SIZE, lanes=lanes) as loader:
            places = []
            for place in range(4):
                loader.seek(place * len(loader) // 4)
                batches = itertools.islice(loader.stream(), 100)
                ids = (np.from_dlpack(it.tokens).ravel() for it in batches)
                places.append([np.bincount(it, minlength=TOPICS) for it in ids])
            found[lanes] = np.array(places)
    drawn = np.random.default_rng(0).multinomial(STEP_SIZE, [1 / TOPICS] * TOPICS, (4, 100))
    for steps in (10, 100):
        usual, auto, perfect = (
            np.mean([distance(span.sum(axis=0)) for span in it.reshape(-1, steps, TOPICS)])
            for it in (found[None], found["auto"], drawn)
        )
        print(f"{steps} steps: default {usual:.3f}, auto {auto:.3f}, perfect {perfect:.3f}")
        report("  auto over a perfect shuffle", auto / perfect, 1, at_most=True)


def shards(format: str) -> Path:
    convert = functools.partial(tokenlane_shards.convert, inputs.synthetic(1), format=format)
    return corpora.made(f"shards-{format}", convert)


def stream(source: object, steps: int, **settings: object) -> int:
    with Loader(source, SEQ_LEN, **{"batch_size": STEP_SIZE, **settings}) as loader:
        return sum(it.tokens.size for it in itertools.islice(loader.stream(), steps))


def cpu() -> None:
    """Half an epoch of ten billion tokens, on one rank."""
    kinds = {"pyarrow": corpora.web(), "shards": shards("parquet"), "flat": shards("npy")}
    for name, files in kinds.items():
        corpora.warm(files)
        run = functools.partial(stream, corpora.linked(files), 5 * 10**9 // (SEQ_LEN * STEP_SIZE))
        found = in_turns({"default": run, "auto": functools.partial(run, lanes="auto")}, 3)
        usual, auto = (it.cpu_ns_a_token for it in found.values())
        print(f"{name}: default {usual:.2f} and auto {auto:.2f} CPU ns a token")
        report("  auto over default", auto / usual, 3 if name == "pyarrow" else 1.3, at_most=True)


def trillion() -> None:
    """Two of 4,096 ranks read their whole epoch."""
    folder, ranks, read = corpora.linked(corpora.web(), 4000), 4096, []
    for rank in (0, 2500):
        with Loader(folder, SEQ_LEN, 8, rank=rank, world_size=ranks, lanes="auto") as loader:
            before = loader.stats.bytes_read
            for _ in loader:
                pass
            read.append(loader.stats.bytes_read - before)
    size = sum(it.stat().st_size for it in folder.iterdir())
    report(
        "4,096 ranks' reads over a trillion tokens", np.mean(read) * ranks / size, 1.5, at_most=True
    )


def _memory_of_mixture() -> int:
    warnings.simplefilter("error", TokenlaneWarning)
    warnings.filterwarnings("ignore", ".*in both source")  # Each is still read by itself.
    folder, before = corpora.linked(corpora.web(), 20), peak_memory()
    named = {f"source-{number}": Source(folder, 1 + number % 3) for number in range(200)}
    stream(named, 4000, batch_size=32, rank=3, world_size=64, lanes="auto")
    return peak_memory() - before


def mixture() -> None:
    """One of 64 ranks, on 200 sources of five billion tokens."""
    memory = in_new_process(_memory_of_mixture)
    report("200 sources: memory over the budget", memory / BUDGET, 1, at_most=True)


def padding() -> None:
    def fill(folder: Path) -> None:
        table = pa.table({"input_ids": web_like_rows(100_000, 0)})
        pq.write_table(table, folder / "part-0.parquet", row_group_size=30)

    folder, found = corpora.made("small-row-groups", fill), {}
    for lanes in (None, "auto"):
        with warnings.catch_warnings(action="ignore" if lanes is None else "error"):
            loader = Loader(folder, 2**17, 1, packing="best_fit", repeat=False, lanes=lanes)
            found[lanes] = 100 * np.mean([1 - it.lengths[0] / 2**17 for it in loader])
    print(f"best_fit at 128k from row groups of 30,000 tokens: default {found[None]:.0f}% padding")
    report("  percent with auto", found["auto"], 2, at_most=True)


if __name__ == "__main__":
    parts = {it.__name__: it for it in (mixing, cpu, trillion, mixture, padding)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    warnings.simplefilter("error", TokenlaneWarning)
    for part in parser.parse_args().parts:
        parts[part]()
