"""What the server asks of a store. Each call is one attempt: the extension retries and checks."""

import abc
import asyncio
import contextlib
import threading
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future
from typing import Final, Literal, NamedTuple, TypeVar

T = TypeVar("T")

FOLDER: Final = "folder"
UNEXAMINED = -1  # The size of an entry that is known only by name. The extension will `find` it.


class Entry(NamedTuple):
    url: str
    size: int | Literal["folder"]
    version: str = ""


class Range(NamedTuple):
    url: str
    version: str  # As it was listed.
    first: int
    last: int

    @property
    def header(self) -> str:
        return f"bytes={self.first}-{self.last}"


class Head(NamedTuple):
    """As ReplyHead in ext/store/remote/download.h."""

    version: str
    content_range: str
    content_length: str


class Driver(abc.ABC):
    """One is made of the user's options for its store."""

    # An answer's head may take `read_timeout`, and that of a listing longer. These allow for more.
    finds_by_listing = False
    seconds_a_byte = 0.0  # Where the head comes only after the bytes.

    async def connect(self, url: str) -> None:  # noqa: B027
        """Do what is slow the first time, before a request's clock starts."""

    @abc.abstractmethod
    async def find(self, url: str) -> Entry | None: ...

    @abc.abstractmethod
    async def entries(self, url: str, *, deep: bool) -> list[Entry]:
        """As Store::list."""

    @abc.abstractmethod
    def read(self, wanted: Range) -> AsyncGenerator[Head | bytes, None]:
        """The head of the reply, and then its bytes."""


async def in_thread(work: Callable[[], T]) -> T:
    """An executor's threads would keep the process from ending while a request is stalled."""
    result: Future[T] = Future()

    def run() -> None:
        with contextlib.suppress(Exception):  # The result may not be wanted any more.
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)
