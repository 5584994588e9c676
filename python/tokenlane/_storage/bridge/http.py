"""Files on a web server. A folder is a page that links to them, as servers make of one."""

import contextlib
import importlib
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from http.cookies import SimpleCookie
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

import aiohttp
from yarl import URL

from tokenlane._storage.bridge.driver import FOLDER, UNEXAMINED, Driver, Entry, Head, Range
from tokenlane._storage.bridge.failures import RequestError, Retry, for_status
from tokenlane._storage.origins import is_among, origin_of, split_credentials

_SESSION = {
    "trust_env": True,
    "read_bufsize": 1 << 20,
    "timeout": aiohttp.ClientTimeout(),
    "auto_decompress": False,
}
_FOLDER_TITLE = "Index of"  # With nginx, Apache, lighttpd and aiohttp.


class Http(Driver):
    """Credentials go only to `origins`, wherever an index or a redirect leads."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        credentials, self._arguments = split_credentials(options)
        self._origins = {origin_of(str(URL(it))) for it in self._arguments.pop("origins", [])}
        self._params = credentials.get("params")
        self.own_headers = _as_headers(credentials)
        self._session = aiohttp.ClientSession(**_SESSION | self._arguments.pop("client_kwargs"))

    async def find(self, url: str) -> Entry | None:
        # Not every server takes HEAD, and this shows too whether it heeds Range.
        async with self.request(url, {"Range": "bytes=0-0"}, expected=(404, 410, 416)) as reply:
            if reply.status in (404, 410):
                return None
            if reply.status == 416:
                return Entry(url, 0, _version_in(reply))
            if reply.content_type == "text/html" and not url.endswith((".html", ".htm")):
                # Servers send a client on to a folder's name with a slash. An error page stays put.
                is_folder = reply.url.path == unquote(urlsplit(url).path) + "/"
                if is_folder or _FOLDER_TITLE in await reply.text(errors="replace"):
                    return Entry(url, FOLDER)
                raise _other_page()
            if reply.status == 200 and reply.content_length in (0, 1):
                return Entry(url, reply.content_length, _version_in(reply))
            if size := re.fullmatch(r"bytes 0-0/(\d+)", reply.headers.get("Content-Range", "")):
                await reply.read()  # So that the connection is kept.
                return Entry(url, int(size[1]), _version_in(reply))
            raise _ignores_range(Retry.NEVER)

    async def entries(self, url: str, *, deep: bool) -> list[Entry]:
        async with self.request(f"{url}/", expected=(403, 404)) as reply:
            if not reply.ok or reply.content_type != "text/html":
                raise RequestError(
                    f"the server gives no page of its files (HTTP {reply.status})",
                    advice="Give a list of the files' URLs.",
                )
            page = await reply.text(errors="replace")
        names = _names_in(page, str(reply.url))
        if not names and _FOLDER_TITLE not in page:
            raise _other_page()
        return [Entry(f"{url}/{name}", UNEXAMINED) for name in sorted(names)]

    async def read(self, wanted: Range) -> AsyncGenerator[Head | bytes, None]:
        async with self.request(wanted.url, {"Range": wanted.header}) as reply:
            yield head_of(reply, wanted, _version_in(reply))
            async for chunk in reply.content.iter_any():
                yield chunk

    @contextlib.asynccontextmanager
    async def request(
        self,
        url: Any,
        headers: Mapping[str, str] | None = None,
        *,
        expected: tuple[int, ...] = (),
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Raises for any error but those `expected`."""
        url, headers = URL(url), {"Accept-Encoding": "identity", **(headers or {})}

        async def identify(hop: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> Any:
            """For each hop, since aiohttp would take a request's own headers along to the next."""
            if (url.scheme, hop.url.scheme) == ("https", "http"):
                hop.headers.popall("Authorization", None)  # That of .netrc knows only hosts.
            elif is_among(str(hop.url), self._origins):
                hop.headers.update(self.own_headers)
            return await send(hop)

        # aiohttp itself leaves the query behind at a redirect.
        params = self._params if is_among(str(url), self._origins) else None
        arguments = {**self._arguments, "headers": headers, "params": params}
        async with self._session.get(url, middlewares=[identify], **arguments) as reply:
            if not reply.ok and reply.status not in expected:
                found = f"HTTP {reply.status} ({reply.reason})"
                if self._origins and not is_among(str(reply.url), self._origins):
                    found += f" from {reply.url.host}, which is sent no credentials"
                raise for_status(reply.status, found, reply.headers)
            yield reply


def _as_headers(credentials: Mapping[str, Any]) -> dict[str, str]:
    headers = dict(credentials.get("headers", {}))
    if "auth" in credentials:
        headers["Authorization"] = aiohttp.BasicAuth(*credentials["auth"]).encode()
    if cookies := SimpleCookie(dict(credentials.get("cookies", {}))):
        headers["Cookie"] = "; ".join(f"{it.key}={it.coded_value}" for it in cookies.values())
    return headers


def head_of(reply: aiohttp.ClientResponse, wanted: Range, version: str) -> Head:
    if reply.status != 206 and reply.content_length != wanted.last + 1 - wanted.first:
        raise _ignores_range(Retry.IF_IT_HAS_WORKED)  # As a cache may, now and then.
    return Head(version, *(reply.headers.get(it, "") for it in ("Content-Range", "Content-Length")))


def _version_in(reply: aiohttp.ClientResponse) -> str:
    return reply.headers.get("ETag") or reply.headers.get("Last-Modified") or ""


def _ignores_range(retry: Retry) -> RequestError:
    return RequestError(
        "the server ignores Range requests, so each read would fetch the whole file",
        retry,
        "Download the files, or use a server that heeds Range, as nginx and Apache do.",
    )


def _other_page() -> RequestError:
    return RequestError(
        "the server sent a web page that lists no files, perhaps an error or a form to sign in",
        advice="Check the URL and the credentials, or give a list of the files' URLs.",
    )


def _steps_to(url: str) -> list[str]:
    """The host and the names, however they are encoded."""
    parts = urlsplit(url)
    return [parts.netloc.lower(), *(unquote(it) for it in parts.path.split("/") if it)]


def _names_in(page: str, url: str) -> set[str]:
    """Those that a folder's page links to, directly below itself.

    fsspec's own listing would lose the files whose links are encoded in another way than `url`.
    """
    try:
        bs4 = importlib.import_module("bs4")
    except ImportError:
        advice = "Run `pip install beautifulsoup4`, or give a list of the files' URLs."
        raise RequestError("that needs Beautiful Soup", advice=advice) from None
    links = bs4.BeautifulSoup(page, "html.parser").find_all("a", href=True)
    folder, targets = _steps_to(url), [_steps_to(urljoin(url, it["href"])) for it in links]
    names = {steps[-1] for steps in targets if steps[:-1] == folder}
    # As on a disk, so that the order is the same, unless it would then be another URL.
    return {quote(it, safe="") if re.search(r"[%?#/]", it) else it for it in names}
