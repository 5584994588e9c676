"""Preference pairs: a prompt, the completion that was chosen and the one rejected."""

from collections.abc import Sequence
from typing import Any

from tokenlane._base_loader import BaseLoader, Track
from tokenlane._config.ranks import Ranks
from tokenlane._config.targets import MARGIN
from tokenlane._run.pairs import PairRun, open_pairs, schema_of
from tokenlane._run.resume import TABLE_PACKING
from tokenlane._spec.dataset import TableDatasetSpec
from tokenlane._spec.pairs import PairSpec, by_part
from tokenlane.checkpoint import Checkpoint
from tokenlane.errors import CheckpointError, ConfigError, TokenlaneError
from tokenlane.source import LONE_NAME, Sources
from tokenlane.torch.dataset import Dataset
from tokenlane.torch.tables import TableDataset

_COMPLETIONS = ("chosen_ids", "rejected_ids")
_OF_MIXTURES = ("epoch_of", "allow_changes", "index")


def preference_dataset(
    source: Sources,
    batch_size: int | None = None,
    *,
    columns: Sequence[str] | None = None,
    **settings: Any,
) -> TableDataset:
    """Pairs for `DPOTrainer` or `RewardTrainer`, with each column as long as its longest row.

    It also has a `Dataset`'s `exclude`, `skip`, `set_weights`, `documents`, `find` and `seen`, in
    which a pair is a document.

    Args:
        source: As for a `Loader`: a path, a `Source`, or a mapping of names to those. A weight is
            a share of the pairs.
        columns: Lists of token ids, with "prompt", "chosen" and "rejected" in their names. A
            completion does not repeat its prompt. A reward model needs no prompt, and may have a
            "margin". By default those that the files have of "prompt_ids", "chosen_ids",
            "rejected_ids" and "margin".
        settings: Those of `TableDataset`, and a `Dataset`'s `epoch_of`, `allow_changes` and
            `index`. With `drop_last`, `block_values` or `order=1` it is a plain table of a path.
    """
    if unknown := settings.keys() - {*TableDatasetSpec.settings, *_OF_MIXTURES}:
        raise TypeError(f"preference_dataset() got an unexpected argument {min(unknown)!r}")
    of_tables = {it: settings.pop(it, None) for it in ("drop_last", "block_values")}
    of_tables["order"] = settings.get("order") == 1 and settings.pop("order")
    as_rows: dict[str, Any] = {"packing": "rows", "truncate": True, "stored_targets": False}

    def opened(names: Sequence[str]) -> PairDataset:
        own: dict[str, Any] = {"columns": list(names), "column": by_part(names)["chosen"]}
        return PairDataset(PairSpec(source, 1, batch_size, **settings, **as_rows, **own))

    margins: set[bool] = set()
    if columns is None:
        stored = [schema_of(it).names for it in opened(_COMPLETIONS)._track.run.catalogs]
        columns = ["prompt_ids"] * any("prompt_ids" in it for it in stored) + [*_COMPLETIONS]
        margins = {MARGIN in it for it in stored}
        columns += [MARGIN] * (margins == {True})
    pairs = opened(columns)
    pairs._has_some_margins = len(margins) > 1
    if given := {name: it for name, it in of_tables.items() if it}:
        return pairs._as_table(ConfigError, f"{min(given)}= is for a plain table", **given)
    return pairs


class PairDataset(Dataset, TableDataset):
    """It goes through its data as a `Dataset` does, and has the items of a `TableDataset`."""

    _spec: PairSpec  # type: ignore[assignment]
    _run: PairRun
    _track: Track[PairRun]  # type: ignore[assignment]
    _SPEC = PairSpec  # type: ignore[assignment]
    _has_some_margins = False  # Whether only some sources do, so that none is read.
    _items_of = TableDataset._items_of  # type: ignore[assignment]

    def __init__(self, spec: PairSpec) -> None:
        BaseLoader.__init__(self, spec)

    def _open(self, ranks: Ranks) -> PairRun:  # type: ignore[override]
        return open_pairs(self._spec, ranks)

    @property
    def num_rows(self) -> int:
        """The pairs that the sources have."""
        return sum(it.units for it in self._track.run.blocks)

    def resume(self, state: bytes | str, *args: Any, **kwargs: Any) -> None:
        """From a table's checkpoint, it becomes that table, and so goes on with the same rows."""
        saved = Checkpoint.from_bytes(state)
        if saved.settings.get("packing") != TABLE_PACKING:
            super().resume(state, *args, **kwargs)
            return
        columns = dict(self._track.run.corpus.columns)
        if not any(f'"{MARGIN}"' in it.column for it in saved.sources.values()):
            columns.pop(MARGIN, None)
        table = self._as_table(
            CheckpointError, "the checkpoint is a plain table's", columns=columns
        )
        table._ranks, table._follows_job = self._ranks, self._follows_job
        table.resume(state)
        self.close()
        self.__class__, self.__dict__ = TableDataset, vars(table)  # type: ignore[assignment]

    def _as_table(self, error: type[TokenlaneError], cause: str, **more: Any) -> TableDataset:
        run, given = self._track.run, vars(self._spec)
        source = self._spec.source.get(LONE_NAME)
        if not source or len(run.names) > 1 or source.selection or run.omissions.exclusions:
            raise error(
                f"{cause}, which has no mixture, selection or exclusion. Give only the path."
            )
        settings = {it: given[it] for it in TableDatasetSpec.settings if it in given}
        settings["storage_options"] = source.storage_options or given["storage_options"]
        settings |= {"source": source.paths, "columns": run.corpus.columns}
        return TableDataset(**settings | more)
