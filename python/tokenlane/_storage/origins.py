"""Which web server gets which credentials. An origin is a URL's scheme, host and port."""

from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import urlsplit

WEB = ("http", "https")
_BY_HOST = ("ftp", "sftp", "ssh", "smb", "hdfs", "webhdfs")  # With others, a URL names a bucket.
_CREDENTIALS = ("headers", "params", "cookies", "auth")
WEB_OPTIONS = (*_CREDENTIALS, "proxy", "ssl", "client_kwargs")


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2].lower()
    return f"{parts.scheme}://{host.removesuffix(':443' if parts.scheme == 'https' else ':80')}"


def login_of(url: str) -> str:
    """The server that the driver would log in to, if the URL tells and is not on the web."""
    scheme, _, place = url.split("/", 3)[:3]
    return origin_of(url) if scheme[:-1] in _BY_HOST or "@" in place else ""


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
    """On top of those in fsspec's configuration, such as FSSPEC_HTTP."""
    from fsspec.config import conf, set_conf_env

    set_conf_env(set_since_import := dict[str, Any]())
    by_scheme = set_since_import | conf
    configured = {**by_scheme.get("http", {}), **by_scheme.get("https", {})}
    usable = {name: configured[name] for name in configured.keys() & WEB_OPTIONS}
    return {**(usable if credentials else split_credentials(usable)[1]), **options}
