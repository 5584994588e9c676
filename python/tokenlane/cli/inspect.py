"""Show what a dataset holds, and what streaming it costs with given settings."""

import argparse
import dataclasses
from typing import TYPE_CHECKING, Any

from tokenlane._support.units import format_bytes
from tokenlane.cli._loader_options import add_loader_options, loader_arguments, open_loader
from tokenlane.cli._output import add_json_option, print_json, print_table, progress_bar, say
from tokenlane.errors import DataError

if TYPE_CHECKING:
    from tokenlane._stream.open_source import OpenSource

_LARGE_ROW_GROUP = 2**23
_SMALL_ROW_GROUP = 20_000


def configure(parser: argparse.ArgumentParser) -> None:
    add_loader_options(parser)
    parser.add_argument("--plot", metavar="FILE", help="draw the lengths, as PNG, SVG or PDF")
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    from tokenlane._stream.forecast import forecast_cost
    from tokenlane.cli._contents import contents_rows, describe_contents, plot_lengths
    from tokenlane.cli._cost import cost_advice, cost_rows
    from tokenlane.cli._sample import Sample

    loader = open_loader(args)
    sources = {name: _describe(source) for name, source in loader._run.sources.items()}
    block_tokens = loader._run.settings.block_tokens_used
    settings, lengths = loader_arguments(args, block_tokens=block_tokens), {}
    for name, facts in sources.items():
        layout = facts["row_groups"], facts["largest_row_group"]
        sample = Sample(settings["source"][name], settings, *layout)
        try:
            lengths[name] = sample.lengths() + (facts["added_eos"] is not None)
        except DataError as error:  # The layout of a damaged file is still worth seeing.
            if args.plot:
                raise
            facts["error"] = str(error)
        else:
            facts |= describe_contents(sample, lengths[name], facts, settings)
    if args.plot:
        plot_lengths(lengths, args.seq_len, args.plot)
    cost = forecast_cost(loader._run)
    advice = [line for it in sources.values() for line in _advise(it)]
    advice = list(dict.fromkeys(advice + cost_advice(loader._run, cost)))
    if args.json:
        totals = {k: sum(it[k] for it in sources.values()) for k in ("files", "documents")}
        print_json(
            totals
            | {"tokens": loader.num_tokens, "steps_per_epoch": len(loader), "sources": sources}
            | {"cost": dataclasses.asdict(cost), "advice": advice}
        )
        return 0
    for name, facts in sources.items():
        say(f"{name}: {facts['where']}" if args.source else facts["where"])
        print_table(_rows(facts) + contents_rows(facts, args.seq_len), indent="  ")
    step_size = loader._run.timeline.phases[0].step_size
    say(
        f"With seq_len {args.seq_len}, {step_size} sequences a step, world size {loader.world_size}"
    )
    print_table([("steps an epoch", len(loader)), *cost_rows(cost)], indent="  ")
    for line in advice:
        say(f"Advice: {line}")
    return 0


def _describe(source: "OpenSource") -> dict[str, Any]:
    from tokenlane import _core

    with progress_bar("counting documents"):
        documents = source.count_documents()
    files = [file for file in source.catalog.files if file.rows]
    checked = _core.count_checksummed(source.catalog.store, source.catalog.index)
    return {
        "where": source.catalog.where,
        "formats": sorted({file.reader.name for file in files}),
        "files": len(source.catalog.files),
        "files_without_boundaries": sum(file.is_one_document for file in files),
        "files_with_checksums": checked,
        "files_without_checksums": sum(file.tokens > 0 for file in files) - checked,
        "rows": sum(file.rows for file in files),
        "documents": documents,
        "tokens": source.tokens,
        "column": source.column,
        "other_lists": sorted(source.stored_columns),
        "types": sorted({file.column_type(0) for file in files}),
        "stored_bytes": sum(file.stored_bytes for file in files),
        "row_groups": sum(file.row_groups for file in files),
        "largest_row_group": max(file.largest_row_group for file in files),
        "codecs": sorted({file.codec for file in files}),
        "writers": sorted({file.writer for file in files}),
        "recorded_eos": sorted({file.recorded_eos for file in files} - {-1}),
        "added_eos": source.added_eos,
    }


def _rows(facts: dict[str, Any]) -> list[tuple[str, object]]:
    empty = facts["rows"] - facts["documents"]
    size = facts["stored_bytes"]
    return [
        ("format", ", ".join(facts["formats"])),
        ("files", facts["files"]),
        ("documents", f"{facts['documents']:,}" + (f", and {empty:,} empty rows" if empty else "")),
        ("tokens", facts["tokens"]),
        ("column", f"{facts['column']}: {', '.join(facts['types'])}"),
        ("stored", f"{format_bytes(size)}, {size / facts['tokens']:.2f} bytes a token"),
        ("row groups", f"{facts['row_groups']:,}, of up to {facts['largest_row_group']:,} tokens"),
        ("codec", ", ".join(facts["codecs"])),
        (
            "checksums",
            _on_checksums(facts["files_with_checksums"], facts["files_without_checksums"]),
        ),
        ("writer", ", ".join(facts["writers"][:3])),
        *[("recorded EOS", str(eos)) for eos in facts["recorded_eos"]],
    ]


def _on_checksums(checked: int, without: int) -> str:
    if not without:
        return "in every file, so a damaged page is found"
    some = f"none in {without:,} of the files" if checked else "none"
    return f"{some}, so damage that leaves valid ids cannot be seen"


def _advise(facts: dict[str, Any]) -> list[str]:
    advice = []
    if facts["files_without_boundaries"]:
        advice.append(
            "A file that stores no boundaries is one document. --ends-with or --starts-with names "
            "the id that parts its documents."
        )
    if "Parquet" not in facts["formats"]:
        return advice
    if facts["largest_row_group"] > _LARGE_ROW_GROUP:
        advice.append(
            "Row groups are large. `tokenlane index` maps their pages ahead, for a quicker start."
        )
        if any(writer.startswith("DuckDB") for writer in facts["writers"]):
            advice.append(
                "DuckDB writes pages of up to 100 MB, each of which is decoded many times. "
                "Writing with ROW_GROUP_SIZE 2048 avoids that."
            )
    if facts["row_groups"] > 1000 and facts["tokens"] < _SMALL_ROW_GROUP * facts["row_groups"]:
        advice.append("Row groups are small, and each is a request. A million tokens is ideal.")
    if slow := {"gzip", "brotli"}.intersection(facts["codecs"]):
        advice.append(f"{' and '.join(sorted(slow))} is slow to decompress. Snappy is quick.")
    return advice
