"""TRL's GRPOTrainer: a table's batches of prompts, repeated as its own sampler repeats them."""

import copy
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tokenlane._base_loader import Batches, Track
from tokenlane._config.paths import Paths
from tokenlane._run.pairs import schema_of
from tokenlane._run.run import Position
from tokenlane.column import Column
from tokenlane.errors import ConfigError
from tokenlane.torch._base import BaseDataset
from tokenlane.torch._compat.transformers import Trainer
from tokenlane.torch._compat.trl import TakesDatasets, trl
from tokenlane.torch._epochs import TrainerEpochs
from tokenlane.torch._examples import Example, examples_in
from tokenlane.torch.tables import TableDataset

_MESSAGES = {"prompt.role", "prompt.content"}


def prompt_dataset(
    source: Paths, columns: Mapping[str, Column] | Sequence[str], prompts: int, **settings: Any
) -> TableDataset:
    """A table for `GRPOTrainer`. Every rank reads all of it, and the trainer shares it out.

    As in TRL, an epoch leaves out the prompts that do not fill its last batch.

    Args:
        columns: "prompt", or "prompt.role" and "prompt.content" for messages, and those that the
            reward functions take.
        prompts: Those of one generation on all ranks: `generation_batch_size / num_generations`.
        settings: Those of `TableDataset`.
    """
    return TableDataset(source, columns, prompts, rank=0, world_size=1, drop_last=True, **settings)


class GRPOTrainer(Trainer, TakesDatasets, trl.GRPOTrainer):  # type: ignore[misc]
    """TRL's, for the table that `prompt_dataset` makes. It resumes with no replay."""

    def _check_before_loading(self, dataset: BaseDataset[Any], given: dict[str, Any]) -> None:
        spec = dataset._spec
        if not (getattr(spec, "drop_last", False) and spec.world_size == 1):
            raise ConfigError(
                "GRPOTrainer needs a table of prompts. Make it with "
                "tokenlane.torch.trl.prompt_dataset()."
            )
        if "prompt" not in (names := vars(spec)["columns"].keys()) and not names >= _MESSAGES:
            raise ConfigError(
                f'the columns are {list(names)!r}; give "prompt" too, or for messages '
                '"prompt.role" and "prompt.content".'
            )

    def _first_row(self, dataset: BaseDataset[Any]) -> dict[str, Any]:
        is_text = "prompt" in vars(dataset._spec)["columns"]
        return {"prompt": "" if is_text else [{"role": "user", "content": ""}]}

    def get_train_dataloader(self) -> Any:
        if not isinstance(dataset := self.train_dataset, TableDataset):
            return super().get_train_dataloader()
        prompts = self.args.generation_batch_size // self.num_generations // self._tp_size
        if (given := dataset._run.largest_batch) != prompts:
            raise ConfigError(
                f"the dataset gives {given} prompts at a time, and TRL's generation_batch_size and "
                f"num_generations take {prompts}. Give prompt_dataset() that number, or fix it for "
                "any number of ranks with generation_batch_size."
            )
        return _Generations(dataset, self)

    def _for_evaluation(self, dataset: BaseDataset[Any]) -> BaseDataset[Any]:
        raise ConfigError("GRPOTrainer evaluates on a datasets.Dataset. Give it one of those.")

    def _row_mask_to_apply(self) -> None:
        """With `drop_last` there is no filler."""


class _Generations(TrainerEpochs):
    """Each of the table's batches, once for each forward pass that trains on its completions.

    The table moves on only after the last of those. So a resume among them has the same prompts,
    for which TRL generates anew.
    """

    def __init__(self, dataset: TableDataset, trainer: GRPOTrainer) -> None:
        args, self._trainer, self._masks = trainer.args, trainer, dataset._spec.masks
        self._uses = args.steps_per_generation * args.num_iterations
        together = args.gradient_accumulation_steps
        batches = dataset.num_rows // dataset._run.largest_batch * self._uses
        super().__init__(dataset, math.ceil(batches / together) * together, together)
        self._lists = {
            it.name for it in schema_of(dataset._run.catalog) if hasattr(it.type, "value_type")
        }
        self._held: tuple[list[Example], Position] | None = None

    def __iter__(self) -> Iterator[Any]:
        trainer, steps = self._trainer, len(self) - self.done_already
        trainer._step = trainer.state.global_step * self._together  # It counts forward passes.
        self._used, self.done_already = trainer._step % self._uses, 0
        batches = Batches(self._dataset, self._take, self._begin, whole_run=True)
        return itertools.islice(batches, steps)

    def _take(self, track: Track[Any], position: Position) -> tuple[list[Example], Position]:
        if self._held is None:
            item, after = self._dataset._take(track, position)
            self._held = self._own_share(examples_in(item, self._masks)), after
            self.real_rows += item.real_rows
        (examples, after), self._used = self._held, (self._used + 1) % self._uses
        if self._used:
            return examples, position
        self._held = None
        return examples, after

    def _own_share(self, rows: list[Example]) -> list[Example]:
        """Each prompt is there once for each of its completions, which may lie on several ranks."""
        trainer, args = self._trainer, self._trainer.args
        copies = [_nested(it, self._lists) for it in rows for _ in range(trainer.num_generations)]
        size = args.per_device_train_batch_size * args.steps_per_generation
        first = trainer.accelerator.process_index // trainer._tp_size * size
        return list(map(copy.deepcopy, copies[first : first + size]))


def _nested(row: Example, lists: set[str]) -> Example:
    """With "a.b" and "a.c" as the fields of a dict, or of each dict if "a" is one of `lists`."""
    nested: Example = {}
    for name, value in row.items():
        outer, dot, field = name.partition(".")
        if dot:
            nested.setdefault(outer, {})[field] = value
        else:
            nested[name] = value
    for name, fields in nested.items():
        if isinstance(fields, dict) and name in lists:
            turns = zip(*fields.values(), strict=True)
            nested[name] = [dict(zip(fields, it, strict=True)) for it in turns]
    return nested
