"""A proxy on loopback that stands before an S3 server and misbehaves as told.

    with FaultProxy(minio.port) as proxy:
        proxy.rule = sometimes(0.3, refuse(503))

A rule takes a `Call` and answers it; `forward` is the rule that does no harm.
"""

import contextlib
import email.utils
import http.client
import http.server
import itertools
import random
import re
import socket
import struct
import threading
import time
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Reply:
    status: int
    headers: dict = field(default_factory=dict)  # Names are in lower case.
    body: bytes = b""


class Call:
    """One request, and the means to answer it."""

    def __init__(self, handler):
        self._handler = handler
        self.method = handler.command
        self.target = handler.path
        self.path = unquote(urlsplit(handler.path).path)
        self.query = dict(parse_qsl(urlsplit(handler.path).query))
        self.headers = {name.lower(): value for name, value in handler.headers.items()}
        self.is_listing = "list-type" in self.query
        self.is_read = "range" in self.headers
        scope = re.search(r"Credential=([^/]*)/\d+/([^/]*)", self.headers.get("authorization", ""))
        self.access_key, self.region = scope.groups() if scope else (None, None)

    def fetch(self):
        """What the real server says."""
        upstream = self._handler.upstream
        for last_try in (False, True):  # It may have closed an idle connection.
            try:
                upstream.request(self.method, self.target, headers=self.headers)
                reply = upstream.getresponse()
                headers = {name.lower(): value for name, value in reply.getheaders()}
                headers.pop("transfer-encoding", None)
                return Reply(reply.status, headers, reply.read())
            except (OSError, http.client.HTTPException):
                upstream.close()
                if last_try:
                    raise
        return None

    def send(self, reply, share=1.0):
        """Announce the whole reply, and send this share of its body."""
        headers = dict(reply.headers)
        if self.method != "HEAD" or "content-length" not in headers:
            headers["content-length"] = len(reply.body)
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.write(f"HTTP/1.1 {reply.status} -\r\n{lines}\r\n".encode())
        if self.method != "HEAD":
            self.write(memoryview(reply.body)[: int(len(reply.body) * share)])

    def write(self, data):
        self._handler.connection.sendall(data)

    def hang_up(self):
        self._handler.close_connection = True

    def reset(self):
        link = self._handler.connection
        link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._handler.rfile.close()
        link.close()
        self.hang_up()

    def hang(self):
        """Say nothing until the client gives up."""
        self._handler.connection.recv(1)
        self.hang_up()


def forward(call):
    call.send(call.fetch())


def refuse(status, code=None, message="As told.", headers=None):
    """Answer with an S3 error, which has no body unless it has a code."""
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>" if code else ""
    return lambda call: call.send(Reply(status, headers or {}, body.encode()))


def halfway(then):
    """Send half of the body, `then` one of `Call.hang`, `Call.hang_up` and `Call.reset`."""

    def rule(call):
        call.send(call.fetch(), share=0.5)
        then(call)

    return rule


def altered(change):
    """Send the real reply after `change(reply)`."""

    def rule(call):
        reply = call.fetch()
        change(reply)
        call.send(reply)

    return rule


def delayed(seconds, rule=forward):
    def slow(call):
        time.sleep(seconds)
        rule(call)

    return slow


def when(applies, rule, otherwise=forward):
    return lambda call: (rule if applies(call) else otherwise)(call)


def sometimes(chance, rule, otherwise=forward):
    dice = random.Random(0)
    return when(lambda _: dice.random() < chance, rule, otherwise)


def first(count, rule, otherwise=forward):
    calls = itertools.count()
    return when(lambda _: next(calls) < count, rule, otherwise)


def during(seconds, rule, otherwise=forward):
    end = time.monotonic() + seconds
    return when(lambda _: time.monotonic() < end, rule, otherwise)


def on_reads(rule):
    return when(lambda call: call.is_read, rule)


def busy_for_a_second(as_date):
    """A rule that asks the first read to wait, by a clock that is slow. And the reads' times."""
    start = int(time.time()) - 60
    now, then = (email.utils.formatdate(start + it, usegmt=True) for it in (0, 1))
    headers = {"date": now, "retry-after": then if as_date else "1"}
    answer, times = first(1, refuse(503, headers=headers)), []

    def rule(call):
        times.append(time.monotonic())
        answer(call)

    return on_reads(rule), times


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        with self.server.lock:
            self.server.links.add(self.connection)
        try:
            with contextlib.suppress(OSError):  # Clients may leave at any time.
                super().handle()
        finally:
            self.upstream.close()
            with self.server.lock:
                self.server.links.discard(self.connection)

    def do_GET(self):
        call = Call(self)
        self.server.calls.append(call)
        self.server.rule(call)

    do_HEAD = do_CONNECT = do_GET


class FaultProxy(http.server.ThreadingHTTPServer):
    """Serves from threads of its own until it is closed; with an `ssl.SSLContext`, over TLS.

    Attributes:
        endpoint: Its URL.
        rule: How it answers. Set it at any time.
        calls: The requests so far.
    """

    request_queue_size = 256

    def __init__(self, upstream_port, *, port=0, tls=None):
        super().__init__(("127.0.0.1", port), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.upstream_port = upstream_port
        self.port = self.socket.getsockname()[1]
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.rule = forward
        self.calls = []
        self.lock = threading.Lock()
        self.links = set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_bind(self):
        """Unlike the inherited one, this asks no name server for the host's name."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)

    def server_close(self):
        self.shutdown()
        super().server_close()
        with self.lock:
            for link in self.links:
                with contextlib.suppress(OSError):
                    link.shutdown(socket.SHUT_RDWR)
