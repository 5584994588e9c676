"""Answering ext/store/bridge.

A request is one message of fields that each end in NUL: a verb, a URL, the verb's arguments, and
`read_timeout`. With it comes a socket for the reply, which the client shuts to cancel. A reply is:

1. A frame with the milliseconds to wait for the next. A frame is its size in 8 bytes, then fields.
2. A frame that begins with "done", "failed" or "misconfigured".
3. After a read's "done", its bytes up to the end of the stream.
"""

import asyncio
import contextlib
import functools
import importlib
import os
import pickle
import signal
import socket
import sys
from collections.abc import Callable, Mapping
from typing import Any

from tokenlane._storage.bridge.driver import Driver, Head, Range
from tokenlane._storage.bridge.failures import MisconfiguredError, explained
from tokenlane._storage.options import secrets_in

_LONGEST_REQUEST = 1 << 17
_TIMEOUTS_FOR_A_LISTING = 15
# Slurm sends these to every process of a job, and the trainer may read on before it saves.
_NOT_FOR_US = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run_alone(control: int, driver_name: str, settings: bytes) -> None:
    """Goes on in a child, so that whoever started this has no process to wait for."""
    for number in _NOT_FOR_US:
        signal.signal(number, signal.SIG_IGN)
    if os.fork():
        os._exit(0)

    def read_options() -> Any:
        options, configuration = pickle.loads(settings)
        importlib.import_module("fsspec.config").conf.update(configuration)
        return options

    service = Service(driver_name, read_options)  # Held, since aiohttp complains if it is freed.
    service.serve(socket.socket(fileno=control))
    os._exit(0)  # Some drivers wait at exit for their stalled requests, or complain of them.


class Service:
    """One scheme's driver, which is made at the first request, so that it can tell of a failure."""

    def __init__(self, driver_name: str, read_options: Callable[[], Mapping[str, Any]]) -> None:
        self._driver_name, self._read_options = driver_name, read_options
        self.secrets: list[str] = []

    @functools.cached_property
    def driver(self) -> Driver:
        from fsspec.config import conf

        options = self._read_options()
        self.secrets = [word for it in (options, *conf.values()) for word in secrets_in(it)]
        module, _, name = self._driver_name.partition(":")
        driver: Driver = getattr(importlib.import_module(f"{__package__}.{module}"), name)(options)
        return driver

    def serve(self, control: socket.socket) -> None:
        """Until no client is left."""
        from fsspec.asyn import get_loop

        with control:
            while True:
                message, links, _, _ = socket.recv_fds(control, _LONGEST_REQUEST, 1)
                if not message:
                    return
                for link in links:
                    call = _Call(socket.socket(fileno=link), os.fsdecode(message).split("\0")[:-1])
                    asyncio.run_coroutine_threadsafe(call.answer(self), get_loop())


class _Call:
    def __init__(self, link: socket.socket, request: list[str]) -> None:
        link.setblocking(False)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 21)
        self._link = link
        self._verb, self._url, *self._arguments, timeout = request
        self._timeout = float(timeout)
        self._frames_sent = 0

    async def answer(self, service: Service) -> None:
        hang_up = asyncio.get_running_loop().sock_recv(self._link, 1)
        tasks = [asyncio.create_task(self._reply(service)), asyncio.create_task(hang_up)]
        with self._link:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            with contextlib.suppress(OSError):  # A forked child may hold the socket too.
                self._link.shutdown(socket.SHUT_RDWR)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _reply(self, service: Service) -> None:
        driver = None
        try:
            driver = service.driver
            await driver.connect(self._url)
            await self._work(driver)
        except Exception as error:
            failure = explained(error, service.secrets)
            if driver is None:
                failure = MisconfiguredError(failure.found)
            if self._frames_sent == 0:
                await self._send_time(self._timeout)
            if self._frames_sent == 1:  # After that, the body's early end tells.
                await self._send_frame(*failure.fields(self._url))

    async def _work(self, driver: Driver) -> None:
        if self._verb == "read":
            version, first, last = self._arguments
            wanted = Range(self._url, version, int(first), int(last))
            await self._send_time(
                self._timeout + (wanted.last - wanted.first) * driver.seconds_a_byte
            )
            async with contextlib.aclosing(driver.read(wanted)) as parts:
                async for part in parts:
                    is_head = isinstance(part, Head)
                    await (self._send_frame("done", *part) if is_head else self._send(part))
            return
        lists = self._verb != "find" or driver.finds_by_listing
        await self._send_time(self._timeout * (_TIMEOUTS_FOR_A_LISTING if lists else 1))
        if self._verb == "find":
            entries = [entry] if (entry := await driver.find(self._url)) else []
        else:
            entries = await driver.entries(self._url, deep=self._verb == "walk")
        await self._send_frame("done", *(field for entry in entries for field in entry))

    async def _send_time(self, seconds: float) -> None:
        await self._send_frame(int(min(1000 * seconds, 2**31 - 1)))

    async def _send_frame(self, *fields: object) -> None:
        joined = os.fsencode("".join(str(it).replace("\0", "?") + "\0" for it in fields))
        self._frames_sent += 1
        await self._send(len(joined).to_bytes(8, sys.byteorder) + joined)

    async def _send(self, data: Any) -> None:
        await asyncio.get_running_loop().sock_sendall(self._link, data)
