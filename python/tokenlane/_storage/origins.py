"""Which server gets which credentials. An origin is a URL's scheme, host and port."""

from collections.abc import Collection, Mapping
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

WEB = ("http", "https")
SSH = ("sftp", "ssh")  # One driver, which takes the settings of both.
BY_HOST = ("ftp", *SSH, "smb", "hdfs", "webhdfs")  # With others, a URL names a bucket.
_PASSWORDS = (
    "password",
    "acct",
    "token",
)  # What those send to the host. A private key is not sent.
_CREDENTIALS = ("headers", "params", "cookies", "auth")
WEB_OPTIONS = (*_CREDENTIALS, "proxy", "ssl", "client_kwargs")


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2].lower()
    return f"{parts.scheme}://{host.removesuffix(':443' if parts.scheme == 'https' else ':80')}"


def login_of(url: str) -> str:
    """The server that the driver would log in to, if the URL tells and is not on the web."""
    scheme, _, place = url.split("/", 3)[:3]
    return origin_of(url) if scheme[:-1] in BY_HOST or "@" in place else ""


def is_among(url: str, origins: Collection[str]) -> bool:
    """A server that moves a request from http to https is still the same one."""
    origin = origin_of(url)
    return origin in origins or origin.replace("https:", "http:", 1) in origins


def split_credentials(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of a request that may hold a secret, and the other options.

    Those in `client_kwargs` count too, as aiohttp would send them with each request of a session.
    """
    rest = {**options, "client_kwargs": dict(options.get("client_kwargs", {}))}
    credentials = {}
    for name in _CREDENTIALS:
        general, own = rest["client_kwargs"].pop(name, None), rest.pop(name, None)
        if general and own and name != "auth":
            own = {**dict(general), **dict(own)}
        if own or general:
            credentials[name] = own or general
    return credentials, rest


def with_fsspecs(options: Mapping[str, Any], *, credentials: bool) -> dict[str, Any]:
    """The user's options for the web on top of fsspec's, with or without fsspec's credentials."""
    usual = {name: it for name, it in _fsspecs_options(*WEB).items() if name in WEB_OPTIONS}
    return {**(usual if credentials else split_credentials(usual)[1]), **options}


def fsspecs_passwords(scheme: str) -> list[str]:
    """The names of those that fsspec itself would add, for a driver that logs in to a host."""
    if scheme not in BY_HOST or not find_spec("fsspec"):
        return []
    options = _fsspecs_options(*SSH) if scheme in SSH else _fsspecs_options(scheme)
    return [name for name in _PASSWORDS if options.get(name)]


def _fsspecs_options(*schemes: str) -> dict[str, Any]:
    """From its files, and from variables such as FSSPEC_HTTP."""
    from fsspec.config import conf, set_conf_env

    set_conf_env(set_since_import := dict[str, Any]())
    by_scheme = set_since_import | conf
    return {name: it for scheme in schemes for name, it in by_scheme.get(scheme, {}).items()}
