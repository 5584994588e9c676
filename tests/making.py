"""Small datasets whose tokens name their origin, and ways to read a loader."""

import contextlib
import itertools
import json
import random
import re
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import model
import tokenlane
from tokenlane.checkpoint import Checkpoint

# What tiny data and wasteful settings provoke, for `pytest.mark.filterwarnings` or `filtered`.
SHARED_LANES = r"ignore:\d+ ranks share lanes"
TIGHT_BUDGET = "ignore:memory_budget has room for only"
WASTEFUL = (SHARED_LANES, TIGHT_BUDGET)
# What a test may provoke on purpose.
PADDED_DAMAGE = "ignore:.*what cannot be read becomes padding"


@contextlib.contextmanager
def filtered(*filters):
    """As the mark does, but for a block. Each filter is an action and the start of a message."""
    with warnings.catch_warnings():
        for action, _, message in (it.partition(":") for it in filters):
            warnings.filterwarnings(action, message)
        yield


def documents(lengths, first=0):
    """Token `d * 1000 + k` is the k-th of document d."""
    return [[(first + d) * 1000 + k for k in range(length)] for d, length in enumerate(lengths)]


def random_lengths(count, longest=60, seed=0):
    rng = random.Random(seed)
    return [rng.randint(1, longest) for _ in range(count)]


def write(path, rows, column="input_ids", item=None, **options):
    """One file. `rows` is a list of lists, or a mapping of columns; options go to pyarrow."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(rows, dict):
        rows = {column: pa.array(rows, pa.list_(item or pa.int32()))}
    pq.write_table(pa.table(rows), path, **options)
    return path


def write_folder(folder, sizes=(30, 7, 55), longest=60, seed=0, first=0, **options):
    """Files with so many documents each. Returns all the documents, in storage order."""
    everything = documents(random_lengths(sum(sizes), longest, seed), first)
    rest = iter(everything)
    for number, size in enumerate(sizes):
        rows = list(itertools.islice(rest, size))
        write(Path(folder) / f"part-{number}.parquet", rows, **{"row_group_size": 8, **options})
    return everything


def quiet_loader(source, **settings):
    """A loader whose settings may be wasteful on purpose."""
    with filtered(*WASTEFUL):
        return tokenlane.Loader(source, **settings)


def lanes_of(loader):
    """Of each source."""
    return {
        name: it.lanes for name, it in Checkpoint.from_bytes(loader.checkpoint()).sources.items()
    }


def model_of(loader, groups, /, **settings):
    """Of a lone source with two row groups a file, on the lanes that the loader has picked."""
    files = {"default": list(itertools.batched(groups, 2))}
    return model.Model(files, **settings | {"lanes": lanes_of(loader)})


def rows_of(batch):
    return np.from_dlpack(batch.tokens).tolist()


def pieces_of(batch):
    """The batch's pieces as lists of tokens, without padding."""
    flat, (_, width) = np.from_dlpack(batch.tokens).ravel(), batch.tokens.shape
    return [
        flat[start:end].tolist()
        for start, end in itertools.pairwise(batch.cu_seqlens)
        if start % width < batch.lengths[start // width]
    ]


def take(loader, steps):
    """The rows of the next steps, as one list."""
    return [row for batch in itertools.islice(loader.stream(), steps) for row in rows_of(batch)]


def run_job(
    source, world_size, steps, state=None, allow_changes=False, partly_read=None, **settings
):
    """What all ranks get, in order of sequence number, and the checkpoint that they agree on."""
    found, states = {}, []
    for rank in range(world_size):
        with quiet_loader(source, rank=rank, world_size=world_size, **settings) as loader:
            if state is not None:
                loader.resume(state, allow_changes, partly_read)
            with filtered(*WASTEFUL):
                for batch in itertools.islice(loader.stream(), steps):
                    for number, row in zip(batch.sequence_ids, rows_of(batch), strict=True):
                        assert number not in found
                        found[number] = row
            states.append(loader.checkpoint())
    assert len(set(states)) == 1 or b'"lost"' in b"".join(states)
    return [found[number] for number in sorted(found)], tokenlane.merge(states)


def read_documents(source, **settings):
    """Every document in storage order, put together again from a single pass."""
    settings = {"seq_len": 997, "batch_size": 8, "eos": 2**31 - 2, "extra_columns": [], **settings}
    with tokenlane.Loader(source, shuffle=False, repeat=False, **settings) as loader:
        flat = np.concatenate([piece for batch in loader for piece in pieces_of(batch)])
    ends = np.flatnonzero(flat == settings["eos"])
    return [part[:-1].tolist() for part in np.split(flat, ends + 1)[:-1]]


def ways_on(error):
    """The sources that an error says to give."""
    return [json.loads(it) for it in re.findall(r'give (\[".*?"\]|".*?")\.', str(error))]


def seen(loader, steps):
    """All that a user can tell of the first steps, but for the files' folders and endings."""
    batches = [
        (rows_of(it), it.cu_seqlens.tolist(), it.lengths.tolist(), it.epoch)
        for it in itertools.islice(loader.stream(), steps)
    ]
    pieces = [it._replace(file=Path(it.file).stem) for it in loader.documents(steps // 2)]
    return batches, pieces, loader.num_tokens, len(loader)


def spoil(path, row_group):
    """Overwrites the start of a row group's first column, and keeps the file's size and footer."""
    column = pq.ParquetFile(path).metadata.row_group(row_group).column(0)
    with open(path, "r+b") as file:
        file.seek(column.dictionary_page_offset or column.data_page_offset)
        file.write(b"\xff" * 24)


def python(code, *arguments, timeout=120, **options):
    """Runs a script in a new process, which must succeed, and returns what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def command(*arguments, **options):
    """Runs `tokenlane ...` in a new process."""
    line = [sys.executable, "-m", "tokenlane", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=120, **options)
