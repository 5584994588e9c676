"""What torch and the trainers in this process are doing. Nothing here imports one of them.

What a look at the call stack finds may lead to an error, and to nothing else.
"""

import inspect
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

LIGHTNING = ("lightning.pytorch", "pytorch_lightning")


def worker() -> Any | None:
    """torch's `get_worker_info()`, if this process is a worker of a DataLoader."""
    get_worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return get_worker_info and get_worker_info()


def is_spawning() -> bool:
    """Whether what is being pickled goes to a process that multiprocessing is starting."""
    context = sys.modules.get("multiprocessing.context")
    return context is not None and context.get_spawning_popen() is not None


def has_process_group() -> bool:
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())


def accelerate_parallelism() -> Any | None:
    """The `ParallelismConfig` of this process's Accelerator."""
    state = getattr(sys.modules.get("accelerate.state"), "AcceleratorState", None)
    return getattr(state, "_shared_state", {}).get("parallelism_config")


def data_parallel_ranks() -> tuple[int, int]:
    """Those of torch's process group, with the ranks that hold one replica counted as one."""
    megatron = sys.modules.get("megatron.core.parallel_state")
    if megatron and megatron.model_parallel_is_initialized():
        return megatron.get_data_parallel_rank(), megatron.get_data_parallel_world_size()
    distributed, parallelism = sys.modules["torch.distributed"], accelerate_parallelism()
    # These peers are neighbours. Those along `sp_size` exchange batches, so each needs its own.
    peers = getattr(parallelism, "tp_size", 1) * getattr(parallelism, "cp_size", 1)
    return distributed.get_rank() // peers, distributed.get_world_size() // peers


# Looks at the stack


def frames(*packages: str) -> Iterator[FrameType]:
    """The calls in progress from modules whose names start so, innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith(packages):
            yield frame
        frame = frame.f_back


def inside_lightning(module: str) -> Any | None:
    """The trainer, if that module of Lightning's is at work."""
    calls = frames(*(f"{package}.{module}" for package in LIGHTNING))
    callers: Iterator[Any] = (it.f_locals.get("self") for it in calls)
    return next((it.trainer for it in callers if hasattr(it, "trainer")), None)


def inside_accelerate() -> bool:
    return any(frames("accelerate.data_loader"))


def split_replica(rank: int, world_size: int) -> str | None:
    """What is wrong, if these ranks would give the parts of one replica different batches."""
    if not has_process_group():
        return None
    ranks = data_parallel_ranks()
    if (trainer := inside_lightning("loops")) and (sampler := trainer.distributed_sampler_kwargs):
        ranks = sampler["rank"], sampler["num_replicas"]
    has_peers = ranks[1] < sys.modules["torch.distributed"].get_world_size()
    if not has_peers or ranks == (rank, world_size) or world_size < ranks[1]:
        return None
    return (
        f"this process reads as rank {rank} of {world_size}, and the trainer has it as "
        f"data-parallel rank {ranks[0]} of {ranks[1]}, so the parts of one model would get "
        f"different batches. Give rank={ranks[0]} and world_size={ranks[1]}"
        + ", or give Lightning a tokenlane.torch.lightning.DataModule" * bool(trainer)
        + "."
    )
