"""What a selection costs: the rate with half the rows, memory with 1%, and a billion documents."""

import argparse
import functools
import itertools
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import corpora
from decode import stream
from scale import MIB, one_row_group
from timing import in_new_process, in_turns, medians, peak_memory, report
from tokenlane import Loader, Source

HALF = "hash(_file, _row) % 2 = 0"


def save_index(source: Source, path: Path) -> tuple[float]:
    """The seconds that it takes, with an empty cache."""
    start = time.perf_counter()
    warnings.filterwarnings("ignore", ".*starts a pass")
    with tempfile.TemporaryDirectory(dir=path.parent) as cache:
        Loader(source, 2048, 32, cache_dir=cache).save_index(path)
        return (time.perf_counter() - start,)


def read(source: Source, steps: int, settings: dict[str, Any]) -> tuple[float, int]:
    """The seconds to open it with an empty cache, and the growth of memory over those steps."""
    before, start = peak_memory(), time.perf_counter()
    with tempfile.TemporaryDirectory() as cache:
        loader = Loader(source, 2048, 32, cache_dir=cache, **settings)
        opened = time.perf_counter() - start
        sum(1 for _ in itertools.islice(loader.stream(), steps))
        loader.close()
    return opened, peak_memory() - before


def half_the_rows(scratch: Path) -> None:
    corpora.warm(corpora.web())
    folder = corpora.linked(corpora.web())
    sources = {"all": Source(folder), "half": Source(folder, where=HALF)}
    contenders = {}
    for name, source in sources.items():
        index = scratch / f"{name}.index"
        (seconds,) = medians(save_index, source, index)
        print(f"Indexing ten billion tokens, {name}: {seconds:.1f} s")
        contenders[name] = functools.partial(stream, source, 10**9, index=index)
    rates = {name: it.tokens_per_second for name, it in in_turns(contenders, 5).items()}
    print(", ".join(f"{name} {it / 1e6:,.0f} Mtokens/s" for name, it in rates.items()))
    report("The rate with half the rows, against all", rates["half"] / rates["all"], 0.4)


def one_percent(scratch: Path) -> None:
    folder = corpora.linked(one_row_group(500_000), 4)
    source, index = Source(folder, where="hash(_file, _row) % 100 = 0"), scratch / "few.index"
    in_new_process(save_index, source, index)
    settings = {"index": index, "lanes": 8, "memory_budget": "256MiB"}
    _, memory = medians(in_new_process, read, source, 300, settings)
    report("MiB with 1% of row groups of 500 million tokens", memory / MIB, 256, at_most=True)


def million_documents(folder: Path) -> None:
    offsets = np.arange(0, 20 * 10**6 + 1, 20, dtype=np.int32)
    rows = pa.ListArray.from_arrays(offsets, np.arange(20 * 10**6, dtype=np.int32) % 50_000)
    pq.write_table(pa.table({"input_ids": rows}), folder / "part-0.parquet", row_group_size=10_000)


def billion_documents(scratch: Path) -> None:
    folder = corpora.linked(corpora.made("million-documents", million_documents), 1000)
    found = {}
    for name, source in [("all", Source(folder)), ("half", Source(folder, where=HALF))]:
        index = scratch / f"billion-{name}.index"
        (seconds,) = medians(in_new_process, save_index, source, index)
        settings = {"index": index, "world_size": 8, "rank": 3}
        found[name] = medians(in_new_process, read, source, 300, settings)
        print(
            f"A billion documents, {name}: indexed in {seconds:.0f} s into "
            f"{index.stat().st_size / 1e6:,.0f} MB, and read in {found[name][1] / 1e6:,.0f} MB"
        )
    report("  MB more for a rank", (found["half"][1] - found["all"][1]) / 1e6, 100, at_most=True)
    report("  seconds to open the saved index", found["half"][0], 2, at_most=True)


def main() -> None:
    parts = {it.__name__: it for it in (half_the_rows, one_percent, billion_documents)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    corpora.DATA.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=corpora.DATA) as scratch:
        for part in [parts[only]] if only else parts.values():
            part(Path(scratch))


if __name__ == "__main__":
    main()
