"""What a trial's process and its workers use."""

import contextlib
import resource
from pathlib import Path

import psutil


def workers_cpu_seconds() -> float:
    """Of every descendant, living or ended. It takes milliseconds, so keep it off the clock."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = ended.ru_utime + ended.ru_stime
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            times = child.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds


def memory_bytes() -> int:
    """Private and shared memory, each page once. Mapped files are page cache, and do not count.

    The host counts too, since the trial shares the pages of its imports.
    """
    host, kilobytes = psutil.Process().parent(), 0
    for process in [host, *host.children(recursive=True)]:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            for line in Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines():
                if line.startswith(("Pss_Anon:", "Pss_Shmem:")):
                    kilobytes += int(line.split()[1])
    return kilobytes * 1024
