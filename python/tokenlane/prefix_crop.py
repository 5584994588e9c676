"""An augmentation that drops a random prefix from a document's first window."""

import numbers
from collections.abc import Sequence

import numpy as np

from tokenlane._config.checks import check_int
from tokenlane._map.keys import Indices, Int64s, Key, check_indices, check_key
from tokenlane._support.quoting import quoted
from tokenlane._support.splitmix import GAMMA, MAX_SEED, mix
from tokenlane.errors import ConfigError
from tokenlane.windows import Item, Windows

_EPOCH_STEP = np.uint64(0xD1B54A32D192ED03)


class PrefixCrop:
    """Windows, of which some that begin a document lose a prefix. For training data only.

    An item is a pure function of `seed`, the epoch and its index. A key is an index, which is of
    the epoch given to `set_epoch`, or `(epoch, index)`. Only the second is right in persistent
    workers and in workers that fetch ahead, whose copies miss `set_epoch`.

    Beside the cropped `input_ids`, `labels` and `window_start`, an item has `crop_offset`,
    `original_window_start`, `uncropped_length`, `sample_index` and `sample_epoch`.

    Args:
        probability: That a first window with tokens to spare is cropped.
        min_remaining_tokens: The fewest inputs that a crop leaves.
    """

    def __init__(
        self,
        windows: Windows,
        seed: int = 42,
        probability: float = 0.30,
        min_remaining_tokens: int = 8,
    ) -> None:
        if not isinstance(windows, Windows):
            raise ConfigError(
                f"windows is a {type(windows).__name__}; give tokenlane.Windows(documents, length)."
            )
        is_number = isinstance(probability, numbers.Real) and not isinstance(probability, bool)
        if not (is_number and 0 <= probability <= 1):
            raise ConfigError(f"probability is {quoted(probability)}; give a number from 0 to 1.")
        self.windows = windows
        self.seed = check_int("seed", seed, 0, MAX_SEED)
        self.probability = float(probability)
        self.min_remaining_tokens = check_int("min_remaining_tokens", min_remaining_tokens, 1)
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """The epoch that a plain index is of."""
        self.epoch = check_int("epoch", epoch, 0)

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, key: Key) -> Item:
        return self.__getitems__([key])[0]

    def __getitems__(self, keys: Sequence[Key]) -> list[Item]:
        pairs = [check_key(key, len(self)) for key in keys]
        epochs = [self._epoch_or_current(epoch) for epoch, _ in pairs]
        indices = [index for _, index in pairs]
        offsets = self._offsets(np.array(epochs, np.int64), np.array(indices, np.int64))
        items = self.windows.__getitems__(indices)
        return list(map(_cropped, items, offsets.tolist(), epochs, indices))

    def window_lengths(self, indices: Indices | None = None, epoch: int | None = None) -> Int64s:
        """The inputs in each of those items, or in all, once cropped. It reads nothing."""
        checked = check_indices(indices, len(self))
        flat = checked.ravel()
        offsets = self._offsets(np.array([self._epoch_or_current(epoch)]), flat)
        return (self.windows.window_lengths(flat) - offsets).reshape(checked.shape)

    def _epoch_or_current(self, epoch: int | None) -> int:
        return self.epoch if epoch is None else check_int("epoch", epoch, 0)

    def _offsets(self, epochs: Int64s, indices: Int64s) -> Int64s:
        spare = self.windows.window_lengths(indices) - self.min_remaining_tokens
        base = epochs.astype(np.uint64) * _EPOCH_STEP + np.uint64(self.seed) + GAMMA
        draw = mix(base + indices.astype(np.uint64))
        chosen = draw >> np.uint64(11) < np.uint64(int(self.probability * 2**53))
        chosen &= (spare >= 1) & (self.windows.window_starts(indices) == 0)
        offsets = mix(draw + GAMMA) % np.maximum(spare, 1).astype(np.uint64)
        return np.where(chosen, 1 + offsets.astype(np.int64), 0)


def _cropped(item: Item, offset: int, epoch: int, index: int) -> Item:
    return {
        "input_ids": item["input_ids"][offset:],
        "labels": item["labels"][offset:],
        "window_start": item["window_start"] + offset,
        "crop_offset": offset,
        "original_window_start": item["window_start"],
        "uncropped_length": len(item["input_ids"]),
        "sample_index": index,
        "sample_epoch": epoch,
    }
