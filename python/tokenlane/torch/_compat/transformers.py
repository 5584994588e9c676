"""The Trainer of transformers, taken past filler, batches of padding and short updates."""

import contextlib
import functools
import inspect
import itertools
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from tokenlane._config.targets import IGNORED_LABEL
from tokenlane._run.stored import AS_STORED
from tokenlane._spec.dataset import SHIFTING
from tokenlane._support import vocabulary
from tokenlane._support.extras import require
from tokenlane.errors import ConfigError
from tokenlane.provenance import Pieces
from tokenlane.torch._base import BaseDataset, refuse_in_new_run, single_pass
from tokenlane.torch._epochs import TrainerEpochs
from tokenlane.torch._isolation import refuse_documents_that_meet
from tokenlane.torch._items import Item
from tokenlane.torch._keeper import KeepPosition, transformers
from tokenlane.torch._model_inputs import InputForm, is_causal, reshaped, takes_tokens
from tokenlane.torch.dataset import Dataset
from tokenlane.torch.tables import TableDataset

recursively_apply = require(
    "accelerate.utils", extra="transformers", conda="transformers accelerate"
).recursively_apply


@contextlib.contextmanager
def replaced(target: object, **values: Any) -> Iterator[None]:
    before = {name: getattr(target, name) for name in values}
    try:
        vars(target).update(values)
        yield
    finally:
        vars(target).update(before)


@functools.cache
def _allow_resume_on_cpu_ranks() -> None:
    """There the Trainer loads its optimizer onto "cpu:0", which torch does not know."""
    torch.serialization.register_package(
        0, lambda _: None, lambda storage, place: storage if place == "cpu:0" else None
    )


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """A Trainer that takes a `Dataset`'s batches as they are, and resumes with no replay.

    The dataset's batch size counts, not that of the arguments, and no collator runs, so one that
    does more than pad is refused. Datasets of other kinds are handled as usual. To extend another
    Trainer, list this class first among the bases.
    """

    _keeper: KeepPosition | None = None
    _evaluation: "_Evaluation | None" = None
    _weight: torch.Tensor | None = None  # Of this update's batches, if their losses are means.

    @functools.cached_property
    def _forms(self) -> weakref.WeakKeyDictionary[object, InputForm]:
        """Of each dataset that the model has been tried on."""
        return weakref.WeakKeyDictionary()

    @functools.cached_property
    def _passes(self) -> weakref.WeakKeyDictionary[object, BaseDataset[Any]]:
        """The single pass over each dataset that repeats."""
        return weakref.WeakKeyDictionary()

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(self.train_dataset, BaseDataset):
            return super().train(resume_from_checkpoint, *args, **kwargs)
        on_begin = functools.partial(self._try_model, self.train_dataset)
        keeper = KeepPosition(self.train_dataset, resume_from_checkpoint, on_begin)
        if resume_from_checkpoint and self.args.device.type == "cpu":
            _allow_resume_on_cpu_ranks()
        # First, so that it has seen each event before another callback saves.
        self.callback_handler.callbacks.insert(0, keeper)
        together = self.args.gradient_accumulation_steps  # Training may end in a short update.
        try:
            with (
                replaced(self.args, ignore_data_skip=True, gradient_accumulation_steps=together),
                replaced(self, _keeper=keeper),
            ):
                return super().train(resume_from_checkpoint, *args, **kwargs)
        finally:
            self.remove_callback(keeper)
            keeper.finish()

    def set_initial_training_values(self, args: Any, dataloader: Any, *more: Any) -> Any:
        if self._keeper is None or not isinstance(dataloader, TrainerEpochs):
            return super().set_initial_training_values(args, dataloader, *more)
        self._keeper.prepare(args, dataloader)
        usual = super().set_initial_training_values(args, dataloader, *more)
        return self._keeper.plan(args, dataloader, usual)

    def _try_model(self, dataset: BaseDataset[Any]) -> None:
        """Once it is on its device and sharded. DDP's wrapper is left out, as in evaluation."""
        if dataset not in self._forms:
            self._check_against_model(dataset)
            self._forms[dataset] = self._form_for(dataset)

    def _form_for(self, dataset: BaseDataset[Any]) -> InputForm:
        model = self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
        return InputForm.of(dataset, model, is_split=self.args.n_gpu > 1)

    def _check_against_model(self, dataset: BaseDataset[Any]) -> None:
        if isinstance(dataset, Dataset):
            self._refuse_other_tokenizer(dataset)
            self._refuse_other_labels(dataset)
        model = self.model_wrapped if self.is_deepspeed_enabled else self.model
        refuse_documents_that_meet(dataset, model, self.train_dataset, self._form_for(dataset))

    def _refuse_other_labels(self, dataset: Dataset) -> None:
        for it in dataset._run.sources.values():
            is_other = "labels" in it.stored_targets and not it.labels.are_ids
            if is_other and takes_tokens(self.model) and is_causal(self.model):
                refuse_in_new_run(
                    self.train_dataset,
                    f"{it.catalog.where}: its labels are not its tokens' ids, and the model "
                    'predicts the next token. If that is meant, give extra_columns=["labels"]. '
                    f"{AS_STORED}",
                )

    def _refuse_other_tokenizer(self, dataset: Dataset) -> None:
        tokenizer: Any = getattr(self.processing_class, "tokenizer", self.processing_class)
        paths = {
            mark: path
            for it in dataset._run.sources.values()
            for mark, path in it.vocabularies.items()
        }
        if not (paths and hasattr(tokenizer, "backend_tokenizer")):
            return
        ours = vocabulary.mark_of(tokenizer.backend_tokenizer)
        for path in (it for mark, it in paths.items() if vocabulary.differ(mark, ours)):
            refuse_in_new_run(
                self.train_dataset,
                f"{path}: is of another tokenizer than the trainer's, so its ids mean other "
                "tokens. Tokenize the data again with the model's, or give the data's as "
                "processing_class.",
            )

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if self._keeper is not None and (seconds := logs.get("train_runtime")):
            # The Trainer's own rates come from its arguments, not from what this run trained on.
            rows = torch.tensor(self._keeper.rows, device=self.args.device)
            peers = self.accelerator.num_processes // self.train_dataset.world_size
            samples = self.accelerator.reduce(rows, "sum").item() / peers
            logs["train_samples_per_second"] = round(samples / seconds, 3)
            logs["train_steps_per_second"] = round(self._keeper.updates / seconds, 3)
        super().log(logs, *args, **kwargs)

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, BaseDataset):
            return super().get_train_dataloader()
        dataset = self._checked(self.train_dataset)
        return TrainerEpochs(dataset, None, self.args.gradient_accumulation_steps)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset: Any = self.eval_dataset
        if eval_dataset is not None:
            dataset = dataset[eval_dataset] if isinstance(eval_dataset, str) else eval_dataset
        if isinstance(dataset, BaseDataset):
            return self._for_evaluation(dataset)
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, BaseDataset):
            return self._for_evaluation(test_dataset)
        return super().get_test_dataloader(test_dataset)

    def _for_evaluation(self, dataset: BaseDataset[Any]) -> BaseDataset[Any]:
        if dataset._spec.repeat and dataset not in self._passes:
            self._passes[dataset] = single_pass(dataset)
        return self._checked(self._passes.get(dataset, dataset))

    def _checked(self, dataset: BaseDataset[Any]) -> BaseDataset[Any]:
        args = self.args
        if self.get_sp_size() > 1:
            raise ConfigError(
                f"the Trainer has sp_size={self.get_sp_size()}. DeepSpeed's Ulysses exchanges its "
                "ranks' batches and trains on them later, so a checkpoint would count batches that "
                "were not trained on. Train without it, or in your own loop."
            )
        dataset._check_ranks()
        dataset._refuse_micro_batches("the Trainer", "gradient_accumulation_steps")
        per_rank = self._train_batch_size * args.gradient_accumulation_steps
        ranks = self.get_total_train_batch_size(args) // per_rank
        if dataset.world_size != ranks:
            raise ConfigError(
                f"the dataset has world_size={dataset.world_size} and the Trainer {ranks} "
                "data-parallel ranks. Give the dataset their mesh as group=, or their rank= and "
                "world_size=."
            )
        if isinstance(dataset, Dataset) and dataset._spec.format in SHIFTING:
            raise ConfigError(
                f'the dataset has format="{dataset._spec.format}", and the model would shift '
                'its labels again. Give it format="transformers".'
            )
        if args.n_gpu > 1 and any("cu_seq" in it for it in getattr(dataset._spec, "include", ())):
            raise ConfigError(
                f"the Trainer has {args.n_gpu} GPUs in one process, and its DataParallel would cut "
                "the dataset's cu_seqlens apart. Start a process for each GPU, as torchrun does."
            )
        if self._misses_collator():
            raise ConfigError(
                "the Trainer's data_collator would not run, since the dataset's items are whole "
                'batches. Leave it out. For labels, give the dataset format="transformers", and '
                "for masked tokens transform=tokenlane.Kernel.masked_lm(...)."
            )
        return dataset

    def _misses_collator(self) -> bool:
        """Whether it does more than the dataset, which pads, packs and labels."""
        collator = self.data_collator
        if type(collator) is transformers.DataCollatorForLanguageModeling:
            return bool(collator.mlm)
        return collator is not transformers.default_data_collator and type(collator) not in (
            transformers.DataCollatorForSeq2Seq,
            transformers.DataCollatorWithFlattening,
            transformers.DataCollatorWithPadding,
            transformers.DefaultDataCollator,
        )

    # Training. Unlike padding, a table's filler has labels.

    def get_batch_samples(self, epoch_iterator: Iterator[Any], *args: Any, **kwargs: Any) -> Any:
        if self._row_mask_to_apply():
            epoch_iterator = map(_without_filler, epoch_iterator)
        batches, count = super().get_batch_samples(epoch_iterator, *args, **kwargs)
        epochs, self._weight = self.callback_handler.train_dataloader, None
        if not isinstance(epochs, TrainerEpochs) or not batches:
            return batches, count
        if isinstance(self.train_dataset, Dataset) and "labels" in batches[0]:
            if count is None:  # The mean of the batches' means leaves out those that have none.
                found = torch.stack([_has_targets(it) for it in batches]).to(self.args.device)
                share = self.accelerator.reduce(found.float().mean(), "mean")
                self._weight = 1 / torch.where(share > 0, share, 1)
            else:
                count = count.clamp(min=1)
        if len(batches) < self.args.gradient_accumulation_steps:
            self._shorten_update(len(batches), epochs.batches)
        return batches, count

    def _shorten_update(self, batches: int, in_epoch: int) -> None:
        """The loop begins and ends an update where its count of batches is a multiple of this."""
        if in_epoch > batches:
            self.control: Any = self.callback_handler.on_step_begin(
                self.args, self.state, self.control
            )
        self.args.gradient_accumulation_steps = in_epoch  # `KeepPosition` puts it back.

    def training_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if self._keeper is not None:
            inputs = self._forms[self.train_dataset](inputs)
        return super().training_step(model, inputs, *args, **kwargs)

    def compute_loss(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        inputs = _without_pieces(inputs)
        if self._weight is not None and self.is_in_train and self.model.training:
            has_targets = _has_targets(inputs)  # The mean of none is NaN, even times 0.
            inputs["labels"] = torch.where(has_targets, inputs["labels"], 0)
            loss = super().compute_loss(model, inputs, *args, **kwargs)
            weight = has_targets * self._weight
            return (loss[0] * weight, *loss[1:]) if isinstance(loss, tuple) else loss * weight
        loss = super().compute_loss(model, inputs, *args, **kwargs)
        if self._evaluation is not None or not torch.is_tensor(loss):
            return loss
        if (row_mask := self._row_mask_to_apply()) not in inputs:
            return loss
        rows = inputs[row_mask].sum().float()
        if kwargs.get("num_items_in_batch") is None:  # The ranks' means count by their real rows.
            return loss * (rows / self.accelerator.reduce(rows, "mean")).nan_to_num()
        return loss * (rows > 0)

    def _row_mask_to_apply(self) -> str | None:
        """The key of the training table's, unless the model takes it and so applies it itself."""
        if not isinstance(self.train_dataset, TableDataset):
            return None
        key = self.train_dataset._spec.row_mask
        model = self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
        return None if key in inspect.signature(model.forward).parameters else key

    def _get_num_items_in_batch(self, batch_samples: list[Any], device: Any) -> Any:
        """What a model that sums its loss divides it by."""
        if self._evaluation is not None:
            if super()._get_num_items_in_batch(batch_samples, device) is None:
                return None
            # Context-parallel peers each sum over a part of the batch.
            targets = max(self._evaluation.targets, 1) / self.get_cp_size()
            count = torch.tensor(targets, device=device)
            return (
                count.expand(self.args.n_gpu, 1) / self.args.n_gpu if self.args.n_gpu > 1 else count
            )
        if not (
            self._row_mask_to_apply() and all(hasattr(it, "real_rows") for it in batch_samples)
        ):
            return super()._get_num_items_in_batch(batch_samples, device)
        real = [_real_rows_of(it) for it in batch_samples]
        count = super()._get_num_items_in_batch(real, device)
        return count if count is None else count.clamp(min=1)

    # Evaluation

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        with self._keeping_batch_size():
            return super().evaluate(*args, **kwargs)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        with self._keeping_batch_size():
            return super().predict(*args, **kwargs)

    def _keeping_batch_size(self) -> contextlib.AbstractContextManager[None]:
        """The loop puts the dataset's in its place, and the rates are worked out after the loop."""
        return replaced(self.args, per_device_eval_batch_size=self.args.per_device_eval_batch_size)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, BaseDataset):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        evaluation = _Evaluation(self, dataloader)
        self.args.per_device_eval_batch_size = evaluation.batch_size
        metrics = self.compute_metrics
        if metrics is not None and self.args.batch_eval_metrics:
            metrics = evaluation.tell_of_last_batch(metrics)
        with (
            replaced(self.args, average_tokens_across_devices=False),
            replaced(
                self,
                _evaluation=evaluation,
                gather_function=evaluation.gather,
                compute_metrics=metrics,
            ),
        ):
            output = super().evaluation_loop(evaluation, *args, **kwargs)
        key = kwargs.get("metric_key_prefix", args[3] if len(args) > 3 else "eval") + "_loss"
        loss, targets, rows = evaluation.totals()
        if key in output.metrics and targets:
            output.metrics[key] = loss / targets
        return output._replace(num_samples=round(rows))

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if "labels" not in inputs:  # Then the model is called without `compute_loss`.
            inputs = _without_pieces(inputs)
        if self._evaluation is None:
            return super().prediction_step(model, inputs, *args, **kwargs)
        self._try_model(self._evaluation.dataset)
        form = self._forms[self._evaluation.dataset]
        loss, *others = super().prediction_step(model, form(inputs), *args, **kwargs)
        if form.one_row:
            rows = inputs["input_ids"].shape
            others = recursively_apply(reshaped, others, (1, rows.numel()), rows)
        return None if loss is None else self._evaluation.add(loss), *others


class _Evaluation:
    """One `for` over a dataset, as the Trainer's dataloader. It sums what the batches give."""

    def __init__(self, trainer: Any, dataset: BaseDataset[Any]) -> None:
        self.dataset = dataset
        self.batch_size: int = dataset._run.largest_batch
        self.targets = 0  # Of the current batch: what its loss is the mean over.
        self._accelerator = trainer.accelerator
        self._gather_objects = trainer.args.eval_use_gather_object and trainer.gather_function
        self._shifts_labels = getattr(trainer, "_loss_shifts_labels", False)
        self._counts_rows = _is_first_peer(self._accelerator, dataset)
        self._sums = torch.zeros(3, dtype=torch.float64)
        self._is_last = False
        self._rows_given = self._rows_kept = 0

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[Item]:
        items: Iterable[Item] = self.dataset
        if isinstance(self.dataset, TableDataset):  # Its filler has labels, unlike padding.
            items = map(_without_filler, items)
        for item, following in itertools.pairwise(itertools.chain(items, [None])):
            assert item is not None
            self._is_last, self.targets = following is None, self._targets_in(item)
            self._rows_given = len(next(iter(item.values())))
            self._rows_kept = item.real_rows * self._counts_rows
            self._sums[2] += self._rows_kept
            yield item

    def _targets_in(self, item: Item) -> int:
        labels = item.get("labels")
        if labels is None or not item.real_rows:
            return item.real_rows
        return int(((labels[..., 1:] if self._shifts_labels else labels) != IGNORED_LABEL).sum())

    def add(self, loss: torch.Tensor) -> torch.Tensor:
        """Takes the current batch's mean. That of no targets is NaN, and becomes 0."""
        if not self.targets:
            return torch.zeros_like(loss)
        self._sums[0] += loss.item() * self.targets
        self._sums[1] += self.targets
        return loss

    def totals(self) -> list[float]:
        """The whole job's loss, targets and rows."""
        sums = self._accelerator.reduce(self._sums.to(self._accelerator.device), "sum")
        return list(sums.tolist())

    def tell_of_last_batch(self, compute_metrics: Any) -> Any:
        """The Trainer asks Accelerate, which knows only the DataLoaders that it has prepared."""
        return lambda batch, compute_result: compute_metrics(batch, compute_result=self._is_last)

    def gather(self, outputs: Any) -> Any:
        """The real rows of all ranks."""
        outputs = recursively_apply(self._real_part, outputs)
        if self._gather_objects:
            return self._gather_objects(outputs)
        return recursively_apply(self._gather_uneven, outputs)

    def _real_part(self, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.ndim:
            return tensor
        # The Trainer repeats the loss to the batch size. DPO's outputs have two rows for each pair.
        has_rows = len(tensor) == self._rows_given or tensor.shape == (self.batch_size,)
        return tensor[: self._rows_kept] if has_rows or not self._rows_kept else tensor

    def _gather_uneven(self, tensor: torch.Tensor) -> torch.Tensor:
        accelerator = self._accelerator
        if accelerator.num_processes == 1:
            return tensor
        tensor = tensor if tensor.ndim else tensor[None]
        sizes = accelerator.gather(torch.tensor([len(tensor)], device=tensor.device)).tolist()
        parts = accelerator.gather(accelerator.pad_across_processes(tensor)).split(max(sizes))
        return torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)])


def _is_first_peer(accelerator: Any, dataset: BaseDataset[Any]) -> bool:
    """Whether no process before this one gets the same batches."""
    ranks = accelerator.gather(torch.tensor([dataset.rank], device=accelerator.device)).tolist()
    return bool(ranks.index(dataset.rank) == accelerator.process_index)


def _without_filler(item: Item) -> Item:
    """A table's batch. One that has only filler runs as if it were real, as every rank must."""
    item.update(_real_rows_of(item) if item.real_rows else item._masks_if_real)
    return item


def _without_pieces(inputs: Any) -> Any:
    """They are for a subclass's `compute_loss`, and no model takes them."""
    if not isinstance(inputs.get("pieces"), Pieces):
        return inputs
    return {key: it for key, it in inputs.items() if key != "pieces"}


def _real_rows_of(item: Item) -> dict[str, Any]:
    return {key: tensor[: item.real_rows] for key, tensor in item.items()}


def _has_targets(batch: Any) -> torch.Tensor:
    found: torch.Tensor = (batch["labels"] != IGNORED_LABEL).any()
    return found
