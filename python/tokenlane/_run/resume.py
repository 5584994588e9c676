"""What a resume checks, what it may change, and what it carries over."""

import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from tokenlane._catalog.catalog import Catalog
from tokenlane._config.schedule import Schedule
from tokenlane._run import holdouts
from tokenlane._run.sources import Corpus
from tokenlane._state.fingerprint import Fingerprint
from tokenlane._state.omissions import Omissions
from tokenlane._state.sealed import damaged
from tokenlane._state.timeline import Weights
from tokenlane._support.warn import warn
from tokenlane.checkpoint import NO_EOS, Checkpoint, SourceRecord
from tokenlane.errors import CheckpointError
from tokenlane.source import LONE_NAME

TABLE_PACKING = "table"  # What a table's checkpoint has for `packing`.

_log = logging.getLogger("tokenlane")


# Of tokens and of tables alike


def refuse_other_loader(saved: Checkpoint, *, table: bool) -> None:
    is_tables = saved.settings.get("packing") == TABLE_PACKING
    if table and not (is_tables and LONE_NAME in saved.sources):
        raise CheckpointError(
            "the checkpoint is a Loader's, not a TableLoader's. Give it to a tokenlane.Loader."
        )
    if is_tables and not table:
        raise CheckpointError("the checkpoint is a table's. Give it to a tokenlane.TableLoader.")


def refuse_other_settings(saved: Mapping[str, object], ours: Mapping[str, object]) -> None:
    names = [name for name in {**saved, **ours} if saved.get(name) != ours.get(name)]
    if names:
        theirs, mine = (", ".join(f"{n}={it.get(n)!r}" for n in names) for it in (saved, ours))
        raise CheckpointError(
            f"the checkpoint has {theirs}, and this loader {mine}. That gives another order, so "
            "use the checkpoint's, or start a new run."
        )


def refuse_other_data(
    name: str, saved: SourceRecord, column: str, catalog: Catalog, way_back: Callable[[], str] = str
) -> None:
    old, new = saved.fingerprint, catalog.fingerprint
    if old.digest != new.digest:
        may_be_delimited = any(it.is_delimited or it.is_one_document for it in catalog.files)
        or_setting = ", or ends_with or starts_with is another" * may_be_delimited
        raise CheckpointError(
            f"source {name!r} ({catalog.where}) is not the checkpoint's dataset: files were added, "
            f"removed or rewritten{or_setting}. It had {old.files:,} files and {old.rows:,} rows, "
            f"and has {new.files:,} and {new.rows:,}. {_where_it_differs(old, catalog)}. Give the "
            "files that the run began with. New files can be another source, with "
            f"allow_changes=True. {way_back()}".rstrip()
        )
    if saved.column != column:
        raise CheckpointError(
            f"the checkpoint read column={saved.column!r} of source {name!r}, and this loader "
            f"reads {column!r}. Use the checkpoint's, or start a new run."
        )


def refuse_other_counts(name: str, saved: SourceRecord, ours: SourceRecord, where: str) -> None:
    """The order follows from the counts, and a fingerprint does not cover every byte."""
    if saved.eos != ours.eos:
        theirs, mine = (
            {None: "the loader's", NO_EOS: "False"}.get(it.eos, it.eos) for it in (saved, ours)
        )
        raise CheckpointError(
            f"the checkpoint has eos={theirs} for source {name!r}, and this loader {mine}. That "
            "gives another order, so use the checkpoint's, or start a new run."
        )
    if saved.selection != ours.selection:
        raise CheckpointError(
            f"source {name!r} ({where}) has other rows than the checkpoint chose: {ours.tokens:,} "
            f"tokens against {saved.tokens:,}. Give the where, without, holdout and unpad that the "
            "run began with, and the same holdouts on any other source of these files. To leave "
            "out more in mid-run, use exclude()."
        )
    if (saved.tokens, saved.units) != (ours.tokens, ours.units):
        raise CheckpointError(
            f"source {name!r} ({where}) had {saved.tokens:,} tokens, dealt out as {saved.units:,} "
            f"units, and has {ours.tokens:,} as {ours.units:,}. Give the files and the dtype that "
            "the run began with. If you did, delete the cached index."
        )


def _where_it_differs(old: Fingerprint, catalog: Catalog) -> str:
    files = catalog.files
    among = old.first_difference(catalog.file_marks())
    if not among:
        return f"Files are missing after {files[-1].info.path}"
    first = files[among[0]].info.path
    if len(files) < old.files:
        if len(among) == 1:
            return f"A file is missing just before {first}"
        last = files[among[-1]].info.path
        return f"A file is missing somewhere from just before {first} to {last}"
    return f"The first that differs is {'or follows ' * (len(among) > 1)}{first}"


# Of tokens


def refuse_other_corpus(saved: Checkpoint, corpus: Corpus) -> None:
    """What can be told before the run is laid out."""
    spec = corpus.spec
    is_fixed = "whole_epochs" in saved.settings or not spec.repeat
    if saved.seq_len != spec.seq_len and (saved.settings.get("packing") == "best_fit" or is_fixed):
        why = "the layout of whole epochs depends" if is_fixed else "best-fit bins depend"
        raise CheckpointError(
            f"the checkpoint has seq_len={saved.seq_len} and this loader {spec.seq_len}, but "
            f"{why} on it. Use the checkpoint's, or start a new run."
        )
    if corpus.holds_out_by_file:
        holdouts.refuse_order_1(saved)
    digests = {it.fingerprint.digest for it in saved.sources.values()}
    way_back = functools.partial(corpus.catalogs.way_back, digests)
    for name, source in corpus.sources.items():
        if name in saved.sources:
            refuse_other_data(name, saved.sources[name], source.column, source.catalog, way_back)
        if name not in saved.weights.values[0]:
            holdouts.refuse_leak(saved, name, source.selection, source.catalog)
    catalogs = corpus.by_digest
    files_of = functools.cache(lambda dataset: catalogs[dataset].files)
    for it in (it for it in saved.exclusions if it.dataset in catalogs):
        files = files_of(it.dataset)
        if it.last_file >= len(files) or any(n >= files[at].row_groups for at, n in it.row_groups):
            raise damaged("it excludes a part that the files do not have")


def check_changes(saved: Checkpoint, ours: Checkpoint, corpus: Corpus, are_allowed: bool) -> None:
    """`ours` is what the resumed run would save at the same step."""
    gone = {_data_of(it): name for name, it in saved.sources.items() if name not in corpus.sources}
    for name, source in corpus.sources.items():
        if name in saved.sources:
            refuse_other_counts(name, saved.sources[name], ours.sources[name], source.catalog.where)
        elif old := gone.get(_data_of(ours.sources[name])):
            raise CheckpointError(
                f"source {name!r} is the data that the checkpoint calls {old!r}. Under a new name "
                f"its tokens would come again, so call it {old!r}."
            )
    if not (changes := "; ".join(_changes(saved, ours))):
        return
    if not corpus.spec.repeat:
        raise CheckpointError(f"{changes}. A single epoch cannot change course; start it again.")
    if "whole_epochs" in saved.settings:
        raise CheckpointError(f"{changes}. Whole epochs cannot change course; start a new run.")
    if not are_allowed:
        raise CheckpointError(
            f"this loader differs from the checkpoint: {changes}. If that is meant, resume with "
            "allow_changes=True."
        )
    _log.warning("tokenlane: changing course at step %d: %s.", saved.step, changes)


def refuse_longer_rows(saved: Checkpoint, ours: Checkpoint, with_holes: Iterable[str]) -> None:
    """Unless the checkpoint was made after the choice for that source."""

    def is_to_come(name: str, of: Checkpoint) -> bool:
        return of.seq_len == ours.seq_len and any(it.get(name) for it in of.weights.values)

    for name in (it for it in with_holes if is_to_come(it, ours) and not is_to_come(it, saved)):
        old = [it.seq_len for it in saved.phases if it.weights.get(name)][-1]
        if old < ours.seq_len:
            raise CheckpointError(
                f"seq_len grows from {old} to {ours.seq_len} in mid-epoch of source {name!r}. Rows "
                "were taken from all over the long documents, so until the epoch ends what is left "
                "of those is in pieces as short as the old rows. To go on with that, also give "
                'partly_read="rest". For whole long documents, add a source of them too, as '
                f'Source(..., where="_tokens > {old}").'
            )


def _data_of(record: SourceRecord) -> SourceRecord:
    return replace(record, max_epochs=None, lanes=None, inferred=None)


def _changes(saved: Checkpoint, ours: Checkpoint) -> Iterator[str]:
    if saved.seq_len != ours.seq_len:
        yield f"seq_len was {saved.seq_len} and is {ours.seq_len}"
    before, now = saved.weights.values[0], ours.weights.values[0]
    yield from (f"source {name!r} is added" for name in now if name not in before)
    yield from (f"source {name!r} is dropped" for name in before if name not in now)
    for name in sorted(saved.sources.keys() & now.keys()):
        if (old := saved.sources[name].max_epochs) != (new := ours.sources[name].max_epochs):
            yield f"max_epochs of source {name!r} was {old} and is {new}"
    if ours.weights != saved.weights:
        yield f"the weights were {_describe(saved.weights)} and are {_describe(ours.weights)}"


def _describe(schedule: Schedule[Weights]) -> str:
    return ", then ".join(
        "(" + ", ".join(f"{name} {float(share):.6g}" for name, share in weights.items()) + ")"
        + (f" from token {key:,}" if key else "")
        for key, weights in schedule.points()
    )  # fmt: skip


def omissions_after(saved: Checkpoint, own: Omissions, corpus: Corpus, end_step: int) -> Omissions:
    """The checkpoint's, and from its step on the loader's `own` exclusions, which are for good."""
    step, catalogs = saved.step, corpus.by_digest
    # With larger steps, one that was skipped ahead of training may lie past the end.
    skipped = filter(None, (range(it.start, min(it.stop, end_step)) for it in saved.skipped))
    omissions = Omissions(saved.exclusions, tuple(skipped))
    more = [replace(it, step=step) for it in own.exclusions if it.dataset in catalogs]
    added = [name for name in corpus.sources if name not in saved.weights.values[0]]
    paths = functools.cache(lambda dataset: [it.info.path for it in catalogs[dataset].files])
    for dataset in {corpus.sources[name].catalog.fingerprint.digest for name in added}:
        numbers = {path: number for number, path in enumerate(paths(dataset))}
        for it in (it for it in saved.exclusions if it.dataset in catalogs):
            more.append(it.renumbered(step, dataset, [numbers.get(at) for at in paths(it.dataset)]))
    if added and any(it.dataset not in catalogs for it in saved.exclusions):
        warn(
            f"the exclusions of a dropped source do not hold for {added[0]!r}, which is added. If "
            "it has the same files, call exclude() again."
        )
    return omissions.excluding(more) if more else omissions
