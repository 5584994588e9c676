"""Datasets on the Hugging Face Hub, in as few requests to the Hub itself as can be.

A commit is listed once. A file's redirect to its signed URL is used until that is turned down.
"""

import asyncio
import re
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Any, TypeVar

from huggingface_hub import HfApi, RepoFile, hf_hub_url
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]
from yarl import URL

from tokenlane._config.paths import HubAddress
from tokenlane._storage.bridge.driver import FOLDER, Entry, Head, Range, in_thread
from tokenlane._storage.bridge.failures import for_status
from tokenlane._storage.bridge.http import Http, head_of
from tokenlane._storage.hub import CHECK_DATASET, hub_client

T = TypeVar("T")


class Hub(Http):
    finds_by_listing = True

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__({"origins": [HfApi(options.get("endpoint")).endpoint]})
        self._options = options
        self._answers: dict[str, asyncio.Future[Any]] = {}  # By the URL of a commit or a file.

    async def find(self, url: str) -> Entry | None:
        """The entry's own URL names the commit."""
        address = await self._pinned(url)
        if not address.path:
            return Entry(address.root, FOLDER)
        return (await self._tree(address)).get(address.path)

    async def entries(self, url: str, *, deep: bool) -> list[Entry]:
        address = await self._pinned(url)
        folder = f"{address.path}/".lstrip("/")
        tree = await self._tree(address)
        return [it for name, it in tree.items() if name.startswith(folder) and it.size != FOLDER]

    async def read(self, wanted: Range) -> AsyncGenerator[Head | bytes, None]:
        address = await self._pinned(wanted.url)
        location = await self._ask_once(wanted.url, lambda api: self._locate(api, address))
        answer, refusals = self._answers.get(wanted.url), (400, 401, 403, 404, 410)
        async with self.request(location, {"Range": wanted.header}, expected=refusals) as reply:
            if not reply.ok:  # Its signature, or the token, has most likely run out.
                self._forget(wanted.url, answer)
                failure = for_status(reply.status, f"HTTP {reply.status} from {location.host}", {})
                failure.cured = True
                raise failure
            yield head_of(reply, wanted, version="")  # The commit pins it.
            async for chunk in reply.content.iter_any():
                yield chunk

    async def _pinned(self, url: str) -> HubAddress:
        address = HubAddress.of(url)
        if re.fullmatch("[0-9a-f]{40}", address.revision or ""):
            return address
        found = await self._ask(
            lambda api: api.dataset_info(
                address.repo, revision=address.revision or "main", expand=["sha"]
            )
        )
        return address._replace(revision=found.sha)

    async def _tree(self, address: HubAddress) -> dict[str, Entry]:
        def list_commit(api: HfApi) -> dict[str, Entry]:
            tree = api.list_repo_tree(
                address.repo, recursive=True, revision=address.revision, repo_type="dataset"
            )
            return {it.path: _entry(f"{address.root}/{it.path}", it) for it in tree}

        return await self._ask_once(address.root, list_commit)

    def _locate(self, api: HfApi, address: HubAddress) -> URL:
        """Also renews the token, for the small files that the Hub serves itself."""
        place = {"repo_type": "dataset", "revision": address.revision, "endpoint": api.endpoint}
        found = api.get_hf_file_metadata(url=hf_hub_url(address.repo, address.path, **place))
        self.own_headers = build_hf_headers(token=api.token)
        return URL(found.location, encoded=True)

    async def _ask(self, question: Callable[[HfApi], T]) -> T:
        def ask() -> T:
            with hub_client(self._options, CHECK_DATASET, extra="hub") as api:
                return question(api)

        return await in_thread(ask)

    async def _ask_once(self, url: str, question: Callable[[HfApi], T]) -> T:
        """All callers share the answer. It goes on if they give up, as at a long rate limit."""
        if url not in self._answers:
            self._answers[url] = asyncio.ensure_future(self._ask(question))
        answer: asyncio.Future[T] = self._answers[url]
        try:
            return await asyncio.shield(answer)
        except Exception:
            self._forget(url, answer)
            raise

    def _forget(self, url: str, answer: object) -> None:
        if self._answers.get(url) is answer:  # Another caller may have asked again already.
            self._answers.pop(url, None)


def _entry(url: str, found: object) -> Entry:
    return (
        Entry(url, found.size, found.blob_id) if isinstance(found, RepoFile) else Entry(url, FOLDER)
    )
