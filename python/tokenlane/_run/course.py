"""A resume's change of course: what differs from the checkpoint, and the history that follows."""

import functools
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tokenlane import _core
from tokenlane._catalog.catalog import Catalog, matches, same_files
from tokenlane._catalog.passes import Unfinished
from tokenlane._config.checks import MAX_COUNT
from tokenlane._config.schedule import Schedule
from tokenlane._run import holdouts, resume
from tokenlane._run.data import Data
from tokenlane._run.history import History
from tokenlane._run.layout import Layout
from tokenlane._run.overlaps import refuse_overlaps
from tokenlane._run.places import blank_exclusions
from tokenlane._run.sources import Corpus, OpenSource
from tokenlane._spec.loader import LoaderSpec
from tokenlane._state.omissions import Exclusion, Omissions
from tokenlane._state.records import Shape
from tokenlane._state.sealed import damaged
from tokenlane._state.timeline import Timeline, Weights
from tokenlane.checkpoint import Checkpoint
from tokenlane.errors import CheckpointError

_log = logging.getLogger("tokenlane")
_ALLOW = "If that is meant, resume with allow_changes=True."


class Course:
    """Raises CheckpointError for a change of a source that is not allowed, before any pass for it.

    Attributes:
        changed: The sources that become another version, each with what differs.
    """

    def __init__(
        self,
        saved: Checkpoint,
        corpus: Corpus,
        layout: Layout[LoaderSpec],
        *,
        allow_changes: bool,
        partly_read: str | None,
    ) -> None:
        self._saved, self._corpus, self._spec = saved, corpus, layout.spec
        self._layout = layout
        self._is_allowed, self._partly_read = allow_changes, partly_read
        self._shape = Shape.of(layout.settings, layout.spec.seq_len)
        self._outgrown: dict[str, int] = {}  # Each source's old rows, if the new ones hold more.
        self.changed: dict[str, list[str]] = {}
        for name, source in corpus.sources.items():
            if name in saved.sources and (differences := list(self._differences(source))):
                self.changed[name] = differences
        for name, source in corpus.sources.items():
            if name in self.changed or name not in saved.weights.values[0]:
                refuse_overlaps(self._history, source)
        if self.changed and not allow_changes:
            raise CheckpointError(
                f"this loader differs from the checkpoint: {'; '.join(self._told())}. {_ALLOW}"
            )
        for name in corpus.sources if allow_changes and resume.can_change(saved) else ():
            self._choose_for_long_documents(name)

    @functools.cached_property
    def _history(self) -> History:
        return History(self._corpus, self._saved)

    def _differences(self, source: OpenSource) -> Iterator[str]:
        name, saved, catalog = source.name, self._saved, source.catalog
        old, can_change = saved.sources[name], resume.can_change(saved)
        if not (can_change and self._is_allowed):
            resume.refuse_other_data(name, old, source.column, catalog, self._advice_on_files)
        resume.refuse_other_column(name, old, source.column)
        fim = source.filling(self._layout)
        was_filled, is_filled = (it and it.arguments for it in (old.fim, fim))
        if not can_change:
            resume.refuse_other_settings({"fim": was_filled}, {"fim": is_filled})
            return
        if was_filled != is_filled:
            yield f"fim of source {name!r} was {was_filled} and is {is_filled}"
        elif old.fim and fim and old.fim.seq_len and fim.seq_len not in (None, old.fim.seq_len):
            yield f"seq_len was {old.fim.seq_len} and is {fim.seq_len}"
        if old.holdout != holdouts.share_withheld(source.selection):
            raise CheckpointError(
                f"the checkpoint has holdout={old.holdout and float(old.holdout)} for source "
                f"{name!r}. With another, documents would pass between training and validation, "
                "so give that."
            )
        if not old.fingerprint.is_same(catalog.fingerprint):
            then = self._history.selections_of(name, old).catalog.files
            added = matches(catalog.files, then).count(None)
            removed = len(then) - (catalog.fingerprint.files - added)
            yield f"source {name!r} has other files: {added:,} added, {removed:,} removed"
        elif old.selection != source.digest:
            was_by, is_by = old.chosen_by or {}, source.chosen_by or {}
            by = " and ".join(it for it in {**was_by, **is_by} if was_by.get(it) != is_by.get(it))
            yield (
                f"source {name!r} has other rows than the checkpoint chose"
                f"{by and f', by its {by}'}: {source.tokens:,} tokens against {old.tokens:,}"
            )
        theirs = saved.shape_of(old)
        for setting, was in vars(theirs).items():
            is_told_apart = setting == "seq_len" and None in (was, self._shape.seq_len)
            if was != (value := getattr(self._shape, setting)) and not is_told_apart:
                yield f"{setting} was {was} and is {value}"

    def _advice_on_files(self) -> str:
        fingerprints = [it.fingerprint for it in self._saved.sources.values()]
        advice = "To go on with these files instead, resume with allow_changes=True."
        if not resume.can_change(self._saved):
            advice = "New files can be another source, with allow_changes=True."
        return f"{advice} {self._corpus.catalogs.way_back(fingerprints)}"

    def _choose_for_long_documents(self, name: str) -> None:
        """Unless the checkpoint was made after the choice for that source."""
        saved, seq_len, packing = self._saved, self._spec.seq_len, self._spec.packing
        weight, last = self._corpus.sources[name].given.weight, self._history.last_rows(name)
        was_to_come = (saved.seq_len, saved.settings["packing"]) == (seq_len, packing) and any(
            it.get(name) for it in saved.weights.values
        )
        if not last or was_to_come or (weight and not any(weight.values)):
            return
        old_len, old = last
        is_cut = old.packing == "concat" or (old.packing == "best_fit" and not old.truncate)
        holds_more = seq_len > old_len or (old.packing == "concat" and packing != "concat")
        if not (is_cut and holds_more) or self._partly_read == "rest":
            return
        if name not in self._history.plan.with_holes(saved.step) and not self._partly_read:
            return
        self._outgrown[name] = old_len
        if self._partly_read:
            self.changed.setdefault(name, []).append(
                f"partly read documents of source {name!r} come again"
            )
        elif old.packing == "concat":  # With bins, only the pass tells whether any was split.
            raise self._needs_choice(name)

    def _needs_choice(self, name: str) -> CheckpointError:
        old, spec = self._outgrown[name], self._spec
        change = f"seq_len grows from {old} to {spec.seq_len}"
        if spec.seq_len <= old:
            change = f'packing becomes "{spec.packing}"'
        return CheckpointError(
            f"{change} in mid-epoch of source {name!r}. Rows were taken from all over its long "
            "documents, so what is left of those is in pieces as short as the old rows. Also give "
            'partly_read="rest" to go on with those pieces, or "whole" to have such documents '
            "again whole. `tokenlane plan --checkpoint` compares the two."
        )

    def taken(
        self, new: Checkpoint, data: Mapping[str, Data]
    ) -> tuple[Checkpoint, dict[str, _core.Tape | None]]:
        """The checkpoint with the changed sources as a `new` run has them, and their rests."""
        saved, carried, is_unfinished = self._saved, {}, False
        sources, earlier = dict(saved.sources), dict(saved.earlier)
        if Shape.of(saved.settings, saved.seq_len) != self._shape:
            sources = {name: replace(it, shape=saved.shape_of(it)) for name, it in sources.items()}
        for name in self.changed:
            old, record, longer_than = (
                saved.sources[name],
                new.sources[name],
                self._outgrown.get(name),
            )
            resume.refuse_other_eos(name, old, record)
            try:
                since, carried[name] = self._history.going_on(
                    name, record, self._shape, data[name], longer_than
                )
            except Unfinished:  # This task has its part of the other sources to do too.
                is_unfinished = True
                continue
            if since.repeats and not self._partly_read:
                raise self._needs_choice(name)
            if since.repeats:
                self.changed[name].append(
                    f"{since.repeats:,} tokens of source {name!r} are repeated"
                )
            earlier[name] = *earlier.get(name, ()), replace(old, shape=saved.shape_of(old))
            sources[name] = replace(record, since=since)
        if is_unfinished:
            raise Unfinished
        phases = resume.phases_under(new, saved)
        reshaped = replace(saved, settings=new.settings, seq_len=new.seq_len, phases=phases)
        changed = replace(reshaped, sources=sources, earlier=earlier)
        Checkpoint.from_bytes(changed.to_bytes())  # No run may begin that could not be resumed.
        return changed, carried

    def check(self, ours: Checkpoint) -> list[str]:
        """Gives all that changes. `ours` is what the resumed run would save at the same step."""
        saved, sources = self._saved, self._corpus.sources
        for name, source in sources.items():
            if name in saved.sources and name not in self.changed:
                where = source.catalog.where
                resume.refuse_other_counts(name, saved.sources[name], ours.sources[name], where)
        if not (told := self._told(*_changes(saved, ours))):
            return []
        changes = "; ".join(told)
        if not self._spec.repeat:
            raise CheckpointError(
                f"{changes}. A single epoch cannot change course; start it again."
            )
        if "whole_epochs" in saved.settings and not resume.can_change(saved):
            raise CheckpointError(
                f"{changes}. Whole epochs in order 1 cannot change course; start a new run."
            )
        if not self._is_allowed:
            raise CheckpointError(f"this loader differs from the checkpoint: {changes}. {_ALLOW}")
        given, on_top = self._corpus.spec, sources.keys() - {*(ours.epoch_of or sources)}
        has_weights = any(it.weight for it in given.source.values())
        if on_top and not (given.epoch_of or has_weights) and ours.weights != saved.weights:
            raise CheckpointError(
                f"{changes}. By the checkpoint's epoch_of, source {min(on_top)!r} would be mixed "
                "in on top, and it has no weight. Give epoch_of=[...], with each source of which "
                "one pass is an epoch."
            )
        _log.warning("tokenlane: changing course at step %d: %s.", saved.step, changes)
        return told

    def _told(self, *more: str) -> list[str]:
        return list(dict.fromkeys([*more, *(it for of in self.changed.values() for it in of)]))

    def omissions(self, own: Omissions, timeline: Timeline, end_step: int) -> Omissions:
        """The checkpoint's, and from its step on the loader's `own` exclusions."""
        saved, blanks = self._saved, blank_exclusions(self._corpus, self._saved.step)
        omissions = Omissions(self._told_apart(blanks), saved.skipped)
        if saved.skipped_ahead:  # Every step that holds any of those sequences.
            omissions = replace(
                omissions, skipped=tuple(it for it in saved.skipped if it.start < saved.step)
            )
            for it in saved.skipped_ahead:
                omissions = omissions.skipping(
                    range(timeline.step_of(it.start), timeline.step_from(it.stop))
                )
        # With larger steps, one that was skipped ahead of training may lie past the end.
        skipped = filter(
            None, (range(it.start, min(it.stop, end_step)) for it in omissions.skipped)
        )
        digests = {it.dataset for it in blanks.values()}
        more = [replace(it, step=saved.step) for it in own.exclusions if it.dataset in digests]
        for name, source in self._corpus.sources.items():
            more += self._exclusions_for(name, source.catalog, blanks[name])
        omissions = replace(omissions, skipped=tuple(skipped))
        omissions = omissions.excluding(more) if more else omissions
        for name, source in self._corpus.sources.items():
            _refuse_other_parts(omissions, name, source.catalog)
        return omissions

    def _told_apart(self, blanks: Mapping[str, Exclusion]) -> tuple[Exclusion, ...]:
        """The checkpoint's exclusions, kept from an added source whose files only look the same."""
        saved = self._saved
        alike = {
            it.dataset for name, it in blanks.items() if it.source and name not in saved.sources
        }
        return tuple(
            replace(it, source=name)
            for it in saved.exclusions
            for name in (saved.sources if it.dataset in alike and not it.source else [it.source])
            if name == it.source
            or any(
                it.dataset in (of.fingerprint.digest, of.fingerprint.key)
                for of in saved.versions_of(name or "")
            )
        )

    def _exclusions_for(self, name: str, catalog: Catalog, blank: Exclusion) -> Iterator[Exclusion]:
        """What was excluded of any source's files, for one that has not had all of them before."""
        saved = self._saved
        old = saved.sources.get(name)
        if old and name in saved.weights.values[0] and old.fingerprint.is_same(catalog.fingerprint):
            return
        excluded = Omissions(saved.exclusions)
        for holder in saved.sources:
            for record in saved.versions_of(holder):
                if found := excluded.excluded_at(MAX_COUNT, holder, record.fingerprint):
                    files = self._history.selections_of(holder, record).catalog.files
                    numbers = (matches if holder == name else same_files)(files, catalog.files)
                    yield from (
                        it.renumbered(replace(blank, step=max(it.step, blank.step)), numbers)
                        for it in found
                    )


def _refuse_other_parts(omissions: Omissions, name: str, catalog: Catalog) -> None:
    own = omissions.excluded_at(MAX_COUNT, name, catalog.fingerprint)
    groups = [it for of in own for it in of.row_groups]
    files = catalog.files if groups else []
    if any(at >= len(files) or group >= files[at].row_groups for at, group in groups):
        raise damaged("it excludes a part that the files do not have")


def _changes(saved: Checkpoint, ours: Checkpoint) -> Iterator[str]:
    if saved.seq_len != ours.seq_len:
        yield f"seq_len was {saved.seq_len} and is {ours.seq_len}"
    if saved.epoch_of != ours.epoch_of:
        was, named = (it.settings.get("epoch_of") for it in (saved, ours))
        yield f"epoch_of was {was} and is {named}"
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
