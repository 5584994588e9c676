"""Reporting a source's lengths, padding and targets, for `inspect`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tokenlane._config.targets import TARGET_COLUMNS
from tokenlane._map.keys import Int64s
from tokenlane._spec.loader import LoaderSpec
from tokenlane.cli._plot import add_legend, drawing
from tokenlane.cli._sample import Sample
from tokenlane.errors import DataError

_PERCENTILES = {"min": 0, "p10": 10, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_BARS = 60


def describe_contents(
    sample: Sample, lengths: Int64s, facts: Mapping[str, Any], spec: LoaderSpec
) -> dict[str, Any]:
    """More `facts` of a source, for a loader with those settings. `lengths` have the added EOS."""
    seq_len, packing = spec.seq_len, spec.packing
    mean_within = float(np.minimum(lengths, seq_len).mean())
    padding = {packing: 0.0, "rows": 1 - mean_within / seq_len}
    if packing == "best_fit":
        kept = mean_within * facts["documents"] if spec.truncate else facts["tokens"]
        room = sample.count_sequences(facts["added_eos"]) * seq_len
        padding[packing] = max(1 - kept / room, 0.0)
    found = np.percentile(lengths, list(_PERCENTILES.values()), method="inverted_cdf")
    over = int((lengths > seq_len).sum())
    return {
        "lengths": dict(zip(_PERCENTILES, map(int, found), strict=True)),
        "documents_read": len(lengths),
        "documents_over_seq_len": -(-over * facts["documents"] // len(lengths)),
        "padding": padding,
        "targets": _describe_targets(sample, facts),
    }


def _describe_targets(sample: Sample, facts: Mapping[str, Any]) -> dict[str, Any] | None:
    columns = [it for it in TARGET_COLUMNS if it in facts["other_lists"]]
    if not columns:
        return None
    try:
        found = sample.targets(columns, facts["tokens"])
    except DataError as error:  # The tokens stream well without those columns.
        return {"columns": columns, "error": str(error)}
    return {
        "columns": columns,
        "share": found.targets / found.tokens_read,
        "stored_padding": found.padding / found.tokens_read,
        "tokens_read": found.tokens_read,
        "is_sample": found.is_sample,
    }


def contents_rows(facts: dict[str, Any], seq_len: int) -> list[tuple[str, object]]:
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


def plot_lengths(sources: Mapping[str, Int64s], seq_len: int, path: str) -> None:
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
