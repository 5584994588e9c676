"""The way to a loader's files."""

import atexit
import contextlib
import functools
import hashlib
import io
import os
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tokenlane import _core
from tokenlane._config.paths import HubAddress, PathName, check_cache_dir, scheme_of
from tokenlane._storage.bridge.launch import Server, check_installed, scheme_named, server_for
from tokenlane._storage.options import (
    check_hub_options,
    check_not_withheld,
    check_storage_options,
    check_web_options,
    given_options,
    split_options,
)
from tokenlane._storage.origins import (
    BY_HOST,
    SSH,
    WEB,
    fsspecs_passwords,
    login_of,
    origin_of,
    split_credentials,
    with_fsspecs,
)
from tokenlane.errors import ConfigError

_BYTES_HASHED_AT_ONCE = 2**23


class Access:
    """A storage, which opens a store once a path needs it, and the folder of the index cache.

    Reach all of the user's URLs before the first request. Then credentials that could be meant for
    either of two servers are refused before the wrong one has seen them.

    Args:
        parent: The loader's access, if these options are a source's own.
    """

    def __init__(
        self,
        cache_dir: PathName | None,
        storage_options: Mapping[str, object] | None,
        parent: "Access | None" = None,
    ) -> None:
        self.cache_dir: Path = check_cache_dir(cache_dir)
        self.storage: _core.Storage = _core.Storage(*[parent.storage] if parent else [])
        self.options = given_options(storage_options)
        self._common, self._particular = split_options(self.options)
        self._has_parent = parent is not None
        self._lock = threading.RLock()
        self._schemes: dict[str, Server | None] = {}
        self._recipients: dict[
            str, tuple[object, str]
        ] = {}  # By credentials: a store, and its name.
        self._web_servers: set[str] = set()
        self._commits: dict[str, str] = {}
        self._others: list[Access] = []

    def using(self, options: Mapping[str, object] | None) -> "Access":
        """The access for a source that may have options of its own."""
        if options is None:
            return self
        with self._lock:
            for access in self._others:
                if given_options(options) == access.options:
                    return access
            self._others.append(Access(self.cache_dir, options, self))
            return self._others[-1]

    def reach(self, *paths: str, beside: str = "") -> None:
        """Make the storage ready for these. It sends no request.

        Args:
            beside: The path that led to them: an index that names them, or the source that they
                serve. If that is on a web server, the credentials stay with it, and any other
                server is read without them.
        """
        roots = dict.fromkeys("/".join(it.split("/", 3)[:3]) for it in paths if scheme_of(it))
        if roots:
            check_not_withheld(self.options)
        with self._lock:
            self.keep_apart(roots)
            for url in roots:
                if scheme_of(url) in WEB:
                    self._add_web_server(origin_of(url), beside)
                elif not self._has_parent and fsspecs_passwords(scheme_of(url)):
                    self._add_login(url, beside)
            for scheme in map(scheme_of, roots):
                if scheme not in self._schemes:
                    self._schemes[scheme] = self._open(scheme)

    def keep_apart(self, paths: Iterable[str]) -> None:
        """What one store calls a token must not be sent to another, nor a password to two hosts."""
        for url in filter(scheme_of, paths if self._particular else ()):
            scheme, login = scheme_of(url), login_of(url)
            store = login or scheme_named(scheme).packages or scheme
            self._tie("storage_options", login or f"{scheme}://", store)

    def check_idle_options(self) -> None:
        """Once all is open. Options that no store has taken are held to S3's, to show a slip.

        A source's own are not, so that it can be moved to a local copy as it is.
        """
        try:
            if not self._schemes:
                check_storage_options(self.options)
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

    def _tie(self, credentials: str, name: str, store: object = None, advice: str = "") -> None:
        """Credentials do not tell whom they are for. They go to the first, and a second is refused.

        Args:
            store: What counts as one, if that goes by several names.
        """
        first, first_name = self._recipients.setdefault(credentials, (store or name, name))
        if first != (store or name):
            one, other = sorted([first_name, name])
            raise ConfigError(
                f"the same {credentials} would go to {one} and to {other}. Give each Source its "
                f"own storage_options, which may be {{}}.{advice}"
            )

    def _add_web_server(self, origin: str, beside: str) -> None:
        must_choose = "origins" not in self._particular and split_credentials(self._web_options)[0]
        if must_choose and origin not in self._web_servers and scheme_of(beside) not in WEB:
            advice = ' Or list the servers that they are for in storage_options["origins"].'
            self._tie("credentials, from storage_options or FSSPEC_HTTP,", origin, advice=advice)
            self._web_options["origins"] = [origin]
        self._web_servers.add(origin)

    def _add_login(self, url: str, beside: str) -> None:
        """A host that only a file on another server leads to must not become the first."""
        driver = SSH[0] if scheme_of(url) in SSH else scheme_of(url)
        password = f"password, from FSSPEC_{driver.upper()} or fsspec's files,"
        if password not in self._recipients and scheme_of(beside) in (*WEB, *BY_HOST):
            self._tie(password, origin_of(beside))
        self._tie(password, origin_of(url))

    def _open(self, scheme: str) -> Server | None:
        options: Mapping[str, object] = self._particular
        if scheme == "s3":
            options = checked = check_storage_options(self.options)
            if _core.HAS_S3:
                self.storage.open_s3(checked)
                return None
        elif scheme == "hf":
            options = check_hub_options(options)
        elif scheme in WEB:
            options = self._web_options
        elif self._has_parent:  # The passwords in fsspec's settings count as the loader's.
            options = {**dict.fromkeys(fsspecs_passwords(scheme)), **options}
        server = server_for(scheme, options)
        self.storage.open_bridge(scheme, server.control, self._common)
        return server

    @functools.cached_property
    def _web_options(self) -> dict[str, Any]:
        """For the driver. Their `origins` are filled in as a server is reached."""
        check_installed("https")
        return with_fsspecs(check_web_options(self._particular), credentials=not self._has_parent)


def find_file(storage: _core.Storage, path: str) -> _core.FileInfo | None:
    """None for a folder and for a broken link too."""
    entry = storage.find(path)
    return None if entry is None or entry.is_folder or entry.is_broken_link else entry.info


class StoreFile(io.RawIOBase):
    """A store's file as one of Python's."""

    def __init__(self, store: _core.Store, info: _core.FileInfo) -> None:
        self._store = store
        self._info = info
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max((0, self._position, self._info.size)[whence] + offset, 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(self._info.size - self._position, 0)
        count = left if size < 0 else min(size, left)
        data = self._store.read(self._info, self._position, count) if count else b""
        self._position += count
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def sha256(self) -> str:
        """Of the rest. `hashlib.file_digest` would make a request for each 256 KiB."""
        digest = hashlib.sha256()
        while data := self.read(_BYTES_HASHED_AT_ONCE):
            digest.update(data)
        return digest.hexdigest()


# Threads, then clients, then the SDK: left to C++'s destructors, that crashes beside torch. So
# whatever has threads adds its own end here, which then comes first.
at_exit = contextlib.ExitStack()
atexit.register(at_exit.close)
if hasattr(_core, "shut_down_s3"):
    at_exit.callback(_core.shut_down_s3)
