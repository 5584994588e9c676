"""Which rule each source of a run is held out by, and what that forbids at a resume."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction

from tokenlane._catalog.catalog import Catalog
from tokenlane._catalog.selections import Selections
from tokenlane._config.source_parts import HoldoutRule, Selection
from tokenlane._run.order1.holdout import EvenlySpaced
from tokenlane._selection.shares import ByFile, PartOf
from tokenlane._state.fingerprint import FileMark
from tokenlane.checkpoint import Checkpoint
from tokenlane.errors import CheckpointError
from tokenlane.source import Source


def with_holdouts(
    sources: Sequence[tuple[Source, Selections]], order: int | None
) -> list[Selection]:
    """The selection of each source. What one of them holds out, none of them trains on."""
    own = [(_with_own_holdout(source, of, order), of.catalog) for source, of in sources]
    holders = [(share, catalog) for it, catalog in own if (share := share_withheld(it))]
    holders.sort(key=lambda it: it[0])
    largest = {mark: share for share, catalog in holders for mark in catalog.file_marks()}

    def shared(selection: Selection, catalog: Catalog) -> Selection:
        if not largest or selection.is_held_out or isinstance(selection.rule, EvenlySpaced):
            return selection
        share = selection.holdout or Fraction(0)
        larger = {it: largest[it] for it in catalog.file_marks() if largest.get(it, 0) > share}
        return replace(selection, rule=ByFile(share, larger)) if larger else selection

    return [shared(*it) for it in own]


def _with_own_holdout(source: Source, selections: Selections, order: int | None) -> Selection:
    selection = source.selection
    if selection.holdout is None:
        return selection
    old = replace(selection, rule=EvenlySpaced(selection.holdout))
    is_old = order == 1 if order else source._is_of_order_1 or selections.is_saved(old)
    rule: HoldoutRule = EvenlySpaced(selection.holdout) if is_old else ByFile(selection.holdout, {})
    return replace(selection, rule=PartOf(rule, *source._part) if source._part else rule)


def is_by_file(selection: Selection) -> bool:
    """Whether it has the holdouts of order 2."""
    return isinstance(selection.rule, ByFile)


def share_withheld(selection: Selection) -> Fraction | None:
    """How much of each of its files a source keeps from all of the run's training."""
    return selection.holdout if is_by_file(selection) and not selection.is_held_out else None


def refuse_order_1(saved: Checkpoint) -> None:
    """For a loader with the holdouts of order 2. Its validation has no checkpoint to go by."""
    if saved.order == 1:
        raise CheckpointError(
            "the checkpoint is in order 1, whose holdouts take other documents than this loader's, "
            "so validation would get documents that the run has trained on. Give order=1, or the "
            "index= that the run saved, to both the training and the validation loader."
        )


def least_share(selection: Selection, marks: Iterable[FileMark]) -> Fraction:
    """The least that it keeps from training of any of those files."""
    rule = selection.rule if isinstance(selection.rule, ByFile) else ByFile(Fraction(0), {})
    return min(map(rule.share_of, marks), default=Fraction(1))
