"""Going on from a checkpoint of tokens, with the changes that a resume may make."""

import logging
from collections.abc import Iterator

from tokenlane._config.schedule import Schedule
from tokenlane._config.settings import Settings
from tokenlane._state.timeline import Weights, count_tokens
from tokenlane._stream.resume import (
    refuse_other_counts,
    refuse_other_data,
    refuse_other_loader,
    refuse_other_settings,
    with_saved_defaults,
)
from tokenlane._stream.token_run import TokenRun
from tokenlane.checkpoint import Checkpoint
from tokenlane.errors import CheckpointError

_log = logging.getLogger("tokenlane")


def resumed(run: TokenRun, given: Settings, saved: Checkpoint, *, allow_changes: bool) -> TokenRun:
    """The run that goes on from `saved`, with the sources of `run` and the `given` settings."""
    refuse_other_loader(saved, table=False)
    settings = with_saved_defaults(given, saved, "block_tokens")
    refuse_other_settings(saved.settings, settings.order_settings())
    if saved.seq_len != settings.seq_len and (settings.packing == "best_fit" or not given.repeat):
        why = "best-fit bins depend" if given.repeat else "the layout of a single pass depends"
        raise CheckpointError(
            f"the checkpoint has seq_len={saved.seq_len} and this loader {settings.seq_len}, but "
            f"{why} on it. Use the checkpoint's, or start a new run."
        )
    for name, source in run.sources.items():
        if name in saved.sources:
            refuse_other_data(name, saved.sources[name], source.column, source.catalog)

    after = TokenRun(settings, run.sources, run.transform, saved)
    for name in sorted(saved.sources.keys() & run.sources.keys()):
        where = run.sources[name].catalog.where
        refuse_other_counts(name, saved.sources[name], after.records[name], where)
    _refuse_renames(saved, after)
    changes = "; ".join(_changes(saved, after))
    if changes and not settings.repeat:
        raise CheckpointError(f"{changes}. A single pass cannot change course; start it again.")
    if changes and not allow_changes:
        raise CheckpointError(
            f"this loader differs from the checkpoint: {changes}. If that is meant, resume with "
            "allow_changes=True."
        )
    if changes:
        _log.warning("tokenlane: changing course at step %d: %s.", saved.step, changes)
    return after


def _refuse_renames(saved: Checkpoint, after: TokenRun) -> None:
    """A source under a new name would start again from its beginning."""
    gone = {record: name for name, record in saved.sources.items() if name not in after.names}
    for name in after.names:
        if name not in saved.sources and (old := gone.get(after.records[name])):
            raise CheckpointError(
                f"source {name!r} is the data that the checkpoint calls {old!r}. Under a new name "
                f"its tokens would come again, so call it {old!r}."
            )


def _changes(saved: Checkpoint, after: TokenRun) -> Iterator[str]:
    if saved.seq_len != after.settings.seq_len:
        yield f"seq_len was {saved.seq_len} and is {after.settings.seq_len}"
    before = saved.weights.values[0]
    yield from (f"source {name!r} is added" for name in after.names if name not in before)
    yield from (f"source {name!r} is dropped" for name in before if name not in after.names)
    weights = after.timeline.schedules.weights.ahead_of(count_tokens(saved.phases))
    if weights != saved.weights:
        yield f"the weights were {_describe(saved.weights)} and are {_describe(weights)}"


def _describe(schedule: Schedule[Weights]) -> str:
    return ", then ".join(
        "(" + ", ".join(f"{name} {float(share):.6g}" for name, share in weights.items()) + ")"
        + (f" from token {key:,}" if key else "")
        for key, weights in schedule.points()
    )  # fmt: skip
