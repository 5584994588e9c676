"""Show what a dataset holds, and what streaming it costs with given settings."""

import argparse
import warnings
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from tokenlane import _core
from tokenlane._checks.files import doubts_of_files
from tokenlane._checks.forecast import cost_advice, cost_rows, forecast_cost, layout_advice
from tokenlane._config.checks import MAX_ID
from tokenlane._config.targets import IGNORED_LABEL, TARGET_COLUMNS
from tokenlane._map.keys import Int64s
from tokenlane._run.layout import packs_bins
from tokenlane._run.sources import OpenSource
from tokenlane._spec.loader import LoaderSpec
from tokenlane._support.units import format_bytes
from tokenlane.cli._loader_options import add_run_options, open_checked, recipe_of, spec_of
from tokenlane.cli._output import add_json_option, add_legend, drawing, print_json, print_table, say
from tokenlane.documents import Documents
from tokenlane.errors import ConfigError, DataError, TokenlaneWarning
from tokenlane.fim import FillInTheMiddle
from tokenlane.loader import Loader
from tokenlane.source import LONE_NAME, Source

# A sample reads at the fewest places, and at more while their row groups stay within the tokens.
_FEWEST_PLACES, _MOST_PLACES = 16, 512
_MOST_TOKENS_SCANNED = 2**27
_MOST_DOCUMENTS = 2**22
_MOST_TOKENS_DECODED = 2**22
_READING = ("column", "index", "cache_dir", "storage_options")
_BLOCK_TOKENS, _MOST_BLOCKS = 2**17, 2**20  # Small blocks spread the lanes evenly.

_PERCENTILES = {"min": 0, "p10": 10, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_BARS = 60


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)
    parser.add_argument("--plot", metavar="FILE", help="draw the lengths, as PNG, SVG or PDF")
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    opened = open_checked(spec_of(recipe_of(args)))
    sources = {name: _describe(source) for name, source in opened.sources.items()}
    spec, lengths = opened.spec, {}
    for name, facts in sources.items():
        sample = _Sample(spec.source[name], spec, facts)
        try:
            lengths[name] = sample.lengths(opened.sources[name].unpad) + (
                facts["added_eos"] is not None
            )
        except DataError as error:  # The layout of a damaged file is still worth seeing.
            if args.plot:
                raise
            facts["error"] = str(error)
        else:
            facts |= sample.describe(lengths[name])
    if args.plot:
        _plot_lengths(lengths, spec.seq_len, args.plot)
    cost, steps = forecast_cost(opened), len(opened.epoch_around(0))
    advice = [line for it in sources.values() for line in layout_advice(it)]
    advice += doubts_of_files(opened)
    try:
        opened.check_sources()
    except (ConfigError, DataError) as error:
        advice.append(f"A new run is refused. {error}")
    advice = list(dict.fromkeys(advice + cost_advice(opened, cost)))
    if args.json:
        counts = ("files", "documents", "tokens")
        totals = {key: sum(it[key] for it in sources.values()) for key in counts}
        details = {"sources": sources, "cost": asdict(cost), "advice": advice}
        print_json(totals | {"steps_per_epoch": steps} | details)
        return 0
    for name, facts in sources.items():
        say(facts["where"] if name == LONE_NAME else f"{name}: {facts['where']}")
        print_table(_rows(facts) + _contents_rows(facts, spec.seq_len), indent="  ")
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


class _Sample:
    """A source's lengths, padding and targets: from a sample, if the source is large.

    It reads the source alone, with no weight, through `Documents` and `Loader`. So it sees what a
    `Source`'s settings leave of the files.

    Args:
        spec: That of the loader that it is a source of.
        facts: Its row groups, and the tokens of the largest, tell what reading at a place costs.
    """

    def __init__(self, source: Source, spec: LoaderSpec, facts: Mapping[str, Any]) -> None:
        self._source = source._with(weight=None, eos=None, max_epochs=None, times=None, fim=None)
        self._spec, self._fim = spec, source.fim
        self._reading = {it: getattr(spec, it) for it in _READING}
        self._facts = facts
        places = _MOST_TOKENS_SCANNED // facts["largest_row_group"]
        self._places = int(np.clip(places, _FEWEST_PLACES, _MOST_PLACES))

    def lengths(self, unpad: str | None) -> Int64s:
        """Of all documents, or of short runs in which each is as likely to be. With no EOS."""
        rows = self._source._with(boundaries=None, unpad=unpad)  # A row must fit a sequence.
        with _quietly():
            documents = Documents(rows, stored_targets=False, cache_bytes=0, **self._reading)
        count, places, row_groups = len(documents), self._places, self._facts["row_groups"]
        if row_groups <= places and count <= _MOST_DOCUMENTS:
            return documents.lengths()
        # A quarter of a row group's documents mostly lie in one.
        run = max(min(count // row_groups // 4, _MOST_DOCUMENTS // places), 1)
        # Equal steps could meet each file at the same spot.
        starts = (np.arange(places) + np.random.default_rng(0).random(places)) * count / places
        chosen = (starts.astype(np.int64)[:, None] + np.arange(run)) % count
        return documents.lengths(np.unique(chosen))

    def describe(self, lengths: Int64s) -> dict[str, Any]:
        """More `facts` of the source, for a loader with its spec. `lengths` have the added EOS."""
        spec, facts = self._spec, self._facts
        seq_len, packing = spec.seq_len, spec.packing
        mean_within = float(np.minimum(lengths, seq_len).mean())
        padding = {packing: 0.0, "rows": 1 - mean_within / seq_len}
        if packs_bins(packing, bool(self._fim)):
            kept = mean_within * facts["documents"] if spec.truncate else facts["tokens"]
            room = self._count_sequences() * seq_len
            padding[packing] = max(1 - kept / room, 0.0)
        found = np.percentile(lengths, list(_PERCENTILES.values()), method="inverted_cdf")
        over = int((lengths > seq_len).sum())
        return {
            "lengths": dict(zip(_PERCENTILES, map(int, found), strict=True)),
            "documents_read": len(lengths),
            "documents_over_seq_len": -(-over * facts["documents"] // len(lengths)),
            "padding": padding,
            "targets": self._targets(),
        }

    def _count_sequences(self) -> int:
        """How many a single epoch gives, with the added EOS."""
        same = ("seq_len", "packing", "block_tokens", "truncate", "max_documents", "order", "lanes")
        given = {name: getattr(self._spec, name) for name in same}
        with self._open(self._fim, batch_size=1, eos=self._facts["added_eos"], **given) as loader:
            return len(loader)

    def _targets(self) -> dict[str, Any] | None:
        """From one step of a loader, which has a sequence from each lane's stretch of the storage.

        It has an error if a file lacks one of the columns, or has no value in it for each token.
        """
        columns = [it for it in TARGET_COLUMNS if it in self._facts["other_lists"]]
        tokens = self._facts["tokens"]  # As many as the source has, or a few more.
        if not columns:
            return None
        try:
            with self._open(
                seq_len=-(-min(tokens, _MOST_TOKENS_DECODED) // self._places),
                batch_size=self._places,
                lanes=self._places,
                visits=1,
                packing="concat",
                block_tokens=min(max(_BLOCK_TOKENS, tokens // _MOST_BLOCKS), MAX_ID),
                extra_columns=dict.fromkeys(columns, 1),
            ) as loader:
                batch, is_sample = loader.batch_at(0), len(loader) > 1
        except DataError as error:  # The tokens stream well without those columns.
            return {"columns": columns, "error": str(error)}
        tokens_read = int(batch.lengths.sum())
        padding = np.count_nonzero(batch.extra.get("attention_mask", 1) == 0)
        return {
            "columns": columns,
            "share": int(np.sum(batch.labels != IGNORED_LABEL)) / tokens_read,
            "stored_padding": int(padding) / tokens_read,
            "tokens_read": tokens_read,
            "is_sample": is_sample,
        }

    def _open(self, fim: FillInTheMiddle | None = None, **settings: Any) -> Loader:
        settings |= {"rank": 0, "world_size": 1, "repeat": False, **self._reading}
        with _quietly():
            return Loader(self._source._with(fim=fim), **settings)


def _quietly() -> Any:
    """Warnings would come again, or be about settings that are not the user's."""
    return warnings.catch_warnings(action="ignore", category=TokenlaneWarning)


def _rows(facts: dict[str, Any]) -> list[tuple[str, object]]:
    empty = facts["rows"] - facts["documents"]
    size = facts["stored_bytes"]
    return [
        ("format", ", ".join(facts["formats"])),
        ("files", facts["files"]),
        (
            "documents",
            f"{facts['documents']:,}"
            + (f", and {empty:,} rows that are empty or not chosen" if empty else ""),
        ),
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


def _contents_rows(facts: dict[str, Any], seq_len: int) -> list[tuple[str, object]]:
    if "error" in facts:
        return [("lengths", f"unknown. {facts['error']}")]
    read, documents = facts["documents_read"], facts["documents"]
    about = "about " if read < documents else ""
    over, targets = facts["documents_over_seq_len"], facts["targets"]
    lengths = ", ".join(f"{key} {it:,}" for key, it in facts["lengths"].items())
    padding = ", ".join(f"{_percent(it)} with {key}" for key, it in facts["padding"].items())
    rows: list[tuple[str, object]] = [
        ("lengths", lengths + (f", in an even sample of {read:,} documents" if about else "")),
        (f"over {seq_len:,}", f"{about}{over:,} documents, {_percent(over / documents)}"),
        ("padding", about + padding),
    ]
    if targets is None:
        return [*rows, ("targets", "all tokens, since the first file has no labels and no mask")]
    if "error" in targets:
        return [*rows, ("targets", f"unknown. {targets['error']}")]
    tokens = "the tokens"
    if targets["is_sample"]:
        tokens = f"an even sample of {targets['tokens_read']:,} tokens"
    if "attention_mask" in targets["columns"]:
        rows.append(("stored padding", f"{_percent(targets['stored_padding'])} of {tokens}"))
    by = " and ".join(targets["columns"])
    return [*rows, ("targets", f"{_percent(targets['share'])} of {tokens}, by {by}")]


def _percent(share: float) -> str:
    """Never rounded to none or to all."""
    if 0 < share < 0.001:
        return "under 0.1%"
    return "over 99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def _plot_lengths(sources: Mapping[str, Int64s], seq_len: int, path: str) -> None:
    shortest = min(it.min() for it in sources.values())
    longest = max(it.max() for it in sources.values())
    edges = np.unique(np.geomspace(shortest, longest + 1, _BARS + 1).round())
    with drawing(path, height=5) as figure:
        axes = figure.subplots()
        lines = [
            axes.stairs(np.histogram(it, edges)[0] / len(it), edges, linewidth=2)
            for it in sources.values()
        ]
        lines.append(axes.axvline(seq_len, color="gray", linestyle="--"))
        axes.set(xscale="log", xlabel="tokens in a document", ylabel="share of the documents")
        add_legend(figure, lines, [*sources, f"seq_len {seq_len:,}"])
