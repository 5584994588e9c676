"""Show what a dataset holds, and what streaming it costs with given settings."""

import argparse
import dataclasses
from typing import Any

from tokenlane import _core
from tokenlane._checks.cost import cost_advice, cost_rows, forecast_cost, layout_advice
from tokenlane._run.sources import OpenSource
from tokenlane._support.units import format_bytes
from tokenlane.cli._contents import Sample, contents_rows, describe_contents, plot_lengths
from tokenlane.cli._loader_options import add_run_options, open_checked, recipe_of, spec_of
from tokenlane.cli._output import add_json_option, print_json, print_table, say
from tokenlane.errors import DataError
from tokenlane.source import LONE_NAME


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)
    parser.add_argument("--plot", metavar="FILE", help="draw the lengths, as PNG, SVG or PDF")
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    opened = open_checked(spec_of(recipe_of(args)))
    sources = {name: _describe(source) for name, source in opened.sources.items()}
    spec, lengths = dataclasses.replace(opened.spec, block_tokens=opened.layout.block_tokens), {}
    for name, facts in sources.items():
        sample = Sample(spec.source[name], spec, facts["row_groups"], facts["largest_row_group"])
        try:
            lengths[name] = sample.lengths() + (facts["added_eos"] is not None)
        except DataError as error:  # The layout of a damaged file is still worth seeing.
            if args.plot:
                raise
            facts["error"] = str(error)
        else:
            facts |= describe_contents(sample, lengths[name], facts, spec)
    if args.plot:
        plot_lengths(lengths, spec.seq_len, args.plot)
    cost, steps = forecast_cost(opened), len(opened.epoch_around(0))
    advice = [line for it in sources.values() for line in layout_advice(it)]
    advice = list(dict.fromkeys(advice + cost_advice(opened, cost)))
    if args.json:
        totals = {
            k: sum(it[k] for it in sources.values()) for k in ("files", "documents", "tokens")
        }
        print_json(
            totals
            | {"steps_per_epoch": steps, "sources": sources}
            | {"cost": dataclasses.asdict(cost), "advice": advice}
        )
        return 0
    for name, facts in sources.items():
        say(facts["where"] if name == LONE_NAME else f"{name}: {facts['where']}")
        print_table(_rows(facts) + contents_rows(facts, spec.seq_len), indent="  ")
    step_size = opened.timeline.phases[0].step_size
    say(
        f"With seq_len {spec.seq_len}, {step_size} sequences a step, world size {opened.world_size}"
    )
    print_table([("steps an epoch", steps), *cost_rows(cost)], indent="  ")
    for line in advice:
        say(f"Advice: {line}")
    return 0


def _describe(source: OpenSource) -> dict[str, Any]:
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
