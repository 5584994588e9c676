"""Which server gets which credentials. An origin is a URL's scheme, host and port."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from tokenlane.errors import ConfigError

GIVE_EACH_ITS_OWN = "Give each Source its own storage_options, which may be {}."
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


class WebServers:
    """The servers that one set of options has reached.

    Unless `origins` says so, credentials do not tell which server they are for. They then go to the
    first, and a second is refused.

    Attributes:
        options: For the driver: the user's on top of fsspec's, with the `origins` filled in.
    """

    def __init__(self, options: Mapping[str, Any], *, with_fsspecs_credentials: bool) -> None:
        usual = _fsspecs_options()
        self.options = {
            **(usual if with_fsspecs_credentials else split_credentials(usual)[1]),
            **options,
        }
        self._must_choose = "origins" not in options and split_credentials(self.options)[0]
        self._known: set[str] = set()

    def add(self, urls: Iterable[str], *, may_get_credentials: bool) -> None:
        new = set(map(origin_of, urls)) - self._known
        if new and may_get_credentials and self._must_choose:
            first, *others = sorted({*self.options.get("origins", ()), *new})
            if others:
                raise ConfigError(
                    "the same credentials, from storage_options or FSSPEC_HTTP, would go to "
                    f"{first} and to {others[0]}. {GIVE_EACH_ITS_OWN} Or list the servers that "
                    'they are for in storage_options["origins"].'
                )
            self.options["origins"] = [first]
        self._known |= new


def _fsspecs_options() -> dict[str, Any]:
    """From its files, and from variables such as FSSPEC_HTTP."""
    from fsspec.config import conf, set_conf_env

    set_conf_env(set_since_import := dict[str, Any]())
    by_scheme = set_since_import | conf
    options = {**by_scheme.get("http", {}), **by_scheme.get("https", {})}
    return {name: it for name, it in options.items() if name in WEB_OPTIONS}
