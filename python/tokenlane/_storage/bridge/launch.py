"""Starting a server for a scheme: which driver reads that, and what it needs installed.

A server is a process of its own, so that a driver's work never holds the trainer's GIL, and none of
its threads and connections is there to break at a fork or at the exit.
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
from importlib.metadata import version
from importlib.util import find_spec
from typing import NamedTuple

from tokenlane._support.extras import missing
from tokenlane.errors import ConfigError, ResourceError

_PROGRAM = """
import pickle, sys
sys.path[:], *job = pickle.load(sys.stdin.buffer)
from tokenlane._storage.bridge.server import run_alone
run_alone(*job)
"""


class Scheme(NamedTuple):
    driver: str  # A module of this package, and its class.
    packages: tuple[str, ...] = ()
    extra: str = "http"


_ANY = Scheme("any_store:AnyStore")
_SCHEMES = {
    "s3": Scheme("s3:S3", ("s3fs",), extra="s3"),
    "hf": Scheme("hub:Hub", ("fsspec", "aiohttp", "huggingface_hub"), extra="hub"),
    **dict.fromkeys(["http", "https"], Scheme("http:Http", ("fsspec", "aiohttp"), extra="http")),
    **dict.fromkeys(["gs", "gcs"], Scheme("gcs:Gcs", ("gcsfs",), extra="gcs")),
    **dict.fromkeys(["az", "abfs", "abfss"], Scheme(_ANY.driver, ("adlfs",), extra="azure")),
}


def scheme_named(name: str) -> Scheme:
    return _SCHEMES.get(name, _ANY)


def check_installed(name: str) -> None:
    """Without importing the driver, which takes seconds and is for the server alone."""
    scheme = scheme_named(name)
    wanted = scheme.packages or ("fsspec",)
    if absent := [it for it in wanted if not find_spec(it)]:
        raise missing(absent[0], extra=scheme.extra, conda=" ".join(wanted), user=f"{name}://")
    # Beside a boto3 of their choice, both pip and conda fall back to a release of 2020.
    if name == "s3" and (release := version("s3fs")) < "2025":
        raise missing(
            f"a newer s3fs than {release}", extra="s3", conda="'s3fs>=2025.2'", user="s3://"
        )
    import fsspec

    if not scheme.packages and name not in (*fsspec.available_protocols(), *fsspec.registry):
        raise ConfigError(
            f"{name}:// is no scheme that fsspec knows. Check its spelling, or install its driver."
        )


def _is_only_here(name: str) -> bool:
    """Whether another process would lack the files, or the class that this one has registered."""
    from fsspec.registry import known_implementations, registry

    if name == "memory" or name not in known_implementations:
        return True
    package = known_implementations[name]["class"].partition(".")[0]
    return name in registry and registry[name].__module__.partition(".")[0] != package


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
    if _is_only_here(scheme):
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
                input=pickle.dumps(
                    (sys.path, theirs.fileno(), scheme_named(scheme).driver, settings)
                ),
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
    service = Service(scheme_named(scheme).driver, lambda: options)
    threading.Thread(target=service.serve, args=[theirs], daemon=True).start()
    return Server(ours)
