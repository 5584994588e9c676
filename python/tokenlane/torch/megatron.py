"""Training under Megatron-LM, with `--dataloader-type external`."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

import torch

from tokenlane.checkpoint import Checkpoint, from_state_dict, to_state_dict
from tokenlane.errors import CheckpointError, ConfigError
from tokenlane.recipe import read_settings, read_sources
from tokenlane.source import Source, check_sources
from tokenlane.torch.dataset import Dataset

__all__ = ["Provider", "blend"]

RECORD = "tokenlane-checkpoint.json"  # In the folder of --save.
# Megatron's settings that its own datasets carry out, and these do not.
UNSUPPORTED = (
    "reset_attention_mask", "full_validation", "multiple_validation_sets", "fim_data",
    "use_varlen_dataset", "dynamic_context_parallel", "hybrid_context_parallel",
    "sequence_packing_scheduler", "phase_transition_iterations",
)  # fmt: skip

Sources = dict[str, Source]
Items = Iterator[dict[str, torch.Tensor]]


def blend(words: str | Sequence[object], **settings: Any) -> Sources:
    """Sources from what `--data-path` takes: "0.3 a 0.7 b", or paths alone, which count by size.

    Each is named by its place and its file, as in "0-a". `settings` are those of `Source`.
    """
    given = words.split() if isinstance(words, str) else [str(it).strip() for it in words]
    weights: list[Any] = [as_number(it) for it in given[::2]]
    if not any(it is not None for it in weights):
        weights = [None] * len(given)
    elif None in weights or len(given) % 2:
        raise ConfigError(f"the blend is {' '.join(given)!r}; give each path a weight, or none.")
    else:
        given = given[1::2]
    return {
        f"{number}-{os.path.basename(path.rstrip('/'))}": Source(path, weight, **settings)
        for number, (weight, path) in enumerate(zip(weights, given, strict=True))
    }


class Provider:
    """Give it to `pretrain()` in place of `train_valid_test_datasets_provider`.

    Megatron's flags give the sizes and the ranks, and its consumed samples the place in the stream.

    Args:
        recipe: With no sources here or in `settings`, those of `--data-path` and `--split`.
        exclude: Arguments for `Dataset.exclude`. Megatron stores none, so give them at each start.
        settings: Those of `Dataset`, which go before the recipe's.
    """

    dataset: Dataset | None = None  # The one in training, for its `stats`.

    def __init__(
        self,
        recipe: str | os.PathLike[str] | None = None,
        *,
        exclude: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        self.recipe, self.exclude = recipe, exclude or {}
        self.settings = (read_settings(recipe) if recipe else {}) | settings

    def __call__(self, samples: object, vp_stage: int | None = None) -> tuple[Items | None, ...]:
        from megatron import training
        from megatron.core.num_microbatches_calculator import get_current_running_global_batch_size

        args = training.get_args()
        state = getattr(training, "get_train_state", training.get_args)()
        check_flags(args, self.settings)
        train, valid, test = self.sources(args)
        if train:
            check_record(args, self.open(args, train, 1), state.consumed_train_samples)
        sizes = get_current_running_global_batch_size
        return (
            self.items(args, train, state.consumed_train_samples, sizes) if train else None,
            self.items(args, valid, state.consumed_valid_samples) if valid else None,
            self.items(args, test, 0) if test else None,
        )

    def sources(self, args: Any) -> list[Sources]:
        """For training, validation and the test."""
        from megatron.core.datasets.blended_megatron_dataset_config import parse_and_normalize_split
        from megatron.training.utils import get_blend_and_blend_per_split

        def of(found: Any, **settings: Any) -> Sources:
            paths, weights = found or ([], None)
            pairs = zip(weights, paths, strict=True) if weights else zip(paths)
            return blend([word for pair in pairs for word in pair], **settings)

        whole, by_split = get_blend_and_blend_per_split(args)
        if "source" in self.settings:
            train = check_sources(self.settings["source"])
        elif by_split:
            return [of(it) for it in by_split]
        elif whole:
            train = of(
                whole, holdout=round(1 - parse_and_normalize_split(args.split)[0], 9) or None
            )
        elif self.recipe:
            train = read_sources(self.recipe)
        else:
            raise ConfigError("there is no data. Give --data-path, or the provider a recipe.")
        held_out = {name: it.held_out() for name, it in train.items() if it.selection.holdout}
        return [train, held_out, held_out]

    def open(self, args: Any, sources: Sources, step_size: int, **place: Any) -> Dataset:
        chunks = 2 * args.context_parallel_size if args.context_parallel_size > 1 else 1
        multiple = chunks * (args.tensor_model_parallel_size if args.sequence_parallel else 1)
        usual = {"seed": args.seed, "cross_documents": not (args.sft or args.eod_mask_loss)}
        usual |= {"packing": "best_fit", "piece_multiple": multiple} if args.sft else {}
        fixed = {"source": sources, "seq_len": args.seq_length, "format": "megatron"}
        fixed |= {"batch_size": None, "global_batch_size": step_size, "dtype": torch.int64}
        fixed |= {"rank": 0, "world_size": 1, **place}
        return Dataset(**usual | self.settings | fixed)

    def items(
        self, args: Any, sources: Sources, consumed: int, sizes: Callable[[], int] | None = None
    ) -> Items:
        """From that sequence on. In training, `sizes` tells that of the step that is asked for."""
        from megatron.core import mpu

        keys = ["tokens", "labels", "loss_mask", "position_ids"]
        if is_masked := args.sft or getattr(args, "dataloader_inter_document_masking", False):
            keys += ["cu_seqlens", "max_seqlen"]
        of_evaluation = {} if sizes else vars(args)
        place = {
            "rank": mpu.get_data_parallel_rank(),
            "world_size": mpu.get_data_parallel_world_size(),
            "micro_batch_size": of_evaluation.get("eval_micro_batch_size") or args.micro_batch_size,
            "pin_memory": torch.cuda.is_available(),
        }
        size = of_evaluation.get("eval_global_batch_size") or args.global_batch_size
        while True:
            size = sizes() if sizes else size
            with self.open(args, sources, size, **place) as dataset:
                start = self.open(args, sources, 1)  # Its steps are single sequences.
                start.seek(consumed)
                dataset.load_state_dict(start.state_dict())
                if sizes:
                    dataset.exclude(**self.exclude)
                    self.dataset = dataset
                for item in dataset.stream():
                    if not (is_masked or args.reset_position_ids):
                        item["position_ids"][:] = torch.arange(args.seq_length)
                    yield {key: item[key] for key in keys}
                    consumed += size * item.ends_step
                    if item.ends_step and sizes and sizes() != size:
                        break
                else:
                    return


def as_number(word: str) -> Decimal | None:
    try:
        return Decimal(word)
    except InvalidOperation:
        return None


def check_flags(args: Any, settings: Mapping[str, Any]) -> None:
    if args.dataloader_type != "external" or args.create_attention_mask_in_dataloader:
        raise ConfigError(
            "give Megatron --dataloader-type external and --no-create-attention-mask-in-dataloader."
        )
    for name in filter(vars(args).get, UNSUPPORTED):
        raise ConfigError(f"tokenlane cannot follow --{name.replace('_', '-')}. Leave it out.")
    if settings.get("seq_len", args.seq_length) != args.seq_length:
        raise ConfigError(f"seq_len is {settings['seq_len']}, and --seq-length {args.seq_length}.")
    if settings.get("whole_epochs") or not settings.get("repeat", True):
        raise ConfigError("Megatron counts samples. Leave out whole_epochs and repeat.")


def check_record(args: Any, dataset: Dataset, consumed: int) -> None:
    """A count of samples is a place only in the same stream, so a record says which that was."""

    def past(state: bytes) -> object:
        saved = Checkpoint.from_bytes(state)
        points = [it for it in saved.weights.points() if it[0] < consumed * saved.seq_len]
        weights = [(key, {name: it for name, it in of.items() if it}) for key, of in points]
        sources = {name: saved.sources[name] for _, of in weights for name in of}
        return saved.settings, saved.seq_len, weights, sources

    now = os.fsencode(from_state_dict(dataset.state_dict()))
    old = Path(args.load or "", RECORD)
    if consumed and args.load and old.exists() and past(before := old.read_bytes()) != past(now):
        try:
            dataset.load_state_dict(to_state_dict(before))
            cause = "its sources or weights were others."
        except CheckpointError as error:
            cause = str(error).partition(" If that is meant")[0]
        raise CheckpointError(
            f"{old}: the {consumed:,} samples so far came from another stream: {cause} Weights can "
            "change from here on by a schedule. To go on regardless, with some data repeated and "
            "some skipped, delete that file."
        )
    if args.save and args.rank == 0:
        Path(args.save).mkdir(parents=True, exist_ok=True)
        (draft := Path(args.save, f"{RECORD}.tmp")).write_bytes(now)
        draft.replace(draft.with_suffix(""))
