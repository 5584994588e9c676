"""The steps that held a file's row, through all changes."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence

from tokenlane import _core
from tokenlane._config.checks import check_int
from tokenlane._config.paths import PathName
from tokenlane._run.data import Data
from tokenlane._run.places import FileFinder
from tokenlane._run.resume import can_change
from tokenlane._run.tokens import TokenRun
from tokenlane._run.versions import Version
from tokenlane._selection.shares import mark_of
from tokenlane.errors import ConfigError

# For a step: an order, the source's number there, and the step up to which that holds.
_OrderAt = Callable[[int], tuple[_core.Order, int, int]]


def steps_with(run: TokenRun, file: PathName, row: int, before: int) -> list[int]:
    row, end = check_int("row", row, 0), check_int("before", before, 0, run.end_step)
    readers = list(_readers(run, end))
    found = set()
    for holder, number in _holders(run, readers, file):
        name, data, order_at = readers[holder]
        looks_ahead = bool(run.spec.lookahead) and data.blocks.is_concat
        step, last = 0, min(end, _excluded_from(run, name, data, number, row))
        while step <= last:  # The first round also checks the row.
            order, source, stop = order_at(step)
            sequences = run.timeline.first_sequence(min(stop, last))
            for entry in data.entries_of[number]:
                place = source, data.blocks, entry, row
                found |= set(_core.find_row(order, *place, sequences, int(looks_ahead)))
            step = stop + (stop >= last)
    steps = set(map(run.timeline.step_of, found))
    return sorted(it for it in steps if run.omissions.unskipped(it) == it)


def _holders(
    run: TokenRun, readers: Sequence[tuple[str, Data, _OrderAt]], file: PathName
) -> set[tuple[int, int]]:
    """The readers that have the file, with its number. A dropped one may know it elsewhere."""

    def looks_of(it: _core.IndexedFile) -> object:
        return mark_of(it), os.path.basename(it.info.path)

    holders = FileFinder(data.catalog for _, data, _ in readers).holders_of(file)
    wanted = looks_of(readers[holders[0][0]][1].catalog.files[holders[0][1]])
    return {*holders} | {
        (holder, number)
        for holder, (name, data, _) in enumerate(readers)
        for number, it in enumerate(() if name in run.names else data.catalog.files)
        if looks_of(it) == wanted and all(holder != other for other, _ in holders)
    }


def _readers(run: TokenRun, end: int) -> Iterator[tuple[str, Data, _OrderAt]]:
    """Each version of each source. It raises for one that cannot be known."""

    def as_it_is(source: int, step: int) -> tuple[_core.Order, int, int]:
        order, steps = run.epochs.order_at(step)
        return order, source, steps.stop

    def as_it_was(version: Version, step: int) -> tuple[_core.Order, int, int]:
        sources: list[_core.SourceOrder | None] = [None] * len(plan.slots)
        sources[version.slot] = version.order(step)
        return _core.Order2(plan.mixture_at(step), sources), 0, run.epochs.steps_around(step).stop

    history = run.versions_until(end)
    if can_change(saved := history.saved):
        plan = history.plan
        for name, versions in history.versions.items():
            yield from ((name, it.data, functools.partial(as_it_was, it)) for it in versions)
        return
    if dropped := saved.sources.keys() - {*run.names}:
        raise ConfigError(
            f"the run has had source {min(dropped)!r}, which may have held that row. Give it that "
            "source again, with weight=0."
        )
    for source, (name, data) in enumerate(zip(run.names, run.data, strict=True)):
        yield name, data, functools.partial(as_it_is, source)


def _excluded_from(run: TokenRun, name: str, data: Data, file: int, row: int) -> int:
    for it in run.omissions.excluded_at(run.end_step, name, data.catalog.fingerprint):
        group = data.blocks.row_group_of(file, row)
        if file in it.files or (file, group) in it.row_groups or (file, row) in it.documents:
            return it.step
    return run.end_step
