"""Datasets on the Hugging Face Hub, in as few requests to the Hub itself as can be.

A commit is listed once. A file's redirect to its signed URL is used until that is turned down.
"""

import asyncio
import collections
import contextlib
import dataclasses
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from typing import Any
from urllib.parse import quote

import aiohttp
from huggingface_hub import constants, get_token
from yarl import URL

from tokenlane._config.hub_address import HubAddress
from tokenlane._storage.bridge.driver import FOLDER, Entry, Head, Range
from tokenlane._storage.bridge.failures import RequestError, Retry, for_status
from tokenlane._storage.bridge.http import Http, head_of

_MOST_REDIRECTS = 5
_REFUSALS = (401, 403, 404)  # The Hub does not tell a stranger which datasets exist.


@dataclasses.dataclass
class _Tree:
    """What is known of a commit, so that a listing goes on after a refusal."""

    next_page: URL | None
    entries: dict[str, Entry] = dataclasses.field(default_factory=dict)


class Hub(Http):
    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__({})
        self._endpoint = (options.get("endpoint") or constants.ENDPOINT).rstrip("/")
        token = options.get("token", not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN)
        token = get_token() if token is True else token
        self._identity = {"Authorization": f"Bearer {token.strip()}"} if token else {}
        self._trees: dict[str, _Tree] = {}
        self._locations: dict[str, URL] = {}
        self._turns: dict[str, asyncio.Lock] = collections.defaultdict(asyncio.Lock)

    async def find(self, url: str) -> Entry | None:
        """The entry's own URL names the commit."""
        address = await self._pinned(url)
        if not address.path:
            return Entry(address.root, FOLDER)
        return (await self._entries_at(address)).get(address.path)

    async def entries(self, url: str, *, deep: bool) -> list[Entry]:
        address = await self._pinned(url)
        folder = f"{address.path}/".lstrip("/")
        return [
            entry
            for name, entry in (await self._entries_at(address)).items()
            if name.startswith(folder) and entry.size != FOLDER
        ]

    async def read(self, wanted: Range) -> AsyncGenerator[Head | bytes, None]:
        async with self._turns[wanted.url]:
            if wanted.url not in self._locations:
                self._locations[wanted.url] = await self._locate(wanted.url)
            location = self._locations[wanted.url]
        headers = {**self._identity_for(location), "Range": wanted.header}
        async with self.request(location, headers, expected=(400, 410, *_REFUSALS)) as reply:
            if not reply.ok:  # Its signature has most likely run out.
                if self._locations.get(wanted.url) is location:
                    del self._locations[wanted.url]
                failure = for_status(reply.status, f"HTTP {reply.status} from {location.host}", {})
                failure.cured = True
                raise failure
            yield head_of(reply, wanted, version="")  # The commit pins it.
            async for chunk in reply.content.iter_any():
                yield chunk

    def seconds_to_find(self, timeout: float) -> float:
        return self.seconds_to_list(timeout)

    def _identity_for(self, url: URL) -> Mapping[str, str]:
        return self._identity if url.origin() == URL(self._endpoint).origin() else {}

    @contextlib.asynccontextmanager
    async def _ask(self, url: URL, **more: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        async with self.request(url, self._identity_for(url), expected=_REFUSALS, **more) as reply:
            if not reply.ok:
                words = reply.headers.get("X-Error-Message") or reply.headers.get("X-Error-Code")
                raise RequestError(
                    f"HTTP {reply.status} ({words or reply.reason})",
                    advice="Check the dataset's name and revision. A gated or private one needs "
                    "`hf auth login`, or HF_TOKEN.",
                )
            yield reply

    def _url(self, *parts: str) -> URL:
        return URL("/".join([self._endpoint, *parts]), encoded=True)

    async def _pinned(self, url: str) -> HubAddress:
        address = HubAddress.of(url)
        if re.fullmatch("[0-9a-f]{40}", address.revision or ""):
            return address
        revision = quote(address.revision or "main", safe="")
        async with self._ask(
            self._url("api/datasets", address.repo, "revision", revision)
        ) as reply:
            return address._replace(revision=(await reply.json(content_type=None))["sha"])

    async def _entries_at(self, address: HubAddress) -> dict[str, Entry]:
        first = self._url("api/datasets", address.repo, f"tree/{address.revision}?recursive=true")
        tree = self._trees.setdefault(address.root, _Tree(first))
        async with self._turns[address.root]:
            while tree.next_page:
                async with self._ask(tree.next_page) as reply:
                    for it in await reply.json(content_type=None):
                        size: Any = it["size"] if it["type"] == "file" else FOLDER
                        url = f"{address.root}/{it['path']}"
                        tree.entries[it["path"]] = Entry(url, size, it["oid"])
                    following = reply.links.get("next")
                    tree.next_page = URL(following["url"]) if following else None
        return tree.entries

    async def _locate(self, url: str) -> URL:
        """Where the Hub's own redirects end."""
        address = await self._pinned(url)
        at = self._url("datasets", address.repo, f"resolve/{address.revision}", quote(address.path))
        for _ in range(_MOST_REDIRECTS):
            async with self._ask(at, method="HEAD", allow_redirects=False) as reply:
                if "Location" not in reply.headers:
                    return at
                at = at.join(URL(reply.headers["Location"], encoded=True))
            if at.origin() != URL(self._endpoint).origin():
                return at
        raise RequestError("the Hub redirects in a circle", Retry.ALWAYS, "Check HF_ENDPOINT.")
