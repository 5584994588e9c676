"""Shuffling a stream of documents through a buffer."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from tokenlane.pretokenize._encode.documents import take
from tokenlane.pretokenize._encode.encoder import Integers


def shuffled(tables: Iterable[pa.Table], buffer: int, seed: int, shard: int) -> Iterator[pa.Table]:
    """Fill the buffer, let a random half out in a random order, and fill it again.

    The order depends on the number of documents, and not on how they are cut into tables.
    """
    if buffer <= 1:
        yield from tables
        return
    orders = (_permutation(f"{seed} {shard} {turn}", buffer) for turn in itertools.count())
    held: list[pa.Table] = []
    count = 0
    for table in tables:
        held.append(table)
        count += len(table)
        while count > buffer:
            documents = pa.concat_tables(held)
            full, order = documents.slice(0, buffer).combine_chunks(), next(orders)
            yield take(full, order[: buffer // 2])
            held = [take(full, order[buffer // 2 :]), documents.slice(buffer)]
            count -= buffer // 2
    if count:
        yield take(pa.concat_tables(held), _permutation(f"{seed} {shard} last", count))


def _permutation(key: str, count: int) -> Integers:
    """From a standard hash, since NumPy's generators may change between its releases."""
    draws = np.frombuffer(hashlib.shake_128(key.encode()).digest(8 * count), "<u8")
    return np.argsort(draws, kind="stable")
