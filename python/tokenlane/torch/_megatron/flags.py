"""Megatron's flags as the settings of a dataset, and that dataset's items as Megatron's."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import torch

from tokenlane._spec.recipe import overridden
from tokenlane.errors import ConfigError
from tokenlane.fim import FillInTheMiddle
from tokenlane.torch._megatron.blends import Sources
from tokenlane.torch.dataset import Dataset

# Megatron's settings that its own datasets carry out, and these do not.
_UNSUPPORTED = (
    "reset_attention_mask", "full_validation", "multiple_validation_sets", "use_varlen_dataset",
    "dynamic_context_parallel", "hybrid_context_parallel", "sequence_packing_scheduler",
)  # fmt: skip
_UNSUPPORTED_IN_FIM = ("fim_split_sample", "fim_no_prefix")


class Flags:
    """`settings` are the provider's. They go before what the flags only suggest."""

    def __init__(self, args: Any, tokenizer: Any, settings: Mapping[str, Any]) -> None:
        _check(args, settings)
        self.args, self._tokenizer, self._settings = args, tokenizer, dict(settings)
        self._keeps_apart = args.sft or getattr(args, "dataloader_inter_document_masking", False)
        self._pad = None if args.sft else _pad_of(args, tokenizer)
        # Megatron's cu_seqlens go by the stored documents alone, and an eod would part those.
        goes_by_eod = (args.eod_mask_loss or args.reset_position_ids) and not self._keeps_apart
        self._eod = tokenizer.eod if goes_by_eod else None
        self._fim = (
            _fim_of(args, tokenizer) if vars(args).get("fim_data") and not args.sft else None
        )
        self._pins = torch.cuda.is_available() and getattr(args, "pin_memory", True)

    def open(self, sources: Sources, size: int = 1, **more: Any) -> Dataset:
        """In steps of `size`, by default for one rank alone."""
        args = self.args
        if self._fim:
            sources = {name: it._with(fim=it.fim or self._fim) for name, it in sources.items()}
        chunks = 2 * args.context_parallel_size if args.context_parallel_size > 1 else 1
        multiple = chunks * (args.tensor_model_parallel_size if args.sequence_parallel else 1)
        usual = {"seed": args.seed}
        usual |= {"packing": "best_fit", "piece_multiple": multiple} if args.sft else {}
        if args.data_cache_path and "://" not in args.data_cache_path:
            usual["cache_dir"] = args.data_cache_path
        fixed = {"source": sources, "seq_len": args.seq_length, "format": "megatron"}
        fixed |= {"global_batch_size": size, "dtype": "int64", "rank": 0, "world_size": 1}
        fixed |= {"cross_documents": False} if args.sft or args.eod_mask_loss else {}
        fixed |= {} if self._eod is None else {"eod": self._eod}
        return Dataset(**overridden(usual | self._settings, fixed | more))

    def for_rank(self, start: Dataset, size: int, rows: int) -> Dataset:
        """It goes on from where that one stands, in steps of `size` and items of `rows`."""
        from megatron.core import mpu

        rank, ranks = mpu.get_data_parallel_rank(), mpu.get_data_parallel_world_size()
        own = {"rank": rank, "world_size": ranks, "micro_batch_size": rows}
        dataset = self.open(start._spec.source, size, **own, pin_memory=bool(self._pins))
        dataset.resume(start.checkpoint())
        return dataset

    def follow(self, training: Dataset) -> None:
        """Open all later datasets in its order and packing, which may be those of a stored run."""
        given, spec = training._spec, training._run.spec
        if given.packing is None and spec.packing == "best_fit" and not self._keeps_apart:
            raise ConfigError(
                "the data has labels, masks or packed rows, and Megatron would let its documents "
                "see each other. Give it --sft, or if they may, give the provider a packing."
            )
        self._settings |= {"packing": spec.packing} | ({"order": 1} if spec.order == 1 else {})

    def batch_of(self, item: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Only the keys that the flags make Megatron pass on to the other tensor-parallel ranks."""
        args, keys = self.args, ["tokens", "labels", "loss_mask", "position_ids"]
        keys += ["cu_seqlens", "max_seqlen"] if self._keeps_apart else []
        batch = {key: item[key] for key in keys}
        if not (self._keeps_apart or args.reset_position_ids):
            batch["position_ids"] = _counting(*item["tokens"].shape, pinned=bool(self._pins))
        if args.eod_mask_loss and not args.sft and self._eod is None:
            batch["loss_mask"].masked_fill_(batch["tokens"] == self._tokenizer.eod, 0)
        if self._pad is not None:
            batch["loss_mask"].masked_fill_(batch["labels"] == self._pad, 0)
            for ids in (batch["tokens"], batch["labels"]):  # The embedding may lack that id.
                ids.masked_fill_(ids == self._pad, 0)
        return batch


@functools.cache
def _counting(rows: int, width: int, *, pinned: bool) -> torch.Tensor:
    positions = torch.arange(width).repeat(rows, 1)
    return positions.pin_memory() if pinned else positions


def _fim_of(args: Any, tokenizer: Any) -> FillInTheMiddle:
    words = [getattr(args, f"fim_{it}_token") for it in ("prefix", "middle", "suffix", "eod")]
    prefix, middle, suffix, eod = tokenizer._tokenizer.tokens_to_ids(words)  # As Megatron does.
    sentinels = {"prefix": prefix, "middle": middle, "suffix": suffix, "eos": eod}
    try:
        return FillInTheMiddle(args.fim_rate, spm_rate=args.fim_spm_rate, **sentinels)
    except ConfigError as error:
        raise ConfigError(f"--fim-data, with {' '.join(words[:3])}: {error}") from None


def _pad_of(args: Any, tokenizer: Any) -> int | None:
    """The id that Megatron never takes for a target. A tokenizer may lack any of these."""
    ids: dict[str, int] = {}
    for name in ("pad", "eos", "eod"):
        with contextlib.suppress(AttributeError, NotImplementedError):
            ids[name] = getattr(tokenizer, name)
    pad = ids.pop("pad", None)
    is_ambiguous = pad in ids.values() and not getattr(args, "allow_ambiguous_pad_tokens", False)
    return None if pad is None or pad < 0 or is_ambiguous else pad


def _check(args: Any, settings: Mapping[str, Any]) -> None:
    if args.dataloader_type != "external" or args.create_attention_mask_in_dataloader:
        raise ConfigError(
            "give Megatron --dataloader-type external and --no-create-attention-mask-in-dataloader."
        )
    given = vars(args).get
    for name in filter(given, _UNSUPPORTED + _UNSUPPORTED_IN_FIM * bool(given("fim_data"))):
        instead = ", and give --dataloader-inter-document-masking" * ("attention" in name)
        flag = name.replace("_", "-")
        raise ConfigError(f"tokenlane cannot follow --{flag}. Leave it out{instead}.")
    if settings.get("seq_len", args.seq_length) != args.seq_length:
        raise ConfigError(
            f"the provider has seq_len={settings['seq_len']}, and Megatron --seq-length "
            f"{args.seq_length}. Make them the same."
        )
    if settings.get("whole_epochs") or settings.get("epoch_of") or not settings.get("repeat", True):
        raise ConfigError("Megatron counts samples. Leave out whole_epochs, epoch_of and repeat.")
