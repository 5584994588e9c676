"""Packed token batches as tensors."""

import functools
from collections.abc import Iterable
from operator import methodcaller
from typing import Any, get_args

import torch

from tokenlane._config.checks import check_bool, check_choice
from tokenlane._config.paths import PathName
from tokenlane._config.recipe import FromRecipe, Recipe, implies_stored_targets
from tokenlane._config.settings import BatchSize, check_extra_columns
from tokenlane._state.ledger import Lost
from tokenlane.batch import Batch
from tokenlane.loader import Loader
from tokenlane.provenance import Piece
from tokenlane.source import Sources, check_sources
from tokenlane.torch._base import BaseDataset, Group
from tokenlane.torch._compat import accelerate
from tokenlane.torch._formats import Format, Formatter
from tokenlane.torch._item import Losses
from tokenlane.torch._placement import Device


class Dataset(BaseDataset, FromRecipe):
    """A `Loader` whose items are whole batches: dicts of tensors, for this rank.

    Iterate over it directly, which is fastest, or in a `DataLoader`. An item also has the
    attributes `step` and `real_rows`, the number of its rows that are not filler.

    Args:
        format: "plain" gives `input_ids`, any `extra_columns` and a transform's `labels`.
            "transformers" adds what its models take for packed documents, for `model(**batch)`.
            The files' labels and masks decide its `labels`, unless `extra_columns` names some.
            "shifted" adds each input's next token as `labels`, with `position_ids`, `cu_seqlens`
            and `max_seqlen`, and turns `lookahead` on where the other settings allow it.
        include: More keys: "attention_mask", "cu_seqlens", "epoch", "lengths", "max_seqlen",
            "position_ids", "sequence_ids", "sources" or "step".
        flatten: Join a batch's rows into one, for flash attention.
        dtype: Of `input_ids`. int32 shares the loader's memory. Labels are always int64.
        device: Where to copy the tensors. With `pin_memory`, the copy does not wait.
        group: The data-parallel ranks, as a process group or a mesh, in place of `rank` and
            `world_size`. With none of these, they are the job's, even if its process group is
            made after the dataset.
        allow_changes: Let `load_state_dict` accept other weights, sources or `seq_len`.
        settings: Those of `Loader`.
    """

    def __init__(
        self,
        source: Sources,
        seq_len: int,
        batch_size: BatchSize | None = None,
        *,
        format: Format = "plain",
        include: Iterable[str] = (),
        flatten: bool = False,
        dtype: torch.dtype = torch.int32,
        device: Device | None = None,
        pin_memory: bool = False,
        group: "Group | None" = None,
        rank: int | None = None,
        world_size: int | None = None,
        allow_changes: bool = False,
        **settings: Any,
    ) -> None:
        has_transform = settings.get("transform") is not None
        if format == "shifted" and settings.get("packing", "concat") == "concat":
            settings.setdefault("lookahead", not has_transform)
        if implies_stored_targets(format, settings):
            settings["stored_targets"] = True
        self._formatter = Formatter(
            format=check_choice("format", format, get_args(Format)),
            include=(include,) if isinstance(include, str) else tuple(include),
            dtype=dtype,
            flatten=check_bool("flatten", flatten),
            lookahead=check_bool("lookahead", settings.get("lookahead", False)),
            extra_columns=tuple(check_extra_columns(settings.get("extra_columns"))),
        )
        self._formatter.check(has_transform)
        self._allow_changes = check_bool("allow_changes", allow_changes)
        super().__init__(
            functools.partial(Loader, source, seq_len, batch_size, **settings),
            rank=rank,
            world_size=world_size,
            group=group,
            device=device,
            pin_memory=pin_memory,
            repeat=settings.get("repeat", True),
            whole_epochs=settings.get("whole_epochs", False),
        )
        is_packed = any(it.boundaries for it in check_sources(source).values())
        self._packs_documents = is_packed or settings.get("packing") != "rows"

    @classmethod
    def _arguments_in(cls, recipe: Recipe) -> dict[str, Any]:
        arguments = recipe.settings | recipe.dataset_settings
        if "dtype" in arguments:
            arguments["dtype"] = getattr(torch, arguments["dtype"])
        return arguments

    @property
    def num_tokens(self) -> int:
        """The tokens in one epoch, with each added EOS."""
        return self._loader.num_tokens

    # Going on without some of the data

    def exclude(
        self,
        documents: Iterable[Piece | tuple[PathName, int]] = (),
        *,
        row_groups: Iterable[tuple[PathName, int]] = (),
        files: Iterable[PathName] = (),
    ) -> None:
        """As `Loader.exclude`, from `step` on: batches that a trainer holds stay as they are."""
        if not self._tracker.idle:
            lists = {"documents": documents, "row_groups": row_groups, "files": files}
            self._tracker.amend(methodcaller("exclude", **{k: _kept(v) for k, v in lists.items()}))

    def skip(self, steps: int) -> None:
        """Pass over the next `steps`, and note in the state that they were not trained on."""
        if not self._tracker.idle:
            self._tracker.amend(methodcaller("skip", steps))

    def save_index(self, path: PathName) -> None:
        """Write the index of all sources, for `index=`. One rank's call is enough."""
        self._loader.save_index(path)

    # Looking

    def batch_at(self, step: int, rank: int | None = None, world_size: int | None = None) -> Batch:
        """Any step's `Batch`, without moving the dataset. `world_size=1` gives the whole job's."""
        return self._loader.batch_at(step, rank, world_size)

    def documents(
        self, step: int, rank: int | None = None, world_size: int | None = None
    ) -> list[Piece]:
        """Where each piece of `batch_at(step, rank, world_size)` came from, in its order."""
        return self._loader.documents(step, rank, world_size)

    def find(self, file: PathName, row: int, before: int | None = None) -> list[int]:
        """The steps in which any rank sees some of a file's row. See `Loader.find`."""
        return self._loader.find(file, row, before)

    @property
    def _loader(self) -> Loader:
        loader: Loader = self._tracker.loader
        return loader

    @property
    def _has_pieces(self) -> bool:
        """Whether a row may hold more than one document and the padding after it."""
        sources = self._loader._run.sources.values()
        return self._packs_documents or any(
            "attention_mask" in it.stored_targets and it.is_padded for it in sources
        )

    def _item(self, batch: Batch) -> dict[str, Any]:
        return self._formatter(batch)

    def _real_rows(self, batch: Batch) -> int:
        rows = len(batch.lengths)
        return rows if batch.lengths.all() else rows - batch.sources.count(None)

    def _losses(self, batch: Batch) -> Losses:
        names, losses = batch._run.names, batch._packed.losses()
        return [{names[it]: Lost(0, n) if damage else Lost(n)} for it, _, _, n, damage in losses]

    def _check_parallelism(self) -> None:
        super()._check_parallelism()
        if self._formatter.format == "transformers" and self._packs_documents:
            accelerate.refuse_context_parallelism()

    def _resuming(self, state: bytes | str) -> methodcaller:
        return methodcaller("resume", state, self._allow_changes)


def _kept(entries: Any) -> Any:
    """A copy to give again, should the ranks change. What is no list is the loader's to refuse."""
    is_list = isinstance(entries, Iterable) and not isinstance(entries, str | bytes | Piece)
    return list(entries) if is_list else entries
