"""Why a request failed, whether waiting can help, and what the user can do."""

import contextlib
import datetime
import email.utils
import enum
import errno
import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

_LONGEST_HOLD = 3600
_START_AGAIN = (
    "Start the job again once nothing writes to the dataset; if the source is a saved index, build "
    "that again first."
)
_CHECK_ACCESS = "Check the credentials, and that they may list and read here."
_CHECK_SETTINGS = "Check the URL, storage_options, the network and any proxy variables."
# A driver with no HTTP status to show tells of a denial in the name of an exception's class, as
# paramiko, smbprotocol and ftplib do, or in the first words of its message, as gcsfs does.
_DENIED = re.compile(
    r"Forbidden|Unauthori[sz]ed|(Access|Permission) ?Denied|(SMB)?Authentication|LogonFailure"
    r"|BadHostKey|error_perm|(Wrong)?Password|No authentication methods"
    # These have no errno, and no class of their own.
    r"|.*('STATUS_ACCESS_DENIED'|not found in known_hosts)",
    re.IGNORECASE,
)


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
    if status in (401, 403, 407):
        return RequestError(found, advice=_CHECK_ACCESS)
    if status in (404, 410):
        return RequestError(found, advice=f"It was deleted or moved. {_START_AGAIN}")
    if status in (412, 416):
        return RequestError(f"it changed since it was listed: {found}", advice=_START_AGAIN)
    if status not in (408, 429) and (status < 500 or status == 501):
        return RequestError(found, advice=_CHECK_SETTINGS)
    advice = "Lower requests_in_flight." if status == 429 else "Check the server and the network."
    failure = RequestError(found, Retry.ALWAYS, advice)
    wait = _named_wait(status, {name.lower(): value for name, value in headers.items()})
    failure.hold_off = math.ceil(min(max(wait, 0), _LONGEST_HOLD))
    return failure


def _named_wait(status: int, headers: Mapping[str, str]) -> float:
    """In seconds. A date counts from the reply's own, since this machine's clock may be off."""
    # The Hub tells the time to the end of its window with every reply, not only with a refusal.
    window = re.search(r"\bt=(\d+)", headers.get("ratelimit", "")) if status == 429 else None
    after = headers.get("retry-after", "")
    if seconds := window or re.fullmatch(r"(\d+(\.\d+)?)", after):
        return float(seconds[1])
    return _time_of(after) - (_time_of(headers.get("date", "")) or time.time())


def _time_of(date: str) -> float:
    """0 if it is no date."""
    with contextlib.suppress(ValueError, OverflowError):
        parsed = email.utils.parsedate_to_datetime(date)
        return parsed.replace(tzinfo=parsed.tzinfo or datetime.UTC).timestamp()
    return 0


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
    causes = list(_with_causes(error))
    # gcsfs calls it a 401 even if the server of tokens is only out of reach.
    if any(getattr(it, "retryable", 0) or type(it).__name__ == "TransportError" for it in causes):
        return RequestError(f"{found} ({causes[-1]})", Retry.IF_IT_HAS_WORKED, _CHECK_SETTINGS)
    if reply := next(filter(None, map(_reply_in, causes)), None):
        return for_status(reply[0], f"HTTP {reply[0]} ({error})", reply[1])
    if isinstance(error, FileNotFoundError):
        return for_status(404, found, {})
    if any(map(_is_denial, causes)):
        return for_status(403, found, {})
    if isinstance(error, TypeError | ImportError | NotImplementedError):
        return MisconfiguredError(found)
    return RequestError(found, Retry.IF_IT_HAS_WORKED, _CHECK_SETTINGS)


def _is_denial(error: BaseException) -> bool:
    words = [str(error), *(it.__name__ for it in type(error).__mro__)]
    is_named = any(map(_DENIED.match, words))
    return (
        is_named or isinstance(error, PermissionError) or getattr(error, "errno", 0) == errno.EACCES
    )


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
    is_of_proxy = "Proxy" in type(error).__name__ and status not in (
        403,
        407,
    )  # It refused a tunnel.
    return None if status is None or is_of_proxy else (status, headers or {})
