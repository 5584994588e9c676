"""What the server asks of a store. Each call is one attempt: the extension retries and checks."""

import abc
from collections.abc import AsyncGenerator
from typing import Final, Literal, NamedTuple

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

    # How long an answer's head may take, given `read_timeout`.

    def seconds_to_read(self, wanted: Range, timeout: float) -> float:
        return timeout

    def seconds_to_find(self, timeout: float) -> float:
        return timeout

    def seconds_to_list(self, timeout: float) -> float:
        return 15 * timeout
