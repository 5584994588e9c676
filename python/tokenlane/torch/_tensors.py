"""A batch as the keys that a model expects."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tokenlane._config.targets import IGNORED_LABEL
from tokenlane._run.relaid import count_before, positions_in
from tokenlane._run.tokens import TokenRun
from tokenlane._spec.dataset import FLASH_KEYS, SHIFTING, DatasetSpec
from tokenlane.batch import Batch
from tokenlane.provenance import Pieces

Array = NDArray[Any]


class _Inputs:
    """A batch as the model's inputs see it: without the lookahead's token.

    Args:
        named: The `extra_columns`. The batch's other columns are its `stored_targets`.
    """

    def __init__(self, batch: Batch, lookahead: bool, named: Collection[str]) -> None:
        self.batch = batch
        self.named = {name: it for name, it in batch.extra.items() if name in named}
        self.stored = {name: it for name, it in batch.extra.items() if name not in named}
        self.tokens = np.asarray(batch.tokens)
        self.width = self.tokens.shape[1] - lookahead
        self.lengths = batch.lengths
        self.cu_seqlens = batch.cu_seqlens
        self.pads_pieces = batch._run.spec.piece_multiple > 1
        self._starts = self.cu_seqlens[:-1]
        if lookahead:
            self.lengths = np.minimum(batch.lengths, self.width)
            # A piece that is only a row's last token falls onto the next row's edge.
            edges = self.cu_seqlens
            self.cu_seqlens = np.unique(edges - edges // (self.width + 1))

    def cut(self, values: Array) -> Array:
        return np.ascontiguousarray(values[:, : self.width])

    def shift(self, values: Array, fill: int) -> Array:
        """What follows each input."""
        shifted = np.empty((len(values), self.width), values.dtype)
        shifted[:, -1] = fill
        shifted[:, : values.shape[1] - 1] = values[:, 1:]
        return shifted

    def max_seqlen(self) -> int:
        return int(np.diff(self.cu_seqlens).max())

    def position_ids(self) -> Array:
        return positions_in(self.cu_seqlens, np.int64).reshape(-1, self.width)

    def attention_mask(self) -> Array:
        return self.cut(self.batch.mask)

    def cu_seqlens_unpadded(self) -> Array:
        return count_before(self.cu_seqlens, self.attention_mask())

    def pieces(self) -> Pieces:
        starts = self._starts[self._starts % self.tokens.shape[1] < self.width]
        return self.batch._pieces_at(starts, self.cu_seqlens)

    def edges_by_row(self) -> Array:
        """Each row's `cu_seqlens`, filled out with its width."""
        rows, starts = np.divmod(self.cu_seqlens[:-1], self.width)
        places = np.arange(len(rows)) - np.searchsorted(rows, rows)
        edges = np.full((len(self.tokens), places.max() + 2), self.width, np.int32)
        edges[rows, places] = starts
        return edges

    def next_targets(self, cross_documents: bool) -> Array:
        return self.shift(self.targets(cross_documents and not self.pads_pieces), IGNORED_LABEL)

    def targets(self, cross_documents: bool) -> Array:
        """Each token as a label, or what the data's own columns make of it."""
        stored, width = self.batch.labels, self.tokens.shape[1]
        labels: Array = (self.tokens if stored is None else stored).astype(np.int64)
        if "attention_mask" in self.stored:  # Padding predicts nothing.
            labels[:, 1:][self.stored["attention_mask"][:, :-1] == 0] = IGNORED_LABEL
        if self.batch.lengths.min() < width:
            labels[~self.batch.mask] = IGNORED_LABEL
        if not cross_documents:
            labels.reshape(-1)[self._starts] = IGNORED_LABEL
        elif gaps := self.batch._packed.after_gaps:
            labels.reshape(-1)[self.batch.cu_seqlens[gaps]] = IGNORED_LABEL
        return labels


_INCLUDABLE: dict[str, Callable[[_Inputs], Any]] = {
    "attention_mask": _Inputs.attention_mask,
    "cu_seqlens": lambda it: it.cu_seqlens,
    "cu_seqlens_unpadded": _Inputs.cu_seqlens_unpadded,
    "epoch": lambda it: it.batch.epoch,
    "lengths": lambda it: it.lengths,
    "max_seqlen": _Inputs.max_seqlen,
    "pieces": _Inputs.pieces,
    "position_ids": _Inputs.position_ids,
    "sequence_ids": lambda it: it.batch.sequence_ids,
    "sources": lambda it: it.batch.sources,
    "step": lambda it: it.batch.step,
}


def tensors_of(batch: Batch, spec: DatasetSpec) -> dict[str, Any]:
    lookahead = bool(spec.lookahead) and spec.format in SHIFTING
    inputs = _Inputs(batch, lookahead, spec.extra_columns or ())
    item = _MAKERS[spec.format](inputs, spec.cross_documents)
    if spec.transform is not None:
        item["labels"] = batch.labels
    if "labels" in item:
        item["labels"] = item["labels"].astype(np.int64, copy=False)
    if spec.dtype == "int64" and "input_ids" in item:
        item["input_ids"] = item["input_ids"].astype(np.int64)
    for name in spec.include:
        if name not in item and name in _INCLUDABLE:  # The others need the whole step.
            item[name] = _INCLUDABLE[name](inputs)
    if "pieces" in spec.include:
        item["pieces"]._labels_are_aligned = spec.format in SHIFTING or spec.transform is not None
    for key, it in item.items():
        if isinstance(it, np.ndarray):
            item[key] = torch.from_numpy(it.reshape(1, -1) if spec.flatten and it.ndim == 2 else it)
    return item


def count_targets(batch: Batch, item: dict[str, Any], spec: DatasetSpec) -> int:
    """The labels that count in the loss, or with no labels the real tokens."""
    if spec.format == "megatron":
        return int(np.count_nonzero(item["loss_mask"].numpy()))
    if "labels" in item:
        return int(np.count_nonzero(item["labels"].numpy() != IGNORED_LABEL))
    return int(batch.lengths.sum())


def marks_targets_or_pieces(run: TokenRun) -> bool:
    """Whether the files do, so that even a plain item has labels and positions."""
    marks = (it.answer_columns or it.stored_targets or it.is_packed for it in run.sources.values())
    return run.spec.transform is None and any(marks)


def _plain(inputs: _Inputs, _: bool) -> dict[str, Any]:
    """With both `position_ids` and an `attention_mask`, transformers would join the pieces."""
    batch, run = inputs.batch, inputs.batch._run
    item = {"input_ids": inputs.tokens, **batch.extra}
    spec = run.spec
    is_endless = spec.repeat and not (spec.whole_epochs or run.runs_out)
    if marks_targets_or_pieces(run):
        labels = inputs.targets(cross_documents=False)
        item |= {"labels": labels, "position_ids": inputs.position_ids(), **inputs.named}
    elif spec.packing != "concat" or not is_endless or inputs.lengths.min() < inputs.width:
        item.setdefault("attention_mask", inputs.attention_mask())
    return item


def _for_transformers(inputs: _Inputs, _: bool) -> dict[str, Any]:
    edges, longest = inputs.cu_seqlens, inputs.max_seqlen()
    return {
        "input_ids": inputs.tokens,
        **inputs.named,
        "labels": inputs.targets(cross_documents=False),  # The model shifts them.
        "position_ids": inputs.position_ids(),
        **dict(zip(FLASH_KEYS, (edges, edges, longest, longest), strict=True)),
        "use_cache": False,  # With a cache, transformers ignores the pieces unless it uses flash.
    }


def _shifted(inputs: _Inputs, cross_documents: bool) -> dict[str, Any]:
    extra = {
        name: inputs.shift(inputs.batch._unshifted[name], 0)
        if name == "loss_mask"
        else inputs.cut(it)
        for name, it in inputs.named.items()
    }
    return {
        "input_ids": inputs.cut(inputs.tokens),
        **extra,
        "labels": inputs.next_targets(cross_documents),
        "position_ids": inputs.position_ids(),
        "cu_seqlens": inputs.cu_seqlens,
        "max_seqlen": inputs.max_seqlen(),
    }


def _for_megatron(inputs: _Inputs, cross_documents: bool) -> dict[str, Any]:
    labels, edges = inputs.next_targets(cross_documents), inputs.edges_by_row()
    is_target = labels != IGNORED_LABEL
    item = {
        "tokens": inputs.cut(inputs.tokens).astype(np.int64),
        **{name: inputs.cut(values) for name, values in inputs.named.items()},
        "labels": labels * is_target,
        "loss_mask": is_target.astype(np.float32),
        "position_ids": inputs.position_ids(),
        "cu_seqlens": edges,
        "max_seqlen": np.diff(edges).max(axis=1),
    }
    if inputs.pads_pieces:
        # Megatron joins rows as if their cu_seqlens ended at the width, as only padded ones do.
        before = np.pad(
            np.cumsum(inputs.attention_mask(), axis=1, dtype=np.int32), [(0, 0), (1, 0)]
        )
        item["cu_seqlens_padded"] = edges.copy()
        item["cu_seqlens_unpadded"] = np.take_along_axis(before, edges, axis=1)
    return item


_MAKERS = {
    "plain": _plain,
    "transformers": _for_transformers,
    "shifted": _shifted,
    "megatron": _for_megatron,
}
