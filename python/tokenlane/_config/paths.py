"""Paths and URLs as users write them."""

import os
import re
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import parse_qsl, unquote

from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError

PathName = str | os.PathLike[str]
Paths = PathName | Sequence[PathName]

# pathlib turns "s3://bucket" into "s3:/bucket".
_URL = re.compile(r"([a-z][\w+-]*)://(.*)|(s3a?|gs|az|hf|https?):/(.*)", re.IGNORECASE | re.DOTALL)
_HOLDS_KEYS = {
    # A secret key may hold a slash. An access point's ARN has colons of its own.
    "s3": r"[^/]*@|(?!arn:)[^/]*:.*@",
    "http": r"[^/]*@",
    "https": r"[^/]*@",
}
_NO_CACHE = Path(os.devnull)  # Nothing can be found or made below it.

_HUB_ADDRESS = re.compile(
    r"hf://datasets/(?P<repo>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/?]+|[^/?]+))?"
    r"(?:/(?P<path>.*?))?/*(?:\?(?P<query>\w+=.*))?"
)


def check_paths(name: str, paths: Paths) -> tuple[str, ...]:
    """Each as an absolute path or a URL, with no slash at the end."""
    entries = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
    if isinstance(entries, set | frozenset):
        raise ConfigError(f"{name} is a set, whose order differs between ranks. Give a list.")
    if not isinstance(entries, Sequence) or not entries:
        raise ConfigError(
            f"{name} is {quoted(paths)}; give a folder, a file, a glob, a URL, or a list of them."
        )
    return tuple(_locate(check_path(name, entry)) for entry in entries)


def check_path(name: str, path: PathName) -> str:
    text = os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
    if not text or "\0" in text:
        raise ConfigError(f"{name} is {quoted(path)}; give a path.")
    return text


def check_local_file(name: str, path: PathName) -> Path:
    """As an absolute path. A URL is refused before a message could show it."""
    if "://" in (text := check_path(name, path)):
        raise ConfigError(f"{name} is {quoted(path)}; give a file on a mounted disk.")
    return Path(os.path.expanduser(text)).absolute()


def check_cache_dir(cache_dir: PathName | None) -> Path:
    if cache_dir is None:
        cache_dir = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tokenlane")
    name = check_path("cache_dir", cache_dir)
    if name.partition("/")[0] == "~" and os.path.expanduser("~") == "~":
        return _NO_CACHE  # This user has no home. A folder named ~ is never what was meant.
    folder = _locate(name)
    if is_remote(folder):
        raise ConfigError(f"cache_dir is {quoted(folder)}; give a folder on a mounted disk.")
    return Path(folder)


def is_remote(path: str) -> bool:
    return bool(scheme_of(path))


def scheme_of(path: str) -> str:
    """Of a path that has been checked. Empty for a local one."""
    scheme, found, _ = path.partition("://")
    return scheme if found and "/" not in scheme else ""


def _locate(path: str) -> str:
    """A URL may hold a password or a signature, so no message shows one."""
    if re.match(r"\w+::\w+://|\w+://.*::\w+://", path):
        raise ConfigError(
            "fsspec's chained URLs, with ::, cannot be read. Give the store's own URL."
        )
    url = _URL.fullmatch(path)
    if not url:
        return str(Path(os.path.expanduser(path)).absolute())
    scheme, rest = (url[1] or url[3]).lower(), url[2] or url[4] or ""
    if scheme == "file":
        return _locate(urllib.parse.unquote(rest.removeprefix("localhost")))
    scheme = "s3" if scheme == "s3a" else scheme
    if re.match(_HOLDS_KEYS.get(scheme, r"[^/@]*:[^/]*@"), rest):
        raise ConfigError(f"the {scheme}:// URL holds keys. Put them in storage_options instead.")
    if scheme in ("http", "https") and re.search("[?#]", rest):
        raise ConfigError(
            f"the {scheme}:// URL has a ? or a #. Leave that part out. A query that every file "
            'needs goes in storage_options={"params": ...}.'
        )
    located = f"{scheme}://{rest.rstrip('/')}"
    if scheme == "hf":
        HubAddress.of(located)
    return located


def is_on_hub(path: str) -> bool:
    return path.startswith("hf://")


class HubAddress(NamedTuple):
    """That of a dataset on the Hugging Face Hub, or of some of its files."""

    repo: str
    revision: str | None
    path: str  # Or a glob. Empty for the whole dataset.
    config: str | None
    split: str | None

    @classmethod
    def of(cls, url: str) -> Self:
        parts = _HUB_ADDRESS.fullmatch(url)
        query = dict(parse_qsl(parts["query"], keep_blank_values=True)) if parts else {}
        if not parts or query.keys() - {"config", "split"} or not all(query.values()):
            raise ConfigError(
                f"{quoted(url)} is not a dataset's address; write hf://datasets/org/name, and "
                "after it any of @revision, /path and ?config=NAME&split=NAME."
            )
        revision = parts["revision"] and unquote(parts["revision"])
        return cls(
            parts["repo"], revision, parts["path"] or "", query.get("config"), query.get("split")
        )

    @property
    def root(self) -> str:
        return f"hf://datasets/{self.repo}" + (f"@{self.revision}" if self.revision else "")
