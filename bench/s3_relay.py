"""A relay on loopback that adds a delay to each request to S3, and records the requests."""

import contextlib
import fcntl
import multiprocessing
import os
import re
import socket
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path

_CHUNK = 1 << 20


class Relay:
    """Runs in a process of its own until this one ends.

    With `contents`, the file of which every object is a copy, it answers ranged GETs itself. That
    takes almost none of this machine's CPU, as a server elsewhere would.
    """

    def __init__(self, server_port: int, delay: float, contents: Path | None) -> None:
        spawn = multiprocessing.get_context("spawn")
        self._control, theirs = spawn.Pipe()
        serve = _Server(server_port, delay, contents).serve
        spawn.Process(target=serve, args=(theirs,), daemon=True).start()
        self.port: int = self._control.recv()

    def take_requests(self) -> list[bytes]:
        """Those since the last call, as they were sent."""
        self._control.send(None)
        return list(self._control.recv())


class _Server:
    def __init__(self, server_port: int, delay: float, contents: Path | None) -> None:
        self._server_port = server_port
        self._delay = delay
        self._contents = contents
        self._seen: list[bytes] = []

    def serve(self, control: Connection) -> None:
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
        control.send(listener.getsockname()[1])
        with contextlib.suppress(EOFError):
            while True:
                control.recv()
                seen, self._seen = self._seen, []
                control.send(seen)

    def _accept(self, listener: socket.socket) -> None:
        while True:
            threading.Thread(target=self._pass_requests, args=(listener.accept()[0],)).start()

    def _pass_requests(self, client: socket.socket) -> None:
        with client, socket.create_connection(("127.0.0.1", self._server_port)) as server:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=_pass_replies, args=(server, client))
            replies.start()
            with contextlib.suppress(OSError):
                while request := client.recv(_CHUNK):
                    self._seen.append(request)
                    time.sleep(self._delay)
                    wanted = re.search(rb"(?i)range: bytes=(\d+)-(\d+)", request)
                    if wanted and self._contents:
                        _send_range(client, self._contents, int(wanted[1]), int(wanted[2]))
                    else:
                        server.sendall(request)
            with contextlib.suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)
            replies.join()


def _pass_replies(server: socket.socket, client: socket.socket) -> None:
    out, into = os.pipe()
    fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, _CHUNK)
    with contextlib.suppress(OSError):
        while left := os.splice(server.fileno(), into, _CHUNK):
            while left:
                left -= os.splice(out, client.fileno(), left)
    os.close(out)
    os.close(into)


def _send_range(client: socket.socket, contents: Path, first: int, last: int) -> None:
    count = last + 1 - first
    client.sendall(
        f"HTTP/1.1 206 Partial Content\r\nContent-Length: {count}\r\n"
        f"Content-Range: bytes {first}-{last}/{contents.stat().st_size}\r\n\r\n".encode()
    )
    with contents.open("rb") as file:
        client.sendfile(file, first, count)
