"""A run's lanes and blocks. Their rules are part of the order, which docs/order.md fixes."""

from collections.abc import Sequence
from typing import NamedTuple

from tokenlane._spec.loader import LoaderSpec
from tokenlane._spec.stream import DEFAULT_LANES

DEFAULT_BLOCK_TOKENS = 2**21


class Layout(NamedTuple):
    lanes: int
    block_tokens: int
    join_row_groups: bool = False


def usual_layout(spec: LoaderSpec) -> Layout:
    lanes = spec.lanes if isinstance(spec.lanes, int) else DEFAULT_LANES if spec.shuffle else 1
    return Layout(lanes, spec.block_tokens or DEFAULT_BLOCK_TOKENS)


def auto_layout(spec: LoaderSpec, tokens: Sequence[int]) -> Layout:
    """What lanes="auto" picks for sources of so many tokens."""
    seq_len, has_bins = spec.seq_len, spec.packing == "best_fit"
    # What the whole job holds at once. A corpus that is large enough for more has many ranks.
    held = _clamp(_power_of_two(sum(tokens) // 32), 2**30, 2**35) // len(tokens)
    # Smaller blocks would share too many pages, or leave too many bins half empty.
    least, most = (2**18, 2**26) if has_bins else (2**17, DEFAULT_BLOCK_TOKENS)
    smallest = _clamp(32 * seq_len, least, most)
    # Each lane needs a few sequences of each source, or a source's epoch ends in some lanes first.
    room = min(held // smallest, sum(tokens) // (32 * seq_len), min(tokens) // (4 * seq_len))
    lanes = _clamp(_power_of_two(room), DEFAULT_LANES, 8192) if spec.shuffle else 1
    block_tokens = _clamp(held // lanes, smallest, max(smallest, DEFAULT_BLOCK_TOKENS))
    return Layout(lanes, spec.block_tokens or block_tokens, join_row_groups=has_bins)


def _power_of_two(number: int) -> int:
    """The largest that is no larger, or 0."""
    return 1 << number.bit_length() >> 1


def _clamp(number: int, least: int, most: int) -> int:
    return max(least, min(number, most))
