"""What rank 0 says of a run that may not be as it was meant. `_run` refuses what is proven."""

from tokenlane._run.run import Run
from tokenlane._run.tokens import TokenRun
from tokenlane._run.vocabularies import doubt_of_vocabularies
from tokenlane._spec.stream import StreamSpec
from tokenlane._support.warn import warn


def check_run(run: Run, given: StreamSpec) -> None:
    """Once it is open. What follows from settings that were not given waits for a resume."""
    if run.rank:
        return
    if isinstance(given.lanes, int):
        warn_of_lanes(run)
    elif given.order == 1:  # A run that stored only a step number has no resume to wait for.
        _warn_of_shortfall(run)
    for doubt in doubt_of_vocabularies(run.catalogs):
        warn(doubt)


def warn_of_lanes(run: Run) -> None:
    if run.rank:
        return
    if isinstance(lanes := run.spec.lanes, int) and run.world_size > lanes:
        warn(
            f"{run.world_size} ranks share lanes={lanes}, so the job reads "
            f"{run.world_size / lanes:.3g} times as much. Start a run with more lanes, or leave "
            "that setting out."
        )
    _warn_of_shortfall(run)


def _warn_of_shortfall(run: Run) -> None:
    if isinstance(run, TokenRun) and (shortfall := next(run.epochs.shortfalls(), None)):
        warn(shortfall)
