"""Batches of items of about one length, for map-style datasets."""

import enum
import hashlib
from collections.abc import Iterator, Mapping, Sized
from typing import Any, Self

import numpy as np

from tokenlane._config.checks import MAX_COUNT, MAX_ID, check_bool, check_int
from tokenlane._config.ranks import find_ranks
from tokenlane._map.keys import Int64s, check_dataset, item_lengths
from tokenlane._state.sealed import damaged, seal, unseal
from tokenlane._support import frameworks
from tokenlane._support.quoting import quoted
from tokenlane._support.splitmix import MAX_SEED, permutation
from tokenlane.checkpoint import from_state_dict, to_state_dict
from tokenlane.errors import CheckpointError, ConfigError
from tokenlane.shard import Shard

_KIND = "length-sampler"
_TORCHDATA = "torchdata.stateful_dataloader"
_SHUFFLE_ITEMS, _SHUFFLE_STEPS = 1, 2
_IF_UNPADDED = " If that run kept stored padding, give its Documents stored_targets=False."


class _Restore(enum.Enum):
    """How far torchdata is in restoring a loader with workers, as the order of its calls shows.

    It asks a new loop for its state, then loads the sampler's, and then takes another loop.
    """

    NONE = enum.auto()
    ASKED = enum.auto()
    LOADED = enum.auto()


class LengthSampler:
    """A `batch_sampler` whose batches need little padding.

    Each epoch shuffles the items, sorts them by length within buckets, cuts those into steps and
    shuffles the steps. All ranks get as many batches, and in a step, of about the same length.
    A `for` runs to the end of the epoch, and the next goes on from there.

    A DataLoader's workers and Accelerate take batches ahead of training. While they hold some, the
    sampler cannot tell how far training is. So `state_dict` then needs `step=`, and a `for` after
    a `break` needs a `seek`.

    Args:
        dataset: A map-style one whose items are token ids, or dicts with `input_ids`. Its lengths
            are taken once, and its keys are indices. One with `window_lengths`, as `Windows` and
            `PrefixCrop` have, is asked in each epoch, and its keys are `(epoch, index)`.
        batch_size: Items for each rank and step.
        bucket_steps: How many steps are sorted together. More pads less, and mixes less.
        drop_last: Leave out the items that do not fill a step, others in each epoch. If not, they
            are a short last step, which takes from the step before so that each rank has an item.
            With `batch_size=1` it cannot, and you must choose: False then repeats items, which
            `real_steps` tells.
        rank: With `world_size`, found as `Loader` finds them. If you leave them out, make the
            sampler after `init_process_group`.
    """

    _lent = 0  # The items that an epoch's last step takes from the one before.

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        *,
        seed: int = 0,
        bucket_steps: int = 100,
        drop_last: bool | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self.dataset = dataset if hasattr(dataset, "window_lengths") else check_dataset(dataset)
        self._given_ranks = rank, world_size
        self.rank, self.world_size = find_ranks(rank, world_size)
        if self.world_size > 1 and isinstance(dataset, Shard) and dataset.world_size > 1:
            raise ConfigError(
                "dataset is one rank's Shard, and the sampler would share it out again. Give the "
                "whole dataset, or world_size=1."
            )
        self.batch_size = check_int("batch_size", batch_size, 1, MAX_ID)
        self.drop_last = drop_last is not None and check_bool("drop_last", drop_last)
        self._may_repeat = drop_last is not None
        self._seed = check_int("seed", seed, 0, MAX_SEED)
        self._bucket_steps = check_int("bucket_steps", bucket_steps, 1, MAX_ID)
        self._step_size = self.batch_size * self.world_size
        self._items = len(dataset)
        if not len(self):
            raise ConfigError(
                f"the dataset has {self._items:,} items and a step takes {self._step_size:,}, "
                "which leaves no step. Check the data, or lower batch_size."
            )
        if not self.drop_last and len(self) > 1 and self.batch_size > 1:
            self._lent = max(self.world_size - self._last_items, 0)
        lengths = item_lengths(dataset, np.arange(self._items), epoch=0).astype("<i8")
        self._fixed_lengths = None if _knows_epochs(dataset) else lengths
        self._digest = hashlib.sha256(lengths.tobytes()).hexdigest()[:32]
        self._step = 0
        self._last_loop: _Loop | None = None  # The one that moved the step last; None after a seek.
        self._restore = _Restore.NONE

    def __len__(self) -> int:
        """The steps in an epoch."""
        steps, rest = divmod(self._items, self._step_size)
        return steps + (rest > 0 and not self.drop_last)

    @property
    def real_steps(self) -> int:
        """The steps of an epoch in which this rank has items of its own.

        If the last step has too few for all ranks, the others repeat one. Leave that out of a mean.
        """
        return len(self) - (self.rank >= self._last_items + self._lent)

    @property
    def _last_items(self) -> int:
        return min(self._items - (len(self) - 1) * self._step_size, self._step_size)

    def __iter__(self) -> Iterator[list[Any]]:
        last = self._last_loop
        if last and last.is_restored and not last.has_ended:
            # torchdata restores a loop that had ended like any other, lets it fetch ahead, and then
            # drops it for a new one. So the new one starts where that did.
            self._step = last.first_step
            if last.is_unused:  # If it was trained on after all, the new one is refused.
                self._last_loop = None
        loop = _Loop(self, is_restored=self._restore is _Restore.LOADED)
        self._restore = _Restore.NONE
        return loop

    @property
    def sampler(self) -> Self:
        """Itself. Lightning calls `set_epoch` on a batch sampler's `sampler`."""
        return self

    @property
    def step(self) -> int:
        """That of the next batch that it hands out, counted across epochs."""
        return self._step

    @property
    def epoch(self) -> int:
        """That of the next batch that it hands out."""
        return self._step // len(self)

    def seek(self, step: int) -> None:
        """Make `step` the next."""
        self._step, self._last_loop = check_int("step", step, 0), None

    def set_epoch(self, epoch: int) -> None:
        """Move on to an epoch's first step. It never moves back, so it cannot undo a resume."""
        if (first := check_int("epoch", epoch, 0) * len(self)) >= self._step:
            self.seek(first)

    def state_dict(self, step: int | None = None) -> dict[str, Any]:
        """The state after the last batch handed out. It is the same on every rank.

        Args:
            step: The steps trained on so far. It is needed while batches are fetched ahead.
        """
        # torchdata asks as it fetches each batch, and keeps the answer until that is trained on.
        if step is None and self._is_ahead and not any(frameworks.frames(_TORCHDATA)):
            raise CheckpointError(
                "batches have been fetched ahead of training, so a resume from here would skip "
                "them. Give the number of steps trained on so far, as state_dict(step=...)."
            )
        step = self._step if step is None else check_int("step", step, 0)
        body = {"kind": _KIND, "settings": self._order_settings(), "step": step}
        return to_state_dict(seal(body | ({"lent": self._lent} if self._lent else {})))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a state of any world size, with the same `batch_size * world_size`."""
        saved = unseal(from_state_dict(state_dict))
        if saved.get("kind") != _KIND:
            raise CheckpointError(
                "the state is not a LengthSampler's. Give it to the loader that made it."
            )
        settings, step, lent = saved.get("settings"), saved.get("step"), saved.get("lent", 0)
        if not (isinstance(settings, dict) and type(step) is int and 0 <= step <= MAX_COUNT):
            raise damaged("a field is missing or wrong")
        ours = self._order_settings()
        if "order" in ours and "order" not in settings:
            raise CheckpointError(
                "the state is of a run in order 1, whose holdout takes other documents than this "
                "dataset's, so validation would get documents that the run has trained on. Give "
                "order=1 to both the training and the validation Documents."
            )
        for name in {"order": None} | ours:
            if settings.get(name) != ours.get(name):
                raise CheckpointError(
                    f"the state has {name}={quoted(settings.get(name))}, and this sampler "
                    f"{ours.get(name)!r}. That gives another order, so use the state's, or start a "
                    "new run." + _IF_UNPADDED * (name in ("items", "lengths_digest"))
                )
        if type(lent) is not int or not 0 <= lent < self._step_size:
            raise damaged("its last step has items that cannot be")
        self._lent, self._may_repeat = lent, True
        self.seek(step)
        if self._restore is _Restore.ASKED:
            self._restore = _Restore.LOADED

    @property
    def _is_ahead(self) -> bool:
        return self._last_loop is not None and self._last_loop.is_ahead

    def _check_start(self) -> None:
        """Refuse a `for` that would lose batches, or give this rank the wrong ones."""
        rank, world_size = find_ranks(*self._given_ranks)
        if world_size > 1 and (rank, world_size) != (self.rank, self.world_size):
            raise ConfigError(
                f"this LengthSampler was made as rank {self.rank} of {self.world_size}, and the "
                f"process is now rank {rank} of {world_size}. Make it after init_process_group, "
                "or give it rank= and world_size=."
            )
        if self.world_size > 1 and frameworks.inside_accelerate():
            raise ConfigError(
                "Accelerate would share out batches that are already this rank's, and lose the "
                "others. Give the LengthSampler world_size=1, or do not prepare() its DataLoader."
            )
        if fault := frameworks.split_replica(self.rank, self.world_size):
            raise ConfigError(fault)
        if self._last_items + self._lent < self.world_size and not self._may_repeat:
            raise ConfigError(
                f"an epoch's last step has {self._last_items} of the {self._items:,} items for "
                f"{self.world_size} ranks. To leave it out, give drop_last=True. With "
                "drop_last=False the other ranks repeat an item: then leave the steps from the "
                "sampler's real_steps on out of any mean."
            )
        if self._is_ahead:
            raise ConfigError(
                "an earlier loop fetched batches ahead and ended before it used them, so this one "
                "would skip them. First call the sampler's seek() with the number of steps trained "
                "on so far, or its set_epoch() to move on to the next epoch."
            )

    def _next_batch(self, order: Int64s) -> list[Any]:
        """This rank's keys, from the `order` of the current epoch."""
        epoch, number = divmod(self._step, len(self))
        first, end = (
            it * self._step_size - self._lent * (it == len(self) - 1) for it in (number, number + 1)
        )
        items = order[first:end].tolist()
        mine = items[self.rank :: self.world_size] or [items[self.rank % len(items)]]
        self._step += 1
        return [(epoch, index) for index in mine] if self._fixed_lengths is None else mine

    def _order_settings(self) -> dict[str, object]:
        return {
            "seed": self._seed,
            "global_batch_size": self._step_size,
            "bucket_steps": self._bucket_steps,
            "drop_last": self.drop_last,
            "items": self._items,
            "lengths_digest": self._digest,
            # Both rules of holdouts may leave the same lengths.
            **({"order": 2} if _holds_out_by_file(self.dataset) else {}),
        }

    def _order(self, epoch: int) -> Int64s:
        """The epoch's items, step after step."""
        items = permutation(self._items, self._seed, epoch, _SHUFFLE_ITEMS)
        whole = self._items // self._step_size * self._step_size
        bucket, fixed = self._bucket_steps * self._step_size, self._fixed_lengths
        for first in range(0, whole, bucket):
            some = items[first : min(first + bucket, whole)]
            lengths = item_lengths(self.dataset, some, epoch) if fixed is None else fixed[some]
            some[:] = some[np.argsort(lengths, kind="stable")]
        steps = items[:whole].reshape(-1, self._step_size)
        steps[:] = steps[permutation(len(steps), self._seed, epoch, _SHUFFLE_STEPS)]
        return items


class _Loop:
    """One `for` over a sampler. It ends once it has given the last batch of an epoch."""

    def __init__(self, sampler: LengthSampler, is_restored: bool) -> None:
        self._sampler = sampler
        self.is_restored = is_restored  # By torchdata, with workers.
        self.has_ended = False
        self.first_step = sampler.step
        self._left_at: int | None = None  # The sampler's step after the last batch given.
        self._epoch, self._order = -1, np.empty(0, np.int64)
        # These two come from the call stack, so they decide only whether there is an error.
        self._held_by_workers: Sized | None = None
        self._in_accelerate = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> list[Any]:
        sampler = self._sampler
        sampler._restore = _Restore.NONE
        self.has_ended |= self._left_at == sampler.step and sampler.step % len(sampler) == 0
        if self.has_ended:
            raise StopIteration
        if self._left_at is None:
            sampler._check_start()
            self._held_by_workers = _batches_in_workers()
            self._in_accelerate = frameworks.inside_accelerate()
        elif self._left_at != sampler.step and self._held_by_workers is not None:
            raise ConfigError(
                "the sampler was moved while a DataLoader's workers held batches from its old "
                "place. Move it before the loop starts. Under Lightning, use a StatefulDataLoader, "
                "and call set_epoch(trainer.fit_loop.epoch_progress.current.processed) in "
                "train_dataloader()."
            )
        if self._epoch != sampler.epoch:  # At first, and after a move.
            self._epoch, self._order = sampler.epoch, sampler._order(sampler.epoch)
        batch = sampler._next_batch(self._order)
        self._left_at, sampler._last_loop = sampler.step, self
        return batch

    @property
    def is_ahead(self) -> bool:
        """Whether it has given batches that have not reached the training loop."""
        reads_ahead = self._in_accelerate or self.is_restored
        return bool(self._held_by_workers) or (reads_ahead and not self.has_ended)

    @property
    def is_unused(self) -> bool:
        """Whether none of its batches has reached the training loop."""
        return self._left_at == self.first_step + len(self._held_by_workers or ())

    def state_dict(self) -> dict[str, Any]:
        """Empty, but torchdata's call of it is a sign."""
        self._sampler._restore = _Restore.ASKED if self._left_at is None else _Restore.NONE
        return {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """torchdata asks for a state only if this is here too."""


def _batches_in_workers() -> Sized | None:
    """The calling DataLoader's own record of the batches that it has yet to hand on, if any."""
    callers = (it.f_locals.get("self") for it in frameworks.frames("torch.utils.data.dataloader"))
    return getattr(next(callers, None), "_task_info", None)


def _holds_out_by_file(dataset: Any) -> bool:
    """Whether it is, or is a view of, `Documents` with a holdout of order 2."""
    own = getattr(dataset, "__dict__", {})
    inner = (own[it] for it in ("dataset", "documents", "windows") if it in own)
    return bool(own.get("_holds_out_by_file")) or any(map(_holds_out_by_file, inner))


def _knows_epochs(dataset: Any) -> bool:
    while isinstance(dataset, Shard):
        dataset = dataset.dataset
    return hasattr(dataset, "window_lengths")
