"""Starting a server.

It is a process of its own, so that a driver's work never holds the trainer's GIL, and none of its
threads and connections is there to break at a fork or at the exit.
"""

import os
import pickle
import select
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping

from tokenlane._storage.bridge.schemes import check_installed, is_only_here
from tokenlane.errors import ConfigError, ResourceError

_PROGRAM = """
import pickle, sys
sys.path[:], *job = pickle.load(sys.stdin.buffer)
from tokenlane._storage.bridge.server import run_alone
run_alone(*job)
"""


class Server:
    """It ends once no process holds `control`, or a duplicate of it."""

    def __init__(self, control: socket.socket) -> None:
        self.control = control.detach()
        weakref.finalize(self, os.close, self.control)

    def has_ended(self) -> bool:
        poll = select.poll()
        poll.register(self.control, select.POLLHUP)
        return bool(poll.poll(0))


_running: weakref.WeakValueDictionary[object, Server] = weakref.WeakValueDictionary()


def server_for(scheme: str, options: Mapping[str, object]) -> Server:
    """Loaders with the same options and variables share one, in forked workers too."""
    check_installed(scheme)
    if is_only_here(scheme):
        return _start_thread(scheme, options)
    import fsspec.config

    try:
        settings = pickle.dumps((dict(options), fsspec.config.conf))
    except Exception as error:
        raise ConfigError(
            f"storage_options for {scheme}:// cannot be pickled ({type(error).__name__}), and its "
            "driver runs in another process. Give plain values, such as a key file's path."
        ) from None
    key = scheme, settings, frozenset(os.environ.items()), os.getcwd()
    server = _running.get(key)
    if server is None or server.has_ended():
        server = _running[key] = _start_process(scheme, settings)
    return server


def _start_process(scheme: str, settings: bytes) -> Server:
    try:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours, theirs:
            subprocess.run(
                [sys.executable, "-P", "-c", _PROGRAM],
                input=pickle.dumps((sys.path, theirs.fileno(), scheme, settings)),
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                check=True,
            )
            return Server(ours)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "strerror", None) or "it has said why on stderr"
        raise ResourceError(
            f"the process that reads {scheme}:// URLs cannot start: {cause}. Check the limits on "
            "processes, files and memory (`ulimit -a`)."
        ) from None


def _start_thread(scheme: str, options: Mapping[str, object]) -> Server:
    from tokenlane._storage.bridge.server import Service

    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    threading.Thread(
        target=Service(scheme, lambda: options).serve, args=[theirs], daemon=True
    ).start()
    return Server(ours)
