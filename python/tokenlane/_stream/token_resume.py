"""Going on from a checkpoint of tokens, with the changes that a resume may make."""

import functools
import logging
from collections.abc import Iterator
from dataclasses import replace

from tokenlane._catalog.catalogs import Catalogs
from tokenlane._config.schedule import Schedule
from tokenlane._config.settings import Settings
from tokenlane._state.sealed import damaged
from tokenlane._state.timeline import Weights, count_tokens
from tokenlane._stream.exclude import shared_with
from tokenlane._stream.resume import (
    refuse_other_counts,
    refuse_other_data,
    refuse_other_loader,
    refuse_other_settings,
    with_saved_defaults,
)
from tokenlane._stream.token_run import TokenRun
from tokenlane._support.warn import warn
from tokenlane.checkpoint import Checkpoint
from tokenlane.errors import CheckpointError

_log = logging.getLogger("tokenlane")


def resumed(
    run: TokenRun, given: Settings, catalogs: Catalogs, saved: Checkpoint, *, allow_changes: bool
) -> TokenRun:
    """The run that goes on from `saved`, with the sources of `run` and the `given` settings."""
    refuse_other_loader(saved, table=False)
    settings = with_saved_defaults(given, saved, "block_tokens")
    settings = replace(settings, join_row_groups="join_row_groups" in saved.settings)
    refuse_other_settings(saved.settings, settings.order_settings())
    is_fixed = settings.whole_epochs or not settings.repeat
    if saved.seq_len != settings.seq_len and (settings.packing == "best_fit" or is_fixed):
        why = "the layout of a single pass depends" if is_fixed else "best-fit bins depend"
        raise CheckpointError(
            f"the checkpoint has seq_len={saved.seq_len} and this loader {settings.seq_len}, but "
            f"{why} on it. Use the checkpoint's, or start a new run."
        )
    digests = {it.fingerprint.digest for it in saved.sources.values()}
    way_back = functools.partial(catalogs.way_back, digests)
    for name, source in run.sources.items():
        if name in saved.sources:
            refuse_other_data(name, saved.sources[name], source.column, source.catalog, way_back)

    after = TokenRun(settings, run.sources, run.transform, saved)
    for name in sorted(saved.sources.keys() & run.sources.keys()):
        where = run.sources[name].catalog.where
        refuse_other_counts(name, saved.sources[name], after.records[name], where)
    _refuse_renames(saved, after)
    _refuse_unknown_exclusions(saved, after)
    # With larger steps, one that was skipped ahead of training may lie past the end.
    skipped = (range(it.start, min(it.stop, after.end_step)) for it in saved.skipped)
    after.ledger.skipped = tuple(filter(None, skipped))
    changes = "; ".join(_changes(saved, after))
    if changes and not settings.repeat:
        raise CheckpointError(f"{changes}. A single pass cannot change course; start it again.")
    if changes and settings.whole_epochs:
        raise CheckpointError(f"{changes}. Whole epochs cannot change course; start a new run.")
    if changes and not allow_changes:
        raise CheckpointError(
            f"this loader differs from the checkpoint: {changes}. If that is meant, resume with "
            "allow_changes=True."
        )
    if changes:
        _log.warning("tokenlane: changing course at step %d: %s.", saved.step, changes)
    _carry_exclusions(run, saved, after)
    return after


def _carry_exclusions(run: TokenRun, saved: Checkpoint, after: TokenRun) -> None:
    """Those from before the first batch are settings, as at the top of a script, and still hold."""
    step, ledger = after.first_new_step, after.ledger
    datasets = {after.records[name].fingerprint.digest for name in after.names}
    ours = [it for it in run.ledger.exclusions if it.dataset in datasets]
    ledger.presets = tuple({*run.ledger.presets, *(it for it in ours if it.step == 0)})
    added = [name for name in after.names if name not in saved.weights.values[0]]
    if ledger.presets or (added and ledger.exclusions):
        presets = (replace(it, step=step) for it in ledger.presets)
        ledger.exclusions = ledger.with_exclusions([*presets, *shared_with(after, step, added)])
    if ours and sum(map(len, ledger.with_exclusions(ours))) > sum(map(len, ledger.exclusions)):
        warn("the checkpoint lacks some of this loader's exclusions. Call exclude() again.")
    if added and any(it.dataset not in datasets for it in ledger.exclusions):
        warn(
            f"the exclusions of a dropped source do not hold for {added[0]!r}, which is added. If "
            "it has the same files, call exclude() again."
        )


def _refuse_renames(saved: Checkpoint, after: TokenRun) -> None:
    """A source under a new name would start again from its beginning."""
    old_names = [name for name in saved.sources if name not in after.names]
    gone = {replace(saved.sources[name], max_epochs=None): name for name in old_names}
    for name in after.names:
        data = replace(after.records[name], max_epochs=None)
        if name not in saved.sources and (old := gone.get(data)):
            raise CheckpointError(
                f"source {name!r} is the data that the checkpoint calls {old!r}. Under a new name "
                f"its tokens would come again, so call it {old!r}."
            )


def _refuse_unknown_exclusions(saved: Checkpoint, after: TokenRun) -> None:
    catalogs = {it.catalog.fingerprint.digest: it.catalog for it in after.sources.values()}
    files_of = functools.cache(lambda dataset: catalogs[dataset].files)
    for it in (it for it in saved.exclusions if it.dataset in catalogs):
        files = files_of(it.dataset)
        if it.last_file >= len(files) or any(n >= files[at].row_groups for at, n in it.row_groups):
            raise damaged("it excludes a part that the files do not have")


def _changes(saved: Checkpoint, after: TokenRun) -> Iterator[str]:
    if saved.seq_len != after.settings.seq_len:
        yield f"seq_len was {saved.seq_len} and is {after.settings.seq_len}"
    before = saved.weights.values[0]
    yield from (f"source {name!r} is added" for name in after.names if name not in before)
    yield from (f"source {name!r} is dropped" for name in before if name not in after.names)
    for name in sorted(saved.sources.keys() & after.sources.keys()):
        if (old := saved.sources[name].max_epochs) != (new := after.records[name].max_epochs):
            yield f"max_epochs of source {name!r} was {old} and is {new}"
    weights = after.timeline.schedules.weights.ahead_of(count_tokens(saved.phases))
    if weights != saved.weights:
        yield f"the weights were {_describe(saved.weights)} and are {_describe(weights)}"


def _describe(schedule: Schedule[Weights]) -> str:
    return ", then ".join(
        "(" + ", ".join(f"{name} {float(share):.6g}" for name, share in weights.items()) + ")"
        + (f" from token {key:,}" if key else "")
        for key, weights in schedule.points()
    )  # fmt: skip
