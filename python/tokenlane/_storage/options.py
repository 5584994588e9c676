"""Holding and checking `storage_options`. A value may be a secret, so nothing shows one."""

import contextlib
import difflib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.reduction import ForkingPickler
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

from tokenlane._storage.origins import WEB_OPTIONS, origin_of
from tokenlane.errors import ConfigError

T = TypeVar("T")

_WITHHELD = "<withheld>"


class StorageOptions(Mapping[str, object]):
    """Options that never change, and that are printed and stored without their secrets.

    In a `repr`, a pickle and YAML, "<withheld>" stands for each value that is not known to be
    harmless. A copy keeps them all, and so does what `multiprocessing` sends to a worker.

    Trainers' checkpoints hold its pickle, so this module's path, the class's name, its one
    argument and that placeholder must stay as they are.
    """

    __slots__ = ("_values",)

    def __init__(self, values: Mapping[str, object]) -> None:
        self._values = dict(values)

    def __getitem__(self, name: str) -> object:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(frozenset(self))

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return repr(self._without_secrets())

    def __reduce__(self) -> tuple[Any, ...]:
        return StorageOptions, (self._without_secrets(),)

    def _without_secrets(self) -> dict[str, object]:
        return {
            _shown(str(name)): value if _is_harmless(name, value) else _WITHHELD
            for name, value in self.items()
        }


ForkingPickler.register(StorageOptions, lambda it: (StorageOptions, (dict(it),)))


def given_options(options: Mapping[str, object] | None) -> StorageOptions:
    """One that is None counts as left out."""
    if not isinstance(options, Mapping | None):
        raise ConfigError(f"storage_options is a {type(options).__name__}; give a dict.")
    return StorageOptions({name: it for name, it in (options or {}).items() if it is not None})


def check_not_withheld(options: Mapping[str, object]) -> None:
    """Without this, a driver would go on with whatever other credentials it finds."""
    if names := [name for name, it in options.items() if isinstance(it, str) and it == _WITHHELD]:
        raise ConfigError(
            f"storage_options has lost its {' and '.join(names)}, since a pickle or a checkpoint "
            "never holds a secret. Make the Source or the loader again in this process, with its "
            "storage_options. Or leave secrets to the store's own variables and files."
        )


def secrets_in(options: Mapping[str, object]) -> list[str]:
    """The words to hide in a driver's message. A very short one may be any word's letters."""

    def words_of(value: object) -> Iterator[str]:
        if isinstance(value, Mapping | list | tuple):
            for part in value.values() if isinstance(value, Mapping) else value:
                yield from words_of(part)
        elif isinstance(value, str):
            yield from (word for word in value.split() if len(word) >= 6)

    words = words_of([it for name, it in options.items() if not _is_harmless(name, it)])
    return sorted(words, key=len, reverse=True)


def _is_harmless(name: str, value: object) -> bool:
    if name in _HARMLESS:  # Unless it is a URL with a password or a query.
        return not isinstance(value, Mapping) and not re.search("[@?]", str(value))
    return isinstance(value, bool) or (isinstance(value, str) and value in _WAYS_TO_SIGN_IN)


class _UnfitError(Exception):
    """Says what a value should have been."""


def _word(value: object) -> str:
    # A key that was read from a file often ends in a newline.
    if not isinstance(value, str) or not re.fullmatch(r"[^\x00-\x1f\ud800-\udfff]+", value.strip()):
        raise _UnfitError("one line of text, not empty")
    return value.strip()


def _token(value: object) -> str | bool:
    return value if isinstance(value, bool) else value != "" and _word(value)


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
    "origins": lambda it: " ".join(_origins(it)),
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
_S3_KEYS = {"access_key_id", "secret_access_key", "session_token"}
_HARMLESS = {*_CHECKS, "endpoint", "project", "account_name"} - _S3_KEYS
_WAYS_TO_SIGN_IN = ("anon", "google_default", "cloud")  # What gcsfs takes in a token's place.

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


def split_options(options: Mapping[str, object]) -> tuple[dict[str, str], dict[str, object]]:
    """Those that every store takes, checked, and the rest, which are for one kind of store."""
    # Many of fsspec's drivers would take a misspelt one without a word.
    ours = {
        name: value
        for name, value in options.items()
        if difflib.get_close_matches(str(name), _OF_EVERY_STORE, cutoff=0.85)
    }
    checked = _check_each("any store", ours, _OF_EVERY_STORE)
    return checked, {it: options[it] for it in options if it not in ours}


def check_hub_options(options: Mapping[str, object] | None) -> dict[str, object]:
    """Gives the token and the endpoint, if they are there."""
    check_not_withheld(given := given_options(options))
    return _check_each("hf://", split_options(given)[1], {"token": _token, "endpoint": _url})


def check_web_options(options: Mapping[str, object]) -> dict[str, object]:
    """For aiohttp, but for `origins`. Those that every store takes are not among them."""
    unchecked = dict.fromkeys(WEB_OPTIONS, lambda it: it)
    return _check_each("https://", options, unchecked | {"headers": _headers, "origins": _origins})


def check_storage_options(options: Mapping[str, object] | None) -> dict[str, str]:
    """The options of S3, as the text that the extension takes."""
    checked = _check_each("s3://", given_options(options), _CHECKS)
    keys, pair = checked.keys() & _S3_KEYS, _S3_KEYS - {"session_token"}
    if keys and not pair <= keys:
        raise ConfigError(
            f"storage_options has {' and '.join(sorted(keys))} but not "
            f"{' or '.join(sorted(pair - keys))}. Give the whole set of keys, or none."
        )
    if keys and checked.get("anonymous") == "True":
        raise ConfigError("storage_options has both keys and anonymous=True. Give only one.")
    return checked


def _check_each(
    store: str, options: Mapping[str, object], checks: Mapping[str, Callable[[object], T]]
) -> dict[str, T]:
    checked = {}
    for name, value in options.items():
        if name not in checks:
            raise _unknown(_shown(str(name)), store, [*{**checks, **_OF_EVERY_STORE}])
        try:
            checked[name] = checks[name](value)
        except _UnfitError as wanted:
            raise ConfigError(f'storage_options["{name}"] must be {wanted}.') from None
    return checked


def _shown(name: str) -> str:
    return re.sub(r"(?s)[^\w-].*", "...", name)  # What follows may be the value.


def _unknown(name: str, store: str, known: list[str]) -> ConfigError:
    spellings = known + [other for other, ours in _OTHER_NAMES.items() if ours in known]
    close = difflib.get_close_matches(name.lower().removeprefix("aws_"), spellings, n=1)
    guess = f' Did you mean "{_OTHER_NAMES.get(close[0], close[0])}"?' if close else ""
    return ConfigError(
        f'storage_options has the unknown key "{name}".{guess} For {store} it takes '
        f"{', '.join(known)}." + " Give each Source its own." * (not close)
    )
