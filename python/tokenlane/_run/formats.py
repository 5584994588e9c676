"""Each format of a `Dataset`, as the arrays that the workers write."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from tokenlane import _core
from tokenlane._core import Content, FirstLabel
from tokenlane._run.finishing import Columns
from tokenlane._run.sources import OpenSource
from tokenlane._spec.dataset import SHIFTING, DatasetSpec
from tokenlane._spec.loader import LoaderSpec
from tokenlane.errors import ConfigError

_SPARE_PIECES = 64  # In a fixed `cu_seqlens`, beyond twice those that an item has on average.


class Array(NamedTuple):
    content: Content
    dtype: str = "int32"
    column: int = 0
    depth: int = 0


_LABELS, _EDGES = Array(Content.LABELS, "int64"), Array(Content.EDGES)
_INCLUDABLE = {
    "attention_mask": Array(Content.MASK, "bool"),
    "cu_seqlens": _EDGES,
    "cu_seqlens_unpadded": Array(Content.REAL_EDGES),
    "lengths": Array(Content.LENGTHS),
    "position_ids": Array(Content.POSITIONS, "int64"),
    "seq_idx": Array(Content.INTERVAL_NUMBERS),
    "sequence_ids": Array(Content.SEQUENCES, "int64"),
    # Python makes the values of those keys from these.
    "pieces": Array(Content.ORIGINS),
    "sources": Array(Content.SOURCES),
}
_POSITIONS = {"position_ids": _INCLUDABLE["position_ids"]}


def fields_of(arrays: dict[str, Array]) -> list[_core.Field]:
    return [
        _core.Field(key, content, _core.ElementType[dtype], *of_column)
        for key, (content, dtype, *of_column) in arrays.items()
    ]


class Format:
    """What a run's items hold.

    Args:
        runs_out: Whether the run ends, and so has filler.

    Attributes:
        is_marked: Whether the files mark targets or pieces, so that even a plain item has labels
            and positions.
        labels_are_aligned: Whether each lies at the output that predicts it.
        maker: It has the arrays for the workers to write, and wraps them as items.
    """

    def __init__(
        self,
        spec: DatasetSpec,
        sources: Iterable[OpenSource],
        columns: Columns,
        fixed: _core.FixedRoom | None,
        *,
        runs_out: bool,
    ) -> None:
        self._spec, self._columns, self._runs_out = spec, columns, runs_out
        marks = (it.answer_columns or it.stored_targets or it.is_packed for it in sources)
        self.is_marked = spec.is_causal and any(marks)
        self._longest: list[str] = []
        self._constants: dict[str, bool] = {}
        self._shown = {
            name: Array(Content.COLUMN, it.dtype, columns.shown[name], it.width or 0)
            for name, it in columns.types.items()
        }
        self._named = {name: self._shown[name] for name in spec.extra_columns or ()}
        self._ids = {"input_ids": Array(Content.TOKENS, spec.dtype)}
        arrays: dict[str, Array] = getattr(self, f"_{spec.format}")()
        arrays |= {it: _INCLUDABLE[it] for it in spec.include if it in _INCLUDABLE.keys() - arrays}
        if "attention_mask" in spec.include and "attention_mask" not in self._shown:
            arrays["attention_mask"] = _INCLUDABLE["attention_mask"]
        if "max_seqlen" in spec.include and spec.format in ("plain", "transformers"):
            self._longest.append("max_seqlen")

        kernel, is_shifting = spec.transform, spec.format in SHIFTING
        is_as_stored = spec.format == "plain" and "labels" in self._named
        self.labels_are_aligned = is_shifting or bool(kernel and not kernel.causal)
        layout = _core.ItemLayout(
            fields_of(arrays),
            flattens=spec.flatten,
            lookahead=is_shifting and bool(spec.lookahead),
            shifts=is_shifting and spec.is_causal,
            first_label=_first_label(spec),
            labels_column=columns.shown["labels"] if is_as_stored else None,
            fixed=fixed,
            micro_batch_size=spec.micro_batch_size or 0,
        )
        self.maker = _core.ItemMaker(layout, self._longest, self._constants)

    def _plain(self) -> dict[str, Array]:
        """With both `position_ids` and an `attention_mask`, transformers would join the pieces."""
        spec, arrays = self._spec, self._ids | self._shown
        if self.is_marked or spec.transform or spec.mask_repeats or "labels" in arrays:
            arrays["labels"] = _LABELS
        if self.is_marked:
            return arrays | _POSITIONS
        is_endless = spec.repeat and not (spec.whole_epochs or self._runs_out)
        has_fim = any(it.fim for it in spec.source.values())
        is_full = spec.packing == "concat" and is_endless and not spec.static_shapes and not has_fim
        arrays.setdefault(
            "attention_mask", Array(Content.MASK_IF_PADDED if is_full else Content.MASK, "bool")
        )
        return arrays

    def _transformers(self) -> dict[str, Array]:
        self._longest = ["max_length_q", "max_length_k"]
        # With a cache, transformers ignores the pieces unless it uses flash attention.
        self._constants = {"use_cache": False}
        edges = {"cu_seq_lens_q": _EDGES, "cu_seq_lens_k": _EDGES}
        numbers = {"seq_idx": _INCLUDABLE["seq_idx"]}  # For the convolutions of hybrid models.
        return self._ids | self._named | {"labels": _LABELS} | _POSITIONS | edges | numbers

    def _shifted(self) -> dict[str, Array]:
        self._longest, named = ["max_seqlen"], dict(self._named)
        if mask := named.get("loss_mask"):
            settled = self._columns.settled["loss_mask"]
            named["loss_mask"] = Array(Content.NEXT_IN_COLUMN, mask.dtype, settled)
        return self._ids | named | {"labels": _LABELS} | _POSITIONS | {"cu_seqlens": _EDGES}

    def _megatron(self) -> dict[str, Array]:
        arrays = {
            "tokens": Array(Content.TOKENS, "int64"),
            **self._named,
            "labels": Array(Content.LABELS_OR_ZERO, "int64"),
            "loss_mask": Array(Content.LOSS_MASK, "float32"),
            **_POSITIONS,
            "cu_seqlens": Array(Content.ROW_EDGES),
            "max_seqlen": Array(Content.LONGEST),
        }
        if self._spec.piece_multiple > 1:
            # Megatron joins rows as if their cu_seqlens ended at the width, as only padded ones do.
            arrays["cu_seqlens_padded"] = Array(Content.ROW_EDGES)
            arrays["cu_seqlens_unpadded"] = Array(Content.REAL_ROW_EDGES)
        return arrays


def _first_label(spec: DatasetSpec) -> FirstLabel:
    if not spec.is_causal:
        return FirstLabel.KEPT
    if spec.format in SHIFTING:
        return FirstLabel.DROPPED_AFTER_GAP if spec.cross_documents else FirstLabel.DROPPED
    is_unclear = spec.transform is not None and spec.transform.causal is None
    return FirstLabel.DROPPED_IF_OWN_ID if is_unclear else FirstLabel.DROPPED


def most_documents(spec: LoaderSpec, sources: Iterable[OpenSource]) -> int | None:
    """In a row, if the packing says."""
    is_parted = spec.eod is not None or any(it.is_packed for it in sources)
    return 1 if spec.packing == "rows" and not is_parted else spec.max_documents


def fixed_room(
    spec: DatasetSpec, sources: Iterable[OpenSource], blocks: Iterable[_core.Blocks], ranks: int
) -> _core.FixedRoom | None:
    """The length of `cu_seqlens`, with `static_shapes`."""
    if not spec.static_shapes:
        return None
    size = spec.micro_batch_size or 1
    for rows in (it // ranks for it in spec.step_sizes(ranks).values):
        if rows > size and rows % size:
            raise ConfigError(
                f"static_shapes=True needs items of one size, and micro_batch_size={size} does not "
                f"divide a rank's {rows} rows. Change one of them."
            )
    if cap := most_documents(spec, sources):
        return _core.FixedRoom(each_row=cap + 1, spare=0)
    units = spec.seq_len if spec.packing == "concat" else 1
    mean = max(it.documents * units / max(it.units, 1) for it in blocks)
    return _core.FixedRoom(each_row=math.ceil(2 * (mean + 1)), spare=_SPARE_PIECES)
