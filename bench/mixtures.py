"""What mixing sources and best-fit packing cost, with default settings."""

import argparse
import functools
import itertools
import time
from typing import Any

import numpy as np

import corpora
from timing import in_new_process, in_turns, medians, peak_memory, report
from tokenlane import FillInTheMiddle, Loader, Source, _core

SEQ_LEN, BATCH_SIZE, RANKS = 2048, 32, 8
BUDGET = 4 * 2**30


def mixture(sources: int) -> Loader:
    """One rank of eight, over sources of a billion tokens each."""
    billion = corpora.linked(corpora.web(), 4)
    named = {f"source-{number}": Source(billion, 1 + number % 3) for number in range(sources)}
    return Loader(named, SEQ_LEN, BATCH_SIZE, rank=3, world_size=RANKS)


def stream(loader: Loader, tokens: int) -> int:
    steps = tokens // (SEQ_LEN * BATCH_SIZE)
    with loader:
        return sum(
            np.from_dlpack(it.tokens).size for it in itertools.islice(loader.stream(), steps)
        )


def cost(sources: int, tokens: int) -> tuple[float, int, float, float]:
    """Tokens/s, the growth of memory, bytes read a token, and seconds to seek with no I/O."""
    before, loader = peak_memory(), mixture(sources)
    start = time.perf_counter()
    streamed = stream(loader, tokens)
    rate, read = streamed / (time.perf_counter() - start), loader.stats.bytes_read / streamed
    start, step_size = time.perf_counter(), BATCH_SIZE * RANKS
    loader.seek(10**7)
    _core.locate(
        loader._run.epochs.order_at(0)[0], _core.Range(10**7 * step_size, (10**7 + 1) * step_size)
    )
    return rate, peak_memory() - before, read, time.perf_counter() - start


def sources(tokens: int, rounds: int) -> None:
    found = in_turns({str(n): lambda n=n: stream(mixture(n), tokens) for n in (1, 10)}, rounds)
    one, ten = (it.tokens_per_second for it in found.values())
    print(f"1 source {one / 1e6:,.0f} and 10 sources {ten / 1e6:,.0f} Mtokens/s")
    report("  10 sources against 1", ten / one, 0.7)
    costs = {count: medians(in_new_process, cost, count, 5 * tokens) for count in (1, 100)}
    rate, memory, read, seek = costs[100]
    print(
        f"100 sources: {rate / 1e6:,.0f} Mtokens/s, {read / costs[1][2]:.2f} times the reads of 1"
    )
    report("  memory over the budget", memory / BUDGET, 1, at_most=True)
    report("  ms to seek", seek * 1000, 50, at_most=True)


def packings(tokens: int, rounds: int) -> None:
    data = corpora.linked(corpora.web())
    packed = functools.partial(Loader, data, SEQ_LEN, BATCH_SIZE, cache_dir=corpora.DATA / "cache")
    with packed(packing="best_fit") as loader:  # Counts the bins, once.
        steps = len(list(itertools.islice(loader, 1000)))
        padding = loader.stats.padding_tokens / (steps * SEQ_LEN * BATCH_SIZE)

    def run(packing: Any) -> int:
        return stream(packed(packing=packing), tokens)

    found = in_turns({it: functools.partial(run, it) for it in ("concat", "best_fit")}, rounds)
    concat, best_fit = (it.tokens_per_second for it in found.values())
    print(f"concat {concat / 1e6:,.0f} and best_fit {best_fit / 1e6:,.0f} Mtokens/s")
    report("  best_fit against concat", best_fit * (1 - padding) / concat, 0.7)
    report("  percent of padding", 100 * padding, 1, at_most=True)


def rules(tokens: int, rounds: int) -> None:
    """Each rule of the packing, against the same run without it."""
    data, padding = corpora.linked(corpora.web(), 4), {}
    filled = Source(data, fim=FillInTheMiddle(prefix=50_257, middle=50_258, suffix=50_259))

    def run(name: str, source: Any, **settings: Any) -> int:
        settings |= {"eos": 50_260, "cache_dir": corpora.DATA / "cache"}
        streamed = stream(loader := Loader(source, SEQ_LEN, BATCH_SIZE, **settings), tokens)
        padding[name] = loader.stats.padding_tokens / streamed
        return streamed

    runs: dict[str, tuple[Any, dict[str, Any]]] = {
        "concat": (data, {}),
        "concat, fim": (filled, {}),
        "best_fit": (data, {"packing": "best_fit"}),
        "best_fit, fim": (filled, {"packing": "best_fit"}),
        "max_documents=4": (data, {"max_documents": 4}),
    }
    each = {name: functools.partial(run, name, it[0], **it[1]) for name, it in runs.items()}
    in_turns(each, 1)  # Counts the bins, once.
    for name, (rate, cpu) in in_turns(each, rounds).items():
        print(f"{name}: {rate / 1e6:,.0f} Mtokens/s, {cpu:.2f} CPU ns, {padding[name]:.2%} padding")


if __name__ == "__main__":
    parts = {"sources": sources, "packings": packings, "rules": rules}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--tokens", type=float, default=2e9)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    for part in args.parts:
        corpora.warm(corpora.web())
        parts[part](int(args.tokens), args.rounds)
