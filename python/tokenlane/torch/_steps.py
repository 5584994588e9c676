"""A loader's steps against its batches, which differ once it has skipped some."""

from operator import methodcaller
from typing import Any

from tokenlane._support.warn import warn
from tokenlane.loader import Loader

AnyLoader = Any  # A Loader or a TableLoader.


def _skipped(loader: AnyLoader) -> tuple[range, ...]:
    return loader._run.ledger.skipped if isinstance(loader, Loader) else ()


def batches_in(loader: AnyLoader, start: int, stop: int) -> int:
    """How many of those steps are handed out."""
    skipped = (range(max(it.start, start), min(it.stop, stop)) for it in _skipped(loader))
    return stop - start - sum(map(len, skipped))


def step_after(loader: AnyLoader, batches: int) -> int:
    """Where the run stands once it has handed out so many."""
    return int(loader._run.ledger.step_after(batches)) if _skipped(loader) else batches


def last_epoch(loader: AnyLoader) -> range:
    """The steps of the epoch of the last batch handed out. Before any, those of the first."""
    step = step_after(loader, max(batches_in(loader, 0, loader.step) - 1, 0))
    steps: range = loader._run.epoch_around(step)
    return steps


def going_back(loader: AnyLoader, step: int) -> methodcaller:
    """The move that takes back the batches from `step` on. A seek would forget later skips."""
    if _skipped(loader):
        return methodcaller("resume", loader._checkpoint_at(step))
    return methodcaller("seek", step)


def runs_out(loader: AnyLoader) -> bool:
    """Whether the stream ends, as every source has a `max_epochs`."""
    return isinstance(loader, Loader) and loader._run.course.runs_out


def has_run_out(loader: AnyLoader) -> bool:
    return runs_out(loader) and loader.step >= loader._run.end_step


def warn_of_running_out(loader: AnyLoader) -> None:
    warn(
        f"training ends early, at the dataset's step {loader.step:,}, since every source has had "
        "its max_epochs. To train for longer, raise that or add a source."
    )
