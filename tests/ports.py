"""Ports for servers that bind them a while later.

They lie below those that the kernel hands out, one of which any socket may get in the meantime.
"""

import contextlib
import random
import socket

_PORTS = range(10_000, 20_000)
_untried = iter(random.SystemRandom().sample(_PORTS, len(_PORTS)))  # Each worker's own order.


def free_port():
    for port in _untried:
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError(f"no port in {_PORTS} is left")
