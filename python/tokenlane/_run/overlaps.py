"""What a new or changed source must not have in common with the files that the run has had."""

import contextlib
import os
from collections.abc import Iterator

from tokenlane._catalog.catalog import Catalog, matches
from tokenlane._run import holdouts
from tokenlane._run.history import History
from tokenlane._run.sources import OpenSource
from tokenlane._state.records import SourceRecord
from tokenlane.errors import CheckpointError


def refuse_overlaps(history: History, source: OpenSource) -> None:
    """Against each version of each source."""
    own = [catalog for _, catalog in _known(history, source.name, source)]
    for catalog in own:
        _refuse_rewritten(source.catalog, catalog)
    new = {*source.catalog.file_marks()}.difference(*(it.file_marks() for it in own))
    for name in history.saved.sources:
        _refuse_leak(history, source, name)
        if name != source.name and (share := holdouts.share_withheld(source.selection)):
            for record, catalog in (
                _known(history, name, source) if name in history.corpus.sources else ()
            ):
                if share > (record.holdout or 0) and not new.isdisjoint(catalog.file_marks()):
                    raise CheckpointError(
                        f"source {source.name!r} holds out documents that source {name!r} may have "
                        "trained on. Leave out the files that they share, or give those as a "
                        "source with no holdout."
                    )
        if name not in history.corpus.sources and source.name not in history.saved.sources:
            _refuse_new_name(history, source, name)


def _known(history: History, name: str, heir: OpenSource) -> Iterator[tuple[SourceRecord, Catalog]]:
    """A source's versions, as far as their files are still known."""
    records = history.saved.versions_of(name) if name in history.saved.sources else ()
    for it in {it.fingerprint: it for it in records}.values():
        with contextlib.suppress(CheckpointError):
            yield it, history.selections_of(name, it, heir).catalog


def _refuse_rewritten(catalog: Catalog, then: Catalog) -> None:
    """The files that are still the same show where the others would have moved to."""
    now, before = [it.info.path for it in catalog.files], then.recorded_paths
    numbers = matches(catalog.files, then.files) if before else []
    pair = next(
        ((now[at], before[it]) for at, it in enumerate(numbers) if it is not None), ("", "")
    )
    alike = len(os.path.commonprefix([it[::-1] for it in pair]))
    new_root, old_root = (it[: len(it) - alike] for it in pair)
    gone = {*before} - {before[it] for it in numbers if it is not None}
    for path in (path for path, it in zip(now, numbers, strict=False) if it is None):
        if not gone.isdisjoint([path, old_root + path.removeprefix(new_root)]):
            raise CheckpointError(
                f"{path}: has been rewritten since the run read it, so what the run has had of it "
                "cannot be told, and its holdout would be another. Restore it, or remove it. Under "
                "another name, all of it would count as new."
            )


def _refuse_leak(history: History, source: OpenSource, holder: str) -> None:
    """It must not train on what the run has held out. Here what is not known is refused too."""
    for it in history.saved.versions_of(holder) if not source.selection.is_held_out else ():
        marks = {*source.catalog.file_marks()} if it.holdout else set()
        if not it.holdout or it.holdout <= holdouts.least_share(source.selection, marks):
            continue
        held = history.selections_of(holder, it, source).catalog.file_marks()
        if it.holdout > holdouts.least_share(source.selection, marks & {*held}):
            advice = f"Give it holdout={float(it.holdout)}."
            if source.name in history.saved.sources:
                advice = f"Keep those files in {holder!r} too, with weight=0 if need be."
            raise CheckpointError(
                f"source {source.name!r} ({source.catalog.where}) would train on documents that "
                f"the checkpoint's source {holder!r} holds out. {advice}"
            )


def _refuse_new_name(history: History, source: OpenSource, dropped: str) -> None:
    """With the same settings on all of its files, it is that source under another name."""
    old = history.saved.sources[dropped]
    if (old.column, old.eos) != (source.column, source.own_eos):
        return
    paths = {it.info.path for it in source.catalog.files}
    catalogs = [it for record, it in _known(history, dropped, source) if record is old]
    has_all = any(paths.issuperset(it.info.path for it in of.files) for of in catalogs)
    is_same = old.fingerprint.is_same(source.catalog.fingerprint) and old.selection == source.digest
    is_chosen_so = old.chosen_by == source.chosen_by and bool(old.selection) == bool(source.digest)
    if is_same or (has_all and is_chosen_so):
        raise CheckpointError(
            f"source {source.name!r} is the data that the checkpoint calls {dropped!r}. Under a "
            f"new name its tokens would come again, so call it {dropped!r}."
        )
