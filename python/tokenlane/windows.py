"""Documents as next-token examples of a bounded length."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tokenlane._config.checks import check_int
from tokenlane._map.keys import Indices, Int64s, Key, check_indices, check_key, fetch, is_map_style
from tokenlane.errors import ConfigError, DataError

Item = dict[str, Any]


class Windows:
    """Each document of two tokens or more, as consecutive windows of up to `length` inputs.

    An item has int64 `input_ids`, `labels` that are each input's next token, and `window_start`,
    its first input's position in the document. Every token but a document's first is a label once.
    A key is an index, or `(epoch, index)`, whose epoch changes nothing here.

    Args:
        documents: `Documents`, or any sequence of token sequences. Their lengths are taken once.
    """

    def __init__(self, documents: Any, length: int) -> None:
        if not is_map_style(documents):
            raise ConfigError(
                f"documents is a {type(documents).__name__}; give tokenlane.Documents(source), or "
                "a list of token arrays."
            )
        if column := getattr(documents, "_column_of_prompts", None):
            raise ConfigError(
                f"{documents!r} has {column}, by which some tokens are no targets, and Windows "
                "would make a label of each. Train on them with a tokenlane.torch.Dataset. To take "
                "the ids as they are, give the Documents stored_targets=False."
            )
        self.documents = documents
        self.length = check_int("length", length, 1)
        self._inputs = np.maximum(_lengths_of(documents) - 1, 0)
        # Each document's first window, then their total.
        self._firsts = np.concatenate([[0], np.cumsum(-(-self._inputs // self.length))])

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __getitem__(self, key: Key) -> Item:
        return self.__getitems__([key])[0]

    def __getitems__(self, keys: Sequence[Key]) -> list[Item]:
        numbers, starts = self._locate([check_key(it, len(self))[1] for it in keys])
        distinct = np.unique(numbers).tolist()
        documents = dict(zip(distinct, fetch(self.documents, distinct), strict=True))
        return [
            self._cut(number, documents[number], start)
            for number, start in zip(numbers.tolist(), starts.tolist(), strict=True)
        ]

    def window_lengths(self, indices: Indices | None = None, epoch: int | None = None) -> Int64s:
        """The inputs in each of those items, or in all. It reads nothing."""
        numbers, starts = self._locate(indices)
        return np.minimum(self._inputs[numbers] - starts, self.length)

    def window_starts(self, indices: Indices | None = None) -> Int64s:
        """The `window_start` of each of those items, or of all. It reads nothing."""
        return self._locate(indices)[1]

    def _locate(self, indices: Indices | None) -> tuple[Int64s, Int64s]:
        """Each window's document, and its start in it."""
        windows = check_indices(indices, len(self))
        numbers = np.searchsorted(self._firsts, windows, side="right") - 1
        return numbers, (windows - self._firsts[numbers]) * self.length

    def _cut(self, number: int, document: Sequence[int], start: int) -> Item:
        tokens = np.asarray(document[start : start + self.length + 1])
        if len(document) != self._inputs[number] + 1:
            raise DataError(
                f"document {number} has {len(document)} tokens, and had {self._inputs[number] + 1} "
                "when the windows were counted. Make the Windows again."
            )
        if tokens.ndim != 1 or tokens.dtype.kind not in "iu":
            raise DataError(f"document {number} is not a sequence of integers. Tokenize it first.")
        return {
            "input_ids": tokens[:-1].astype(np.int64),
            "labels": tokens[1:].astype(np.int64),
            "window_start": start,
        }


def _lengths_of(documents: Any) -> Int64s:
    if callable(getattr(documents, "lengths", None)):
        return np.asarray(documents.lengths(np.arange(len(documents))), np.int64)
    first = documents[0] if len(documents) else ()
    if isinstance(first, dict | str):
        raise ConfigError(
            f"each document is a {type(first).__name__}; give its token ids alone, as an array."
        )
    return np.array([len(documents[number]) for number in range(len(documents))], np.int64)
