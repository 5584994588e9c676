"""What loaders of tokens and of tables share: streaming a run, and moving along it."""

import abc
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from typing import Any, Generic, Protocol, Self, TypeVar

from tokenlane import _core
from tokenlane._config.checks import MAX_COUNT, check_int
from tokenlane._config.ranks import among_workers
from tokenlane._config.schedule import Schedule
from tokenlane._state.sealed import damaged
from tokenlane._stream.feed import Feed
from tokenlane._stream.pending_stats import PendingStats
from tokenlane._stream.waits import Waits
from tokenlane._support import stack
from tokenlane._support.warn import warn
from tokenlane.checkpoint import Checkpoint, from_state_dict, to_state_dict
from tokenlane.errors import ConfigError, TokenlaneError
from tokenlane.stats import Stats


class AnyRun(Protocol):
    """Settings, data and past, from which every batch follows. Immutable."""

    rank: int
    world_size: int
    lanes: int
    repeat: bool  # If not, it is one pass, which ends at `end_step`.
    first_new_step: int  # Those before it were taken before a resume.
    end_step: int

    def epoch_of(self, step: int) -> int: ...
    def epoch_around(self, step: int) -> range: ...
    def first_step_of(self, epoch: int) -> int: ...
    def checkpoint(self, step: int) -> Checkpoint: ...
    def rewound(self, step: int) -> Self: ...

    def progress(self, step: int) -> Mapping[str, tuple[Fraction, int]]:
        """For each source, how often the job has been through it before `step`, and its size."""

    def prefetch(self, meter: _core.Meter, step: int) -> tuple[_core.Prefetcher, int]:
        """Start on this rank's batches from `step` on. Also gives the step that it stops at."""


RunT = TypeVar("RunT", bound=AnyRun)
BatchT = TypeVar("BatchT")


class BaseLoader(abc.ABC, Generic[RunT, BatchT]):
    _storage: _core.Storage

    def __init__(self, arguments: tuple[Any, ...], *, has_own_rank: bool) -> None:
        """`arguments` are those of `_open`, with the settings second. They must pickle."""
        self._made_for_worker = has_own_rank and among_workers()
        self._arguments = arguments
        self._meter = _core.Meter()
        self._run = self._open(*arguments)
        self._waits = Waits(self._meter, self._storage, arguments[1])
        self._feed = Feed(functools.partial(self._run.prefetch, self._meter))
        self._jumps = 0  # How many resumes have changed the step. Each one restarts a `for`.
        self._closed = False
        self._moved = False  # Whether a resume or a seek has come since the last batch.

    @abc.abstractmethod
    def _open(self, *arguments: Any) -> RunT:
        """Index the data, set `_storage`, and give the run from its beginning."""

    @abc.abstractmethod
    def _wrap(self, packed: Any, run: RunT) -> BatchT: ...

    def _note(self, packed: Any, run: RunT) -> None:
        """The loader has just moved past that batch."""

    @abc.abstractmethod
    def resume(self, state: bytes | str) -> None: ...

    # Streaming

    def __iter__(self) -> Iterator[BatchT]:
        self._fit_the_framework()
        if not self._run.repeat and not self._moved:
            self.seek(0)
        if self.step == self._run.end_step:
            self._moved = False  # This `for` is empty, and the next is whole.
        return _Batches(self, whole_run=False)

    def stream(self) -> Iterator[BatchT]:
        """Batches without end, across epochs. With `repeat=False`, the rest of the pass."""
        self._fit_the_framework()
        return _Batches(self, whole_run=True)

    def _fit_the_framework(self) -> None:
        """For a loader in a dataset of the user's own, which a trainer reads."""
        if self.world_size == 1:
            return
        if self._made_for_worker:
            if stack.accelerate_shares_out() and self.world_size > stack.data_loader_workers():
                raise ConfigError(
                    "Accelerate would share out batches that are already this rank's, and lose "
                    "the others. Give the loader its worker's number as rank=, and the number of "
                    "workers as world_size=."
                )
        elif stack.accelerate_shares_out():
            self._read_for_all_ranks()
            warn(
                "Accelerate shares out what this loader gives, so it now reads for all ranks, as "
                "with world_size=1, and its checkpoint is ahead of training. To resume exactly, "
                "iterate over a tokenlane.torch.Dataset, with no prepare()."
            )
        elif fault := stack.split_replica(self.rank, self.world_size):
            warn(fault)

    def _read_for_all_ranks(self) -> None:
        """Go on as the only rank, with batches of the same size."""
        (data, settings, *rest), *position = self._state()
        sizes = Schedule.of((at, it // self.world_size) for at, it in settings.step_sizes.points())
        settings = dataclasses.replace(settings, rank=0, world_size=1, step_sizes=sizes)
        old, was_closed = self._feed, self._closed
        self.__setstate__(((data, settings, *rest), *position))
        old.close()
        if was_closed:
            self.close()

    def __len__(self) -> int:
        """The steps in the whole of the current epoch."""
        return len(self._run.epoch_around(self.step))

    @property
    def step(self) -> int:
        """The step of the next batch."""
        return self._feed.step

    @property
    def epoch(self) -> int:
        """The epoch of the next batch."""
        return self._run.epoch_of(self.step)

    @property
    def rank(self) -> int:
        """This one among the data-parallel ranks."""
        return self._run.rank

    @property
    def world_size(self) -> int:
        """The number of data-parallel ranks."""
        return self._run.world_size

    @property
    def stats(self) -> Stats:
        """The counters. They are cheap enough to read at every step."""
        storage, meter = self._storage, self._meter
        return PendingStats.of(
            self._by_source(self._run, self.step),
            bytes_read=storage.bytes_read,
            requests=storage.requests,
            retries=storage.retries,
            resident_bytes=self._feed.resident_bytes,
            wait_seconds=meter.wait_seconds,
            read_seconds=meter.read_seconds,
            decompress_seconds=meter.decompress_seconds,
            decode_seconds=meter.decode_seconds,
            pack_seconds=meter.pack_seconds,
            padding_tokens=meter.padding_tokens,
            truncated_documents=meter.truncated_documents,
            truncated_tokens=meter.truncated_tokens,
            split_documents=meter.split_documents,
        )

    def _by_source(self, run: RunT, step: int) -> Callable[[], dict[str, Any]]:
        """A way to the other fields of `Stats` as they are now, even once the loader has moved."""

        def work_out() -> dict[str, Any]:
            progress = run.progress(step).items()
            return {
                "epochs": {name: float(epochs) for name, (epochs, _) in progress},
                "tokens": {name: int(epochs * size) for name, (epochs, size) in progress},
            }

        return work_out

    def close(self) -> None:
        """Stop the threads and free the buffers. Batches and `checkpoint()` stay good."""
        self._closed = True
        self._feed.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Moving

    def seek(self, step: int) -> None:
        """Make `step` the next, with no replay. A `for` ends if that lies past its epoch.

        Before the step of a resume, the run goes on from there with this loader's batch size.
        """
        run = self._run
        step = check_int("step", step, 0, run.end_step)
        self._move(run.rewound(step) if step < run.first_new_step else run, step)

    def set_epoch(self, epoch: int) -> None:
        """Move on to an epoch's first step. It never moves back, so it cannot undo a resume."""
        run = self._run
        last = run.epoch_of(run.end_step) if run.repeat else MAX_COUNT
        if check_int("epoch", epoch, 0, last) > self.epoch and run.repeat:
            self.seek(run.first_step_of(int(epoch)))

    def checkpoint(self) -> bytes:
        """The state after the last batch handed out. Any rank's resumes every rank."""
        return self._checkpoint_at(self.step)

    def _checkpoint_at(self, step: int) -> bytes:
        return self._run.checkpoint(check_int("step", step, 0, self._run.end_step)).to_bytes()

    def state_dict(self) -> dict[str, Any]:
        """`checkpoint()` as a dict, for frameworks that save those."""
        return to_state_dict(self.checkpoint())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """As `resume`, from what `state_dict()` gave."""
        self.resume(from_state_dict(state_dict))

    def _resume_as(self, run: RunT) -> None:
        if run.first_new_step > run.end_step:
            raise damaged("it lies past the end of the run")
        if run.lanes != self._run.lanes:
            warn_of_shared_lanes(run)
        self._jumps += run.first_new_step != self.step
        self._move(run, run.first_new_step)

    def _move(self, run: RunT, step: int) -> None:
        self._moved = True
        if run is not self._run or step != self.step:
            self._restart(run, step)

    def _restart(self, run: RunT, step: int) -> None:
        old, feed = self._feed, Feed(functools.partial(run.prefetch, self._meter), step)
        self._run, self._feed = run, feed
        old.close()
        if self._closed:  # Checked last, since another thread may have closed only the old one.
            feed.close()

    def _state(self) -> tuple[Any, ...]:
        return self._arguments, self.checkpoint(), self._moved

    def __getstate__(self) -> tuple[Any, ...]:
        self._fit_the_framework()  # A spawned worker cannot see who reads it.
        return self._state()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        BaseLoader.__init__(self, state[0], has_own_rank=False)
        self.resume(state[1])
        self._moved = state[2]


def warn_of_shared_lanes(run: AnyRun) -> None:
    if run.world_size > run.lanes:
        warn(
            f"{run.world_size} ranks share lanes={run.lanes}, so the job reads the data "
            f"{run.world_size / run.lanes:.3g} times. Start a run with more lanes; if the "
            "checkpoint to resume has more, give its lanes=."
        )


class _Batches(Generic[BatchT]):
    """Follows the loader through a resume or a seek. Unlike a generator, it outlives an error."""

    def __init__(self, loader: BaseLoader[Any, BatchT], *, whole_run: bool) -> None:
        if among_workers() and not loader._made_for_worker:
            raise ConfigError(
                "each worker of this DataLoader has a copy of the loader, so every batch would "
                "come several times. Use tokenlane.torch.Dataset or TableDataset, or num_workers=0."
            )
        self._loader = loader
        self._whole_run = whole_run
        self._feed: Feed | None = None
        self._jumps: int | None = None
        self._end = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> BatchT:
        return self._loader._wrap(*self.move_on())

    def move_on(self) -> tuple[Any, Any]:
        packed, run = self.take()
        self._loader._note(packed, run)
        return packed, run

    def batch(self, packed: Any, run: Any) -> BatchT:
        return self._loader._wrap(packed, run)

    def take(self, *, keep: bool = False) -> tuple[Any, Any]:
        """The next batch as it was packed, and its run. With `keep`, the loader stays before it."""
        loader = self._loader
        feed, run = loader._feed, loader._run
        if feed is not self._feed:
            self._follow(feed, run)
        try:
            packed = feed.take(self._end, keep=keep)
        except TokenlaneError:
            if loader._feed is feed:
                raise
            return self.take(keep=keep)  # Another thread has moved the loader.
        if packed is None:
            raise StopIteration
        loader._moved = False
        if time.monotonic() > loader._waits.due:
            loader._waits.look(run.lanes, feed.resident_bytes)
        return packed, run

    def _follow(self, feed: Feed, run: AnyRun) -> None:
        jumps = self._loader._jumps
        if self._whole_run:
            self._end = run.end_step
        elif jumps != self._jumps or feed.step < self._end:
            self._end = run.epoch_around(feed.step).stop
        self._feed, self._jumps = feed, jumps
