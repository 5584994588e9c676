"""What follows from the edges of a packed batch's pieces, and the batch laid out anew."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tokenlane import _core
from tokenlane._config.targets import IGNORED_LABEL
from tokenlane._run.tokens import TokenRun

Int32s = NDArray[np.int32]


def positions_in(edges: NDArray[np.int32], dtype: DTypeLike) -> NDArray[Any]:
    """Each token's position in its piece."""
    positions = np.arange(edges[-1], dtype=dtype)
    positions -= np.repeat(edges[:-1], np.diff(edges))
    return positions


def count_before(edges: NDArray[np.int32], mask: NDArray[np.bool_]) -> NDArray[np.int32]:
    """The tokens before each edge at which `mask` is true."""
    return np.append(0, np.cumsum(mask))[edges].astype(np.int32)


@dataclass(frozen=True)
class Relaid:
    """Some of a batch's rows, or its pieces with padding after each. It reads as a batch does."""

    step: int
    tokens: _core.TokenArray
    labels: Int32s | None
    columns: list[Int32s]
    boundaries: Int32s
    numbers: NDArray[np.int64]  # Each piece's in the batch as it was packed. New padding has -1.
    lengths: Int32s
    sequences: NDArray[np.int64]
    sources: list[int]
    after_gaps: list[int]  # As the packed batch has them.
    mask: NDArray[np.bool_] | None  # Of the real tokens, unless those come first in each row.

    def aligned(self, number: int) -> Int32s:
        return self.columns[number]

    @classmethod
    def taken(cls, packed: "_core.TokenBatch | Relaid", run: TokenRun, rows: list[int]) -> Self:
        width, edges, sources = packed.tokens.shape[1], packed.boundaries, packed.sources
        firsts, lasts = (np.searchsorted(edges, np.add(rows, it) * width) for it in (0, 1))
        starts = [edges[firsts[n] : lasts[n]] + (n - row) * width for n, row in enumerate(rows)]
        mask = packed.mask if isinstance(packed, Relaid) else None
        taken = np.concatenate([np.arange(*it) for it in zip(firsts, lasts, strict=True)])
        return cls(
            packed.step,
            _as_tokens(packed.tokens[rows]),
            None if packed.labels is None else packed.labels[rows],
            [packed.aligned(it)[rows] for it in range(len(run.columns))],
            np.concatenate([*starts, [len(rows) * width]]).astype(np.int32),
            packed.numbers[taken] if isinstance(packed, Relaid) else taken,
            packed.lengths[rows],
            packed.sequences[rows],
            [sources[it] for it in rows],
            np.flatnonzero(np.isin(taken, packed.after_gaps)).tolist() if packed.after_gaps else [],
            None if mask is None else mask[rows],
        )

    @classmethod
    def spread(cls, packed: _core.TokenBatch, run: TokenRun) -> Self:
        """Each piece starts at a multiple of `piece_multiple`. The packing has kept the room."""
        (count, width), multiple = packed.tokens.shape, run.spec.piece_multiple
        starts, sizes = packed.boundaries[:-1], np.diff(packed.boundaries)
        is_real = starts % width < packed.lengths[starts // width]
        rows, padded = starts[is_real] // width, -(-sizes[is_real] // multiple) * multiple
        before = np.cumsum(padded) - padded
        moved = rows * width + before - before[np.searchsorted(rows, rows)]

        changes = np.zeros(count * width + 1, np.int8)
        changes[moved] += 1
        changes[moved + sizes[is_real]] -= 1
        mask = np.cumsum(changes[:-1], dtype=np.int8).view(bool).reshape(count, width)
        was_real = np.arange(width) < packed.lengths[:, None]

        def apart(values: Int32s, fill: int) -> Int32s:
            result = np.full((count, width), fill, np.int32)
            result[mask] = values[was_real]
            return result

        edges = np.unique(np.concatenate([moved, moved + padded, np.arange(count + 1) * width]))
        numbers = np.full(len(edges) - 1, -1)
        numbers[np.searchsorted(edges, moved)] = np.flatnonzero(is_real)
        return cls(
            packed.step,
            _as_tokens(apart(packed.tokens, run.spec.pad)),
            None if packed.labels is None else apart(packed.labels, IGNORED_LABEL),
            [apart(packed.aligned(n), fill) for n, fill in enumerate(run.columns.values())],
            edges.astype(np.int32),
            numbers,
            packed.lengths,
            packed.sequences,
            packed.sources,
            [],
            mask,
        )


def _as_tokens(values: Int32s) -> _core.TokenArray:
    def to_arrow(requested_schema: object = None) -> object:
        import pyarrow

        rows = pyarrow.FixedSizeListArray.from_arrays(np.ravel(values), values.shape[1])
        return rows.__arrow_c_array__()

    tokens = values.view(_core.TokenArray)
    vars(tokens)["__arrow_c_array__"] = to_arrow
    return tokens
