"""Datasets and tokenizers on the Hugging Face Hub."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from tokenlane._catalog.discovery import is_hidden
from tokenlane._config.hub_address import HubAddress
from tokenlane._config.paths import PathName
from tokenlane._storage.bridge.failures import RequestError
from tokenlane._storage.globs import matches
from tokenlane._storage.hub import AS_FLAGS, CHECK_DATASET, files_of_split, hub_client
from tokenlane._storage.options import check_hub_options, given_options
from tokenlane._support.extras import require
from tokenlane._support.warn import warn
from tokenlane.errors import ConfigError, StorageError
from tokenlane.pretokenize._read.files import File
from tokenlane.pretokenize._settings import TokenizeSpec

_NOT_DATA = {"README.md", "config.json", "dataset_info.json", "dataset_infos.json"}


@dataclass(frozen=True)
class HubFile(File):
    """A file at one commit, downloaded to the Hub's cache when it is first opened."""

    repo: str
    commit: str
    cache_dir: PathName | None = field(compare=False)
    options: Mapping[str, object] = field(compare=False)

    def open(self) -> pa.NativeFile:
        place = {"repo_type": "dataset", "revision": self.commit, "cache_dir": self.cache_dir}
        advice = "Check the network and the room in --cache-dir."
        with _asking(self.path, advice, self.options) as api:
            return pa.OSFile(api.hf_hub_download(self.repo, self.name, **place))


@contextlib.contextmanager
def _asking(what: str, advice: str, options: Mapping[str, object] | None = None) -> Iterator[Any]:
    try:
        with hub_client(options or {}, advice, extra="tokenize") as api:
            yield api
    except RequestError as failure:
        raise StorageError(
            f"{what} cannot be had from the Hub: {failure.found}. {failure.advice}"
        ) from None


def download_tokenizer(name: str) -> Path:
    """A model's tokenizer.json, with its tokenizer_config.json beside it if it has one."""
    hub = require("huggingface_hub", extra="tokenize", conda="huggingface_hub")
    repo, _, revision = name.partition("@")
    advice = "Give a model that has one, or a local file. A gated model needs `hf auth login`."
    with _asking(f"the tokenizer.json of {name}", advice) as api:
        path = Path(api.hf_hub_download(repo, "tokenizer.json", revision=revision or None))
    config, commit = "tokenizer_config.json", path.parent.name
    if hub.try_to_load_from_cache(repo, config, revision=commit) is None:  # Nor known to be absent.
        with _asking(f"the {config} of {name}", "Check the network.") as api:
            try:
                api.hf_hub_download(repo, config, revision=commit)
            except hub.errors.LocalEntryNotFoundError:
                warn(
                    f"the {config} of {name} is not in the cache and the Hub cannot be reached, so "
                    "any tokens that only it has are not added. Run once with a network."
                )
            except hub.errors.EntryNotFoundError:
                pass
    return path


def list_dataset(url: str, spec: TokenizeSpec) -> list[HubFile]:
    """The files of one config and split, or those that a pattern picks if neither is given."""
    hub = require("huggingface_hub", extra="tokenize", conda="huggingface_hub")
    if not hasattr(hub, "get_cached_repo_tree"):
        raise ConfigError(f"huggingface_hub {hub.__version__} is too old for {url}. Upgrade it.")
    repo, revision, pattern, config, split = _with_flags(url, spec)
    given = check_hub_options(spec.storage_options)
    options = given_options({"endpoint": hub.constants.ENDPOINT, **given})
    place = {"repo_type": "dataset", "cache_dir": spec.cache_dir}
    # This downloads only the list of files. In the cache, it spares a later run the network.
    with _asking(url, CHECK_DATASET, options) as api, hub.utils.disable_progress_bars():
        commit = Path(
            api.snapshot_download(repo, revision=revision, allow_patterns=[], **place)
        ).name
        tree = hub.get_cached_repo_tree(repo, revision=commit, **place)
    root, where = f"hf://datasets/{repo}@{commit}", (repo, commit, spec.cache_dir, options)
    files = {
        it.path: HubFile(f"{root}/{it.path}", it.path, it.size, it.blob_id, *where) for it in tree
    }

    def read(name: str) -> bytes:
        with files[name].open() as file:
            return bytes(file.read())

    if config or split or not (pattern or spec.files):
        names = files_of_split(url, list(files), read, config, split, AS_FLAGS)
    else:
        names = list(filter(_may_be_data, files))
    return [files[it] for it in names if (not pattern or matches(pattern, it)) and spec.picks(it)]


def _with_flags(url: str, spec: TokenizeSpec) -> HubAddress:
    address = HubAddress.of(url)
    for name in ("revision", "config", "split"):
        if flag := getattr(spec, name):
            if getattr(address, name) not in (None, flag):
                raise ConfigError(f"{url} and --{name} {flag} disagree; give only one.")
            address = address._replace(**{name: flag})
    return address


def _may_be_data(name: str) -> bool:
    parts = name.split("/")
    return parts[-1] not in _NOT_DATA and not any(map(is_hidden, parts))
