"""The way to a loader's files."""

import atexit
import contextlib
import threading
from collections.abc import Mapping

from tokenlane import _core
from tokenlane._config.hub_address import HubAddress
from tokenlane._config.paths import PathName, check_cache_dir, scheme_of
from tokenlane._storage.bridge.launch import Server, server_for
from tokenlane._storage.bridge.schemes import scheme_named
from tokenlane._storage.options import (
    check_hub_options,
    check_storage_options,
    check_web_options,
    given_options,
    split_options,
)
from tokenlane.errors import ConfigError


class Access:
    """A storage, which opens a store once a path needs it, and the folder of the index cache."""

    def __init__(
        self,
        cache_dir: PathName | None,
        storage_options: Mapping[str, object] | None,
        counted_with: _core.Storage | None = None,
    ) -> None:
        self.cache_dir = check_cache_dir(cache_dir)
        self.storage = _core.Storage(counted_with) if counted_with else _core.Storage()
        self._options = given_options(storage_options)
        self._common, self._particular = split_options(self._options)
        self._lock = threading.RLock()
        self._schemes: dict[str, Server | None] = {}
        self._commits: dict[str, str] = {}
        self._others: list[Access] = []

    def using(self, options: Mapping[str, object] | None) -> "Access":
        """The access for a source that may have options of its own."""
        with self._lock:
            for access in [self, *self._others]:
                if options is None or given_options(options) == access._options:
                    return access
            self._others.append(Access(self.cache_dir, options, self.storage))
            return self._others[-1]

    def reach(self, *paths: str) -> None:
        """Make the storage ready for these."""
        with self._lock:
            for scheme in dict.fromkeys(map(scheme_of, paths)):
                if scheme and scheme not in self._schemes:
                    self._keep_apart(scheme)
                    self._schemes[scheme] = self._open(scheme)

    def check_idle_options(self) -> None:
        """Once all is open. Options that no store has taken are held to S3's, to show a slip.

        A source's own are not, so that it can be moved to a local copy as it is.
        """
        try:
            if not self._schemes:
                check_storage_options(self._options)
        except ConfigError as error:
            raise ConfigError(
                f"{error} No URL is read with these options. Give them to their Source, or leave "
                "them out."
            ) from None

    def pinned(self, address: HubAddress) -> str:
        """The root of a dataset on the Hub, at the commit that this first found."""
        with self._lock:
            if address.root not in self._commits:
                root = self.storage.find(address.root)
                assert root  # A dataset that is not there is an error.
                self._commits[address.root] = root.info.path
            return self._commits[address.root]

    def _open(self, scheme: str) -> Server | None:
        options: Mapping[str, object] = self._particular
        if scheme == "s3":
            options = checked = check_storage_options(self._options)
            if _core.HAS_S3:
                self.storage.open_s3(checked)
                return None
        elif scheme == "hf":
            options = check_hub_options(options)
        elif scheme in ("http", "https"):
            options = check_web_options(options)
        server = server_for(scheme, options)
        self.storage.open_bridge(scheme, server.control, self._common)
        return server

    def _keep_apart(self, scheme: str) -> None:
        """What one store calls a token must not be sent to another."""
        for other in self._schemes if self._particular else ():
            if scheme_named(other) != scheme_named(scheme) or not scheme_named(scheme).packages:
                first, second = sorted([other, scheme])
                raise ConfigError(
                    f"the same storage_options would go to {first}:// and to {second}://. Give "
                    "each Source its own, which may be {}."
                )


# Threads, then clients, then the SDK: left to C++'s destructors, that crashes beside torch. So
# whatever has threads adds its own end here, which then comes first.
at_exit = contextlib.ExitStack()
atexit.register(at_exit.close)
if hasattr(_core, "shut_down_s3"):
    at_exit.callback(_core.shut_down_s3)
