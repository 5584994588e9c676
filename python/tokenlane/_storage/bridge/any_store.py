"""Any of fsspec's file systems, through the calls that all of them have."""

import asyncio
import collections
import datetime
import errno
from collections.abc import AsyncGenerator, Mapping
from typing import Any

import fsspec
from fsspec.asyn import AsyncFileSystem
from fsspec.dircache import DirCache

from tokenlane._storage.bridge.driver import (
    FOLDER,
    UNEXAMINED,
    Driver,
    Entry,
    Head,
    Range,
    in_thread,
)
from tokenlane._storage.bridge.failures import MisconfiguredError, RequestError

# What file systems call the thing that changes with a file's content. The best come first.
_VERSIONS = ("generation", "etag", "ETag", "mtime", "last_modified", "modify", "created")


class AnyStore(Driver):
    """A read is pinned by asking for the file's version again after it."""

    seconds_a_byte = 1 / (64 * 1024)

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        # By host. A file system that is not async serves one call at a time.
        self._idle: dict[str, list[Any]] = collections.defaultdict(list)
        self._opening = asyncio.Lock()

    async def connect(self, url: str) -> None:
        await self.file_system(url)

    async def find(self, url: str) -> Entry | None:
        try:
            entry = self._entry(url, await self._call("info", url))
        except FileNotFoundError:
            return None
        if entry.size == UNEXAMINED:
            raise RequestError("the store does not tell its size", advice="Copy it to another.")
        return entry

    async def entries(self, url: str, *, deep: bool) -> list[Entry]:
        fs = await self.file_system(url)
        # The `find` that fsspec gives them all leaves out any folder that it fails to list.
        has_own_find = fs.async_impl and type(fs)._find is not AsyncFileSystem._find
        try:
            found = await self._call("find" if deep and has_own_find else "ls", url, detail=True)
        except FileNotFoundError:
            return []
        start, entries = len(fs._strip_protocol(url).strip("/")), []
        for info in found.values() if isinstance(found, dict) else found:
            name = info["name"].lstrip("/")[start:].removeprefix("/")
            # Consoles mark a folder with an empty object.
            if name and (info["type"] == "directory" or not name.endswith("/")):
                entries.append(self._entry(f"{url}/{name.removesuffix('/')}", info))
        return entries

    async def read(self, wanted: Range) -> AsyncGenerator[Head | bytes, None]:
        data = await self._call("cat_file", wanted.url, start=wanted.first, end=wanted.last + 1)
        now = self._entry(wanted.url, await self._call("info", wanted.url))
        yield Head(
            now.version, f"bytes {wanted.first}-{wanted.first + len(data) - 1}/{now.size}", ""
        )
        yield data

    def version_in(self, info: Mapping[str, Any]) -> str:
        """The same, whether a listing gave `info` or not."""
        version = next((info[it] for it in _VERSIONS if info.get(it)), "")
        if isinstance(version, datetime.datetime):
            return str(version.timestamp())
        return str(version).strip('"')

    async def file_system(self, url: str) -> Any:
        """One that no call is using."""
        idle = self._idle[_host_of(url)]
        while not idle:
            async with self._opening:
                if not idle:
                    idle.append(await in_thread(lambda: self._open(url)))
        return idle[-1]

    def _entry(self, url: str, info: Mapping[str, Any]) -> Entry:
        if info["type"] == "directory":
            return Entry(url, FOLDER)
        if info["type"] != "file" or info.get("size") is None:
            return Entry(url, UNEXAMINED)
        return Entry(url, int(info["size"]), self.version_in(info))

    async def _call(self, method: str, url: str, **arguments: object) -> Any:
        fs = await self.file_system(url)
        path = fs._strip_protocol(url)
        if fs.async_impl:
            return await getattr(fs, f"_{method}")(path, **arguments)
        idle = self._idle[_host_of(url)]
        idle.pop()
        fs.invalidate_cache()
        try:
            result = await in_thread(lambda: getattr(fs, method)(path, **arguments))
        except OSError as error:
            if error.errno != errno.ENOENT:
                raise
            idle.append(fs)
            raise FileNotFoundError(str(error)) from None  # smbprotocol has a class of its own.
        idle.append(fs)  # After any other failure, the next call connects anew.
        return result

    def _open(self, url: str) -> Any:
        try:
            fs, _ = fsspec.url_to_fs(f"{_host_of(url)}/", **self._options, skip_instance_cache=True)
        except (ValueError, KeyError) as error:
            raise MisconfiguredError(str(error)) from None
        if fs.async_impl:  # A version that was remembered would pin nothing.
            fs.dircache = DirCache(use_listings_cache=False)
        return fs


def _host_of(url: str) -> str:
    return "/".join(url.split("/")[:3])
