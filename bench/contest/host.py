"""A process that imports one loader once, and forks a fresh one for each trial.

So no trial inherits another's threads, caches or memory, and none is charged for imports.
"""

import atexit
import contextlib
import gc
import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from pathlib import Path
from types import ModuleType
from typing import Any

_TRIAL_SECONDS = 900
_EXIT_SECONDS = 5

_SETTINGS = {
    "OMP_NUM_THREADS": "1",  # As torchrun sets it.
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "dummy-key",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
}
_OF_A_LAUNCHER = ("RANK", "GLOBAL_RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "NNODES")


class TrialError(Exception):
    """A contender could not do what was asked. The message is one line, for the table."""


class Host:
    """The runner's end. Whatever the loader prints goes to `log`."""

    def __init__(self, python: Path, adapter: str, scratch: Path, log: Path) -> None:
        inherited = {key: it for key, it in os.environ.items() if key not in _OF_A_LAUNCHER}
        paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        folders = dict.fromkeys(("TMPDIR", "HF_HOME", "XDG_CACHE_HOME"), str(scratch))
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs, log.open("wb") as output:
            self._process = subprocess.Popen(
                [python, "-m", __name__, adapter, str(theirs.fileno())],
                env=inherited | _SETTINGS | folders | {"PYTHONPATH": os.pathsep.join(paths)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
            )

    def run(self, trial: Callable[..., Any], *arguments: Any) -> Any:
        """What `trial(adapter, *arguments)` returns in a process of its own."""
        try:
            self._pipe.send((trial, arguments))
            result, error = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise TrialError(f"its process ended with status {self._process.wait()}") from None
        if error:
            raise TrialError(error)
        return result

    def close(self) -> None:
        self._pipe.close()
        self._process.wait()


def _serve(name: str, runner: Connection) -> None:
    adapter, error = None, None
    try:
        adapter = importlib.import_module(f"contest.adapters.{name}")
    except Exception as found:
        error = _logged(found)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            trial, arguments = runner.recv()
            runner.send(_forked(runner, trial, adapter, arguments) if adapter else (None, error))
    os._exit(0)  # Tearing torch down takes most of a second.


def _forked(runner: Connection, *task: Any) -> tuple[Any, str | None]:
    reader, writer = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_attempt, args=(writer, *task))
    gc.freeze()  # Or a collection in the child would copy the pages of every import.
    child.start()
    writer.close()
    try:
        # The runner speaks during a trial only by going away.
        if reader not in wait([reader, runner], _TRIAL_SECONDS):
            return None, f"no result within {_TRIAL_SECONDS} s"
        answer, modules = reader.recv()
        child.join(_EXIT_SECONDS)
        for name in modules:  # Later trials are spared the imports that it made on first use.
            with contextlib.suppress(Exception):
                importlib.import_module(name)
        return answer
    except EOFError:
        child.join()
        return None, f"crashed with status {child.exitcode}"
    finally:
        # Its workers must not slow the next trial. Python's resource tracker outlives SIGTERM
        # just long enough to free their shared memory.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGTERM)
        child.kill()
        child.join()


def _attempt(
    writer: Connection, trial: Callable[..., Any], adapter: ModuleType, arguments: tuple[Any, ...]
) -> None:
    os.setpgid(0, 0)
    known = set(sys.modules)
    try:
        answer = trial(adapter, *arguments), None
    except Exception as error:
        answer = None, _logged(error)
    writer.send((answer, [name for name in list(sys.modules) if name not in known]))
    atexit._run_exitfuncs()  # Not every Python does in a forked child. They free shared memory.


def _logged(error: Exception) -> str:
    """Its last line, since torch puts a worker's whole traceback into the message."""
    traceback.print_exception(error)
    line = str(error).strip().rpartition("\n")[2]
    kind = type(error).__name__
    return line if line.startswith(kind) else f"{kind}: {line}"


if __name__ == "__main__":
    _serve(sys.argv[1], Connection(int(sys.argv[2])))
