"""The items of tables, turned back into the examples that TRL takes."""

from typing import Any

import numpy as np

from tokenlane._map.keys import Int64s
from tokenlane._run.pairs import row_lengths
from tokenlane._spec.pairs import by_part
from tokenlane.column import lengths_of
from tokenlane.errors import ConfigError, DataError
from tokenlane.torch._items import Item
from tokenlane.torch._pairs import PairDataset
from tokenlane.torch.tables import TableDataset

Example = dict[str, Any]
_FEWEST_REPEATED = 6  # Tokens of prompts. Fewer may be repeated by chance.


def examples_in(item: Item, masks: dict[str, str]) -> list[Example]:
    """Each row as a dict of plain values, without padding. `masks` names those of the columns."""
    columns = {}
    for name, mask in masks.items():
        values, is_text = item[name], isinstance(item[name], list)
        columns[name] = values if is_text else _unpadded(values.tolist(), item[mask].tolist())
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _unpadded(values: list[Any], mask: list[Any], *, is_list: bool = False) -> list[Any]:
    """A null is None, but inside a list it cannot be told from padding, and is left out."""
    cells = zip(values, mask, strict=True)
    if not isinstance(mask[0], list):
        return [it if is_set else None for it, is_set in cells if is_set or not is_list]
    lists = [_unpadded(*it, is_list=True) for it in cells]
    return list(filter(None, lists)) if is_list else lists


class Pairs:
    """The lengths of all of a dataset's pairs. It refuses a table that would cut any.

    Args:
        needs_prompts: If not, they may be empty, or have no column.
    """

    def __init__(self, dataset: TableDataset, *, needs_prompts: bool) -> None:
        spec, self.where = dataset._spec, " and ".join(it.where for it in dataset._run.catalogs)
        self.row_mask, self._masks = spec.row_mask, spec.masks
        self._is_first = True
        self._names = by_part(list(spec.columns))
        if needs_prompts and "prompt" not in self._names:
            raise ConfigError(
                f'{self.where}: DPO needs the prompts apart, in a column such as "prompt_ids".'
            )
        self._lengths = {part: _lengths(dataset, name) for part, name in self._names.items()}
        for part, name in self._names.items():
            empty = np.count_nonzero(self._lengths[part] == 0)
            if empty and (needs_prompts or part != "prompt"):
                raise DataError(
                    f'{self.where}: column "{name}" is empty or null in {empty:,} of '
                    f"{len(self._lengths[part]):,} rows. Leave those pairs out, with "
                    f'Source(..., where="len({name}) > 0").'
                )
        longer = np.maximum(self._lengths["chosen"], self._lengths["rejected"])
        self._whole = self._lengths.get("prompt", 0) + longer

    def prompts_that_fill(self, max_length: int) -> int:
        return int(np.count_nonzero(self._lengths["prompt"] >= max_length))

    def longer_than(self, max_length: int | None, verb: str) -> str | None:
        """In words, with the ways on, if there are such pairs. `verb` is what TRL does to them."""
        whole, names = self._whole, self._names
        if max_length is None or whole.max() <= max_length:
            return None
        prompt = f"len({names['prompt']}) + " if "prompt" in names else ""
        tokens = f"{prompt}greatest(len({names['chosen']}), len({names['rejected']}))"
        return (
            f"{self.where}: max_length={max_length} {verb} {(whole > max_length).sum():,} of "
            f"{len(whole):,} pairs. The longest has {whole.max():,} tokens; max_length=None keeps "
            f'all whole, and Source(..., where="{tokens} <= {max_length}") leaves those out.'
        )

    def repeated_in(self, examples: list[Example]) -> str | None:
        """In words, if these are the first pairs, and each completion begins with its prompt."""
        is_first, self._is_first = self._is_first, False
        prompts = [it.get("prompt_ids", []) for it in examples if is_first]
        if sum(map(len, prompts)) < _FEWEST_REPEATED or any(
            pair[part][: len(prompt)] != prompt
            for prompt, pair in zip(prompts, examples, strict=True)
            for part in ("chosen_ids", "rejected_ids")
        ):
            return None
        return (
            f"{self.where}: each completion of the first batch begins with its whole prompt, which "
            "the model would read twice. Store them without it, as tokenlane tokenize does."
        )

    def examples_in(self, item: Item) -> list[Example]:
        """With TRL's keys. A null margin is 0. Filler, which counts for nothing, is one token."""
        keys = {name: f"{part}_ids" for part, name in self._names.items()}
        if not item.real_rows:
            return [{key: [0] for key in keys.values()} for _ in item[self.row_mask]]
        rows = examples_in(item, {it: mask for it, mask in self._masks.items() if it in item})
        return [
            {keys.get(name, name): 0 if it is None else it for name, it in row.items()}
            for row in rows
        ]


def _lengths(dataset: TableDataset, name: str) -> Int64s:
    if isinstance(dataset, PairDataset):
        return dataset._run.corpus.lengths[name]
    catalog = dataset._run.catalog
    lengths, (room,) = row_lengths(catalog, name), lengths_of(dataset._spec.columns[name])
    if lengths.max() > room:
        raise ConfigError(
            f'{catalog.where}: column "{name}" has length={room}, which would cut '
            f"{(lengths > room).sum():,} of its rows. Give it length={lengths.max()}, or let "
            "tokenlane.torch.trl.preference_dataset() choose the lengths."
        )
    return lengths
