"""What datasets of tokens and of tables share: iteration, state, ranks and devices."""

import abc
from collections.abc import Callable, Iterator, Mapping
from operator import methodcaller
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import torch.distributed as dist
from torch.utils.data import IterableDataset, get_worker_info

from tokenlane._config.checks import check_bool, check_int
from tokenlane._support import stack
from tokenlane._support.warn import warn
from tokenlane.checkpoint import from_state_dict, to_state_dict
from tokenlane.errors import ConfigError
from tokenlane.stats import Stats
from tokenlane.torch._compat import accelerate, data_loaders, meshes
from tokenlane.torch._item import Item, Losses
from tokenlane.torch._placement import Device, Placement
from tokenlane.torch._steps import AnyLoader, step_after
from tokenlane.torch._tracker import Tracker

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

Group: TypeAlias = "dist.ProcessGroup | DeviceMesh"


class BaseDataset(IterableDataset[Item], abc.ABC):
    """Whole batches of one rank. Its position is always that of the batches handed out.

    Args:
        open_loader: Makes the loader from `rank=` and `world_size=`. It must pickle.
        repeat: False if the loader's each `for` is the same single pass.
        whole_epochs: Whether a trainer's epochs are to be the loader's own.
    """

    def __init__(
        self,
        open_loader: Callable[..., AnyLoader],
        *,
        rank: int | None = None,
        world_size: int | None = None,
        group: "Group | None" = None,
        device: Device | None = None,
        pin_memory: bool = False,
        repeat: bool = True,
        whole_epochs: bool = False,
        has_micro_batches: bool = False,
    ) -> None:
        if group is not None:
            if rank is not None or world_size is not None:
                raise ConfigError("give either group, or rank and world_size.")
            rank, world_size = meshes.ranks_in(group)
        self._whole_epochs = check_bool("whole_epochs", whole_epochs)
        self._placement = Placement.checked(device, pin_memory)
        self._tracker = Tracker(open_loader, rank, world_size, repeat, has_micro_batches)

    @abc.abstractmethod
    def _items_of(self, batch: Any) -> list[Item]:
        """A batch of the loader as tensors on the CPU, with the attributes that depend on them."""

    def _losses(self, packed: Any, run: Any) -> Losses:
        return ()

    def _check_parallelism(self) -> None:
        if fault := stack.split_replica(self.rank, self.world_size):
            raise ConfigError(fault)

    def _resuming(self, state: bytes | str) -> methodcaller:
        return methodcaller("resume", state)

    # Streaming

    def __iter__(self) -> Iterator[Item]:
        """To the end of the epoch. The next `for` goes on from the last batch handed out."""
        if self._tracker.is_read_as_it_is_by(self):
            data_loaders.prepare_fetcher(self, send_steps=self._tracker.is_followed_worker)
        return self._items(iter)

    def stream(self) -> Iterator[Item]:
        """Batches without end, across epochs. With `repeat=False`, the rest of the pass."""
        return self._items(lambda loader: loader.stream())

    def _items(self, batches_of: Callable[[AnyLoader], Iterator[Any]]) -> Iterator[Item]:
        accelerate.refuse_prepared_loader()
        if self._tracker.idle:
            if (worker := get_worker_info()) and not self._tracker.is_read_as_it_is_by(
                worker.dataset
            ):
                warn(
                    "only a DataLoader's first worker gets the dataset's batches. If the dataset "
                    "round it shares them out among workers, most are lost: do not."
                )
            return iter(())
        self._placement.refuse_worker()
        self._check_parallelism()
        return _Items(self, batches_of(self._tracker.begin()))

    def __len__(self) -> int:
        """The steps in the whole of the current epoch."""
        return len(self._tracker.loader)

    @property
    def step(self) -> int:
        """That of the next batch."""
        return int(self._tracker.exact_loader.step)

    @property
    def epoch(self) -> int:
        """That of the next batch."""
        return int(self._tracker.exact_loader.epoch)

    @property
    def rank(self) -> int:
        """This one among the data-parallel ranks."""
        return int(self._tracker.loader.rank)

    @property
    def world_size(self) -> int:
        """The number of data-parallel ranks."""
        return int(self._tracker.loader.world_size)

    @property
    def stats(self) -> Stats:
        """Bytes, times, padding and truncation leave out what a DataLoader's workers read."""
        stats: Stats = self._tracker.loader.stats
        return stats

    def close(self) -> None:
        """Stop the threads and free the buffers. Items and `state_dict()` stay good."""
        self._tracker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Moving

    def seek(self, step: int) -> None:
        """Make `step` the next, with no replay."""
        if not self._tracker.idle:
            self._tracker.move(methodcaller("seek", step))

    def set_epoch(self, epoch: int) -> None:
        """Move on to an epoch's first step. It never moves back, so it cannot undo a resume."""
        accelerate.refuse_prepared_loader()
        tracker, epoch = self._tracker, check_int("epoch", epoch, 0)
        if tracker.repeat and not tracker.idle and epoch > tracker.loader.epoch:
            tracker.move(methodcaller("set_epoch", epoch))

    def state_dict(self, step: int | None = None) -> dict[str, Any]:
        """The state after the last batch handed out. Any rank's resumes every rank.

        While Lightning or the Trainer trains, it is that after the last update of the weights.

        Args:
            step: For a loop that reads ahead of its training: the number of steps trained on
                since the run began. Skipped steps are not among them.
        """
        if self._tracker.idle:
            return {}
        if step is not None:
            step = step_after(self._tracker.loader, check_int("step", step, 0))
            self._tracker.refuse_count_of_items(step)
        elif (step := self._tracker.trained_step) is None:
            return to_state_dict(self._tracker.exact_loader.checkpoint())
        return to_state_dict(self._tracker.loader._checkpoint_at(step))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a state of any world size and batch size, a `Loader`'s too."""
        if not self._tracker.idle:
            self._tracker.move(self._resuming(from_state_dict(state_dict)))


def check_for_evaluation(dataset: object, training: object) -> None:
    if not isinstance(dataset, BaseDataset) or not dataset._tracker.repeat:
        return
    if dataset is training:
        raise ConfigError(
            "evaluating on the training dataset would take its batches from training. Give "
            "another, with repeat=False."
        )
    warn("each evaluation goes on where the last one stopped. Give its dataset repeat=False.")


class _Items:
    """Like the loader's own iterator, it follows a move and outlives an error."""

    def __init__(self, dataset: BaseDataset, batches: Any) -> None:
        self._dataset = dataset
        self._batches = batches
        self._made: tuple[object, list[Item]] = None, []  # A packed batch, and its items.

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item:
        """The loader moves past a step only with its last item."""
        dataset, tracker = self._dataset, self._dataset._tracker
        tracker.before_batch()
        is_cut = tracker.has_micro_batches
        packed, run = self._batches.take(keep=True) if is_cut else self._batches.move_on()
        number = tracker.micro_step
        try:
            if self._made[0] is not packed:
                self._made = packed, dataset._items_of(self._batches.batch(packed, run))
            made = self._made[1][number]
            item = Item(dataset._placement(made) if dataset._placement.moves else made)
            vars(item).update(vars(made), step=packed.step, micro_step=number)
            item.ends_step = number + 1 == len(self._made[1])
            if item.ends_step:
                if tracker.is_followed_worker and (losses := dataset._losses(packed, run)):
                    item._losses = losses
                if is_cut:
                    self._batches.move_on()
                self._made = None, []
            tracker.note_batch(0 if item.ends_step else number + 1)
        except BaseException:
            tracker.put_back(packed.step, number)
            raise
        return item
