"""Paths and URLs as users write them."""

import os
import re
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

from tokenlane.errors import ConfigError

PathName = str | os.PathLike[str]
Paths = PathName | Sequence[PathName]

# pathlib turns "s3://bucket" into "s3:/bucket".
_URL = re.compile(r"([a-z][a-z0-9+]*)://(.*)|(s3a?):/(.*)", re.IGNORECASE | re.DOTALL)
_NO_CACHE = Path(os.devnull)  # Nothing can be found or made below it.


def check_paths(name: str, paths: Paths) -> tuple[str, ...]:
    """Each as an absolute path or an s3:// URL, with no slash at the end."""
    entries = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
    if isinstance(entries, set | frozenset):
        raise ConfigError(f"{name} is a set, whose order differs between ranks. Give a list.")
    if not isinstance(entries, Sequence) or not entries:
        raise ConfigError(
            f"{name} is {paths!r}; give a folder, a file, a glob, an s3:// URL, or a list of them."
        )
    return tuple(_locate(check_path(name, entry)) for entry in entries)


def check_path(name: str, path: PathName) -> str:
    text = os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
    if not text or "\0" in text:
        raise ConfigError(f"{name} is {path!r}; give a path.")
    return text


def check_cache_dir(cache_dir: PathName | None) -> Path:
    if cache_dir is None:
        cache_dir = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tokenlane")
    name = check_path("cache_dir", cache_dir)
    if name.partition("/")[0] == "~" and os.path.expanduser("~") == "~":
        return _NO_CACHE  # This user has no home. A folder named ~ is never what was meant.
    folder = _locate(name)
    if is_remote(folder):
        raise ConfigError(f"cache_dir is {folder!r}; give a folder on a mounted disk.")
    return Path(folder)


def is_remote(path: str) -> bool:
    return path.startswith("s3://")


def _locate(path: str) -> str:
    url = _URL.fullmatch(path)
    if not url:
        return str(Path(os.path.expanduser(path)).absolute())
    scheme, rest = (url[1] or url[3]).lower(), url[2] or url[4] or ""
    if scheme == "file":
        return _locate(urllib.parse.unquote(rest.removeprefix("localhost")))
    if scheme not in ("s3", "s3a"):
        # The rest may hold a password or a signature.
        raise ConfigError(
            f"{scheme}:// URLs cannot be read. Download the files, or give an s3:// URL, with "
            "storage_options for a store other than AWS."
        )
    # A secret key may hold a slash. An access point's ARN has colons of its own.
    if re.match(r"[^/]*@|(?!arn:)[^/]*:.*@", rest):
        raise ConfigError("an s3:// URL holds keys. Put them in storage_options instead.")
    return f"s3://{rest.rstrip('/')}"
