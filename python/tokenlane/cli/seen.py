"""Write how much of each document a run has trained on, up to a checkpoint, as Parquet.

It has a row for each row of each source's files, with `source`, `_file`, `_row`, `_tokens` and
`tokens_seen`. It reads the documents' lengths, and replays nothing.
"""

import argparse
import contextlib
from pathlib import Path

from tokenlane._catalog.passes import Indexing
from tokenlane._config import kinds
from tokenlane._config.checks import check_int
from tokenlane._config.paths import check_paths, is_remote
from tokenlane._run.history import History
from tokenlane._run.sources import Corpus, open_corpus
from tokenlane._support.atomic import written_whole
from tokenlane.cli._loader_options import add_run_options, recipe_of, spec_of
from tokenlane.cli._output import add_json_option, print_json, print_table, progress_bar, say
from tokenlane.cli._resuming import add_checkpoint_options, as_saved, read_saved
from tokenlane.errors import ConfigError

_TOTALS = ("documents", "with some seen", "tokens seen", "unknown")


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)
    add_checkpoint_options(parser, "or a trainer's folder of one step", resumes=False)
    parser.add_argument("--before", type=kinds.count, metavar="STEP", help="default: its own")
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="such as seen.parquet"
    )
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    import pyarrow as pa
    from pyarrow import compute, parquet

    from tokenlane._run.seen import SCHEMA, seen_of

    saved, (output,) = read_saved(args), check_paths("--output", args.output)
    if is_remote(output):
        raise ConfigError(f"--output is {output}; write a local file, and copy it there.")
    step = saved.step if args.before is None else check_int("--before", args.before, 0, saved.step)
    spec = spec_of(as_saved(args, recipe_of(args), saved, is_past=True), world_size=1, rank=0)
    with progress_bar("indexing") as progress:
        history = History(open_corpus(spec, Indexing(progress=progress)).as_read_by(saved), saved)
    _refuse_other_file(Path(output), history.corpus)
    readers = {name: seen_of(history, name, step) for name in saved.sources}
    totals = {name: dict.fromkeys(_TOTALS, 0) for name in readers}
    schema = SCHEMA.insert(0, pa.field("source", pa.string()))
    with (
        written_whole(Path(output)) as file,
        parquet.ParquetWriter(
            file, schema, use_dictionary=["source", "_file"], compression="zstd"
        ) as writer,
    ):
        for name, batch in ((name, it) for name, reader in readers.items() for it in reader):
            writer.write_batch(batch.add_column(0, "source", pa.repeat(name, len(batch))))
            seen = batch["tokens_seen"]
            sums = (compute.sum(it).as_py() or 0 for it in (compute.greater(seen, 0), seen))
            for key, count in zip(_TOTALS, (len(seen), *sums, seen.null_count), strict=True):
                totals[name][key] += count
    if args.json:
        by_source = {
            name: {key.replace(" ", "_"): n for key, n in it.items()} for name, it in totals.items()
        }
        print_json({"output": output, "step": step, "sources": by_source})
        return 0
    print_table([("source", *_TOTALS), *((name, *it.values()) for name, it in totals.items())])
    if any(it["unknown"] for it in totals.values()):
        say("The unknown are in files that can no longer be read. Their counts are null.")
        say("If those are of a source that was dropped and has moved, give that source again.")
    say(f"Wrote what was seen before step {step:,} to {output}.")
    return 0


def _refuse_other_file(output: Path, corpus: Corpus) -> None:
    """It may take the place of an earlier result, and must not become a file of a source."""
    from pyarrow import ArrowException, parquet

    folders = [Path(it) for source in corpus.spec.source.values() for it in source.paths]
    if any(output.resolve().is_relative_to(it.resolve()) for it in folders):
        raise ConfigError(f"--output is {output}, which lies among the run's data. Name another.")
    with contextlib.suppress(ArrowException, OSError):
        if not output.exists() or "tokens_seen" in parquet.read_schema(output).names:
            return
    raise ConfigError(f"--output is {output}, which is there and is something else. Name another.")
