"""Stream a dataset, stop, resume on another number of GPUs, and check the stream.

With no DATA it first writes a small web-like dataset to a temporary folder.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path
from typing import Any

from tokenlane.checkpoint import merge
from tokenlane.cli._loader_options import add_storage_options, storage_settings
from tokenlane.cli._output import progress_bar, say

_SECONDS = 1.0
_STEPS = 10
_STEP_SIZE = 24  # Both 4 and 3 ranks can share it.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="*", metavar="DATA", help="folders, files, globs or URLs")
    add_storage_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.data:
        return _demonstrate(args.data, storage_settings(args))
    from tokenlane._synthetic import write_web_like

    with tempfile.TemporaryDirectory(prefix="tokenlane-demo-") as folder:
        say("Writing a web-like Parquet dataset to a temporary folder.")
        for number in range(4):
            write_web_like(Path(folder, f"part-{number}.parquet"), rows=8000, seed=number)
        return _demonstrate([folder], {"cache_dir": Path(folder, ".cache")})


def _demonstrate(data: list[str], storage: dict[str, Any]) -> int:
    from tokenlane.loader import Loader

    with progress_bar("indexing"):
        tokens = Loader(data, 2047, 1, world_size=1, **storage).num_tokens
    seq_len = 2048 if tokens > 2**20 else 128
    settings = {"source": data, "seq_len": seq_len, "lanes": "auto", **storage}
    settings["global_batch_size"] = _STEP_SIZE
    say(f"{tokens:,} tokens, in steps of {_STEP_SIZE} x {seq_len}.")
    _show_rate(settings)

    unbroken, _ = _job(settings, 1, 2 * _STEPS, None)
    head, checkpoint = _job(settings, 4, _STEPS, None)
    say(f"Stopped after {_STEPS} steps on 4 ranks. The checkpoint has {len(checkpoint)} bytes.")
    tail, _ = _job(settings, 3, _STEPS, checkpoint)
    say(f"Resumed on 3 ranks for {_STEPS} more. Sequence {len(head)} begins:")
    say(f"  unbroken, on 1 rank: {unbroken[len(head)][:8]}")
    say(f"  resumed, on 3 ranks: {tail[0][:8]}")
    if head + tail != unbroken:
        say("The streams differ. That is a fault in tokenlane; please report it.")
        return 1
    say(f"The stream is the same: all {len(unbroken)} sequences match, token for token.")
    return 0


def _show_rate(settings: dict[str, Any]) -> None:
    from tokenlane.loader import Loader

    with Loader(**settings, world_size=1) as loader:
        start = time.perf_counter()
        for _ in loader.stream():
            if (seconds := time.perf_counter() - start) > _SECONDS:
                break
        streamed = loader.step * _STEP_SIZE * settings["seq_len"]
    say(
        f"Streamed {streamed:,} tokens ({streamed / loader.num_tokens:,.2f} epochs) in "
        f"{seconds:.1f} s: {streamed / seconds / 1e6:,.1f} million tokens/s."
    )


def _job(
    settings: dict[str, Any], ranks: int, steps: int, checkpoint: bytes | None
) -> tuple[list[Any], bytes]:
    """Plays each rank in turn. Gives the job's sequences in order, and its checkpoint."""
    from tokenlane.loader import Loader

    sequences: list[tuple[int, Any]] = []
    checkpoints = []
    for rank in range(ranks):
        with Loader(**settings, rank=rank, world_size=ranks) as loader:
            if checkpoint:
                loader.resume(checkpoint)
            for batch in itertools.islice(loader.stream(), steps):
                sequences += zip(batch.sequence_ids, memoryview(batch.tokens).tolist(), strict=True)
            checkpoints.append(loader.checkpoint())
    return [tokens for _, tokens in sorted(sequences)], merge(checkpoints)
