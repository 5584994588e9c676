"""Which driver reads a scheme, and what it needs installed."""

from importlib.metadata import version
from importlib.util import find_spec
from typing import NamedTuple

from tokenlane._support.extras import missing
from tokenlane.errors import ConfigError


class Scheme(NamedTuple):
    driver: str  # A module of this package, and its class.
    packages: tuple[str, ...] = ()
    extra: str = "http"


_ANY = Scheme("any_store:AnyStore")
_SCHEMES = {
    "s3": Scheme("s3:S3", ("s3fs",), extra="s3"),
    "hf": Scheme("hub:Hub", ("fsspec", "aiohttp", "huggingface_hub"), extra="hub"),
    **dict.fromkeys(["http", "https"], Scheme("http:Http", ("fsspec", "aiohttp"), extra="http")),
    **dict.fromkeys(["gs", "gcs"], Scheme(_ANY.driver, ("gcsfs",), extra="gcs")),
    **dict.fromkeys(["az", "abfs", "abfss"], Scheme(_ANY.driver, ("adlfs",), extra="azure")),
}


def scheme_named(name: str) -> Scheme:
    return _SCHEMES.get(name, _ANY)


def check_installed(name: str) -> None:
    """Without importing the driver, which takes seconds and is for the server alone."""
    scheme = scheme_named(name)
    wanted = scheme.packages or ("fsspec",)
    if absent := [it for it in wanted if not find_spec(it)]:
        raise missing(absent[0], extra=scheme.extra, conda=" ".join(wanted), user=f"{name}://")
    # Beside a boto3 of their choice, both pip and conda fall back to a release of 2020.
    if name == "s3" and (release := version("s3fs")) < "2025":
        raise missing(
            f"a newer s3fs than {release}", extra="s3", conda="'s3fs>=2025.2'", user="s3://"
        )
    import fsspec

    if not scheme.packages and name not in (*fsspec.available_protocols(), *fsspec.registry):
        raise ConfigError(
            f"{name}:// is no scheme that fsspec knows. Check its spelling, or install its driver."
        )


def is_only_here(name: str) -> bool:
    """Whether another process would lack the files, or the class that this one has registered."""
    from fsspec.registry import known_implementations, registry

    if name == "memory" or name not in known_implementations:
        return True
    package = known_implementations[name]["class"].partition(".")[0]
    return name in registry and registry[name].__module__.partition(".")[0] != package
