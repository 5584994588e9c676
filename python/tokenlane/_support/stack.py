"""Seeing which framework is calling, and how it splits the job. None of them says so otherwise.

This is the part of `tokenlane.torch._compat` that loaders need too, so it imports no framework.
"""

import inspect
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

LIGHTNING = ("lightning.pytorch", "pytorch_lightning")


def frames(*packages: str) -> Iterator[FrameType]:
    """The calls in progress from modules whose names start so, innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith(packages):
            yield frame
        frame = frame.f_back


def callers(*packages: str) -> Iterator[Any]:
    """The `self` of each such call, or None."""
    return (frame.f_locals.get("self") for frame in frames(*packages))


def data_loader_workers() -> int:
    """How many workers there are with this one, or 0 if this process is none."""
    return int(getattr(sys.modules["torch.utils.data"].get_worker_info(), "num_workers", 0))


def restoring_finished_iterator() -> bool:
    """torchdata lets such an iterator fetch ahead, and then drops it for a new one."""
    states = (it.f_locals.get("next_iter_state") for it in frames("torchdata.stateful_dataloader"))
    return any(isinstance(it, dict) and it.get("_iterator_finished") for it in states)


def lightning_trainer() -> Any | None:
    """The one that is running, once it has started its processes."""
    calls = frames(*(f"{it}.trainer.trainer" for it in LIGHTNING))
    return next((it.f_locals["self"] for it in calls if it.f_code.co_name == "_run"), None)


def inside_accelerate() -> bool:
    return any(frames("accelerate.data_loader"))


def accelerate_shares_out() -> bool:
    """Whether the caller takes what it reads for the whole job's, and gives each rank a part."""
    for caller in callers("accelerate.data_loader"):
        kind = type(caller).__name__
        if kind == "IterableDatasetShard" and caller.num_processes > 1:
            return True
        if kind == "DataLoaderDispatcher" and caller.state.num_processes > 1:
            return True
    return False


def accelerate_parallelism() -> Any | None:
    """The `ParallelismConfig` of this process's Accelerator."""
    state = getattr(sys.modules.get("accelerate.state"), "AcceleratorState", None)
    return getattr(state, "_shared_state", {}).get("parallelism_config")


def replica_ranks() -> tuple[int, int] | None:
    """The data-parallel rank and world size, if a framework gives each replica several ranks."""
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return None
    rank, size = distributed.get_rank(), distributed.get_world_size()
    trainer, parallelism = lightning_trainer(), accelerate_parallelism()
    if trainer is not None and (sampler := trainer.distributed_sampler_kwargs):
        ranks = sampler["rank"], sampler["num_replicas"]
    else:
        # These peers are neighbours. Those along `sp_size` exchange batches, so each needs its own.
        peers = getattr(parallelism, "tp_size", 1) * getattr(parallelism, "cp_size", 1)
        ranks = rank // peers, size // peers
    return ranks if ranks[1] < size else None


def split_replica(rank: int, world_size: int) -> str | None:
    """What is wrong, if these ranks would give the parts of one replica different batches."""
    ranks = replica_ranks()
    if ranks is None or ranks == (rank, world_size) or world_size < ranks[1]:
        return None
    return (
        f"this process reads as rank {rank} of {world_size}, and the trainer has it as "
        f"data-parallel rank {ranks[0]} of {ranks[1]}, so the parts of one model would get "
        f"different batches. Give rank={ranks[0]} and world_size={ranks[1]}."
    )
