"""Google Cloud Storage through gcsfs."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any

import aiohttp

from tokenlane._storage.bridge.any_store import AnyStore
from tokenlane._storage.bridge.failures import for_status


class Gcs(AnyStore):
    """gcsfs would repeat a refused request for half a minute, which looks like a stall."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        session = {**(options.get("session_kwargs") or {}), "raise_for_status": _check_reply}
        super().__init__({**options, "session_kwargs": session})

    def _open(self, url: str) -> Any:
        fs = super()._open(url)
        fs._request = functools.partial(inspect.unwrap(type(fs)._request), fs)
        return fs


async def _check_reply(reply: aiohttp.ClientResponse) -> None:
    """gcsfs's own errors have no headers, and so no Retry-After."""
    if reply.status in (401, 429, 503):
        failure = for_status(reply.status, f"HTTP {reply.status} ({reply.reason})", reply.headers)
        failure.cured = reply.status == 401  # A token may run out on its way, and is then renewed.
        raise failure
