"""Checking the user's `storage_options`. A value may be a secret, so no message shows one."""

import contextlib
import difflib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar
from urllib.parse import urlsplit

from tokenlane._storage.origins import WEB_OPTIONS, origin_of
from tokenlane.errors import ConfigError

T = TypeVar("T")


class _UnfitError(Exception):
    """Says what a value should have been."""


def _word(value: object) -> str:
    # A key that was read from a file often ends in a newline.
    if not isinstance(value, str) or not re.fullmatch(r"[^\x00-\x1f\ud800-\udfff]+", value.strip()):
        raise _UnfitError("one line of text, not empty")
    return value.strip()


def _url(value: object) -> str:
    url = _word(value).rstrip("/")
    try:
        parts = urlsplit(url)
        fits = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        fits = False
    if not fits or re.search(r"[@?#\s]", url):
        raise _UnfitError('a URL such as "https://s3.example.org:9000", with no user name or query')
    return url


def _origins(value: object) -> list[str]:
    return [origin_of(_url(it)) for it in (value if isinstance(value, list | tuple) else [value])]


def _headers(value: object) -> dict[str, str]:
    with contextlib.suppress(_UnfitError):
        if isinstance(value, Mapping):
            return {_word(name): _word(it) for name, it in value.items()}
    raise _UnfitError('a line of text for each name, as in {"Authorization": "Bearer ..."}')


def _style(value: object) -> str:
    if value not in ("path", "virtual"):
        raise _UnfitError('"path" or "virtual"')
    return str(value)


def _file(value: object) -> str:
    if isinstance(value, str | os.PathLike):
        path = os.path.abspath(os.path.expanduser(value))
        if os.path.isfile(path):
            return path
    raise _UnfitError("the path of a file that exists")


def _flag(value: object) -> str:
    word = str(value).lower()
    if word not in ("true", "false", "1", "0"):
        raise _UnfitError("True or False")
    return str(word in ("true", "1"))


def _seconds(least: float) -> Callable[[object], str]:
    def check(value: object) -> str:
        try:
            if (seconds := float(str(value))) >= least:
                return str(min(seconds, 1e9))
        except ValueError:
            pass
        raise _UnfitError(f"a number of seconds, {least} or more")

    return check


def _count(value: object) -> str:
    if not re.fullmatch("[0-9]{1,4}", str(value)) or not 1 <= int(str(value)) <= 1024:
        raise _UnfitError("a whole number from 1 to 1024")
    return str(value)


_OF_EVERY_STORE: dict[str, Callable[[object], str]] = {
    "read_timeout": _seconds(0.01),
    "retry_seconds": _seconds(0),
    "requests_in_flight": _count,
}
_OF_S3: dict[str, Callable[[object], str]] = {
    "endpoint_url": _url,
    "region": _word,
    "access_key_id": _word,
    "secret_access_key": _word,
    "session_token": _word,
    "profile": _word,
    "anonymous": _flag,
    "requester_pays": _flag,
    "addressing_style": _style,
    "ca_bundle": _file,
    "connect_timeout": _seconds(0.01),
}
_CHECKS = _OF_S3 | _OF_EVERY_STORE

# What s3fs, pyarrow and boto3 call them, where spelling alone would not find the match.
_OTHER_NAMES = {
    "key": "access_key_id",
    "secret": "secret_access_key",
    "secret_key": "secret_access_key",
    "token": "session_token",
    "anon": "anonymous",
    "skip_signature": "anonymous",
    "endpoint_override": "endpoint_url",
    "client_kwargs": "endpoint_url",
    "verify": "ca_bundle",
    "max_concurrency": "requests_in_flight",
}


def given_options(options: Mapping[str, object] | None) -> dict[str, object]:
    """One that is None counts as left out."""
    if not isinstance(options, Mapping | None):
        raise ConfigError(f"storage_options is a {type(options).__name__}; give a dict.")
    return {name: value for name, value in (options or {}).items() if value is not None}


def split_options(options: Mapping[str, object]) -> tuple[dict[str, str], dict[str, object]]:
    """Those that every store takes, checked, and the rest, which are for one kind of store."""
    # Many of fsspec's drivers would take a misspelt one without a word.
    ours = {
        name: value
        for name, value in options.items()
        if difflib.get_close_matches(str(name), _OF_EVERY_STORE, cutoff=0.85)
    }
    return check_storage_options(ours), {it: options[it] for it in options if it not in ours}


def check_hub_options(options: Mapping[str, object] | None) -> dict[str, object]:
    """Gives the token and the endpoint, if they are there."""
    _, rest = split_options(given_options(options))
    _check_names(rest, "hf", ("token", "endpoint"))
    return rest


def check_web_options(options: Mapping[str, object]) -> dict[str, object]:
    """For aiohttp, but for `origins` and those that every store takes."""
    _check_names(options, "https", [*WEB_OPTIONS, "origins"])
    checked = dict(options)
    for name, check in [("headers", _headers), ("origins", _origins)]:
        if name in options:
            checked[name] = _checked(name, check, options[name])
    return checked


def _checked(name: str, check: Callable[[object], T], value: object) -> T:
    try:
        return check(value)
    except _UnfitError as wanted:
        raise ConfigError(f'storage_options["{name}"] must be {wanted}.') from None


def _check_names(options: Mapping[str, object], scheme: str, known: Sequence[str]) -> None:
    if unknown := options.keys() - known:
        raise ConfigError(
            f'storage_options has the key "{_shown(min(map(str, unknown)))}". For {scheme}:// it '
            f"takes {', '.join([*known, *_OF_EVERY_STORE])}. Give each Source its own."
        )


def check_storage_options(options: Mapping[str, object] | None) -> dict[str, str]:
    """The options of S3, as the text that the extension takes."""
    checked = {}
    for name, value in given_options(options).items():
        if name not in _CHECKS:
            raise ConfigError(_unknown(_shown(str(name))))
        checked[name] = _checked(name, _CHECKS[name], value)
    _check_identity(checked)
    return checked


def _shown(name: str) -> str:
    return re.sub(r"(?s)[^\w-].*", "...", name)  # What follows may be the value.


def _unknown(name: str) -> str:
    spelling = name.lower().removeprefix("aws_")
    close = difflib.get_close_matches(spelling, [*_CHECKS, *_OTHER_NAMES], n=1)
    guess = f' Did you mean "{_OTHER_NAMES.get(close[0], close[0])}"?' if close else ""
    return f'storage_options has the unknown key "{name}".{guess} It takes {", ".join(_CHECKS)}.'


def _check_identity(options: Mapping[str, str]) -> None:
    pair = {"access_key_id", "secret_access_key"}
    keys = options.keys() & {*pair, "session_token"}
    if keys and not pair <= keys:
        raise ConfigError(
            f"storage_options has {' and '.join(sorted(keys))} but not "
            f"{' or '.join(sorted(pair - keys))}. Give the whole set of keys, or none."
        )
    if keys and options.get("anonymous") == "True":
        raise ConfigError("storage_options has both keys and anonymous=True. Give only one.")
