"""Where this process stands in the job."""

import os
import sys

from tokenlane._config.checks import MAX_ID, check_int
from tokenlane._config.cores import usable_cores
from tokenlane._config.slurm import runs_alone
from tokenlane.errors import ConfigError

_MOST_THREADS = 4  # Enough for billions of tokens a second. The trainer needs cores too.
_FIRST_SPECIAL_STEP = 2**32 - 16  # Slurm numbers batch and interactive steps from here.


def find_ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The data-parallel rank and world size: those given, else the job's."""
    if rank is None and world_size == 1:
        rank = 0
    if rank is None or world_size is None:
        job_rank, job_size = _of_torch() or _of_launcher() or _of_srun() or (0, 1)
        if world_size is not None and check_int("world_size", world_size, 1) != job_size:
            raise ConfigError(
                f"world_size is {world_size} and the job has {job_size}, so the rank cannot be "
                "told. Give rank= too: this process's number among the data-parallel ones."
            )
        if rank is not None and job_size > 1 and rank != job_rank:
            raise ConfigError(
                f"rank is {rank!r} and this is process {job_rank} of {job_size}, so the world size "
                "cannot be told. Give world_size= too: the number of data-parallel ranks."
            )
        rank, world_size = job_rank if rank is None else rank, job_size
    world_size = check_int("world_size", world_size, 1, MAX_ID)
    return check_int(f"rank (of world_size={world_size})", rank, 0, world_size - 1), world_size


def default_threads() -> int:
    """This process's share of the cores that it may use, up to a few."""
    local_ranks = max(_number("LOCAL_WORLD_SIZE") or 1, 1)
    return max(1, min(_MOST_THREADS, usable_cores() // local_ranks))


def among_workers() -> bool:
    """Whether this process is one of several workers of a torch DataLoader."""
    get_worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    worker = get_worker_info and get_worker_info()
    return bool(worker and worker.num_workers > 1)


def _of_torch() -> tuple[int, int] | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _of_launcher() -> tuple[int, int] | None:
    rank, size = _number("RANK"), _number("WORLD_SIZE")
    if rank is not None and size is not None:
        return rank, size
    if (rank or (size or 1) > 1) and _of_srun() is None:
        raise ConfigError(
            "only one of the variables RANK and WORLD_SIZE is set. Set both, or give rank= and "
            "world_size=."
        )
    return None


def _of_srun() -> tuple[int, int] | None:
    """A batch script also has SLURM_PROCID and SLURM_NTASKS, though it is one process."""
    step, size = _number("SLURM_STEP_ID"), _number("SLURM_STEP_NUM_TASKS")
    if step is not None:
        size = (size or _number("SLURM_NTASKS")) if 0 <= step < _FIRST_SPECIAL_STEP else None
    rank = _number("SLURM_PROCID")
    if rank is None or size is None or (size > 1 and runs_alone()):
        return None
    return rank, size


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    try:
        return int(text) if text else None
    except ValueError:
        raise ConfigError(f"the variable {variable} is {text!r}; set it to an integer.") from None
