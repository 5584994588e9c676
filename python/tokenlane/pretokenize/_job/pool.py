"""Workers in processes of their own.

`multiprocessing` would either fork a process that has threads, or run the user's script again.
"""

import contextlib
import os
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

from tokenlane.errors import TokenlaneError
from tokenlane.pretokenize._encode.encoder import one_thread
from tokenlane.pretokenize._job.scheduler import Scheduler
from tokenlane.pretokenize._job.tasks import Done, Job, Worker

_GRACE_SECONDS = 5  # For workers to save the chunk in hand when the run is stopped.


def work_here(job: Job, schedule: Scheduler, report: Callable[[Done], None]) -> None:
    """Be the only worker."""
    with contextlib.closing(Worker(job)) as worker:
        task = None
        while task := schedule.next_task(0, task):
            report(worker.do(task))


def work_in_processes(
    job: Job, schedule: Scheduler, report: Callable[[Done], None], workers: int
) -> None:
    """Return when all tasks are done, or raise the first error. No process is left behind."""
    processes: dict[Connection, subprocess.Popen[bytes]] = {}
    try:
        for _ in range(workers):
            ours, theirs = Pipe()
            with theirs:
                processes[ours] = _start(theirs.fileno())
        numbers = {connection: number for number, connection in enumerate(processes)}
        busy = list(processes)
        while busy:
            ready = wait(busy)
            for connection in [each for each in busy if each in ready]:
                reply = _exchange(processes[connection], connection.recv)
                if isinstance(reply, BaseException):
                    raise reply
                if reply is None:  # It has just started.
                    _exchange(processes[connection], connection.send, job)
                else:
                    report(reply)
                if task := schedule.next_task(numbers[connection], reply and reply.task):
                    _exchange(processes[connection], connection.send, task)
                else:
                    busy.remove(connection)
                    connection.close()
    finally:
        _stop(processes)


def _start(descriptor: int) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({descriptor})"],
        env=os.environ
        | {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        },
        stdin=subprocess.DEVNULL,
        pass_fds=[descriptor],
        process_group=0,  # Ctrl-C goes to the parent alone, which lets the workers save.
    )


def _exchange(process: "subprocess.Popen[bytes]", call: Callable[..., Any], *message: Any) -> Any:
    try:
        return call(*message)
    except (EOFError, ConnectionError):
        raise TokenlaneError(
            f"a worker ended with status {process.wait()}. If it ran out of memory, lower "
            "--workers or --max-document-size. The work so far is saved: run the command again."
        ) from None


def _stop(processes: dict[Connection, "subprocess.Popen[bytes]"]) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    try:
        for connection in processes:
            connection.close()
        for process in processes.values():
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(deadline - time.monotonic())
    finally:
        for process in processes.values():
            process.kill()
            process.wait()


def serve(descriptor: int) -> None:
    """Do the parent's tasks until it hangs up or dies."""
    with contextlib.suppress(EOFError, ConnectionError), Connection(descriptor) as parent:
        parent.send(None)
        with contextlib.closing(Worker(parent.recv())) as worker, one_thread():
            while True:
                task = parent.recv()
                try:
                    reply: Done | Exception = worker.do(task)
                except (TokenlaneError, OSError) as error:
                    reply = error
                except Exception:
                    reply = RuntimeError(f"a worker failed:\n{traceback.format_exc()}")
                parent.send(reply)
