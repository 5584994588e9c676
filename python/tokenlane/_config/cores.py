"""How many cores this process may keep busy."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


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
