"""What no resume may change, and what each carries over."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from fractions import Fraction

from tokenlane._catalog.catalog import Catalog
from tokenlane._config.schedule import Schedule
from tokenlane._run import holdouts
from tokenlane._run.orders import has_running_epochs
from tokenlane._run.sources import Corpus
from tokenlane._run.weights import digest_of
from tokenlane._spec.loader import LoaderSpec
from tokenlane._state.fingerprint import Fingerprint
from tokenlane._state.records import Shape
from tokenlane._state.sealed import damaged
from tokenlane._state.timeline import Phase
from tokenlane.checkpoint import NO_EOS, Checkpoint, SourceRecord
from tokenlane.errors import CheckpointError
from tokenlane.source import LONE_NAME

TABLE_PACKING = "table"  # What a table's checkpoint has for `packing`.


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
    name: str, saved: SourceRecord, column: str, catalog: Catalog, advice: Callable[[], str] = str
) -> None:
    old, new = saved.fingerprint, catalog.fingerprint
    if not old.is_same(new):
        may_be_delimited = any(it.is_delimited or it.is_one_document for it in catalog.files)
        or_setting = ", or ends_with or starts_with is another" * may_be_delimited
        raise CheckpointError(
            f"source {name!r} ({catalog.where}) is not the checkpoint's dataset: files were added, "
            f"removed or rewritten{or_setting}. It had {old.files:,} files and {old.rows:,} rows, "
            f"and has {new.files:,} and {new.rows:,}. {_where_it_differs(old, catalog)}. Give the "
            f"files that the run began with. {advice()}".rstrip()
        )
    refuse_other_column(name, saved, column)


def refuse_other_column(name: str, saved: SourceRecord, column: str) -> None:
    if saved.column != column:
        raise CheckpointError(
            f"the checkpoint read column={saved.column!r} of source {name!r}, and this loader "
            f"reads {column!r}. Use the checkpoint's, or start a new run."
        )


def refuse_other_eos(name: str, saved: SourceRecord, ours: SourceRecord) -> None:
    if saved.eos != ours.eos:
        theirs, mine = (
            {None: "the loader's", NO_EOS: "False"}.get(it.eos, it.eos) for it in (saved, ours)
        )
        raise CheckpointError(
            f"the checkpoint has eos={theirs} for source {name!r}, and this loader {mine}. That "
            "gives another order, so use the checkpoint's, or start a new run."
        )


def refuse_other_counts(name: str, saved: SourceRecord, ours: SourceRecord, where: str) -> None:
    """The order follows from the counts, and a fingerprint does not cover every byte."""
    refuse_other_eos(name, saved, ours)
    if saved.selection != ours.selection:
        raise CheckpointError(
            f"source {name!r} ({where}) has other rows than the checkpoint chose: {ours.tokens:,} "
            f"tokens against {saved.tokens:,}. Give the where, without, holdout and unpad that the "
            "run began with, and the same holdouts on any other source of these files. A single "
            "epoch and order 1 can only leave out more with exclude(). Before 0.2.0, NaN met any "
            "lower bound in where: if so, add `OR isnan(column)`."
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


def can_change(saved: Checkpoint) -> bool:
    """Whether a source can become another version."""
    return saved.order == 2 and bool(saved.settings.get("repeat"))


def refuse_other_run(saved: Checkpoint, corpus: Corpus, settings: Mapping[str, object]) -> None:
    """For what no change of course can bring about, as far as the settings show it."""
    is_free = {*Shape.__annotations__, "epoch_of"} if can_change(saved) else ()
    fixed = (
        {name: it for name, it in of.items() if name not in is_free}
        for of in (saved.settings, settings)
    )
    refuse_other_settings(*fixed)
    is_fixed = not (can_change(saved) or has_running_epochs(saved))
    has_bins = saved.order == 1 and saved.settings.get("packing") == "best_fit"
    if saved.seq_len != corpus.spec.seq_len and (has_bins or is_fixed):
        why = "the layout of whole epochs depends" if is_fixed else "order 1's bins depend"
        raise CheckpointError(
            f"the checkpoint has seq_len={saved.seq_len} and this loader {corpus.spec.seq_len}, "
            f"but {why} on it. Use the checkpoint's, or start a new run."
        )
    if corpus.holds_out_by_file:
        holdouts.refuse_order_1(saved)


def going_on(past: Checkpoint, new: Checkpoint, spec: LoaderSpec) -> Checkpoint:
    """The start of a `new` run, with that history before it."""
    records = {
        name: replace(it, since=past.sources[name].since) if name in past.sources else it
        for name, it in new.sources.items()
    }
    if any(
        it.since and it.block_tokens != past.sources[name].block_tokens
        for name, it in records.items()
    ):
        raise damaged("a source's blocks are not those of its settings")
    records = dict(sorted({**past.sources, **records}.items()))
    spent = {
        name: sequence
        for name, sequence in past.spent.items()
        if records[name].max_epochs == past.sources[name].max_epochs
    }
    phases = phases_under(new, past)
    start = replace(new, sources=records, phases=phases, spent=spent, earlier=past.earlier)
    weighted = {name for of in past.weights.values for name, it in of.items() if it}
    if past.set_over == digest_of(spec) and weighted <= new.sources.keys():
        points = (
            (at, {name: it.get(name, Fraction()) for name in new.sources})
            for at, it in past.weights.points()
        )
        return replace(start, weights=Schedule.of(points), set_over=past.set_over)
    return start


def phases_under(new: Checkpoint, past: Checkpoint) -> tuple[Phase, ...]:
    """Those of the `past`. Each says what its epochs were of, if the `new` settings do not."""

    def restated(phase: Phase) -> Phase:
        then, now = (it.epoch_of or tuple(sorted(phase.weights)) for it in (past, new))
        own = phase.epoch_of or then
        return replace(phase, epoch_of=None if own == now else own)

    return tuple(map(restated, past.phases))
