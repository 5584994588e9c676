"""What the datasets of `tokenlane.torch` take beyond their loaders. It imports no torch."""

from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Any, Literal, get_args

from tokenlane._config import kinds
from tokenlane._config.checks import check_choice
from tokenlane._config.spec import Converted, Kind, Spec, setting
from tokenlane._spec.loader import PARTLY_READ, LoaderSpec, PartlyRead
from tokenlane._spec.stream import STEPS
from tokenlane._spec.table import TableSpec
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError

if TYPE_CHECKING:
    import torch
    from torch.distributed import ProcessGroup
    from torch.distributed.device_mesh import DeviceMesh

ITEMS = "What an item holds"
Format = Literal["plain", "transformers", "shifted", "megatron"]
Includable = Literal[
    "attention_mask", "cu_seqlens", "cu_seqlens_unpadded", "ends_step", "epoch", "lengths",
    "max_seqlen", "pieces", "position_ids", "seq_idx", "sequence_ids", "sources", "step",
    "step_targets",
]  # fmt: skip

SHIFTING = ("shifted", "megatron")
_FLASH_KEYS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")
_OWN_KEYS = {
    "plain": ("input_ids",),
    "transformers": ("input_ids", "position_ids", "seq_idx", "use_cache", *_FLASH_KEYS),
    "shifted": ("input_ids", "position_ids", "cu_seqlens", "max_seqlen"),
    "megatron": ("tokens", "position_ids", "cu_seqlens", "cu_seqlens_padded", "max_seqlen"),
}


def _check_include(name: str, keys: Any) -> tuple[str, ...]:
    listed = keys if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
    checked = (check_choice(f"a key in {name}", it, get_args(Includable)) for it in listed)
    return tuple(dict.fromkeys(checked))


def _check_dtype(name: str, dtype: Any) -> str:
    is_torchs = type(dtype).__module__ == "torch"
    if (word := str(dtype).removeprefix("torch.") if is_torchs else dtype) in ("int32", "int64"):
        return str(word)
    raise ConfigError(
        f"{name} is {dtype if is_torchs else quoted(dtype)}; give torch.int32 or torch.int64, for "
        "a Dataset's tensors. The dtype of bare arrays belongs in their source."
    )


class TensorSpec(Spec):
    _: KW_ONLY
    group: "ProcessGroup | DeviceMesh | None" = setting(STEPS, kinds.OBJECT, default=None)
    """The data-parallel ranks, as a process group or a mesh, in place of `rank` and
    `world_size`."""
    device: "torch.device | str | int | None" = setting(
        ITEMS, kinds.OBJECT._replace(flag={}), default=None
    )
    """Where to send each item, as one copy that the host does not wait for."""
    pin_memory: bool | None = setting(ITEMS, kinds.BOOLEAN, default=None)
    """Put the tensors in page-locked memory, if there is an accelerator. By default only on their
    way to a `device`."""


class TableDatasetSpec(TensorSpec, TableSpec):
    _: KW_ONLY
    whole_epochs: bool | None = setting(STEPS, kinds.BOOLEAN, default=None)
    """End a trainer's epochs with the table's, even in a short update. By default as in the state
    that it resumes, else on under a trainer that counts epochs."""


class DatasetSpec(TensorSpec, LoaderSpec):
    _: KW_ONLY
    micro_batch_size: int | None = setting(STEPS, kinds.integer(1), default=None)
    """Cut this rank's share of a step into items of so many rows, with the costliest to attend over
    first. A state taken inside a step is that of its start."""
    allow_changes: bool = setting(STEPS, kinds.BOOLEAN, default=False)
    """Let `load_state_dict` accept the changes that `Loader.resume` can, also under a trainer."""
    partly_read: PartlyRead | None = setting(STEPS, PARTLY_READ, default=None)
    """As for `Loader.resume`: how to go on with longer rows or whole documents in mid-epoch."""
    format: Format = setting(ITEMS, kinds.choice(Format), default="plain")
    """ "plain" gives `input_ids` and any `extra_columns`. It adds `labels` and `position_ids` if
    the files mark targets or packed documents, and else `attention_mask` if rows can have padding.
    "transformers" has what its models take for packed documents, for `model(**batch)`. "shifted"
    has each input's next token as `labels`, with `position_ids`, `cu_seqlens` and `max_seqlen`, and
    turns `lookahead` on where the other settings allow it. "megatron" is the same with Megatron's
    keys and types."""
    cross_documents: bool = setting(ITEMS, kinds.BOOLEAN, default=True)
    """False leaves a document's last token with no shifted label."""
    include: Converted[Iterable[str], tuple[str, ...]] = setting(
        ITEMS, Kind(_check_include, {}), default=()
    )
    """More keys: "attention_mask", "cu_seqlens", "cu_seqlens_unpadded", "ends_step", "epoch",
    "lengths", "max_seqlen", "pieces", "position_ids", "seq_idx", "sequence_ids", "sources",
    "step", "step_targets". `document_columns` brings "pieces" with it."""
    flatten: bool = setting(ITEMS, kinds.BOOLEAN, default=False)
    """Join a batch's rows into one, for flash attention."""
    static_shapes: bool = setting(ITEMS, kinds.BOOLEAN, default=False)
    """For a compiled step or a CUDA graph: fill `cu_seqlens` out to one length with empty pieces,
    and give `seq_len` as `max_seqlen`. Give `max_documents` too, or a crowded item is longer."""
    dtype: Converted["torch.dtype | str", str] = setting(
        ITEMS, Kind(_check_dtype, {}), default="int32"
    )
    """Of `input_ids`: int32, which shares the loader's memory, or int64. Labels are always
    int64."""

    @property
    def numbers_rows(self) -> bool:
        return super().numbers_rows or "pieces" in self.include

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.document_columns and "pieces" not in self.include:
            vars(self)["include"] = (*self.include, "pieces")
        has_transform, named = self.transform is not None, self.extra_columns or {}
        if self.lookahead is None and self.format in SHIFTING and self.packing:
            vars(self)["lookahead"] = self.packing == "concat" and self.is_causal
        taken = {*_OWN_KEYS[self.format], *self.include, *["labels"] * has_transform}
        if clashes := [name for name in named if name in taken]:
            raise ConfigError(
                f"extra_columns has {clashes[0]!r}, and these settings give the item a key of that "
                "name already. Leave the column out."
            )
        if not self.cross_documents and (self.format == "plain" or not self.is_causal):
            raise ConfigError(
                'cross_documents=False is for the labels of format="shifted" or "megatron", with '
                "no transform that has causal=False. Leave it out."
            )
        if self.format == "megatron" and self.flatten:
            raise ConfigError('format="megatron" takes no flatten=True.')
        if self.format == "transformers" and self.lookahead:
            raise ConfigError(
                'format="transformers" leaves shifting to the model. Leave out lookahead, or use '
                'format="shifted".'
            )
        if self.format == "transformers" and "attention_mask" in (*self.include, *named):
            raise ConfigError(
                "with an attention_mask, transformers lets packed documents attend to each other. "
                'Leave it out: format="transformers" keeps padding apart without it.'
            )
