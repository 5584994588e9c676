"""The checks that every resume makes, of tokens and of tables alike."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from tokenlane._catalog.catalog import Catalog
from tokenlane._config.checks import MAX_ID
from tokenlane._config.settings import MAX_LANES, StreamSettings
from tokenlane._state.fingerprint import Fingerprint
from tokenlane._state.sealed import damaged
from tokenlane.checkpoint import NO_EOS, Checkpoint, SourceRecord
from tokenlane.errors import CheckpointError
from tokenlane.source import LONE_NAME

TABLE_PACKING = "table"  # What a table's checkpoint has for `packing`.

SettingsT = TypeVar("SettingsT", bound=StreamSettings)


def refuse_other_loader(saved: Checkpoint, *, table: bool) -> None:
    is_tables = saved.settings.get("packing") == TABLE_PACKING
    if table and not (is_tables and LONE_NAME in saved.sources):
        raise CheckpointError(
            "the checkpoint is a Loader's, not a TableLoader's. Give it to a tokenlane.Loader."
        )
    if is_tables and not table:
        raise CheckpointError("the checkpoint is a table's. Give it to a tokenlane.TableLoader.")


def with_saved_defaults(given: SettingsT, saved: Checkpoint, block_size: str) -> SettingsT:
    """Take `lanes` and the setting named `block_size` from the checkpoint, unless given."""
    values: dict[str, Any] = {
        name: getattr(given, name) or _saved_count(saved, name, most)
        for name, most in [("lanes", MAX_LANES), (block_size, MAX_ID)]
    }
    return replace(given, **values)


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
            "run began with. To leave out more in mid-run, use exclude()."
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


def _saved_count(saved: Checkpoint, name: str, most: int) -> int | None:
    value = saved.settings.get(name)
    if value is not None and not (isinstance(value, int) and 1 <= value <= most):
        raise damaged(f"its {name} is {value!r}")
    return value
