"""Why a request failed, whether waiting can help, and what the user can do."""

import enum
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

_LONGEST_HOLD = 3600
_START_AGAIN = (
    "Start the job again once nothing writes to the dataset; if the source is a saved index, build "
    "that again first."
)
_CHECK_ACCESS = "Check the credentials, and that they may list and read here."
_CHECK_SETTINGS = "Check the URL, storage_options, the network and any proxy variables."


class Retry(enum.IntEnum):
    """As in ext/store/remote/request_error.h."""

    NEVER = 0
    IF_IT_HAS_WORKED = 1
    ALWAYS = 2


class RequestError(Exception):
    def __init__(self, found: str, retry: Retry = Retry.NEVER, advice: str = "") -> None:
        self.found, self.retry, self.advice = found, retry, advice
        self.cured = False
        self.hold_off = 0

    def fields(self, url: str) -> tuple[object, ...]:
        return "failed", self.retry.value, self.found, self.advice, self.cured, self.hold_off


class MisconfiguredError(RequestError):
    def fields(self, url: str) -> tuple[object, ...]:
        advice = "Check that it is installed, and check storage_options."
        return "misconfigured", f"{url}: its driver cannot be used ({self.found}). {advice}"


def for_status(status: int, found: str, headers: Mapping[str, str]) -> RequestError:
    if status in (401, 403):
        return RequestError(found, advice=_CHECK_ACCESS)
    if status in (404, 410):
        return RequestError(found, advice=f"It was deleted or moved. {_START_AGAIN}")
    if status in (412, 416):
        return RequestError(f"it changed since it was listed: {found}", advice=_START_AGAIN)
    if status not in (408, 429) and (status < 500 or status == 501):
        return RequestError(found, advice=_CHECK_SETTINGS)
    advice = "Lower requests_in_flight." if status == 429 else "Check the server and the network."
    failure = RequestError(found, Retry.ALWAYS, advice)
    said = {name.lower(): value for name, value in headers.items()}
    # The Hub tells the time to the end of its window with every reply, not only with a refusal.
    window = re.search(r"\bt=(\d+)", said.get("ratelimit", "")) if status == 429 else None
    if seconds := window or re.fullmatch(r"(\d+)", said.get("retry-after", "")):
        failure.hold_off = min(int(seconds[1]), _LONGEST_HOLD)
    return failure


def explained(error: Exception, secrets: Iterable[str]) -> RequestError:
    failure = error if isinstance(error, RequestError) else _diagnose(error)
    for secret in secrets:
        failure.found = failure.found.replace(secret, "***")
    unsigned = re.sub(r"(://[^\s?]*)\?[^\s'\"]*[^\s'\").]", r"\1", failure.found)
    unsigned = re.sub(r"(?<=://)[^\s/]*@|\bhf_[\w.-]{30,}", "", unsigned)  # Or the Hub's token.
    failure.found = " ".join(unsigned.split())[:500].rstrip(".")
    return failure


def _diagnose(error: Exception) -> RequestError:
    found = f"{type(error).__name__}: {error}".removesuffix(": ")
    for cause in _with_causes(error):
        if reply := _reply_in(cause):
            return for_status(reply[0], f"HTTP {reply[0]} ({error})", reply[1])
    if isinstance(error, FileNotFoundError | PermissionError):
        return for_status(404 if isinstance(error, FileNotFoundError) else 403, found, {})
    if isinstance(error, TypeError | ImportError | NotImplementedError):
        return MisconfiguredError(found)
    return RequestError(found, Retry.IF_IT_HAS_WORKED, _CHECK_SETTINGS)


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _reply_in(error: Any) -> tuple[int, Mapping[str, str]] | None:
    """The HTTP status and headers, where aiohttp, httpx, gcsfs, Azure or botocore keeps them."""
    if isinstance(response := getattr(error, "response", None), dict):
        reply = response.get("ResponseMetadata", {})
        statuses, headers = [reply.get("HTTPStatusCode")], reply.get("HTTPHeaders")
    else:
        statuses = [getattr(error, it, None) for it in ("status", "status_code")]
        statuses.append(getattr(response, "status_code", None))
        statuses.append(vars(error).get("code"))
        headers = getattr(response or error, "headers", None)
    status = next((it for it in statuses if isinstance(it, int) and 400 <= it < 600), None)
    return None if status is None else (status, headers or {})
