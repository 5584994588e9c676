"""Packed token batches as tensors."""

import functools
from collections.abc import Iterable
from operator import methodcaller
from typing import Any, get_args

import torch

from tokenlane import _core
from tokenlane._config.checks import check_bool, check_choice, check_optional_int
from tokenlane._config.paths import PathName
from tokenlane._config.settings import BatchSize, check_extra_columns
from tokenlane._recipe.recipe import FromRecipe, Recipe, implies_stored_targets
from tokenlane._stream.damage import lost_in
from tokenlane._stream.token_run import TokenRun
from tokenlane.batch import Batch
from tokenlane.loader import Loader
from tokenlane.provenance import Piece
from tokenlane.source import Sources, check_sources
from tokenlane.torch._base import BaseDataset, Group
from tokenlane.torch._compat import accelerate
from tokenlane.torch._formats import SHIFTING, Format, Formatter
from tokenlane.torch._item import Item, Losses
from tokenlane.torch._micro import count_micro_batches, micro_batches
from tokenlane.torch._placement import Device


class Dataset(BaseDataset, FromRecipe):
    """A `Loader` whose items are whole batches: dicts of tensors, for this rank.

    Iterate over it directly, which is fastest, or in a `DataLoader`. An item also has the
    attributes `step`, `real_rows` (those that are not filler), `micro_step` (its number in the
    step), `ends_step`, and `step_targets` (this rank's, in the whole step).

    Args:
        micro_batch_size: Cut this rank's share of a step into items of so many rows, with the
            costliest to attend over first. A state taken inside a step is that of its start.
        format: "plain" gives `input_ids`, any `extra_columns` and a transform's `labels`.
            "transformers" adds what its models take for packed documents, for `model(**batch)`.
            The files' labels and masks decide its `labels`, unless `extra_columns` names some.
            "shifted" adds each input's next token as `labels`, with `position_ids`, `cu_seqlens`
            and `max_seqlen`, and turns `lookahead` on where the other settings allow it.
            "megatron" is the same with Megatron's keys and types, and the files' masks.
        cross_documents: False leaves a document's last token with no shifted label.
        include: More keys: "attention_mask", "cu_seqlens", "cu_seqlens_unpadded", "ends_step",
            "epoch", "lengths", "max_seqlen", "position_ids", "sequence_ids", "sources", "step" or
            "step_targets".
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
        micro_batch_size: int | None = None,
        format: Format = "plain",
        cross_documents: bool = True,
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
        if format in SHIFTING and settings.get("packing", "concat") == "concat":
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
            cross_documents=check_bool("cross_documents", cross_documents),
        )
        self._micro_batch_size = check_optional_int("micro_batch_size", micro_batch_size, 1)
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
            has_micro_batches=micro_batch_size is not None,
        )
        is_packed = any(it.boundaries for it in check_sources(source).values())
        self._packs_documents = is_packed or settings.get("packing") != "rows"

    @classmethod
    def _arguments_in(cls, recipe: Recipe) -> dict[str, Any]:
        arguments = recipe.settings | recipe.dataset_settings
        if "dtype" in arguments:
            arguments["dtype"] = getattr(torch, arguments["dtype"])
        return arguments

    def __len__(self) -> int:
        """The items in the whole of the current epoch."""
        if self._micro_batch_size is None:
            return super().__len__()
        run = self._loader._run
        return count_micro_batches(run, run.epoch_around(self._loader.step), self._micro_batch_size)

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

    def _items_of(self, batch: Batch) -> list[Item]:
        size, formatter = self._micro_batch_size, self._formatter
        parts = [batch] if size is None else micro_batches(batch, size)
        items = [Item(formatter(it)) for it in parts]
        targets = sum(map(formatter.count_targets, parts, items))
        for part, item in zip(parts, items, strict=True):
            filler = 0 if part.lengths.all() else part.sources.count(None)
            item.real_rows, item.step_targets = len(part.lengths) - filler, targets
            if "ends_step" in formatter.include:
                item["ends_step"] = item is items[-1]
            if "step_targets" in formatter.include:
                item["step_targets"] = targets
        return items

    def _losses(self, packed: _core.TokenBatch, run: TokenRun) -> Losses:
        return lost_in(packed, run)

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
