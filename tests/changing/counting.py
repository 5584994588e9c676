"""Data whose tokens count upward, so that each names its place, and a job that reads it."""

import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa

import tokenlane
from loading.fim_model import IDS
from making import WASTEFUL, filtered, pieces_of, quiet_loader, write

EOS = 0
ADDED = {EOS, *IDS.values()}


class Corpus:
    """Token `(file * 1000 + row) * 1000 + k + 1` is the k-th of that row."""

    def __init__(self, folder, sizes=(40, 25, 60, 30), longest=70, seed=0):
        random = np.random.default_rng(seed)
        self.paths, self.documents = [], {}
        for file, size in enumerate(sizes):
            lengths = random.integers(1, longest, size) * (random.random(size) > 0.05 * (file % 2))
            rows = [
                [(file * 1000 + row) * 1000 + k + 1 for k in range(n)]
                for row, n in enumerate(lengths)
            ]
            columns = {
                "input_ids": pa.array(rows, pa.list_(pa.int32())),
                "score": random.integers(0, 5, size),
                "id": [file * 1000 + row for row in range(size)],
            }
            path = str(write(Path(folder) / f"part-{file}.parquet", columns, row_group_size=9))
            self.paths.append(path)
            self.documents |= {(path, row): it for row, it in enumerate(rows)}

    def seen(self, tokens):
        """For `loader.seen()`, by file and row."""
        counts = Counter((it - 1) // 1000 for it in tokens if it not in ADDED)
        return {(self.paths[it // 1000], it % 1000): count for it, count in counts.items()}


def epoch_of(source, **settings):
    """What an epoch has, by a single pass in storage order."""
    once = source._with(weight=None, max_epochs=None, fim=None)
    with quiet_loader(
        once, seq_len=100, batch_size=8, shuffle=False, repeat=False, **settings
    ) as it:
        return Counter(token for batch in it for piece in pieces_of(batch) for token in piece)


def run(source, world_size, steps, state=None, partly_read="rest", **settings):
    """Each sequence's step, source and tokens, in the job's order, and then its checkpoint."""
    found, states = {}, []
    for rank in range(world_size):
        with quiet_loader(source, rank=rank, world_size=world_size, **settings) as loader:
            if state:
                loader.resume(state, allow_changes=True, partly_read=partly_read)
            with filtered(*WASTEFUL):
                for batch in itertools.islice(loader.stream(), steps):
                    rows = zip(np.asarray(batch.tokens), batch.mask, batch.sources, strict=True)
                    for number, (row, mask, name) in zip(batch.sequence_ids, rows, strict=True):
                        found[number] = batch.step, name, row[mask].tolist()
            states.append(loader.checkpoint())
    return [found[it] for it in sorted(found)], tokenlane.merge(states)


def tokens_of(sequences, name="default"):
    return [it for _, source, row in sequences if source == name for it in row if it not in ADDED]


def seen_of(loader, *arguments):
    rows = loader.seen(*arguments).read_all().to_pylist()
    return {(it["_file"], it["_row"]): it["tokens_seen"] for it in rows if it["tokens_seen"] != 0}
