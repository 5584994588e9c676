"""What datasets of tokens and of tables share: items, devices, workers and trainers."""

import abc
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from torch.utils.data import IterableDataset, get_worker_info

from tokenlane._base_loader import BaseLoader, Batches, RunT, Track
from tokenlane._checks import readers
from tokenlane._config.checks import check_int
from tokenlane._config.ranks import Ranks, refuse_accelerate, refuse_shared_reading
from tokenlane._run.run import Position
from tokenlane._spec.dataset import DatasetSpec, TableDatasetSpec
from tokenlane._support import frameworks
from tokenlane._support.warn import warn
from tokenlane.checkpoint import to_state_dict
from tokenlane.errors import CheckpointError, ConfigError, TokenlaneError
from tokenlane.torch._claim import Claim
from tokenlane.torch._compat import meshes
from tokenlane.torch._items import Item, Placement

DatasetT = TypeVar("DatasetT")


class BaseDataset(BaseLoader[RunT, Item], IterableDataset[Item]):
    """A loader whose batches are items of tensors."""

    _spec: DatasetSpec | TableDatasetSpec
    _was_resumed = False

    def _set_up(self, spec: DatasetSpec | TableDatasetSpec) -> None:
        if spec.group is not None:
            if spec.rank is not None or spec.world_size is not None:
                raise ConfigError("give either group, or rank and world_size.")
            rank, world_size = meshes.ranks_in(spec.group)
            spec = dataclasses.replace(spec, group=None, rank=rank, world_size=world_size)
        self._placement = Placement.checked(spec.device, spec.pin_memory)
        self._made: tuple[list[Item], Position] | None = None  # Of the step that is under way.
        self._trained: Position | None = None  # While a trainer's adapter commits positions.
        self._claim = Claim()
        self._has_claimed = False  # Whether this copy has read in a worker since it last moved.
        self._micro_batch_size = getattr(spec, "micro_batch_size", None)
        self._has_gap = False  # Whether `set_epoch` has passed over steps since training began.
        super()._set_up(spec)

    @abc.abstractmethod
    def _items_of(self, track: Track[RunT], packed: Any, after: Position) -> list[Item]:
        """A step's batch as tensors on the CPU, with the attributes that depend on them."""

    def _take(self, track: Track[RunT], position: Position) -> tuple[Item, Position]:
        number = position.micro_step
        if not number or self._made is None:
            packed, after = self._packed_at(track.run, position)
            self._made = self._items_of(track, packed, after), after
        items, after = self._made
        item = items[number]
        item.step, item.micro_step, item.ends_step = position.step, number, number + 1 == len(items)
        if self._placement.moves:
            item = self._placement(item)
        if not item.ends_step:
            return item, position._replace(micro_step=number + 1)
        self._made = None
        return item, after

    # Streaming

    def __iter__(self) -> Iterator[Item]:
        """To the end of the epoch. The next `for` goes on from the last batch handed out."""
        return self._items(whole_run=False)

    def stream(self) -> Iterator[Item]:
        """Batches without end, across epochs. With `repeat=False`, the one epoch."""
        return self._items(whole_run=True)

    def _items(self, *, whole_run: bool) -> Iterator[Item]:
        if self._is_idle:
            return iter(())
        if get_worker_info() is not None and not self._made_in_worker:
            return _InWorker(self, whole_run=whole_run)
        self._begin_for()
        return Batches(self, self._take, self._check_reader, whole_run=whole_run)

    def _check_reader(self) -> None:
        self._check_ranks()
        self._placement.refuse_worker()
        readers.refuse_plain_data_loader(self, type(self).__iter__ is BaseDataset.__iter__)
        if getattr(frameworks.inside_lightning("loops.fit_loop"), "training", False):
            self._refuse_micro_batches("Lightning", "accumulate_grad_batches")
        readers.refuse_lightning_alone(self, is_saved=True)

    def _check_ranks(self) -> None:
        refuse_accelerate()
        refuse_shared_reading(self._spec, self._run.ranks, self._made_in_worker)

    def set_epoch(self, epoch: int) -> None:
        """Move on to an epoch's first step. It never moves back, so it cannot undo a resume."""
        refuse_accelerate()  # It calls this on every rank, and may read on one alone.
        is_known, track = self._claim.holds(), self._track
        reached = track.cursor.position.step if is_known else self._claim.step
        if is_known or check_int("epoch", epoch, 0) > track.run.epoch_of(reached - 1):
            super().set_epoch(epoch)
            self._has_gap |= (self._has_read or not is_known) and self.step > reached

    # In the workers of a plain DataLoader, which tells the training process nothing of its batches

    @property
    def _is_idle(self) -> bool:
        """The first worker reads every batch. Each of n would read all the data for its n-th."""
        worker = get_worker_info()
        return worker is not None and worker.id > 0 and not self._made_in_worker

    @property
    def _position(self) -> Position:
        if not self._claim.holds():
            readers.refuse_uncounted_workers()
        return super()._position

    def _begin_for(self) -> None:
        self._forget_what_workers_read()
        super()._begin_for()

    def _forget_what_workers_read(self) -> None:
        """Where a single epoch stands does not matter, since each `for` starts it again."""
        if not self._spec.repeat and not self._claim.holds():
            self.seek(0)

    def _amend(self, track: Track[RunT], run: RunT, position: Position) -> None:
        super()._amend(track, run, position)
        self._made, self._has_claimed = None, False
        if not self._is_idle:
            self._claim.renew()

    # For a trainer's adapter. A batch counts only once it has reached the weights.

    def _take_ranks(self, ranks: Ranks) -> None:
        """The trainer's data-parallel ones, unless the user has given some."""
        if self._spec.rank is None and self._spec.world_size is None:
            self._ranks, self._follows_job = ranks, False

    @property
    @abc.abstractmethod
    def _has_whole_epochs(self) -> bool: ...

    @abc.abstractmethod
    def _make_epochs_whole(self, by_steps: str) -> None:
        """Raises ConfigError if it cannot. `by_steps` tells the trainer to count steps instead."""

    def _count_epochs(self, by_steps: str) -> None:
        """Make them whole, unless the user or a stored run has decided. Order 1 is only stored."""
        spec, run = self._spec, self._run
        is_stored = run.spec.order == 1 or (self._was_resumed and run.first_new_step)
        if spec.repeat and spec.whole_epochs is None and not (is_stored or self._has_whole_epochs):
            self._make_epochs_whole(by_steps)

    def _commit(self) -> None:
        """All that was handed out has been trained on."""
        self._trained = self._position

    def _end_training(self) -> None:
        """Take back the batches that the trainer made no update from."""
        trained, self._trained = self._trained, None
        if trained is not None and trained != self._position:
            step = self._run.omissions.unskipped(trained.step)
            self._amend(self._track, self._run, trained._replace(step=step))

    def _move(self, track: Track[RunT], run: RunT, position: Position) -> None:
        super()._move(track, run, position)
        self._trained = self._trained and position

    def _refuse_micro_batches(self, trainer: str, setting: str) -> None:
        if self._micro_batch_size:
            raise ConfigError(
                f"{trainer} would take each micro-batch for a step. Leave micro_batch_size out, "
                f"give the dataset the batch size of one forward pass, and set {setting}."
            )

    # Saving and resuming

    def checkpoint(self) -> bytes:
        """The state after the last batch handed out. Any rank's resumes every rank.

        While a `DataModule` or the Trainer trains, it is that after the last update of the weights.
        """
        return self._track.checkpoint(self._trained) if self._trained else super().checkpoint()

    def state_dict(self, step: int | None = None, *, after: int | None = None) -> dict[str, Any]:
        """`checkpoint()` as a dict, for frameworks that save those.

        A loop that reads ahead of its training gives one of the two arguments.

        Args:
            after: The `step` of the last item that was trained on.
            step: The number of steps trained on since the run began, without skipped ones.
        """
        track = self._track
        if after is not None:
            step = check_int("after", after, 0, track.run.end_step - 1) + 1
        elif step is None:
            return {} if self._is_idle else super().state_dict()
        elif self._has_gap:
            raise ConfigError(
                "set_epoch() has passed over steps, so a count of steps does not say where the "
                "dataset stands. Give state_dict(after=item.step)."
            )
        else:
            step = track.run.omissions.step_after(check_int("step", step, 0, track.run.end_step))
        if self._micro_batch_size and self._claim.holds() and step > self.step:
            raise ConfigError(
                f"step {step:,} lies past the {self.step:,} that were handed out. Count steps, not "
                "micro-batches."
            )
        return to_state_dict(track.checkpoint(track.cursor.at(step)))

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> None:
        """As `resume`, from the `state_dict()` of a dataset, a loader or a StatefulDataLoader."""
        if isinstance(state_dict, Mapping):
            if state_dict.get("_steps_since_snapshot"):
                raise CheckpointError(
                    "the state lies between two snapshots, so give it to a StatefulDataLoader."
                )
            workers = state_dict.get("_snapshot", {}).get("_worker_snapshots", {})
            state_dict = workers.get("worker_0", state_dict).get("dataset_state", state_dict)
        # torchdata restores a finished `for` in workers that it then drops. They claim nothing.
        is_there = get_worker_info() and self._claim.holds() and state_dict == self.state_dict()
        if not (self._is_idle or is_there):
            super().load_state_dict(state_dict, *args, **kwargs)

    def _resume_as(self, run: RunT) -> None:
        super()._resume_as(run)
        self._was_resumed = True

    def __getstate__(self) -> dict[str, Any]:
        if frameworks.is_spawning():  # A spawned worker cannot see who reads it.
            refuse_accelerate()
            readers.refuse_lightning_alone(self, is_saved=True)
        elif self._spec.repeat and not self._claim.holds():
            readers.refuse_uncounted_workers()
        return super().__getstate__() | {"_made": None, "_trained": None}


class _InWorker(Batches[Any, Item]):
    """A `for` in a plain DataLoader's worker, which takes the claim with its first batch."""

    def __init__(self, dataset: BaseDataset[Any], *, whole_run: bool) -> None:
        self._dataset, self._has_ended = dataset, False
        check = dataset._check_reader
        if dataset._has_claimed and (dataset._spec.repeat or not dataset._claim.holds()):
            check = readers.refuse_uncounted_workers  # It persists, and may have read in vain.
        else:
            dataset._begin_for()
        super().__init__(dataset, self._take_claimed, check, whole_run=whole_run)

    def _take_claimed(self, track: Track[Any], position: Position) -> tuple[Item, Position]:
        dataset, claim = self._dataset, self._dataset._claim
        if self._has_ended:
            raise StopIteration
        if not claim.holds():
            raise TokenlaneError(
                "the dataset was moved or read elsewhere after this DataLoader's workers had "
                "started, so their batches are out of date. Use tokenlane.torch.DataLoader."
            )
        if not dataset._has_claimed:
            dataset._has_claimed = True
            claim.renew()
        claim.step = position.step + 1
        item, after = dataset._take(track, position)
        self._has_ended = after.step >= self._end
        return item, after

    def state_dict(self) -> dict[str, bool]:
        """For torchdata, so that a `for` that had ended does not go on into the next epoch."""
        return {"has_ended": self._has_ended}

    def load_state_dict(self, state_dict: Mapping[str, bool]) -> None:
        self._has_ended = state_dict["has_ended"]


def single_pass(dataset: DatasetT) -> DatasetT:
    """For evaluation: itself, or a twin with `repeat=False`, which has each source once."""
    if not isinstance(dataset, BaseDataset) or not dataset._spec.repeat:
        return dataset
    if dataset._track.run.omissions.exclusions:
        raise ConfigError(
            "an evaluation is one pass, and this dataset repeats and has exclusions. Make one "
            "with repeat=False, and call its exclude()."
        )
    spec, twin = dataset._spec, object.__new__(type(dataset))
    once: dict[str, Any] = {"repeat": False, "whole_epochs": None}
    if isinstance(spec, DatasetSpec):
        sources = {name: it._with(weight=None, max_epochs=None) for name, it in spec.source.items()}
        once |= {"source": sources, "epoch_of": None}
    vars(twin).update(vars(dataset))  # Those of a subclass too.
    BaseLoader.__init__(twin, dataclasses.replace(spec, **once))
    return twin


def refuse_in_new_run(training: object, message: str) -> None:
    """A stored run goes on as it was, with a warning. `training` is a trainer's dataset."""
    if not (isinstance(training, BaseDataset) and training._run.first_new_step):
        raise ConfigError(message)
    if not training.rank:
        warn(message)
