"""A table of preference pairs: a prompt, the completion that was chosen and the one rejected."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tokenlane._config.paths import Paths
from tokenlane._map.keys import Int64s
from tokenlane.column import Column, lengths_of
from tokenlane.documents import Documents
from tokenlane.errors import ConfigError, DataError
from tokenlane.torch._items import Item
from tokenlane.torch.tables import TableDataset

_PARTS = ("prompt", "chosen", "rejected")
_KEYS = ("prompt_ids", "chosen_ids", "rejected_ids")  # Of TRL's examples.


def preference_dataset(
    source: Paths, batch_size: int | None = None, *, columns: Sequence[str] = _KEYS, **settings: Any
) -> TableDataset:
    """A table for `DPOTrainer`, with each column as long as its longest row.

    Args:
        columns: Three lists of token ids, with "prompt", "chosen" and "rejected" in their names.
            A completion does not repeat its prompt.
        settings: Those of `TableDataset`.
    """
    whole = {
        name: Column(int(_lengths_of(name, source, settings).max()), side="right")
        for name in _in_order(columns)
    }
    return TableDataset(source, whole, batch_size, **settings)


class Pairs:
    """Turns a table's batches back into examples. It refuses a table that would cut any."""

    def __init__(self, dataset: TableDataset) -> None:
        spec, self._where = dataset._spec, dataset._run.catalog.where
        names = _in_order(list(spec.columns))
        self._arrays = [(name, spec.masks[name]) for name in names]
        self.row_mask = spec.row_mask
        self._lengths = [_lengths_of(it, spec.source, vars(spec)) for it in names]
        for name, lengths in zip(names, self._lengths, strict=True):
            if empty := dataset.num_rows - len(lengths):
                raise DataError(
                    f'{self._where}: column "{name}" is empty or null in {empty:,} of '
                    f"{dataset.num_rows:,} rows. Take those pairs out."
                )
            (room,) = lengths_of(spec.columns[name])
            if lengths.max() > room:
                raise ConfigError(
                    f'{self._where}: column "{name}" has length={room}, which would cut '
                    f"{(lengths > room).sum():,} of its rows. Give it length={lengths.max()}, or "
                    "let tokenlane.torch.trl.preference_dataset() choose the lengths."
                )

    def check_max_length(self, max_length: int | None, keeps_start: bool) -> None:
        """TRL's collator cuts each prompt and completion to it, and says nothing."""
        if max_length and keeps_start and (lost := (self._lengths[0] >= max_length).sum()):
            raise ConfigError(
                f"{self.cut_by(max_length)} It leaves no token of the completions in {lost:,}."
            )

    def cut_by(self, max_length: int | None) -> str | None:
        """How many pairs are longer, in words."""
        prompt, chosen, rejected = self._lengths
        whole = prompt + np.maximum(chosen, rejected)
        if max_length is None or whole.max() <= max_length:
            return None
        return (
            f"{self._where}: max_length={max_length} cuts {(whole > max_length).sum():,} of "
            f"{len(whole):,} pairs short. The longest has {whole.max():,} tokens; max_length=None "
            "keeps all whole."
        )

    def examples_in(self, item: Item) -> list[dict[str, list[int]]]:
        parts = [
            [
                row[real].tolist()
                for row, real in zip(item[ids].cpu(), item[mask].cpu(), strict=True)
            ]
            for ids, mask in self._arrays
        ]
        return [dict(zip(_KEYS, pair, strict=True)) for pair in zip(*parts, strict=True)]


def _in_order(columns: Sequence[str]) -> list[str]:
    """The prompt's, the chosen one's and the rejected one's."""
    matches = [[name for name in columns if part in name] for part in _PARTS]
    names = [match[0] for match in matches if len(match) == 1]
    if len(set(names)) != len(_PARTS) or len(columns) != len(_PARTS):
        raise ConfigError(
            f"the columns are {columns!r}; give three lists of token ids, one with each of "
            '"prompt", "chosen" and "rejected" in its name.'
        )
    return names


def _lengths_of(column: str, source: Paths, settings: Mapping[str, Any]) -> Int64s:
    """Of the rows that have a token."""
    access = {name: settings.get(name) for name in ("cache_dir", "storage_options")}
    return Documents(source, column=column, stored_targets=False, cache_bytes=0, **access).lengths()
