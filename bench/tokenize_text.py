"""How fast `tokenlane tokenize` is, beside `datasets.map` and the bare tokenizer on equal cores.

    python bench/tokenize_text.py /usr/share/dictd/gcide.dict.dz

The text, here Debian's dict-gcide, is cut into documents of about 700 words and repeated to the
size asked for. All three use the release of `tokenizers` that is installed. With
`--engine gigatoken`, tokenlane and bare use that.

- tokenlane: the whole command, from its start to the index, with shuffling and checksums.
- datasets: `load_dataset` and a batched `map` into Arrow files, without its imports.
- bare: only the calls that encode texts already in memory. Their ids are never taken out.

The last two are tried with a process for each core and with the tokenizer's own threads, and the
faster counts.
"""

import argparse
import functools
import gzip
import importlib.metadata
import itertools
import json
import multiprocessing
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_DATASETS_OFFLINE="1")

import huggingface_hub
import tokenizers

Timing = tuple[float, int]  # Seconds and tokens.


def write_corpus(text: Path, megabytes: int, corpus: Path) -> None:
    stored = text.read_bytes()
    words = (gzip.decompress(stored) if stored[:2] == b"\x1f\x8b" else stored).split()
    endless, rng = itertools.cycle(words), random.Random(0)
    with corpus.open("w") as file:
        while file.tell() < megabytes * 10**6:
            document = b" ".join(itertools.islice(endless, rng.randint(50, 1350)))
            file.write(json.dumps({"text": document.decode(errors="replace")}) + "\n")


@functools.cache
def load(tokenizer: str, threads: int) -> Callable[[list[str]], list[Any]]:
    loaded = tokenizers.Tokenizer.from_file(tokenizer)
    if hasattr(loaded, "compile"):
        tokenizers.set_max_threads(threads)
        return loaded.compile().encode_batch
    os.environ.update(RAYON_NUM_THREADS=str(threads), TOKENIZERS_PARALLELISM=str(threads > 1))
    return loaded.encode_batch_fast


def time_tokenlane(
    corpus: Path, tokenizer: str, cores: int, shard_size: str, engine: str
) -> Timing:
    out = corpus.with_name("shards")
    command = [sys.executable, "-m", "tokenlane", "tokenize", corpus, out, "--quiet"]
    command += ["--shard-size", shard_size, "--engine", engine, "--eos", "none"]  # As the peers.
    start = time.perf_counter()
    subprocess.check_output([*command, "--tokenizer", tokenizer, "--workers", str(cores)])
    seconds = time.perf_counter() - start
    tokens = json.loads((out / "index.json").read_text())["tokens"]
    shutil.rmtree(out)
    return seconds, tokens


def encode_rows(texts: list[str], tokenizer: str, threads: int) -> dict[str, list[list[int]]]:
    return {"input_ids": [encoding.ids for encoding in load(tokenizer, threads)(texts)]}


def map_with_datasets(corpus: Path, tokenizer: str, processes: int, threads: int) -> Timing:
    import datasets
    import pyarrow.compute

    datasets.disable_progress_bars()
    cache = corpus.with_name("cache")
    start = time.perf_counter()
    texts = datasets.load_dataset("json", data_files=str(corpus), split="train", cache_dir=cache)
    encoded = texts.map(
        encode_rows,
        batched=True,
        input_columns="text",
        remove_columns="text",
        fn_kwargs={"tokenizer": tokenizer, "threads": threads},
        num_proc=processes if processes > 1 else None,
        new_fingerprint="encoded",
    )
    seconds = time.perf_counter() - start
    tokens = len(pyarrow.compute.list_flatten(encoded.data["input_ids"]))
    shutil.rmtree(cache)
    return seconds, tokens


def encode_share(corpus: Path, tokenizer: str, share: int, shares: int, threads: int) -> Timing:
    with corpus.open() as file:
        texts = [json.loads(line)["text"] for line in itertools.islice(file, share, None, shares)]
    encode, size = load(tokenizer, threads), 64 * threads**2
    start = time.perf_counter()
    batches = (texts[first : first + size] for first in range(0, len(texts), size))
    tokens = sum(sum(map(len, encode(batch))) for batch in batches)
    return time.perf_counter() - start, tokens


def gigatoken_share(corpus: Path, tokenizer: str, share: int, shares: int, threads: int) -> Timing:
    import gigatoken

    with corpus.open() as file:
        texts = [json.loads(line)["text"] for line in itertools.islice(file, share, None, shares)]
    encode, size = gigatoken.Tokenizer(tokenizer).encode_batch, 512 * threads**2
    encode(["It imports awkward at the first call."], parallel=False)
    start = time.perf_counter()
    batches = (texts[first : first + size] for first in range(0, len(texts), size))
    tokens = sum(len(encode(batch, parallel=threads > 1).layout.content) for batch in batches)
    return time.perf_counter() - start, tokens


def in_new_processes(function: Callable[..., Timing], *calls: tuple[Any, ...]) -> Timing:
    """Run the calls side by side. Their rates add up, so that waiting for one costs nothing."""
    with ProcessPoolExecutor(len(calls), multiprocessing.get_context("spawn")) as pool:
        timings = [each.result() for each in [pool.submit(function, *call) for call in calls]]
    total = sum(tokens for _, tokens in timings)
    return total / sum(tokens / seconds for seconds, tokens in timings), total


def time_datasets(corpus: Path, tokenizer: str, cores: int) -> Timing:
    return min(
        in_new_processes(map_with_datasets, (corpus, tokenizer, processes, cores // processes))
        for processes in {1, cores}
    )


def time_bare(corpus: Path, tokenizer: str, cores: int, engine: str) -> Timing:
    return min(
        in_new_processes(
            gigatoken_share if engine == "gigatoken" else encode_share,
            *((corpus, tokenizer, share, shares, cores // shares) for share in range(shares)),
        )
        for shares in {1, cores}
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("text", type=Path, help="English text, plain or gzip")
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--shard-size", default="512MB")
    parser.add_argument("--peers", nargs="+", choices=["datasets", "bare"], default=["bare"])
    parser.add_argument("--engine", choices=["tokenizers", "gigatoken"], default="tokenizers")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    cores = len(os.sched_getaffinity(0))
    tokenizer = huggingface_hub.hf_hub_download("openai-community/gpt2", "tokenizer.json")

    ours = functools.partial(time_tokenlane, shard_size=args.shard_size, engine=args.engine)
    peers = {"datasets": time_datasets, "bare": functools.partial(time_bare, engine=args.engine)}
    contestants = {"tokenlane": ours} | {name: peers[name] for name in args.peers}
    timings: dict[str, list[Timing]] = {name: [] for name in contestants}
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder, "corpus.jsonl")
        write_corpus(args.text, args.megabytes, corpus)
        for _, name in itertools.product(range(args.rounds), contestants):
            timings[name].append(contestants[name](corpus, tokenizer, cores))

    counts = {tokens for each in timings.values() for _, tokens in each}
    if len(counts) > 1:
        sys.exit(f"the contestants disagree on the number of tokens: {timings}")
    tokens = counts.pop()
    print(
        f"{args.engine} {importlib.metadata.version(args.engine)}, {cores} cores, {tokens:,} tokens"
    )
    medians = {name: statistics.median(each for each, _ in timings[name]) for name in timings}
    for name, seconds in medians.items():
        ratio = seconds / medians["tokenlane"]
        rate = tokens / seconds / 1e6
        print(f"{name:10}{seconds:7.2f} s{rate:8.2f} Mtokens/s   tokenlane is {ratio:.2f}x")


if __name__ == "__main__":
    main()
