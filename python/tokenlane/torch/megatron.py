"""Training under Megatron-LM, with `--dataloader-type external`."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from tokenlane._config.checks import check_bool
from tokenlane._run.holdouts import refuse_order_1
from tokenlane._spec.dataset import DatasetSpec
from tokenlane._spec.recipe import Recipe
from tokenlane._storage.options import given_options
from tokenlane._support.quoting import quoted
from tokenlane.errors import CheckpointError, ConfigError, DataError
from tokenlane.torch._megatron.blends import Sources, blend, sources_of
from tokenlane.torch._megatron.flags import Flags
from tokenlane.torch._megatron.record import Record, differs_only_ahead
from tokenlane.torch.dataset import Dataset

__all__ = ["Provider", "blend"]

Items = Iterator[dict[str, torch.Tensor]]


class Provider:
    """Give it to `pretrain()` in place of `train_valid_test_datasets_provider`.

    Megatron's flags give the sizes and the ranks, and its consumed samples the place in the stream.
    A record beside its checkpoints keeps each exclusion and each change.

    Args:
        recipe: It or `source=` gives the sources. With neither, `--data-path` and the like do.
        exclude: Arguments for `Dataset.exclude`. One start with them is enough.
        inexact: Resume even from samples of another stream, with some data repeated and skipped.
        settings: Those of `Dataset`, such as `allow_changes`. They go before the recipe's.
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
        flags = Flags(args, training.get_tokenizer(), self.settings)
        train, valid, test = sources_of(args, self.settings.get("source"))
        if args.eval_iters and not valid:
            raise ConfigError("there is no data for validation. Hold some out, or --eval-iters 0.")
        consumed = state.consumed_train_samples
        record, start = Record(args, consumed), None
        if train:
            begins_phase = state.iteration in (vars(args).get("phase_transition_iterations") or ())
            start = self._going_on(flags, train, record, consumed, begins_phase)
            flags.follow(start)
            record.note(consumed, start)
        # All are opened now, so that a wrong path does not end the run hours later.
        validated = 0 if args.skip_train else state.consumed_valid_samples
        for_evaluation = [
            self._for_evaluation(flags, sources, record, count) if sources else None
            for sources, count in ((valid, validated), (test, 0))
        ]
        if start is None or args.skip_train:
            return None, *for_evaluation
        return self._for_training(flags, start, record, consumed), *for_evaluation

    def _going_on(
        self, flags: Flags, sources: Sources, record: Record, consumed: int, begins_phase: bool
    ) -> Dataset:
        """The whole job's training data, after those samples."""
        dataset = flags.open(sources)
        saved = record.state_at(consumed, dataset._run)
        if saved and "source" not in self.settings:
            names = record.names_for(dataset._run, saved, others_are_new=begins_phase)
            if any(name != it for name, it in names.items()):
                dataset = flags.open({names[name]: it for name, it in sources.items()})
        if saved and dataset._run.corpus.holds_out_by_file:
            refuse_order_1(saved)  # Even if it may be inexact.
        dataset.exclude(**self.exclude)
        try:
            if saved:
                may_change = begins_phase or differs_only_ahead(dataset._run, saved)
                record.resume(dataset, saved, may_change)
            elif record.states:
                raise CheckpointError("it does not tell where the run then stood.")
            elif consumed:
                raise CheckpointError("it is missing. Copy it along with the checkpoint.")
            if not consumed and (len(record.states) > 1 or dataset._run.changes):
                raise CheckpointError("that run has changed course.")
        except CheckpointError as error:
            if not (flags.args.skip_train or (consumed and self.inexact)):
                raise _refusal(record, consumed, error) from None
            record.seek(dataset, consumed)
        return dataset

    def _for_training(self, flags: Flags, dataset: Dataset, record: Record, consumed: int) -> Items:
        """Megatron has set a step's size by the time that it asks for the step's first item."""
        from megatron.core.num_microbatches_calculator import get_current_running_global_batch_size

        size, rows, noted = 0, flags.args.micro_batch_size, dataset._run
        while True:
            if dataset._run is not noted:  # By `exclude`, `skip` or `set_weights`.
                record.note(consumed, dataset)
            if size != (wanted := get_current_running_global_batch_size()):
                dataset.close()
                self.dataset = dataset = flags.for_rank(dataset, wanted, rows)
                size, items = wanted, dataset.stream()
            noted = dataset._run
            for item in items:
                yield flags.batch_of(item)
                if item.ends_step:
                    break
            else:
                raise DataError(
                    f"every source has had its max_epochs, after {consumed:,} samples. Train for "
                    "fewer, or raise that."
                )
            consumed += size

    def _for_evaluation(
        self, flags: Flags, sources: Sources, record: Record, consumed: int
    ) -> Items:
        args, dataset = flags.args, flags.open(sources)
        record.seek(dataset, consumed)
        for kind in ("files", "row_groups"):
            for entry in self.exclude.get(kind, ()):
                with contextlib.suppress(ConfigError):  # Only training has that file.
                    dataset.exclude(**{kind: [entry]})
        size = getattr(args, "eval_global_batch_size", None) or args.global_batch_size
        rows = getattr(args, "eval_micro_batch_size", None) or args.micro_batch_size

        def items() -> Items:
            yield from map(flags.batch_of, flags.for_rank(dataset, size, rows).stream())

        return items()


def _refusal(record: Record, consumed: int, error: CheckpointError) -> CheckpointError:
    if not consumed:
        return CheckpointError(
            f"{record.file.parent}: has the checkpoints of another run. Give another --save, or "
            f"resume that run with --load. By its record, {error}"
        )
    return CheckpointError(
        f"{record.file}, the record of the {consumed:,} samples so far: {error} The provider takes "
        "a dataset's arguments. To go on regardless, with some data repeated and some skipped, "
        "give it inexact=True for one start."
    )
