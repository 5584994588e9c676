"""Datasets and tokenizers on the Hugging Face Hub."""

import contextlib
import os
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
from tokenlane.pretokenize._settings import Selection

_URL = re.compile(
    r"hf://datasets/(?P<repo>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?/?(?P<pattern>.*)"
)
# The words by which the Hub tells splits from paths, when the dataset card lists none.
_SPLIT_WORDS = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "dev", "val"},
    "test": {"test", "testing", "eval", "evaluation"},
}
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
    repo, _, revision = name.partition("@")
    advice = "Give a model that has one, or a local file. A gated model needs `hf auth login`."
    with _asking(f"the tokenizer.json of {name}", advice):
        return Path(_hub().hf_hub_download(repo, "tokenizer.json", revision=revision or None))


def list_dataset(url: str, selection: Selection) -> list[HubFile]:
    """The files of one config and split, or those that a pattern picks if neither is given."""
    parsed = _URL.fullmatch(url)
    if not parsed:
        raise ConfigError(f"{url} is not a dataset's address; write hf://datasets/org/name.")
    repo, pattern = parsed["repo"], parsed["pattern"]
    revision = parsed["revision"] or selection.revision
    if selection.revision not in (None, revision):
        raise ConfigError(f"{url} and --revision {selection.revision} disagree; give only one.")

    api = _hub().HfApi()
    with _asking(url, "Check the name and revision. A gated dataset needs `hf auth login`."):
        info = api.dataset_info(repo, revision=revision)
        tree = api.list_repo_tree(repo, repo_type="dataset", revision=info.sha, recursive=True)
        entries = {entry.path: entry for entry in tree if hasattr(entry, "blob_id")}

    names = list(filter(_may_be_data, entries))
    if selection.config or selection.split or not (pattern or selection.pattern):
        configs = (info.card_data or {}).get("configs") or []
        names = _choose_split(url, _splits(url, names, configs, selection.config), selection.split)
    return [
        HubFile(
            path=f"hf://datasets/{repo}@{info.sha}/{name}",
            name=name,
            size=entries[name].size,
            version=entries[name].blob_id,
            repo=repo,
            commit=info.sha,
            endpoint=api.endpoint,
            cache_dir=selection.cache_dir,
        )
        for name in names
        if (not pattern or matches(pattern, name)) and selection.picks(name)
    ]


def _may_be_data(name: str) -> bool:
    parts = name.split("/")
    return parts[-1] not in _NOT_DATA and not any(map(is_hidden, parts))


def _splits(
    url: str, names: list[str], configs: list[dict[str, Any]], wanted: str | None
) -> dict[str, list[str]]:
    """The files of each split of one config, by the dataset card or else by their paths."""
    if configs:
        config = _choose_config(url, configs, wanted)
    elif wanted in (None, "default"):
        config = {}
    elif any(name.startswith(f"{wanted}/") for name in names):
        config = {"data_dir": wanted}
    else:
        raise ConfigError(
            f'{url} has no config or folder "{wanted}". Drop --config, or pick files with --files.'
        )
    folder = config.get("data_dir") or "."
    listed = config.get("data_files")
    if not listed:
        return _splits_by_path([name for name in names if _is_listed(name, folder, "**")])
    if not (isinstance(listed, list) and isinstance(listed[0], dict)):
        listed = [{"split": "train", "path": listed}]
    return {
        str(split["split"]): [name for name in names if _is_listed(name, folder, split["path"])]
        for split in listed
    }


def _is_listed(name: str, folder: str, patterns: str | list[str]) -> bool:
    patterns = [patterns] if isinstance(patterns, str) else patterns
    return any(matches(os.path.normpath(f"{folder}/{pattern}"), name) for pattern in patterns)


def _choose_config(url: str, configs: list[dict[str, Any]], wanted: str | None) -> dict[str, Any]:
    by_name = {str(config.get("config_name", "default")): config for config in configs}
    if wanted is None:
        marked = [name for name, config in by_name.items() if config.get("default")]
        wanted = marked[0] if marked else next(iter(by_name)) if len(by_name) == 1 else "default"
    if wanted not in by_name:
        raise ConfigError(
            f'{url} has no config "{wanted}". Pass --config with one of: {", ".join(by_name)}.'
        )
    return by_name[wanted]


def _splits_by_path(names: list[str]) -> dict[str, list[str]]:
    splits: dict[str, list[str]] = {}
    for name in names:
        if sharded := re.fullmatch(r"data/(\w+)-\d{5}-of-\d{5}.*", name):
            splits.setdefault(sharded[1], []).append(name)
    for name in () if splits else names:
        for word in re.findall("[a-z]+", name.lower()):
            if split := next((key for key, words in _SPLIT_WORDS.items() if word in words), None):
                splits.setdefault(split, []).append(name)
                break
    if splits and (others := sorted(set(names).difference(*splits.values()))):
        warn(
            f"{len(others):,} files of the dataset, such as {others[0]}, are named for no split, "
            "and are left out. Pick files with --files to read them."
        )
    return splits or {"train": names}


def _choose_split(url: str, splits: dict[str, list[str]], wanted: str | None) -> list[str]:
    wanted = wanted or "train"
    if wanted not in splits:
        raise ConfigError(
            f'{url} has no split "{wanted}". Pass --split with one of: {", ".join(splits)}.'
        )
    return splits[wanted]
