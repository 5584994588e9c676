"""What the workers make of a packed batch: its pieces and its targets."""

from collections.abc import Sequence

from tokenlane import _core
from tokenlane._config.targets import TARGET_COLUMNS, fill_of
from tokenlane._run.sources import Corpus, OpenSource
from tokenlane._spec.dataset import SHIFTING
from tokenlane._spec.loader import LoaderSpec


class Columns:
    """The arrays that are packed along with a run's tokens.

    Attributes:
        fills: Each array's column, and what it holds at padding.
        shown: By name, the array that users get. One that they named is as it is stored.
        settled: By name, the array that has each value at its own token.
    """

    def __init__(self, spec: LoaderSpec, sources: Sequence[OpenSource]) -> None:
        named = spec.extra_columns or {}
        stored = {name for it in sources for name in it.stored_targets}
        found = {name: fill_of(name) for name in TARGET_COLUMNS if name in stored}
        twice = [it for it in named if any(it in source.answer_columns for source in sources)]
        self.fills = [*(named | found).items(), *((it, named[it]) for it in twice)]
        self.shown = {name: number for number, name in enumerate(named | found)}
        self.settled = {name: number for number, (name, _) in enumerate(self.fills)}
        self.stored_mask = self.shown["attention_mask"] if "attention_mask" in found else None
        self._booleans = set.intersection(*(it.boolean_columns for it in sources))

    def type_of(self, name: str) -> str:
        return "bool" if name in self._booleans else "int32"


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
    )
