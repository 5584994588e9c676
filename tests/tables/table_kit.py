"""Small tables, a model of padding in plain Python, and ways to read a TableLoader."""

import itertools
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tokenlane
from making import SHARED_LANES, TIGHT_BUDGET, filtered
from tokenlane import Column

COLUMNS = {"id": Column(), "items": Column(4)}


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def items_of(row):
    return [row * 10 + k for k in range(row % 7)]


def write_rows(folder, groups=((7, 100, 1), (30,), (1, 64))):
    """A file for each tuple of row group sizes. `id` counts the rows, and `items` follows it."""
    folder.mkdir(parents=True, exist_ok=True)
    schema = pa.schema({"id": pa.int64(), "items": pa.list_(pa.int32())})
    ids = itertools.count()
    for number, sizes in enumerate(groups):
        with pq.ParquetWriter(folder / f"part-{number}.parquet", schema) as writer:
            for size in sizes:
                rows = list(itertools.islice(ids, size))
                writer.write_table(pa.table([rows, list(map(items_of, rows))], schema=schema))
    return folder


def open_table(source, columns=COLUMNS, **settings):
    """A loader whose settings may be wasteful on purpose."""
    with filtered(SHARED_LANES, TIGHT_BUDGET):
        return tokenlane.TableLoader(source, columns, **settings)


def fresh_ids(batch):
    """Without the rows that only fill the step."""
    return batch["id"][batch["row_mask"]].tolist()


def take(loader, steps):
    return [fresh_ids(batch) for batch in itertools.islice(loader.stream(), steps)]


def run_job(source, world_size, steps, state=None, **settings):
    """Each step's rows over all ranks, sorted, and the checkpoint that the ranks agree on."""
    ranks, states = [], []
    for rank in range(world_size):
        with open_table(source, rank=rank, world_size=world_size, **settings) as loader:
            if state is not None:
                loader.resume(state)
            ranks.append(take(loader, steps))
            states.append(loader.checkpoint())
    assert len(set(states)) == 1
    return [sorted(itertools.chain(*step)) for step in zip(*ranks, strict=True)], states[0]


def read_all(source, columns, batch_size=64, **settings):
    """One epoch, each array's batches joined, without the rows that only fill the last step.

    It is read twice: with the table's pages kept, and as if the table were too large for that.
    """
    found = []
    for keep_pages in (True, False):
        with open_table(source, columns, batch_size=batch_size, **settings) as loader:
            loader._run._keeps_chunks &= keep_pages
            batches = list(loader)
        found.append(
            {key: np.concatenate([it[key][it["row_mask"]] for it in batches]) for key in batches[0]}
        )
    np.testing.assert_equal(*found)
    return found[0]


def shaped(cell, lengths, side):
    """A cell as nested lists of those lengths, with None for padding."""
    if not lengths:
        return cell
    length, *inner = lengths
    kept = (cell or [])[-length:] if side == "left" else (cell or [])[:length]
    filler = [None] * (length - len(kept))
    return [shaped(it, inner, side) for it in (filler + kept if side == "left" else kept + filler)]


def assert_column(found, name, cells, column, dtype):
    lengths = np.atleast_1d(column.length or []).tolist()
    wanted = np.array([shaped(cell, lengths, column.side) for cell in cells], object)
    mask = np.not_equal(wanted, None)
    values = np.where(mask, wanted, column.padding).astype(dtype)
    np.testing.assert_array_equal(found[name], values, strict=True)
    np.testing.assert_array_equal(found[f"{name}_mask"], mask, strict=True)


def random_cells(rows, dtype, depth, seed, nulls=0.1, longest=9, spread=None):
    """Values over the type's whole range, or over `spread`, in `depth` levels of lists."""
    rng, dtype = random.Random(seed), np.dtype(dtype)

    def value():
        if dtype.kind == "b":
            return rng.random() < 0.5
        if dtype.kind == "f":
            return float(dtype.type(rng.uniform(-1000, 1000)))
        limits = np.iinfo(dtype)
        least, most = spread or (limits.min, limits.max)
        return rng.randint(max(least, limits.min), min(most, limits.max))

    def cell(depth):
        if rng.random() < nulls:
            return None
        return [cell(depth - 1) for _ in range(rng.randint(0, longest))] if depth else value()

    return [cell(depth) for _ in range(rows)]


def as_arrow(cells, dtype, depth):
    kind = pa.from_numpy_dtype(dtype)
    for _ in range(depth):
        kind = pa.list_(kind)
    return pa.array(cells, kind)
