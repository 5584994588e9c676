"""Datasets and tokenizers on the Hugging Face Hub."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import pyarrow as pa

from tokenlane._catalog.file_names import is_hidden
from tokenlane._config.hub_address import HubAddress
from tokenlane._storage.globs import matches
from tokenlane._storage.hub_splits import AS_FLAGS, CARD_FILES, files_of_split
from tokenlane._storage.options import check_hub_options
from tokenlane._support.extras import require
from tokenlane._support.warn import warn
from tokenlane.errors import ConfigError, StorageError
from tokenlane.pretokenize._read.files import File
from tokenlane.pretokenize._settings import Selection

_NOT_DATA = {"README.md", "config.json", "dataset_info.json", "dataset_infos.json"}


@dataclass(frozen=True)
class HubFile(File):
    """A file at one commit, downloaded to the Hub's cache when it is first opened."""

    repo: str
    commit: str
    access: dict[str, Any] = field(repr=False, compare=False)  # Arguments of huggingface_hub.

    def open(self) -> pa.NativeFile:
        with _asking(self.path, "Check the network and the room in --cache-dir."):
            return pa.OSFile(
                _hub().hf_hub_download(self.repo, self.name, revision=self.commit, **self.access)
            )


def _hub() -> ModuleType:
    return require("huggingface_hub", extra="tokenize", conda="huggingface_hub")


@contextlib.contextmanager
def _asking(what: str, advice: str) -> Iterator[None]:
    _hub()
    try:
        yield
    except Exception as error:  # Its errors share no base with those of its HTTP client.
        lines = [line.rstrip(".") for line in str(error).splitlines() if line.strip()]
        reason = ". ".join(lines[:2]) or type(error).__name__
        raise StorageError(f"{what} cannot be had from the Hub ({reason}). {advice}") from None


def download_tokenizer(name: str) -> Path:
    """A model's tokenizer.json, with its tokenizer_config.json beside it if it has one."""
    hub = _hub()
    repo, _, revision = name.partition("@")
    advice = "Give a model that has one, or a local file. A gated model needs `hf auth login`."
    with _asking(f"the tokenizer.json of {name}", advice):
        path = Path(hub.hf_hub_download(repo, "tokenizer.json", revision=revision or None))
    config, commit = "tokenizer_config.json", path.parent.name
    if hub.try_to_load_from_cache(repo, config, revision=commit) is None:  # Nor known to be absent.
        with _asking(f"the {config} of {name}", "Check the network."):
            try:
                hub.hf_hub_download(repo, config, revision=commit)
            except hub.errors.LocalEntryNotFoundError:
                warn(
                    f"the {config} of {name} is not in the cache and the Hub cannot be reached, so "
                    "any tokens that only it has are not added. Run once with a network."
                )
            except hub.errors.EntryNotFoundError:
                pass
    return path


def list_dataset(url: str, selection: Selection) -> list[HubFile]:
    """The files of one config and split, or those that a pattern picks if neither is given."""
    address = _with_flags(url, selection)
    repo, pattern = address.repo, address.path
    access = {
        "repo_type": "dataset",
        "cache_dir": selection.cache_dir,
        "endpoint": _hub().constants.ENDPOINT,
        **check_hub_options(selection.storage_options),
    }
    snapshot, entries = _list_repository(url, address, access)
    commit = snapshot.name

    def read(name: str) -> bytes:
        return (snapshot / name).read_bytes()

    if address.config or address.split or not (pattern or selection.pattern):
        names = files_of_split(url, list(entries), read, address.config, address.split, AS_FLAGS)
    else:
        names = list(filter(_may_be_data, entries))
    return [
        HubFile(
            path=f"hf://datasets/{repo}@{commit}/{name}",
            name=name,
            size=entries[name].size,
            version=entries[name].blob_id,
            repo=repo,
            commit=commit,
            access=access,
        )
        for name in names
        if (not pattern or matches(pattern, name)) and selection.picks(name)
    ]


def _with_flags(url: str, selection: Selection) -> HubAddress:
    address = HubAddress.of(url)
    for name in ("revision", "config", "split"):
        if flag := getattr(selection, name):
            if getattr(address, name) not in (None, flag):
                raise ConfigError(f"{url} and --{name} {flag} disagree; give only one.")
            address = address._replace(**{name: flag})
    return address


def _list_repository(
    url: str, address: HubAddress, access: dict[str, Any]
) -> tuple[Path, dict[str, Any]]:
    """The cache's folder for the commit, with the card in it, and the commit's files by name.

    The cache keeps the list too, so that a commit which was seen once needs no network.
    """
    hub = _hub()
    if not hasattr(hub, "get_cached_repo_tree"):
        raise ConfigError(f"huggingface_hub {hub.__version__} is too old for {url}. Upgrade it.")
    repo, revision = address.repo, address.revision
    place = {name: access[name] for name in ("repo_type", "cache_dir")}
    advice = (
        "Check the name and revision. A gated dataset needs `hf auth login`. "
        "To work offline, first fetch it with `hf download`."
    )
    with _asking(url, advice), hub.utils.disable_progress_bars():
        snapshot = Path(
            hub.snapshot_download(repo, revision=revision, allow_patterns=CARD_FILES, **access)
        )
        tree = hub.get_cached_repo_tree(repo, revision=snapshot.name, **place)
    return snapshot, {entry.path: entry for entry in tree}


def _may_be_data(name: str) -> bool:
    parts = name.split("/")
    return parts[-1] not in _NOT_DATA and not any(map(is_hidden, parts))
