"""A source's lengths, padding and targets, for `inspect`: from a sample, if the source is large.

It reads through `Documents` and `Loader`, so it sees what a `Source`'s settings leave of the files.
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tokenlane._config.checks import MAX_ID
from tokenlane._config.targets import TARGET_COLUMNS, targets_of
from tokenlane._map.keys import Int64s
from tokenlane._spec.loader import LoaderSpec
from tokenlane.cli._output import add_legend, drawing
from tokenlane.documents import Documents
from tokenlane.errors import DataError, TokenlaneWarning
from tokenlane.loader import Loader
from tokenlane.source import Source

# A sample reads at the fewest places, and at more while their row groups stay within the tokens.
_FEWEST_PLACES, _MOST_PLACES = 16, 512
_MOST_TOKENS_SCANNED = 2**27
_MOST_DOCUMENTS = 2**22
_MOST_TOKENS_DECODED = 2**22
_READING = ("column", "index", "cache_dir", "storage_options")
_BLOCK_TOKENS, _MOST_BLOCKS = 2**17, 2**20  # Small blocks spread the lanes evenly.

_PERCENTILES = {"min": 0, "p10": 10, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_BARS = 60


@dataclass(frozen=True)
class Targets:
    tokens_read: int
    targets: int
    padding: int  # Tokens whose stored `attention_mask` is 0.
    is_sample: bool


class Sample:
    """Reads one source alone, with no weight.

    Args:
        spec: That of the loader that it is a source of.
        row_groups: With `largest_row_group`, in tokens, it tells what reading at a place costs.
    """

    def __init__(
        self, source: Source, spec: LoaderSpec, row_groups: int, largest_row_group: int
    ) -> None:
        self._source, self._spec = replace(source, weight=None, eos=None, max_epochs=None), spec
        self._reading = {it: getattr(spec, it) for it in _READING}
        self._row_groups = row_groups
        places = _MOST_TOKENS_SCANNED // largest_row_group
        self._places = int(np.clip(places, _FEWEST_PLACES, _MOST_PLACES))

    def lengths(self) -> Int64s:
        """Of all documents, or of short runs in which each is as likely to be. With no EOS."""
        rows = replace(self._source, boundaries=None)  # A row is what must fit a sequence.
        with _quietly():
            documents = Documents(rows, cache_bytes=0, **self._reading)
        count, places = len(documents), self._places
        if self._row_groups <= places and count <= _MOST_DOCUMENTS:
            return documents.lengths()
        # A quarter of a row group's documents mostly lie in one.
        run = max(min(count // self._row_groups // 4, _MOST_DOCUMENTS // places), 1)
        # Equal steps could meet each file at the same spot.
        starts = (np.arange(places) + np.random.default_rng(0).random(places)) * count / places
        chosen = (starts.astype(np.int64)[:, None] + np.arange(run)) % count
        return documents.lengths(np.unique(chosen))

    def count_sequences(self, eos: int | None) -> int:
        """How many one pass gives, with that EOS added."""
        same = ("seq_len", "packing", "block_tokens", "truncate", "lanes")
        given = {name: getattr(self._spec, name) for name in same}
        with self._open(batch_size=1, eos=eos, **given) as loader:
            return len(loader)

    def targets(self, columns: list[str], tokens: int) -> Targets:
        """From one step of a loader, which has a sequence from each lane's stretch of the storage.

        Args:
            tokens: As many as the source has, or a few more.

        Raises:
            DataError: A file lacks one of the columns, or it has no value for each token.
        """
        with self._open(
            seq_len=-(-min(tokens, _MOST_TOKENS_DECODED) // self._places),
            batch_size=self._places,
            lanes=self._places,
            block_tokens=min(max(_BLOCK_TOKENS, tokens // _MOST_BLOCKS), MAX_ID),
            extra_columns=dict.fromkeys(columns, 1),
        ) as loader:
            batch, is_sample = loader.batch_at(0), len(loader) > 1
        targets = targets_of(batch)
        assert targets is not None
        padding = np.count_nonzero(batch.extra.get("attention_mask", 1) == 0)
        return Targets(int(batch.lengths.sum()), int(targets.sum()), int(padding), is_sample)

    def _open(self, **settings: Any) -> Loader:
        settings |= {"rank": 0, "world_size": 1, "repeat": False, **self._reading}
        with _quietly():
            return Loader(self._source, **settings)


def _quietly() -> Any:
    """Warnings would come again, or be about settings that are not the user's."""
    return warnings.catch_warnings(action="ignore", category=TokenlaneWarning)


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
