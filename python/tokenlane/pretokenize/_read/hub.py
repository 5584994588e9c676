"""Datasets and tokenizers on the Hugging Face Hub."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import pyarrow as pa

from tokenlane._catalog.file_names import is_hidden
from tokenlane._storage.globs import matches
from tokenlane._support.extras import require
from tokenlane._support.warn import warn
from tokenlane.errors import ConfigError, StorageError
from tokenlane.pretokenize._read.files import File
from tokenlane.pretokenize._read.hub_splits import CARD_FILES, files_of_split
from tokenlane.pretokenize._settings import Selection

_URL = re.compile(
    r"hf://datasets/(?P<repo>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?/?(?P<pattern>.*)"
)
_NOT_DATA = {"README.md", "config.json", "dataset_info.json", "dataset_infos.json"}


@dataclass(frozen=True)
class HubFile(File):
    """A file at one commit, downloaded to the Hub's cache when it is first opened."""

    repo: str
    commit: str
    endpoint: str
    cache_dir: str | None

    def open(self) -> pa.NativeFile:
        with _asking(self.path, "Check the network and the room in --cache-dir."):
            return pa.OSFile(
                _hub().hf_hub_download(
                    self.repo,
                    self.name,
                    repo_type="dataset",
                    revision=self.commit,
                    endpoint=self.endpoint,
                    cache_dir=self.cache_dir,
                )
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
    parsed = _URL.fullmatch(url)
    if not parsed:
        raise ConfigError(f"{url} is not a dataset's address; write hf://datasets/org/name.")
    repo, pattern = parsed["repo"], parsed["pattern"]
    revision = parsed["revision"] or selection.revision
    if selection.revision not in (None, revision):
        raise ConfigError(f"{url} and --revision {selection.revision} disagree; give only one.")

    snapshot, entries = _list_repository(url, repo, revision, selection.cache_dir)
    commit = snapshot.name
    if selection.config or selection.split or not (pattern or selection.pattern):
        names = files_of_split(url, list(entries), snapshot, selection)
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
            endpoint=_hub().constants.ENDPOINT,
            cache_dir=selection.cache_dir,
        )
        for name in names
        if (not pattern or matches(pattern, name)) and selection.picks(name)
    ]


def _list_repository(
    url: str, repo: str, revision: str | None, cache_dir: str | None
) -> tuple[Path, dict[str, Any]]:
    """The cache's folder for the commit, with the card in it, and the commit's files by name.

    The cache keeps the list too, so that a commit which was seen once needs no network.
    """
    hub = _hub()
    if not hasattr(hub, "get_cached_repo_tree"):
        raise ConfigError(f"huggingface_hub {hub.__version__} is too old for {url}. Upgrade it.")
    place = {"repo_type": "dataset", "cache_dir": cache_dir}
    advice = (
        "Check the name and revision. A gated dataset needs `hf auth login`. "
        "To work offline, first fetch it with `hf download`."
    )
    with _asking(url, advice), hub.utils.disable_progress_bars():
        snapshot = Path(
            hub.snapshot_download(repo, revision=revision, allow_patterns=CARD_FILES, **place)
        )
        tree = hub.get_cached_repo_tree(repo, revision=snapshot.name, **place)
    return snapshot, {entry.path: entry for entry in tree}


def _may_be_data(name: str) -> bool:
    parts = name.split("/")
    return parts[-1] not in _NOT_DATA and not any(map(is_hidden, parts))
