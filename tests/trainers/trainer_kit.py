"""A small corpus, the stream that it must give, and jobs of several ranks."""

import contextlib
import itertools
import multiprocessing
import os
import random
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor

import pytest

import making
import needs
import tokenlane
from ports import free_port

torch = needs.module("torch")
needs.module("tokenlane.torch")

VOCAB = 200
SETTINGS = {"seq_len": 8, "lanes": 4}
STEP = 6  # Sequences in a step of the whole job.
EPOCHS = [8, 7, 7, 8]  # Their steps. They differ on purpose.
LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
DOCUMENTS_MEET = "ignore:packed documents see"
# The first alone would also hide each TokenlaneWarning that Lightning's call leads to.
OF_LIGHTNING = ("ignore:::lightning", "error::tokenlane.TokenlaneWarning")


def write_corpus(folder):
    """351 tokens, none of them 0."""
    rng = random.Random(0)
    rows = [[rng.randrange(1, VOCAB) for _ in range(length)] for length in range(1, 27)]
    making.write(folder / "a.parquet", rows[:20], row_group_size=7)
    making.write(folder / "b.parquet", rows[20:])
    return folder


def dataset(source, **settings):
    size = {} if "batch_size" in settings else {"global_batch_size": STEP}
    return tokenlane.torch.Dataset(source, **{**SETTINGS, **size, **settings})


def reference(source, steps=40, **settings):
    """Each step's rows, from a plain loader on one rank."""
    with tokenlane.Loader(source, **SETTINGS, batch_size=STEP, world_size=1, **settings) as loader:
        return [making.rows_of(batch) for batch in itertools.islice(loader.stream(), steps)]


def rows(items, count=None):
    return [item["input_ids"].tolist() for item in itertools.islice(items, count)]


def joined(by_rank):
    """Each step's rows over all ranks, sorted."""
    return [sorted(itertools.chain(*parts)) for parts in zip(*by_rank, strict=True)]


@contextlib.contextmanager
def refused(kind, match):
    """`pytest.raises`, after which a DataLoader's workers end at once.

    torch's way of passing an error on leaves its iterator to the garbage collector, and ending
    workers from there takes five seconds each.
    """
    with pytest.raises(kind, match=match) as caught:
        yield
    traceback.clear_frames(caught.tb)


def some_full(cases, *slow):
    return [pytest.param(it, marks=[pytest.mark.full] * (it in slow)) for it in cases]


def on_ranks(world_size, function, *arguments):
    """What `function` returns in each process of a job, whose variables are set as by torchrun.

    The processes are forked from a server that has made the slow imports.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "lightning", "transformers.trainer"])
    port, inherited = free_port(), dict(os.environ)
    pool = ProcessPoolExecutor(world_size, context, max_tasks_per_child=1)
    ranks = [
        pool.submit(_as_rank, inherited, rank, world_size, port, function, arguments)
        for rank in range(world_size)
    ]
    processes = list(pool._processes.values())
    try:
        return [rank.result(timeout=200) for rank in ranks]
    except BaseException:
        for process in processes:
            process.kill()
        raise
    finally:
        pool.shutdown()


def _as_rank(inherited, rank, world_size, port, function, arguments):
    os.environ.update(inherited, **LOOPBACK, MASTER_PORT=str(port), TORCHELASTIC_RUN_ID="test")
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), GROUP_RANK="0")
    os.environ.update(WORLD_SIZE=str(world_size), LOCAL_WORLD_SIZE=str(world_size))
    multiprocessing.set_start_method("fork", force=True)  # For a DataLoader's workers.
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")  # Those of the trainers.
    warnings.simplefilter("error", tokenlane.TokenlaneWarning)
    try:
        with making.filtered(DOCUMENTS_MEET, making.SHARED_LANES):
            return function(*arguments)
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
