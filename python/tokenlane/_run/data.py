"""What one version of a source reads."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tokenlane import _core
from tokenlane._catalog.catalog import Catalog
from tokenlane._catalog.selections import Entry
from tokenlane._run.layout import Cut
from tokenlane._spec.loader import LoaderSpec
from tokenlane._state.omissions import Exclusion
from tokenlane._state.records import Filling, Shape


def cut_for(
    shape: Shape | LoaderSpec, blocks: Cut, seq_len: int, eos: int | None, fim: Filling | None
) -> _core.Cut:
    """Rows of "concat" have no room for sentinels, so with `fim` bins stand in for them."""
    as_concat = bool(fim) and shape.packing == "concat"
    return _core.Cut(
        _core.Packing["BEST_FIT" if as_concat else str(shape.packing).upper()],
        blocks.block_tokens, eos, seq_len, shape.truncate, shape.piece_multiple, blocks.joins,
        blocks.rounds, shape.max_documents or 0, _core.SENTINELS * bool(fim), as_concat,
    )  # fmt: skip


@dataclass(frozen=True)
class Data:
    catalog: Catalog
    blocks: _core.Blocks
    entries: list[Entry]  # What each of the blocks' files is.
    eos: int | None  # That is added.
    fim: Filling | None

    @functools.cached_property
    def entries_of(self) -> dict[int, list[int]]:
        """The numbers of each file's entries."""
        numbers = defaultdict(list)
        for number, entry in enumerate(self.entries):
            numbers[entry.file].append(number)
        return numbers

    @functools.cached_property
    def paths(self) -> list[str]:
        """Of each entry."""
        files = self.catalog.files
        return [files[it.file].info.path for it in self.entries]

    def exclusions(self, excluded: Iterable[Exclusion]) -> _core.Exclusions:
        exclusions = _core.Exclusions()
        for it in excluded:
            for file in it.files:
                for entry in self.entries_of[file]:
                    exclusions.add_file(entry)
            for places, add in (
                (it.row_groups, exclusions.add_row_group),
                (it.documents, exclusions.add_row),
            ):
                for file, number in places:
                    for entry in self.entries_of[file]:
                        add(self.blocks, entry, number)
        return exclusions
