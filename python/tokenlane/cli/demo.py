"""Stream data, resume it on another number of GPUs, and check that the stream is the same.

With no DATA it writes two small datasets to a temporary folder, mixes them, leaves some of their
documents out, and also tells where a step's tokens came from.
"""

import argparse
import functools
import itertools
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from tokenlane._spec.recipe import Recipe
from tokenlane.checkpoint import merge
from tokenlane.cli._loader_options import add_run_options, open_checked, recipe_of, spec_of
from tokenlane.cli._output import print_table, say
from tokenlane.documents import Documents
from tokenlane.loader import Loader
from tokenlane.source import Source

_SECONDS = 1.0
_STEPS = 10
_STEP_SIZE = 24  # Both 4 and 3 ranks can share it.
_ROWS = 8000  # In each file of the sample.
_EOS = 50_256
_READING = ("column", "cache_dir", "storage_options")


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser, _READING)


def run(args: argparse.Namespace) -> int:
    if args.data or args.named or args.recipe:
        recipe = recipe_of(args)
        reading = {key: it for key, it in recipe.settings.items() if key in _READING}
        return _show_stream(_settings_for(recipe.make_sources(), reading))
    with tempfile.TemporaryDirectory(prefix="tokenlane-demo-") as folder:
        settings = _settings_for(_mixture_in(Path(folder)), {"cache_dir": Path(folder, ".cache")})
        status = _show_stream(settings)
        _show_origins(settings, folder)
        return status


def _mixture_in(folder: Path) -> dict[str, Any]:
    # After the extension, whose import tells what to do if Arrow has been replaced.
    import pyarrow as pa

    from tokenlane._synthetic import web_like_rows, write_web_like

    (folder / "web").mkdir()
    for number in range(3):
        write_web_like(folder / f"web/part-{number}.parquet", _ROWS, seed=number)
    rows = web_like_rows(_ROWS, seed=3)
    ids = np.insert(rows.values.to_numpy() % _EOS, rows.offsets.to_numpy()[1:], _EOS)
    ids.astype(np.uint16).tofile(folder / "books.bin")

    flagged = pa.table({"_file": ["part-0.parquet"] * 500, "_row": range(500)})
    chosen = functools.partial(Source, folder / "web", without=flagged, holdout=0.02)
    web = chosen(weight=0.7, eos=_EOS)
    books = Source(folder / "books.bin", weight=0.3, dtype="uint16", ends_with=_EOS)
    sides = chosen(), chosen().held_out()
    kept, held = (len(Documents(it, cache_dir=folder / ".cache")) for it in sides)
    say("A mixture of two formats, read as they lie, and a selection that copies nothing:")
    say(f'  Source("web", weight=0.7, eos={_EOS}, without=flagged, holdout=0.02)  # Parquet')
    say(f'  Source("books.bin", weight=0.3, dtype="uint16", ends_with={_EOS})     # a bare array')
    say(
        f"Of web's {3 * _ROWS:,} documents, {3 * _ROWS - kept - held:,} are flagged, {held:,} are "
        f"held out for validation, and {kept:,} are trained on."
    )
    say()
    return {"web": web, "books": books}


def _settings_for(source: Any, storage: dict[str, Any]) -> dict[str, Any]:
    sources = open_checked(spec_of(Recipe(), source=source, seq_len=2047, **storage)).sources
    tokens = sum(it.tokens for it in sources.values())
    seq_len = 2048 if tokens > 2**20 else 128
    say(f"{tokens:,} tokens, in steps of {_STEP_SIZE} x {seq_len}.")
    sizes = {"seq_len": seq_len, "global_batch_size": _STEP_SIZE}
    return {"source": source, **sizes, **storage}


def _show_stream(settings: dict[str, Any]) -> int:
    _show_rate(settings)
    unbroken, _ = _job(settings, 1, 2 * _STEPS, None)
    head, checkpoint = _job(settings, 4, _STEPS, None)
    say()
    say(f"Stopped after {_STEPS} steps on 4 ranks. The checkpoint has {len(checkpoint):,} bytes.")
    tail, _ = _job(settings, 3, _STEPS, checkpoint)
    say(f"Resumed on 3 ranks for {_STEPS} more. Sequence {len(head)} begins:")
    say(f"  unbroken, on 1 rank: {unbroken[len(head)][:8]}")
    say(f"  resumed, on 3 ranks: {tail[0][:8]}")
    if head + tail != unbroken:
        say("The streams differ. That is a fault in tokenlane; please report it.")
        return 1
    say(f"The stream is the same: all {len(unbroken)} sequences match, token for token.")
    return 0


def _show_origins(settings: dict[str, Any], folder: str) -> None:
    step = 41_200
    with Loader(**settings, world_size=1) as loader:
        pieces = loader.documents(step)
    say()
    say(f"Step {step:,} will hold {len(pieces)} pieces of documents. Some, found with no replay:")
    rows = [
        [it.sequence, it.source, Path(it.file).relative_to(folder), it.row, it.start, it.end]
        for name in settings["source"]
        for it in [it for it in pieces if it.source == name][:2]
    ]
    print_table([["sequence", "source", "file", "row", "from token", "to"], *rows], indent="  ")


def _show_rate(settings: dict[str, Any]) -> None:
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
