"""Deciding whether a loader may go on from a checkpoint, and saying what differs."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tokenlane._checks import MAX_ID
from tokenlane._indexing import Catalog
from tokenlane._run import Run
from tokenlane._schedule import Schedule
from tokenlane._sealed import damaged
from tokenlane._settings import MAX_LANES, Settings
from tokenlane._timeline import Weights, count_tokens
from tokenlane.checkpoint import Checkpoint, SourceRecord
from tokenlane.errors import CheckpointError

_log = logging.getLogger("tokenlane")


def resumed(run: Run, given: Settings, saved: Checkpoint, *, allow_changes: bool) -> Run:
    """The run that goes on from `saved`, with the sources of `run` and the `given` settings."""
    if saved.settings.get("packing") == "table":
        raise CheckpointError("the checkpoint is a table's. Give it to a tokenlane.TableLoader.")
    settings = replace(
        given,
        lanes=given.lanes or saved_count(saved, "lanes", MAX_LANES),
        block_tokens=given.block_tokens or saved_count(saved, "block_tokens", MAX_ID),
    )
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

    after = Run(settings, run.sources, run.transform, saved)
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


def refuse_other_settings(saved: Mapping[str, object], ours: Mapping[str, object]) -> None:
    names = [name for name in {**saved, **ours} if saved.get(name) != ours.get(name)]
    if names:
        theirs, mine = (", ".join(f"{n}={it.get(n)!r}" for n in names) for it in (saved, ours))
        raise CheckpointError(
            f"the checkpoint has {theirs}, and this loader {mine}. That gives another order, so "
            "use the checkpoint's, or start a new run."
        )


def refuse_other_data(name: str, saved: SourceRecord, column: str, catalog: Catalog) -> None:
    old, new = saved.fingerprint, catalog.fingerprint
    if old.digest != new.digest:
        paths = [catalog.files[i].info.path for i in old.first_difference(catalog.file_marks())[:1]]
        if paths:
            place = (
                f"The first that differs is {'' if old.files <= 32 else 'or follows '}{paths[0]}"
            )
        else:
            place = f"Files are missing after {catalog.files[-1].info.path}"
        raise CheckpointError(
            f"source {name!r} ({catalog.where}) is not the checkpoint's dataset: files were added, "
            f"removed or rewritten. It had {old.files:,} files and {old.rows:,} rows, and has "
            f"{new.files:,} and {new.rows:,}. {place}. Give the files that the run began with. New "
            "files can be another source, with allow_changes=True."
        )
    if saved.column != column:
        raise CheckpointError(
            f"the checkpoint read column={saved.column!r} of source {name!r}, and this loader "
            f"reads {column!r}. Use the checkpoint's, or start a new run."
        )


def saved_count(saved: Checkpoint, name: str, most: int) -> int | None:
    value = saved.settings.get(name)
    if value is not None and not (isinstance(value, int) and 1 <= value <= most):
        raise damaged(f"its {name} is {value!r}")
    return value


def _refuse_renames(saved: Checkpoint, after: Run) -> None:
    """A source under a new name would start again from its beginning."""
    gone = {record: name for name, record in saved.sources.items() if name not in after.names}
    for name in after.names:
        if name not in saved.sources and (old := gone.get(after.records[name])):
            raise CheckpointError(
                f"source {name!r} is the data that the checkpoint calls {old!r}. Under a new name "
                f"its tokens would come again, so call it {old!r}."
            )


def _changes(saved: Checkpoint, after: Run) -> Iterator[str]:
    if saved.seq_len != after.settings.seq_len:
        yield f"seq_len was {saved.seq_len} and is {after.settings.seq_len}"
    before = saved.weights.values[0]
    yield from (f"source {name!r} is added" for name in after.names if name not in before)
    yield from (f"source {name!r} is dropped" for name in before if name not in after.names)
    weights = after.timeline.course.weights.ahead_of(count_tokens(saved.phases))
    if weights != saved.weights:
        yield f"the weights were {_describe(saved.weights)} and are {_describe(weights)}"


def _describe(schedule: Schedule[Weights]) -> str:
    return ", then ".join(
        "(" + ", ".join(f"{name} {float(share):.6g}" for name, share in weights.items()) + ")"
        + (f" from token {key:,}" if key else "")
        for key, weights in schedule.points()
    )  # fmt: skip
