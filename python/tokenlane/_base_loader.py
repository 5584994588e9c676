"""What all loaders and datasets share: a cursor in a run, and the batches from there on."""

import abc
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

from tokenlane._checks import readers
from tokenlane._checks.data import check_run, warn_of_lanes
from tokenlane._checks.watch import Watch
from tokenlane._config.checks import MAX_COUNT, check_int
from tokenlane._config.old_pickles import old_loader
from tokenlane._config.ranks import Ranks, find_ranks, refuse_shared_reading
from tokenlane._run.batch_queue import BatchQueue
from tokenlane._run.run import Cursor, Position, Run
from tokenlane._spec.stream import StreamSpec
from tokenlane._state.sealed import damaged
from tokenlane._support import frameworks
from tokenlane.checkpoint import Checkpoint, from_state_dict, to_state_dict
from tokenlane.errors import ConfigError, TokenlaneError
from tokenlane.stats import PendingStats, Stats

RunT = TypeVar("RunT", bound=Run)
BatchT = TypeVar("BatchT")

_ALONE = Ranks(0, 1)  # Until the ranks are known.


@dataclass
class Track(Generic[RunT]):
    """A loader's run and its place there. A resume begins a new one.

    Batches hold it too, so that their checkpoints have what was excluded after they were made.
    """

    run: RunT
    cursor: Cursor

    def checkpoint(self, position: Position) -> bytes:
        return self.run.state(position).to_bytes()


class BaseLoader(abc.ABC, Generic[RunT, BatchT]):
    _SPEC: ClassVar[type[Any]]
    _present: Track[RunT]

    def __init__(self, spec: StreamSpec) -> None:
        self._set_up(spec)
        self._new_run: RunT | None = self._open(self._ranks or _ALONE)
        self._present = Track(self._new_run, Cursor(Position(0)))
        check_run(self._new_run, spec)

    def _set_up(self, spec: Any) -> None:
        """All but opening the files."""
        self._spec: StreamSpec = spec
        self._made_in_worker = frameworks.worker() is not None
        self._follows_job = None in (spec.rank, spec.world_size)
        self._ranks: Ranks | None = None
        self._moved = False  # Whether a resume or a seek has come since the last batch.
        self._was_moved = self._has_read = False
        self._epoch_set = 0  # By the last move, if that was `set_epoch`.
        self._resumes = 0  # Those that have changed the step. Each one restarts a `for`.
        self._queue, self._watch = BatchQueue(), Watch()
        try:
            self._ranks = find_ranks(spec.rank, spec.world_size)
        except ConfigError:  # Lightning sets half of the variables until fit() makes its group.
            if spec.rank is not None or spec.world_size is not None:
                raise
        self._new_run = None
        self._pickled: tuple[Checkpoint, Position] | None = None  # Until a copy is opened.

    @abc.abstractmethod
    def _open(self, ranks: Ranks) -> RunT:
        """Index the data, and give the run from its beginning."""

    @abc.abstractmethod
    def _take(self, track: Track[RunT], position: Position) -> tuple[BatchT, Position]:
        """The batch at `position`, and the position after it. It moves nothing."""

    def _packed_at(self, run: RunT, position: Position) -> tuple[Any, Position]:
        packed = self._queue.get(run, position.step)
        self._watch.see(run, packed, self._queue)
        return packed, run.after(position, packed)

    # Where it stands

    @property
    def _track(self) -> Track[RunT]:
        """On the ranks that the job has by now. A copy opens its files here, at its first use."""
        if self._follows_job and frameworks.has_process_group():
            self._ranks = find_ranks(self._spec.rank, self._spec.world_size)
        if self._new_run is None or self._new_run.ranks != (self._ranks or _ALONE):
            self._start_on(self._ranks or _ALONE)
        return self._present

    def _start_on(self, ranks: Ranks) -> None:
        history, position = self._pickled or self._history(self._present, ranks)
        new_run = self._new_run.on_ranks(ranks) if self._new_run else self._open(ranks)
        self._present = Track(new_run.resumed(history), Cursor(position))
        self._new_run, self._pickled = new_run, None
        self._queue.stop()
        if not self._has_read and self._epoch_set:
            self._present.cursor.move(Position(self._present.run.first_step_of(self._epoch_set)))

    def _history(self, track: Track[RunT], ranks: Ranks) -> tuple[Checkpoint, Position]:
        """Steps that were only sought or skipped take their size from the ranks that come."""
        run, position = track.run, track.cursor.position
        if self._has_read and run.ranks != ranks:
            return run.state(position), Position(position.step)
        return run.history(run.first_new_step), position

    @property
    def _run(self) -> RunT:
        """For whatever depends on the ranks. Raises ConfigError if they are still unclear."""
        self._ranks = self._ranks or find_ranks(None, None)
        return self._track.run

    @property
    def _position(self) -> Position:
        """That of the next batch. A subclass raises if it cannot tell."""
        return self._track.cursor.position

    def __len__(self) -> int:
        """The steps in the whole of the current epoch."""
        return len(self._run.epoch_around(self._track.cursor.position.step))

    @property
    def step(self) -> int:
        """The step of the next batch."""
        return self._position.step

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
        run, queue = self._track.run, self._queue
        by_source = functools.partial(run.stats_by_source, self._present.cursor.position)
        return PendingStats.of(by_source, run.storage, queue.meter, queue)

    # Streaming

    def __iter__(self) -> Iterator[BatchT]:
        """To the end of the epoch. The next `for` goes on from the last batch handed out."""
        self._begin_for()
        return Batches(self, self._take, self._check_reader, whole_run=False)

    def stream(self) -> Iterator[BatchT]:
        """Batches without end, across epochs. With `repeat=False`, the rest of the one epoch."""
        return Batches(self, self._take, self._check_reader, whole_run=True)

    def _begin_for(self) -> None:
        if not self._spec.repeat and not self._moved:
            self.seek(0)
        if self.step == self._track.run.end_step:
            self._moved = False  # This `for` is empty, and the next is whole.

    def _check_reader(self) -> None:
        """Refuse to be read where a batch would come twice, be lost or go uncounted."""
        worker = frameworks.worker()
        if worker and not self._made_in_worker and (self._spec.repeat or worker.num_workers > 1):
            raise ConfigError(
                "this DataLoader's worker reads a copy of the loader, so batches would come "
                "again, and the loader's checkpoint would not move. Use num_workers=0, or a "
                "tokenlane.torch.Dataset in a tokenlane.torch.DataLoader."
            )
        refuse_shared_reading(self._spec, self._run.ranks, self._made_in_worker)
        readers.refuse_lightning_alone(self, is_saved=False)

    def close(self) -> None:
        """Stop the threads and free the buffers. Batches and checkpoints stay good."""
        self._queue.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Moving

    def seek(self, step: int) -> None:
        """Make `step` the next, with no replay. A `for` ends if that lies past its epoch.

        Steps that come again have what is excluded by now left out, and none of them is skipped.
        Before the step of a resume, the run goes on from there with this loader's batch size.
        """
        track = self._track
        run, now = track.run, track.cursor.position.step
        step = check_int("step", step, 0, run.end_step)
        if step < now:
            run = run.omitting(run.omissions.rewound(range(step, now)))
        if step < run.first_new_step:
            track = Track(run.rewound(step), Cursor(Position(step)))
            run = track.run
        self._move(track, run, track.cursor.at(run.omissions.unskipped(step)))

    def set_epoch(self, epoch: int) -> None:
        """Move on to an epoch's first step. It never moves back, so it cannot undo a resume."""
        run, now = self._track.run, self._track.cursor.position.step
        is_bounded = self._spec.repeat and not run.runs_out
        last = run.epoch_of(run.end_step)
        epoch = check_int("epoch", epoch, 0, last if is_bounded else MAX_COUNT)
        if self._spec.repeat and epoch > run.epoch_of(now):
            self.seek(run.first_step_of(epoch) if epoch <= last else run.end_step)
            self._epoch_set = min(epoch, last)

    def _move(self, track: Track[RunT], run: RunT, position: Position) -> None:
        """The user has said where it stands."""
        self._amend(track, run, position)
        self._moved, self._was_moved, self._epoch_set = True, True, 0

    def _amend(self, track: Track[RunT], run: RunT, position: Position) -> None:
        old = self._present.run, self._present.cursor.position.step
        track.run = run
        track.cursor.move(position)
        self._present = track
        if (run, position.step) != old:
            self._queue.stop()

    # Saving and resuming

    def checkpoint(self) -> bytes:
        """The state after the last batch handed out. Any rank's resumes every rank."""
        readers.refuse_save_in_mid_batch(self)
        return self._track.checkpoint(self._position)

    def state_dict(self) -> dict[str, Any]:
        """`checkpoint()` as a dict, for frameworks that save those."""
        return to_state_dict(self.checkpoint())

    def resume(self, state: bytes | str) -> None:
        """Go on from a checkpoint of any world size and batch size.

        Raises:
            CheckpointError: It is damaged or of another run. The loader stays as it was.
        """
        self._resume_as(self._track.run.resumed(Checkpoint.from_bytes(state)))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """As `resume`, from what `state_dict()` gave."""
        self.resume(from_state_dict(state_dict))

    def _resume_as(self, run: RunT) -> None:
        if run.first_new_step > run.end_step:
            raise damaged("it lies past the end of the run")
        if run.spec.lanes != self._spec.lanes:
            warn_of_lanes(run)
        position = Position(run.omissions.unskipped(run.first_new_step))
        self._resumes += position.step != self._present.cursor.position.step
        self._move(Track(run, Cursor(position)), run, position)

    def __getstate__(self) -> dict[str, Any]:
        if frameworks.is_spawning() and self._ranks:  # A worker cannot see who reads it.
            refuse_shared_reading(self._spec, self._run.ranks, self._made_in_worker)
        history, position = self._pickled or self._history(self._track, self._present.run.ranks)
        # As in a checkpoint, a step that is under way starts again.
        pickled = history, position if frameworks.is_spawning() else position._replace(micro_step=0)
        unopened = {"_new_run": None, "_present": None, "_queue": None, "_watch": None}
        return vars(self) | unopened | {"_pickled": pickled}

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict) and "_spec" in state:
            vars(self).update(state, _queue=BatchQueue(), _watch=Watch())
        else:
            arguments, checkpoint = old_loader(state)
            self._set_up(
                self._SPEC(**{k: it for k, it in arguments.items() if k in self._SPEC.settings})
            )
            saved = Checkpoint.from_bytes(checkpoint)
            self._pickled = saved, Position(saved.step)


class Batches(Generic[RunT, BatchT]):
    """One `for`. It follows a resume or a seek, and unlike a generator it outlives an error.

    Args:
        take: As `BaseLoader._take`. The loader moves only once that has returned.
        check: Called before the first batch. Lightning would hide an error of `iter()` by its own.
    """

    def __init__(
        self,
        loader: BaseLoader[RunT, Any],
        take: Callable[[Track[RunT], Position], tuple[BatchT, Position]],
        check: Callable[[], None],
        *,
        whole_run: bool,
    ) -> None:
        self._loader, self._take, self._check, self._whole_run = loader, take, check, whole_run
        self._expected: Position | None = None  # Where its last batch has left the loader.
        self._resumes: int | None = None
        self._end = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> BatchT:
        loader = self._loader
        with loader._queue.lock:
            while True:
                if self._expected is None or loader._present.cursor.position is not self._expected:
                    self._follow()
                track = loader._present
                position = track.cursor.position
                if position.step >= self._end:
                    loader._queue.refuse_closed()
                    raise StopIteration
                try:
                    batch, after = self._take(track, position)
                except TokenlaneError:
                    if loader._present.cursor.position is position:
                        raise
                    continue  # Another thread has moved the loader.
                if loader._present is track and track.cursor.commit(position, after):
                    self._expected, loader._moved, loader._has_read = after, False, True
                    return batch

    def _follow(self) -> None:
        if self._resumes is None:
            self._check()
        loader = self._loader
        run, step = loader._run, loader.step
        if self._whole_run:
            self._end = run.end_step
        elif loader._resumes != self._resumes or step < self._end:
            self._end = run.epoch_around(step).stop
        self._resumes = loader._resumes
