"""Where a dataset stands, kept true across ranks that appear late and workers that read ahead.

The training process holds the position. In a DataLoader with workers, the first worker reads every
batch from there on and the others read none: one loader's threads are fast enough, and n workers
that each took every n-th step would each read all the data. Each batch comes with its step, from
which the training process moves its position. Where it cannot, as inside another dataset, the
worker marks the position as lost.
"""

import contextlib
import functools
import os
import weakref
from collections.abc import Callable, Iterator
from multiprocessing.context import get_spawning_popen
from operator import methodcaller
from typing import Any

import torch.distributed as dist
from torch.utils.data import get_worker_info

from tokenlane._config.ranks import find_ranks
from tokenlane._support import stack
from tokenlane.errors import ConfigError, TokenlaneError
from tokenlane.torch import _steps
from tokenlane.torch._compat import data_loaders, lightning
from tokenlane.torch._item import Collated
from tokenlane.torch._shared_position import SharedPosition
from tokenlane.torch._steps import AnyLoader

Ranks = tuple[int, int]

_trackers: "weakref.WeakSet[Tracker]" = weakref.WeakSet()


class Tracker:
    """A loader, and the rules for moving it.

    Args:
        open_loader: Takes `rank=` and `world_size=`. It must pickle.
        repeat: Whether a `for` goes on from the last, as opposed to starting the pass again.
    """

    def __init__(
        self,
        open_loader: Callable[..., AnyLoader],
        rank: int | None,
        world_size: int | None,
        repeat: bool,
        has_micro_batches: bool,
    ) -> None:
        self._open_loader = open_loader
        self.repeat = repeat
        self.has_micro_batches = has_micro_batches
        self.micro_step = 0  # How many items of the loader's next step were handed out.
        self._follows_job = rank is None and world_size is None
        self._every_worker_reads = rank is not None and get_worker_info() is not None
        self._ranks: Ranks | None = None
        try:
            self._ranks = find_ranks(rank, world_size)
        except ConfigError:  # Lightning sets half of the variables until fit() makes its group.
            if not self._follows_job:
                raise
        # Until the first batch. A step's size may depend on ranks that are not known yet.
        self._first_moves: list[methodcaller] | None = []
        self._loader: AnyLoader | None = self._open(self._ranks or (0, 1))
        self._pickled_at = b""  # Where a copy stands until it needs a loader.
        self.moved = False  # Moved on purpose since the last batch.
        self.even_epochs = False  # Whether the trainer reads through EvenEpochs.
        self._untouched = True  # No batch has been handed out yet.
        self._first_of_for = False  # The next batch is the first of a `for`.
        self._trained_batches: int | None = None  # Under a trainer, those in its weights.

        self._shared: SharedPosition | None = None
        self._process = os.getpid()  # The training process, which made the shared position.
        self._followed = False  # Whether the workers now starting have their batches counted.
        self._starting_workers = False  # Those of tokenlane's own DataLoader.
        self._reader: object = None  # The one iteration in workers that is in step with us.
        self._amended = False  # Whether what those have read ahead is out of date.
        _trackers.add(self)

    # Looking and moving

    @property
    def loader(self) -> AnyLoader:
        """Up to date, except that its step may be behind a lost position."""
        # A worker keeps its own position: the shared one may already be that of the next `for`.
        return self._caught_up() if get_worker_info() is None else self._open_for_this_rank()

    @property
    def exact_loader(self) -> AnyLoader:
        """One whose step is that of the next batch to be handed out."""
        loader = self.loader
        if get_worker_info() is None:
            self._refuse_lost()
        return loader

    def first_epoch_steps(self) -> int:
        """Those of a new run with these settings, so the same before and after a resume."""
        self._open_for_this_rank()
        return self._first_epoch_steps

    def move(self, how: methodcaller) -> None:
        loader = self._caught_up()
        self._apply(how, loader)
        self.moved, self._reader, self.micro_step = True, None, 0
        self.mark_trained()  # The move says where to resume.
        if self._shared is not None:
            self._shared.write(loader.checkpoint(), 0)

    def amend(self, how: methodcaller) -> None:
        """Change the batches to come. Those handed out stay as they are, trained on or not."""
        loader = self.exact_loader if self.repeat else self.loader
        if self.micro_step:
            raise ConfigError(
                f"step {loader.step:,} is under way. Call exclude() or skip() after an item that "
                "has ends_step, or after seek(dataset.step), which starts the step again."
            )
        step, exclusions = loader.step, loader._run.ledger.exclusions
        self._apply(how, loader)
        if loader.step == step and loader._run.ledger.exclusions == exclusions:
            return
        self.moved |= loader.step != step
        self._amended = True
        if self._shared is not None and not self._followed:  # Else the next `for` writes it.
            self._shared.write(loader.checkpoint(), 0)

    def _apply(self, how: methodcaller, loader: AnyLoader) -> None:
        how(loader)
        if self._first_moves is not None:
            self._first_moves = [*self._first_moves, how]

    def close(self) -> None:
        self.loader.close()

    # Under a trainer, a batch counts only once it has reached the weights

    def refuse_micro_batches(self, trainer: str, setting: str) -> None:
        if self.has_micro_batches:
            raise ConfigError(
                f"{trainer} would take each micro-batch for a step. Leave micro_batch_size out, "
                f"give the dataset the batch size of one forward pass, and set {setting}."
            )

    def refuse_count_of_items(self, step: int) -> None:
        is_known = self._shared is None or not self._shared.lost
        if self.has_micro_batches and is_known and step > self.loader.step:
            raise ConfigError(
                f"step {step:,} lies past the {self.loader.step:,} that were handed out. Count "
                "steps, not micro-batches."
            )

    def begin_training(self) -> None:
        self._trained_batches = _steps.batches_in(self.loader, 0, self.loader.step)

    def mark_trained(self, but_last: int = 0) -> None:
        if self._trained_batches is not None:
            loader = self._open_for_this_rank()
            self._trained_batches = _steps.batches_in(loader, 0, loader.step) - but_last

    @property
    def trained_step(self) -> int | None:
        """Where to resume, while a trainer trains."""
        if self._trained_batches is None or get_worker_info() is not None:
            return None
        return _steps.step_after(self._open_for_this_rank(), self._trained_batches)

    def end_training(self) -> None:
        """Take back the batches that the trainer made no update from."""
        step, self._trained_batches = self.trained_step, None
        if step is not None and step != self.loader.step:
            self.move(_steps.going_back(self.loader, step))

    # Reading

    @property
    def idle(self) -> bool:
        """Whether this is a worker that leaves the batches to the first."""
        worker = get_worker_info()
        return worker is not None and worker.id > 0 and not self._every_worker_reads

    @property
    def is_followed_worker(self) -> bool:
        """Whether this is a worker, from which the training process wants each batch's step."""
        return self._followed and get_worker_info() is not None

    @property
    def ends_epoch(self) -> bool:
        """Whether the last batch handed out was the last of its `for`."""
        loader = self.loader
        return bool(loader.step >= _steps.last_epoch(loader).stop)

    def is_read_as_it_is_by(self, dataset: Any) -> bool:
        """Whether a dataset's items are our batches. A wrapper or a subclass may regroup them."""
        iterate = getattr(type(dataset), "__iter__", None)
        is_ours = getattr(iterate, "__module__", None) == "tokenlane.torch._base"
        return is_ours and dataset._tracker is self

    def begin(self) -> AnyLoader:
        """The loader, moved to the start of a new `for`."""
        loader, self._first_of_for = self._caught_up(), True
        lightning.stop_if_run_out(loader)
        lost = self._shared is not None and self._shared.lost
        if not self.repeat and (lost or not self.moved):
            if lost or loader.step or self.micro_step:
                self.move(methodcaller("seek", 0))
        elif not self.repeat:
            self.moved = loader.step < len(loader)  # Else this `for` is empty, and the next whole.
        elif lost:
            self._refuse_lost()
        return loader

    def before_batch(self) -> None:
        """The position is about to move past a batch."""
        if self._first_of_for and get_worker_info() is None:
            lightning.join_training(self, untouched=self._untouched and not self.moved)

    def note_batch(self, next_micro_step: int) -> None:
        """This process is about to hand out an item."""
        self.micro_step = next_micro_step
        uncounted = self._first_of_for and not self._followed and get_worker_info() is not None
        if uncounted and self._shared is not None:
            self._shared.mark_lost()
        self.moved = self._first_of_for = self._untouched = False
        self._reader = self._first_moves = None

    def put_back(self, step: int, micro_step: int) -> None:
        """The last item did not reach the user after all."""
        loader, self.micro_step = self._open_for_this_rank(), micro_step
        _steps.going_back(loader, step)(loader)

    # Ranks

    def _open(self, ranks: Ranks, checkpoint: bytes | None = None) -> AnyLoader:
        loader = self._open_loader(rank=ranks[0], world_size=ranks[1])
        loader._made_for_worker = True
        self._first_epoch_steps = len(loader)
        if self._first_moves is not None:
            for how in self._first_moves:
                how(loader)
        elif checkpoint:
            loader.resume(checkpoint)
        return loader

    def _open_for_this_rank(self) -> AnyLoader:
        if self._follows_job and (ranks := stack.replica_ranks()):
            self._ranks, self._follows_job = ranks, False
        elif self._ranks is None or (self._follows_job and _has_process_group()):
            self._ranks = find_ranks(None, None)
        old = self._loader
        if old is None:
            self._loader = self._open(self._ranks, self._pickled_at)
        elif self._ranks != (old.rank, old.world_size):
            self._loader = self._open(self._ranks, old.checkpoint())
            old.close()
        return self._loader

    # Workers

    def _own_shared_position(self) -> SharedPosition | None:
        if self._process != os.getpid() and get_worker_info() is None:
            self._process, self._shared = os.getpid(), None  # A new rank, not a worker.
        return self._shared

    def _caught_up(self) -> AnyLoader:
        loader, shared = self._open_for_this_rank(), self._own_shared_position()
        if shared is not None and (news := shared.read_news()):
            loader.resume(news[0])
            self.moved, self._first_moves, self.micro_step = True, None, news[1]
            self.mark_trained()
        return loader

    def _refuse_lost(self) -> None:
        if self._shared is not None and self._shared.lost:
            raise TokenlaneError(
                "a DataLoader's workers have read this dataset through another one, so it cannot "
                "tell how many batches were trained on. Give the dataset itself to the DataLoader, "
                "or use num_workers=0. Or say where it stands: state_dict(step) to save, and "
                "set_epoch() or seek() before the next `for`."
            )

    @contextlib.contextmanager
    def starting_workers(self, reader: object) -> Iterator[None]:
        """Around the start of a `for` in workers, which goes by the token `reader` from then on."""
        self._hand_over(reader)
        self._followed = self._starting_workers = True
        try:
            yield
        finally:
            self._starting_workers = False

    def _prepare_for_child(self) -> None:
        """Before a fork or spawn, which may turn out to be that of a plain DataLoader's worker."""
        if get_worker_info() is not None or self._starting_workers:
            return
        self._share_position()
        iterator = data_loaders.iterator_starting_workers(self.is_read_as_it_is_by)
        if iterator is not None and data_loaders.is_followed(iterator):
            return  # For its second worker or a later one.
        self._followed = False
        if iterator is not None:
            # A fork swallows errors. The worker meets the same one, and its DataLoader raises it.
            with contextlib.suppress(TokenlaneError):
                self._follow(iterator)

    def _share_position(self) -> SharedPosition:
        shared = self._shared = self._own_shared_position() or SharedPosition()
        return shared

    def _follow(self, iterator: Any) -> None:
        reader = object()
        self._hand_over(reader)
        data_loaders.follow(
            iterator,
            on_restart=functools.partial(self._hand_over, reader),
            on_batch=functools.partial(self._count, reader),
        )
        self._followed = True

    def _hand_over(self, reader: object) -> None:
        loader = self.begin()
        checkpoint = loader.checkpoint()
        if loader.stats.resident_bytes:
            loader.resume(checkpoint)  # Frees the buffers: the budget is the worker's now.
        self._share_position().write(checkpoint, self.micro_step)
        self._reader, self._amended = reader, False
        self.moved |= not self.repeat and loader.step < len(loader)

    def is_amended_for(self, reader: object) -> bool:
        """Whether its workers must start again, and the `for` can then go on."""
        return self._amended and reader is self._reader

    def _count(self, reader: object, batch: Collated | None) -> None:
        if self.is_amended_for(reader):
            raise TokenlaneError(
                "exclude() or skip() came after this DataLoader's workers had read ahead, so their "
                "batches are out of date. Start a new `for` over it, or use "
                "tokenlane.torch.DataLoader, which goes on by itself."
            )
        if reader is not self._reader:
            raise TokenlaneError(
                "the dataset was moved or read elsewhere after this DataLoader's workers had "
                "started, so their batches are out of date. Start a new `for` over the DataLoader."
            )
        if batch is None:
            self._share_position().mark_lost()
            return
        loader = self.loader
        self.before_batch()
        self.note_batch(0 if batch.ends_step else batch.micro_step + 1)
        if batch.losses:
            loader._run.ledger.count(batch.step, batch.losses)
        loader.seek(batch.step + batch.ends_step)
        self._reader = reader

    def count_without_gaps(self, reader: object, batch: Collated) -> None:
        place = batch.step, batch.micro_step
        if reader is self._reader and place != (self.loader.step, self.micro_step):
            raise TokenlaneError(
                f"the batch of step {self.loader.step:,} was lost on its way from the workers, as "
                "after an error in pinning it. Start a new `for` over the DataLoader to get it."
            )
        self._count(reader, batch)

    def __getstate__(self) -> dict[str, Any]:
        """A spawned process shares the shared position. Any other copy is on its own."""
        spawning = get_spawning_popen() is not None
        if spawning:
            self._prepare_for_child()
        if self._ranks is None and not _has_process_group():
            loader = self._loader  # Not yet on any rank, nor read.
        else:
            loader = self.loader if spawning else self.exact_loader
        return vars(self) | {
            "_loader": None,
            "_pickled_at": self._pickled_at if loader is None else loader.checkpoint(),
            "_shared": self._shared if spawning else None,
            "micro_step": self.micro_step if spawning else 0,
            "_reader": None,
            "_trained_batches": None,
            "_starting_workers": False,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _trackers.add(self)


def _has_process_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def _prepare_for_fork() -> None:
    for tracker in list(_trackers):
        tracker._prepare_for_child()


os.register_at_fork(before=_prepare_for_fork)
