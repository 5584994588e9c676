"""Batches of items of about one length, for map-style datasets."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tokenlane._config.checks import MAX_COUNT, MAX_ID, check_bool, check_int
from tokenlane._config.ranks import find_ranks
from tokenlane._map.keys import Int64s
from tokenlane._map.lengths import item_lengths
from tokenlane._map.splitmix import MAX_SEED, permutation
from tokenlane._state.sealed import damaged, seal, unseal
from tokenlane._support import stack
from tokenlane.checkpoint import from_state_dict, to_state_dict
from tokenlane.errors import CheckpointError, ConfigError
from tokenlane.shard import Shard, check_dataset

_KIND = "length-sampler"
_SHUFFLE_ITEMS, _SHUFFLE_STEPS = 1, 2


class LengthSampler:
    """A `batch_sampler` whose batches need little padding.

    Each epoch shuffles the items, sorts them by length within buckets, cuts those into steps and
    shuffles the steps. All ranks get as many batches, and in a step, of about the same length.
    A `for` runs to the end of the epoch; the next goes on.

    Args:
        dataset: A map-style one whose items are token ids, or dicts with `input_ids`. Its lengths
            are taken once, and its keys are indices. One with `window_lengths`, as `Windows` and
            `PrefixCrop` have, is asked in each epoch, and its keys are `(epoch, index)`.
        batch_size: Items for each rank and step.
        bucket_steps: How many steps are sorted together. More pads less, and mixes less.
        drop_last: Leave out the items that do not fill a step, others in each epoch. If not, they
            are a short last step, in which a rank that would get none repeats another's.
        rank: With `world_size`, found as `Loader` finds them.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        *,
        seed: int = 0,
        bucket_steps: int = 100,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self.dataset = dataset if hasattr(dataset, "window_lengths") else check_dataset(dataset)
        self.rank, self.world_size = find_ranks(rank, world_size)
        if self.world_size > 1 and isinstance(dataset, Shard) and dataset.world_size > 1:
            raise ConfigError(
                "dataset is one rank's Shard, and the sampler would share it out again. Give the "
                "whole dataset, or world_size=1."
            )
        self.batch_size = check_int("batch_size", batch_size, 1, MAX_ID)
        self.drop_last = check_bool("drop_last", drop_last)
        self._seed = check_int("seed", seed, 0, MAX_SEED)
        self._bucket_steps = check_int("bucket_steps", bucket_steps, 1, MAX_ID)
        self._step_size = self.batch_size * self.world_size
        self._items = len(dataset)
        if not len(self):
            raise ConfigError(
                f"the dataset has {self._items:,} items and a step takes {self._step_size:,}, "
                "which leaves no step. Check the data, or lower batch_size."
            )
        lengths = item_lengths(dataset, np.arange(self._items), epoch=0).astype("<i8")
        self._fixed_lengths = None if _knows_epochs(dataset) else lengths
        self._digest = hashlib.sha256(lengths.tobytes()).hexdigest()[:32]
        self._step = 0

    def __len__(self) -> int:
        """The steps in an epoch."""
        steps, rest = divmod(self._items, self._step_size)
        return steps + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[list[Any]]:
        if self.world_size > 1 and stack.inside_accelerate():
            raise ConfigError(
                "Accelerate would share out batches that are already this rank's, and lose the "
                "others. Give the LengthSampler world_size=1, or do not prepare() its DataLoader."
            )
        if fault := stack.split_replica(self.rank, self.world_size):
            raise ConfigError(fault)
        if stack.restoring_finished_iterator():
            return
        epoch, order = -1, np.empty(0, np.int64)
        while True:
            if self.epoch != epoch:  # At first, and after a move.
                epoch, order = self.epoch, self._order(self.epoch)
            first = self._step % len(self) * self._step_size
            items = order[first : first + self._step_size].tolist()
            mine = items[self.rank :: self.world_size] or [items[self.rank % len(items)]]
            self._step = after = self._step + 1
            yield [(epoch, index) for index in mine] if self._fixed_lengths is None else mine
            if self._step == after and after % len(self) == 0:
                return

    @property
    def step(self) -> int:
        """That of the next batch, counted across epochs."""
        return self._step

    @property
    def epoch(self) -> int:
        """That of the next batch."""
        return self._step // len(self)

    def seek(self, step: int) -> None:
        """Make `step` the next."""
        self._step = check_int("step", step, 0)

    def set_epoch(self, epoch: int) -> None:
        """Move on to an epoch's first step. It never moves back, so it cannot undo a resume."""
        self.seek(max(self._step, check_int("epoch", epoch, 0) * len(self)))

    def state_dict(self, step: int | None = None) -> dict[str, Any]:
        """The state after the last batch handed out. It is the same on every rank.

        Args:
            step: The steps trained on so far. Give it where a DataLoader's workers fetch ahead.
        """
        step = self._step if step is None else check_int("step", step, 0)
        return to_state_dict(seal({"kind": _KIND, "settings": self._fixed(), "step": step}))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a state of any world size, with the same `batch_size * world_size`."""
        saved = unseal(from_state_dict(state_dict))
        if saved.get("kind") != _KIND:
            raise CheckpointError(
                "the state is not a LengthSampler's. Give it to the loader that made it."
            )
        settings, step = saved.get("settings"), saved.get("step")
        if not (isinstance(settings, dict) and type(step) is int and 0 <= step <= MAX_COUNT):
            raise damaged("a field is missing or wrong")
        for name, ours in self._fixed().items():
            if settings.get(name) != ours:
                raise CheckpointError(
                    f"the state has {name}={settings.get(name)!r}, and this sampler {ours!r}. That "
                    "gives another order, so use the state's, or start a new run."
                )
        self._step = step

    def _fixed(self) -> dict[str, object]:
        return {
            "seed": self._seed,
            "global_batch_size": self._step_size,
            "bucket_steps": self._bucket_steps,
            "drop_last": self.drop_last,
            "items": self._items,
            "lengths_digest": self._digest,
        }

    def _lengths(self, indices: Int64s, epoch: int) -> Int64s:
        if self._fixed_lengths is None:
            return item_lengths(self.dataset, indices, epoch)
        return self._fixed_lengths[indices]

    def _order(self, epoch: int) -> Int64s:
        """The epoch's items, step after step."""
        items = permutation(self._items, self._seed, epoch, _SHUFFLE_ITEMS)
        whole = self._items // self._step_size * self._step_size
        bucket = self._bucket_steps * self._step_size
        for first in range(0, whole, bucket):
            some = items[first : min(first + bucket, whole)]
            some[:] = some[np.argsort(self._lengths(some, epoch), kind="stable")]
        steps = items[:whole].reshape(-1, self._step_size)
        steps[:] = steps[permutation(len(steps), self._seed, epoch, _SHUFFLE_STEPS)]
        return items


def _knows_epochs(dataset: Any) -> bool:
    while isinstance(dataset, Shard):
        dataset = dataset.dataset
    return hasattr(dataset, "window_lengths")
