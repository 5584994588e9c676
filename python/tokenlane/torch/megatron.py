"""Training under Megatron-LM, with `--dataloader-type external`."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

import torch

from tokenlane._config.checks import check_bool
from tokenlane._config.schedule import Schedule
from tokenlane._run.holdouts import refuse_order_1
from tokenlane._spec.dataset import DatasetSpec
from tokenlane._spec.recipe import Recipe, overridden
from tokenlane._storage.options import given_options
from tokenlane._support.atomic import written_whole
from tokenlane._support.quoting import quoted
from tokenlane.checkpoint import Checkpoint
from tokenlane.errors import CheckpointError, ConfigError, DataError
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

Settings = dict[str, Any]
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
        recipe: It or `source=` gives the sources. With neither, `--data-path` and the like do.
        exclude: Arguments for `Dataset.exclude`. Megatron stores none, so give them at each start.
        inexact: Resume even from samples of another stream, with some data repeated and skipped.
        settings: Those of `Dataset`, which go before the recipe's.
    """

    dataset: Dataset | None = None  # The one in training, for its `stats`.

    def __init__(
        self,
        recipe: str | os.PathLike[str] | None = None,
        *,
        exclude: Mapping[str, Any] | None = None,
        inexact: bool = False,
        **settings: Any,
    ) -> None:
        if not isinstance(exclude, Mapping | None):
            raise ConfigError(f'exclude is {quoted(exclude)}; give a dict, as {{"files": [...]}}.')
        if recipe:
            settings = Recipe.read(recipe).arguments(DatasetSpec, settings)
        if "storage_options" in settings:  # So that no repr or pickle has a secret.
            settings["storage_options"] = given_options(settings["storage_options"])
        self.settings, self.exclude = settings, exclude or {}
        self.inexact = check_bool("inexact", inexact)

    def __call__(self, samples: object, vp_stage: int | None = None) -> tuple[Items | None, ...]:
        from megatron import training

        args = training.get_args()
        state = getattr(training, "get_train_state", training.get_args)()
        check_flags(args, self.settings)
        train, valid, test = splits = sources_of(args, self.settings.get("source"))
        if args.eval_iters and not valid:
            raise ConfigError("there is no data for validation. Hold some out, or --eval-iters 0.")
        # All are opened now, so that a wrong path does not end the run hours later.
        first, *_ = [open_dataset(args, self.settings, it, 1) if it else None for it in splits]
        start = None
        if first is not None:
            first.exclude(**self.exclude)
            start = follow_record(args, first, state.consumed_train_samples, self.inexact)
            if first._run.spec.order == 1:  # So is its validation.
                self.settings["order"] = 1
            self.settings["packing"] = packing_of(args, first)
        return (
            self.for_training(args, train, state.consumed_train_samples, start) if train else None,
            self.for_evaluation(args, valid, state.consumed_valid_samples) if valid else None,
            self.for_evaluation(args, test, 0) if test else None,
        )

    def for_training(
        self, args: Any, sources: Sources, consumed: int, start: bytes | None
    ) -> Items:
        """Megatron has set a step's size by the time that it asks for the step's first item."""
        from megatron.core.num_microbatches_calculator import get_current_running_global_batch_size

        dataset, size = None, 0
        while True:
            if size != get_current_running_global_batch_size():
                if dataset is not None:
                    dataset.close()
                size, rows = get_current_running_global_batch_size(), args.micro_batch_size
                dataset = open_at(args, self.settings, sources, consumed, size, rows, start)
                self.dataset, items = dataset, dataset.stream()
            for item in items:
                yield as_wanted(args, item)
                if item.ends_step:
                    break
            else:
                raise DataError(
                    f"every source has had its max_epochs, after {consumed:,} samples. Train for "
                    "fewer, or raise that."
                )
            consumed += size

    def for_evaluation(self, args: Any, sources: Sources, consumed: int) -> Items:
        size = getattr(args, "eval_global_batch_size", None) or args.global_batch_size
        rows = getattr(args, "eval_micro_batch_size", None) or args.micro_batch_size
        dataset = open_at(args, self.settings, sources, consumed, size, rows)
        for kind in ("files", "row_groups"):
            for entry in self.exclude.get(kind, ()):
                with contextlib.suppress(ConfigError):  # Only training has that file.
                    dataset.exclude(**{kind: [entry]})
        for item in dataset.stream():
            yield as_wanted(args, item)


def sources_of(args: Any, given: Any) -> list[Sources]:
    """For training, validation and the test."""
    from megatron.core.datasets.blended_megatron_dataset_config import parse_and_normalize_split
    from megatron.training.utils import get_blend_and_blend_per_split

    def of(found: Any, **settings: Any) -> Sources:
        paths, weights = found or ([], None)
        pairs = zip(weights, paths, strict=True) if weights else zip(paths)
        return blend([word for pair in pairs for word in pair], **settings)

    whole, by_split = get_blend_and_blend_per_split(args)
    if (given is None) == (whole is None and by_split is None):
        raise ConfigError("name the data once: by --data-path, or in the provider's recipe.")
    if by_split:
        return [of(it) for it in by_split]
    if whole and not args.split:
        raise ConfigError("give --split, such as 999,1,0, to say how much is for validation.")
    held = round(1 - parse_and_normalize_split(args.split)[0], 9) if whole else 0
    if held == 1:
        return [{}, of(whole), of(whole)]
    train = of(whole, holdout=held or None) if whole else check_sources(given)
    valid = {n: it.held_out(keep_weight=True) for n, it in train.items() if it.holdout}
    return [train, valid, valid]


def open_dataset(
    args: Any, settings: Settings, sources: Sources, size: int, **rank: Any
) -> Dataset:
    chunks = 2 * args.context_parallel_size if args.context_parallel_size > 1 else 1
    multiple = chunks * (args.tensor_model_parallel_size if args.sequence_parallel else 1)
    usual = {"seed": args.seed}
    usual |= {"packing": "best_fit", "piece_multiple": multiple} if args.sft else {}
    fixed = {"source": sources, "seq_len": args.seq_length, "format": "megatron"}
    fixed |= {"global_batch_size": size, "dtype": "int64"}
    fixed |= {"cross_documents": False} if args.sft or args.eod_mask_loss else {}
    fixed |= {"rank": 0, "world_size": 1, **rank}
    return Dataset(**overridden(usual | settings, fixed))


def open_at(
    args: Any,
    settings: Settings,
    sources: Sources,
    consumed: int,
    size: int,
    rows: int,
    start: bytes | None = None,
) -> Dataset:
    """This rank's, from that sequence on, in steps of `size` and items of `rows`.

    `start` is the stream's checkpoint at its beginning.
    """
    from megatron.core import mpu

    by_sequence = open_dataset(args, settings, sources, 1)
    if start:
        by_sequence.resume(start)
    by_sequence.seek(consumed)
    rank = {"rank": mpu.get_data_parallel_rank(), "world_size": mpu.get_data_parallel_world_size()}
    rank |= {"micro_batch_size": rows, "pin_memory": torch.cuda.is_available()}
    dataset = open_dataset(args, settings, sources, size, **rank)
    dataset.resume(by_sequence.checkpoint())
    return dataset


def keeps_documents_apart(args: Any) -> bool:
    return bool(args.sft or getattr(args, "dataloader_inter_document_masking", False))


def packing_of(args: Any, training: Dataset) -> str | None:
    """For all of the run's datasets, so that a stored run's validation is as it was."""
    given, packing = training._spec.packing, training._run.spec.packing
    if given is None and packing == "best_fit" and not keeps_documents_apart(args):
        raise ConfigError(
            "the data has labels, masks or packed rows, and Megatron would let its documents see "
            "each other. Give it --sft, or if they may, give the provider a packing."
        )
    return packing


def as_wanted(args: Any, item: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Only what the flags make Megatron pass on to the other tensor-parallel ranks."""
    keys = ["tokens", "labels", "loss_mask", "position_ids"]
    if keeps_documents_apart(args):
        keys += ["cu_seqlens", "max_seqlen"]
    elif not args.reset_position_ids:
        item["position_ids"][:] = torch.arange(args.seq_length)
    return {key: item[key] for key in keys}


def as_number(word: str) -> Decimal | None:
    try:
        return Decimal(word)
    except InvalidOperation:
        return None


def check_flags(args: Any, settings: Settings) -> None:
    if args.dataloader_type != "external" or args.create_attention_mask_in_dataloader:
        raise ConfigError(
            "give Megatron --dataloader-type external and --no-create-attention-mask-in-dataloader."
        )
    for name in filter(vars(args).get, UNSUPPORTED):
        raise ConfigError(f"tokenlane cannot follow --{name.replace('_', '-')}. Leave it out.")
    if settings.get("seq_len", args.seq_length) != args.seq_length:
        raise ConfigError(
            f"the provider has seq_len={settings['seq_len']}, and Megatron --seq-length "
            f"{args.seq_length}. Make them the same."
        )
    if settings.get("whole_epochs") or settings.get("epoch_of") or not settings.get("repeat", True):
        raise ConfigError("Megatron counts samples. Leave out whole_epochs, epoch_of and repeat.")


def follow_record(args: Any, dataset: Dataset, consumed: int, inexact: bool) -> bytes:
    """The checkpoint at the beginning of the stream to train on, which also becomes the record.

    A count of samples is a place only in the same stream, so a record says which that was.
    """
    loaded, saved = (Path(it or "", RECORD) for it in (args.load or args.save, args.save))
    tracker = saved.with_name("latest_checkpointed_iteration.txt")
    has_run = args.save and saved.exists() and tracker.exists()
    if consumed:
        fault = join_stream(dataset, loaded, consumed) if loaded.exists() else "is missing"
        if fault and not inexact:
            raise CheckpointError(
                f"{loaded}: this record of the stream that gave the {consumed:,} samples so far "
                f"{fault}. Resume with that stream and its record. To go on regardless, with some "
                "data repeated and some skipped, give the provider inexact=True for one start."
            )
    elif has_run and (fault := join_stream(dataset, saved, 0)):
        raise CheckpointError(
            f"{args.save}: has checkpoints of a run that {fault}. Give another --save."
        )
    start = dataset.checkpoint()
    if args.save and args.rank == 0 and (consumed or not has_run):
        saved.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(saved) as file:
            file.write(start)
    return start


def join_stream(dataset: Dataset, record: Path, consumed: int) -> str | None:
    """Give it the record's order and lanes, or say how the samples so far would still differ."""
    theirs = up_to(Checkpoint.from_bytes(record.read_bytes()), consumed)
    if dataset._run.corpus.holds_out_by_file:
        refuse_order_1(theirs)  # Even if it may be inexact.
    start = dataset._run.laid_out_as(theirs).history(0)
    old, new = parts_of(theirs), parts_of(up_to(start, consumed))
    if names := [name for name in new | old if new.get(name) != old.get(name)]:
        return f"differs in {', '.join(names)}"
    dataset.resume(start.to_bytes())
    return None


def up_to(start: Checkpoint, consumed: int) -> Checkpoint:
    """With only the weights and the sources that so many samples have come from."""
    points = [it for it in start.weights.points() if it[0] < max(consumed * start.seq_len, 1)]
    weights = [(key, {name: it for name, it in of.items() if it}) for key, of in points]
    sources = {name: start.sources[name] for _, of in weights for name in of}
    return replace(start, weights=Schedule.of(weights), sources=sources)


def parts_of(start: Checkpoint) -> dict[str, object]:
    """By the names that a message gives them."""
    sources = {f"source {name!r}": it for name, it in start.sources.items()}
    return {**start.settings, "seq_len": start.seq_len, "the weights": start.weights, **sources}
