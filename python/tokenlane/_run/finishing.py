"""What the workers make of a packed batch: its pieces and its targets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenlane import _core
from tokenlane._config.targets import ANSWER_COLUMNS, TARGET_COLUMNS, fill_of
from tokenlane._run.column_types import ColumnType, common_type
from tokenlane._run.sources import Corpus, OpenSource
from tokenlane._spec.dataset import SHIFTING
from tokenlane._spec.loader import LoaderSpec
from tokenlane.errors import ConfigError


class Columns:
    """The arrays that are packed along with a run's tokens.

    Attributes:
        fills: Each array's column, and the bits that it holds at padding.
        widths: Each array's values for a token.
        shown: By name, the array that users get. One that they named is as it is stored.
        settled: By name, the array that has each value at its own token.
    """

    def __init__(self, spec: LoaderSpec, sources: Sequence[OpenSource]) -> None:
        named = spec.extra_columns or {}
        stored = {name for it in sources for name in it.stored_targets}
        found = {name: fill_of(name) for name in TARGET_COLUMNS if name in stored}
        twice = [it for it in named if any(it in source.answer_columns for source in sources)]
        self.types = {it: _type_of(it, sources) for it in named | found}
        fills = {name: _as_bits(name, it, self.types[name]) for name, it in (named | found).items()}
        self.fills = [*fills.items(), *((it, fills[it]) for it in twice)]
        self.shown = {name: number for number, name in enumerate(fills)}
        self.settled = {name: number for number, (name, _) in enumerate(self.fills)}
        self.stored_mask = self.shown["attention_mask"] if "attention_mask" in found else None
        self.widths = [self.types[name].width or 1 for name, _ in self.fills]

    def arrays_of(self, packed: _core.TokenBatch) -> dict[str, NDArray[Any]]:
        arrays = {}
        for name, (dtype, width) in self.types.items():
            values = packed.aligned(self.shown[name])
            typed = values.astype(bool) if dtype == "bool" else values.view(dtype)
            arrays[name] = typed.reshape(len(values), -1, width) if width else typed
        return arrays


def _type_of(name: str, sources: Sequence[OpenSource]) -> ColumnType:
    """Booleans beside integers, or beside a source that lacks them, are integers."""
    found = [it.column_types.get(name, {ColumnType(): ""}) for it in sources]
    return common_type(name, {kind: path for it in found for kind, path in it.items()})


def _as_bits(name: str, fill: float, kind: ColumnType) -> int:
    if kind.dtype == "float32":
        return int(np.float32(fill).view(np.int32))
    if isinstance(fill, float):
        raise ConfigError(
            f"the fill of {name!r} is {fill}, and it holds no floats. Give an integer."
        )
    return fill


def interval_rules(spec: LoaderSpec, columns: Columns) -> _core.IntervalRules:
    return _core.IntervalRules(columns.stored_mask, spec.eod, spec.piece_multiple)


def target_rules(
    spec: LoaderSpec, corpus: Corpus, names: Sequence[str], columns: Columns
) -> _core.TargetRules:
    numbers, kernel = columns.settled, spec.transform

    def stored_by(source: OpenSource) -> _core.StoredTargets:
        labels, answers = source.labels, source.answer_columns
        are_judged = "labels" in answers and labels.are_ids
        return _core.StoredTargets(
            shifted=[numbers[it] for it in answers if it in source.shifted]
            * (not labels.are_shifted),
            with_labels=[numbers[it] for it in answers] * are_judged,
            mostly_shifted=labels.are_shifted,
            ignored_id=labels.ignored_id,
            added_eos=source.added_eos,
        )

    is_unclear = kernel is not None and kernel.causal is None
    return _core.TargetRules(
        labels=numbers.get("labels"),
        masks=[numbers[it] for it in TARGET_COLUMNS if it in numbers and it != "labels"],
        sources=[stored_by(corpus.sources[it]) for it in names],
        transform=corpus.transform,
        kernel_sees_targets=bool(kernel and kernel.causal),
        needs_own_ids=is_unclear and getattr(spec, "format", None) in SHIFTING,
        seed=spec.seed,
        masks_repeats=spec.mask_repeats,
        blanks=[
            (n, fill_of(it)) for n, (it, _) in enumerate(columns.fills) if it in ANSWER_COLUMNS
        ],
    )
