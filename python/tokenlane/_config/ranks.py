"""Where this process stands in the job: its rank, its part of a job array, and its cores."""

import contextlib
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tokenlane._config.checks import MAX_ID, check_int
from tokenlane._support import frameworks
from tokenlane._support.quoting import quoted
from tokenlane._support.warn import warn
from tokenlane.errors import ConfigError

_MOST_THREADS = 4  # Enough for billions of tokens a second. The trainer needs cores too.
_FIRST_SPECIAL_STEP = 2**32 - 16  # Slurm numbers batch and interactive steps from here.
# The variables of a process's rank and of the job's size, under launchers of MPI programs.
_OF_MPI = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),  # Open MPI
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),  # MVAPICH
    ("PMI_RANK", "PMI_SIZE"),  # MPICH, Intel MPI, Cray
    ("JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),  # jsrun
    ("FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
]
_RANKS_ALONE = ("PMIX_RANK", "PALS_RANKID")  # Their launchers set no size.

_PROC = Path("/proc")
_SHELLS = {"bash", "csh", "dash", "fish", "ksh", "sh", "tcsh", "zsh"}
_LONE_STEP = r"(batch|interactive|extern)\b"

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


class Ranks(NamedTuple):
    """Among the data-parallel ones."""

    rank: int
    world_size: int


def find_ranks(rank: int | None, world_size: int | None) -> Ranks:
    """The data-parallel rank and world size: those given, else the job's."""
    if rank is None and world_size == 1:
        rank = 0
    if rank is None or world_size is None:
        job_rank, job_size = _of_job()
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
    rank = check_int(f"rank (of world_size={world_size})", rank, 0, world_size - 1)
    return Ranks(rank, world_size)


def advise(message: str) -> None:
    """A warning that every rank would give, from the job's first process alone."""
    with contextlib.suppress(ConfigError):  # The ranks may not be clear yet.
        if _of_job()[0]:
            return
    warn(message)


def refuse_shared_reading(spec: Any, ranks: Ranks, made_in_worker: bool) -> None:
    """For a loader that a framework is about to read, and might share out in its own way."""
    worker = frameworks.worker() if made_in_worker else None
    if worker and spec.rank is None and max(ranks.world_size, worker.num_workers) > 1:
        raise ConfigError(
            "this loader was made in a DataLoader's worker, where it cannot see how its batches "
            "are shared out among workers and ranks. Make a tokenlane.torch.Dataset outside the "
            "worker. Or give rank= and world_size=, counting every worker that gets its own share."
        )
    if ranks.world_size > (worker.num_workers if worker else 1) or (spec.repeat and not worker):
        refuse_accelerate()
    if fault := frameworks.split_replica(*ranks):
        raise ConfigError(fault)


def refuse_accelerate() -> None:
    if frameworks.inside_accelerate():
        raise ConfigError(
            "Accelerate has wrapped a DataLoader around this data. It would share out batches "
            "that are already this rank's, and read ahead of the checkpoint. Iterate over a "
            "tokenlane.torch.Dataset itself, with device=accelerator.device, and give it to "
            "accelerator.register_for_checkpointing(). In place of transformers.Trainer, use "
            "tokenlane.torch.transformers.Trainer."
        )


def default_threads() -> int:
    """This process's share of the cores that it may use, up to a few."""
    local_ranks = max(_number("LOCAL_WORLD_SIZE") or 1, 1)
    return max(1, min(_MOST_THREADS, usable_cores() // local_ranks))


def _of_job() -> tuple[int, int]:
    if frameworks.has_process_group():
        return frameworks.data_parallel_ranks()
    ranks = _of_launcher() or _of_mpi() or _of_srun() or _of_jax()
    if ranks is None and any(map(_number, _RANKS_ALONE)):
        raise ConfigError("the launcher tells this rank, but not the world size. Give both.")
    return ranks or (0, 1)


def _of_mpi() -> tuple[int, int] | None:
    """srun sets PMI's variables to its own, and `_of_srun` knows when those mean nothing."""
    of_srun = _number("SLURM_PROCID"), _number("SLURM_STEP_NUM_TASKS")
    for rank, size in ((_number(rank), _number(size)) for rank, size in _OF_MPI):
        if rank is not None and size is not None and (rank, size) != of_srun:
            return rank, size
    return None


def _of_jax() -> tuple[int, int] | None:
    jax = sys.modules.get("jax")
    if jax and getattr(jax.distributed, "is_initialized", bool)():
        return jax.process_index(), jax.process_count()
    return None


def _of_launcher() -> tuple[int, int] | None:
    rank, size = _number("RANK"), _number("WORLD_SIZE")
    if rank is not None and size is not None:
        return rank, size
    if (rank or (size or 1) > 1) and not (_of_mpi() or _of_srun()):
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
    if rank is None or size is None or (size > 1 and _runs_alone()):
        return None
    return rank, size


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    try:
        return int(text) if text else None
    except ValueError:
        raise ConfigError(f"the variable {variable} is {text!r}; set it to an integer.") from None


# Telling a task of an `srun` step from a lone process that has inherited a task's variables.


def _runs_alone() -> bool:
    """Whether a step's variables are here though its other tasks do not run this program.

    A job that a task submits gets the task's variables, and so does whatever is typed at the prompt
    of `srun --pty bash`. Only the process's descent tells. A cluster may hide root's processes, and
    a container all others, so there are several signs.
    """
    with contextlib.suppress(OSError):
        if re.search(f"/step_{_LONE_STEP}", (_PROC / "self/cgroup").read_text(errors="replace")):
            return True
    for program, *arguments in _command_lines():
        if program.startswith("slurmstepd:"):
            return bool(re.search(rf"\.{_LONE_STEP}", " ".join([program, *arguments])))
        names = [os.path.basename(word).lstrip("-") for word in (program, *arguments)]
        if names[0] == "salloc" or "slurm_script" in names[:3]:
            return True
        is_prompt = names[0] in _SHELLS and _names_no_script(arguments)
        if is_prompt and "SLURM_PTY_PORT" in os.environ:
            return True
    return False


def _names_no_script(arguments: list[str]) -> bool:
    operands = [word for word in arguments if not word.startswith("-")]
    return len(operands) == sum(word in ("--rcfile", "--init-file") for word in arguments)


def _command_lines() -> Iterator[list[str]]:
    """Of this process, its parent and so on, as far as they can be seen."""
    process = "self"
    with contextlib.suppress(OSError):
        while process != "0":
            folder = _PROC / process
            yield os.fsdecode((folder / "cmdline").read_bytes()).rstrip("\0").split("\0")
            # The name comes before the state and the parent, and may hold any character.
            process = (folder / "stat").read_bytes().rpartition(b")")[2].split()[1].decode()


class ArrayPart(NamedTuple):
    """Which part of a job array this job is: `number` of `parts`, counted from 0."""

    number: int
    parts: int

    def of(self, shards: int) -> range:
        return range(
            -(-shards * self.number // self.parts), -(-shards * (self.number + 1) // self.parts)
        )


def choose_part(part: tuple[int, int] | None) -> ArrayPart:
    """The share that was asked for, else this task's in a Slurm job array, else everything."""
    if part is None:
        return _part_in_array() if "SLURM_ARRAY_TASK_ID" in os.environ else ArrayPart(0, 1)
    match part:
        case (int(number), int(parts)) if 0 <= number < parts:
            return ArrayPart(number, parts)
    raise ConfigError(f"--part is {quoted(part)}; give I and N, where I counts from 0 to N - 1.")


def _part_in_array() -> ArrayPart:
    with contextlib.suppress(KeyError, ValueError):
        task, first, last, count = (
            int(os.environ[f"SLURM_ARRAY_TASK_{name}"]) for name in ("ID", "MIN", "MAX", "COUNT")
        )
        tasks = range(first, last + 1, int(os.environ.get("SLURM_ARRAY_TASK_STEP", "1")))
        if len(tasks) == count:
            return ArrayPart(tasks.index(task), count)
    raise ConfigError(
        "the SLURM_ARRAY_TASK variables do not describe one range of tasks, so this task's share "
        "is unknown. Submit a range such as --array=0-7, or pass --part I/N."
    )


# How many cores this process may keep busy.


def usable_cores() -> int:
    """The least of what the CPU mask, Slurm and a container's quota allow."""
    limits = [len(os.sched_getaffinity(0)), *_quotas()]
    for name in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):  # Not every cluster binds tasks.
        if os.environ.get(name, "").strip().isdecimal():
            limits.append(int(os.environ[name]))
    return min(limit for limit in limits if limit > 0)


def _quotas() -> Iterator[int]:
    """In cores. A group with none has "max" in cgroup v2, and a negative number in v1."""
    for group in _groups():
        v2 = [_GROUPS / group / "cpu.max"]
        v1 = [_GROUPS / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in (v2, v1):
            with contextlib.suppress(OSError, ValueError):
                quota, period = (int(word) for file in files for word in file.read_text().split())
                yield math.ceil(quota / period)


def _groups() -> set[Path]:
    """The control groups that limit this process's CPU time: its own, and all above it.

    The top one is always among them, since a container may have its own group mounted there.
    """
    groups = {Path()}
    with contextlib.suppress(OSError):
        for line in os.fsdecode(_OWN_GROUPS.read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                groups.update([own, *own.parents])
    return groups
