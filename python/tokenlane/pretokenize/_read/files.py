"""Input files, on a disk or in any store, and datasets and tokenizers on the Hugging Face Hub."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from tokenlane import _core
from tokenlane._catalog.discovery import is_visible, list_any_files
from tokenlane._catalog.logged_tables import refuse_logged_table
from tokenlane._config.paths import HubAddress, is_remote
from tokenlane._storage.access import Access, StoreFile
from tokenlane._storage.bridge.failures import RequestError
from tokenlane._storage.globs import matches
from tokenlane._storage.hub import AS_FLAGS, CHECK_DATASET, files_of_split, hub_client
from tokenlane._storage.options import check_hub_options
from tokenlane._support.extras import require
from tokenlane.errors import ConfigError, StorageError
from tokenlane.pretokenize._settings import TokenizeSpec

T = TypeVar("T")

READ_BYTES = 4 << 20  # At a time. In a remote store each read is a request.
_BLOCK_BYTES = 1 << 20
LFS_POINTER = {
    b"version https://git-lfs": "is a Git LFS pointer, not the file itself. Run `git lfs pull`"
}
_NOT_DATA = {"README.md", "config.json", "dataset_info.json", "dataset_infos.json"}
_NOTHING = contextlib.nullcontext()


def look_up(table: Mapping[bytes, T], head: bytes) -> T | None:
    """The entry of `table` whose key a file begins with, given its first bytes."""
    return next((value for start, value in table.items() if head.startswith(start)), None)


@dataclass(frozen=True)
class File:
    """A file as it was when listed.

    Attributes:
        path: Where it is, for opening it and for messages.
        name: Its path below the source that named it, which survives a move of the whole input.
        version: Changes when the content does.
        folder_length: That of the start of its path which all the input's files share.
    """

    path: str
    name: str
    size: int
    version: str
    store: "Store"
    folder_length: int = field(default=0, kw_only=True)

    @property
    def label(self) -> str:
        """Tells it from the input's other files, wherever they are moved together."""
        return self.path[self.folder_length :].encode(errors="backslashreplace").decode()

    def open(self) -> pa.NativeFile:
        if is_remote(self.path):
            return pa.PythonFile(StoreFile(self.store.storage, self._as_listed()), "r")
        try:
            return pa.OSFile(os.fsencode(self.path))
        except OSError as error:
            raise StorageError(
                f"{self.path} cannot be read ({error}). Check the path and its permissions."
            ) from None

    def check_unchanged(self) -> None:
        """Raise StorageError if what was read so far may not be of the listed version."""
        if not is_remote(self.path):  # There, each read is pinned to the version.
            self._as_listed()

    def checksum(self, key: int, start: int = 0, stop: int = 1, whole: int = 1) -> int:
        """Of the share of its bytes from `start` to `stop` of `whole`. Those of shares add up."""
        blocks, total = self.size // _BLOCK_BYTES + 1, 0
        # The version that a store gives is one of the content already.
        with self.open() if type(self) is File and not is_remote(self.path) else _NOTHING as file:
            for block in range(blocks * start // whole, blocks * stop // whole):
                content = file.read_at(_BLOCK_BYTES, block * _BLOCK_BYTES) if file else b""
                place = ascii([key, self.name, block, "" if file else self.version])
                total += int.from_bytes(hashlib.sha256(place.encode() + content).digest()[:16])
        self.check_unchanged()
        return total

    def _as_listed(self) -> _core.FileInfo:
        self.store.reach(self.path)
        now = self.store.storage.find(self.path)
        if now is None or (now.info.size, now.info.version) != (self.size, self.version):
            raise StorageError(
                f"{self.path} changed while it was being tokenized. "
                "Once the input is complete, tokenize it into a new folder."
            )
        return now.info


class Listing(NamedTuple):
    """The files of one input. The rest is as in `Folder`, and `seen` is empty for a single file."""

    root: str
    files: list[File]
    picks: Callable[[str], bool]
    seen: Collection[str]
    is_split: bool = False


class Store(Access):
    """The loader's way to files, in a form that can be sent to a worker."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (None, self.options)

    def list_files(self, source: str, spec: TokenizeSpec, *, is_new: bool) -> Listing:
        if Path(source).is_fifo() or Path(source).is_char_device():
            raise StorageError(
                f"{source} is a pipe or a device, which cannot be read twice. Save it to a file."
            )
        found = list_any_files(self, source, outside=os.fspath(spec.out))
        if is_new:
            refuse_logged_table(found)

        def picks(name: str) -> bool:
            return matches(found.pattern, name) and spec.picks(name)

        files = [
            File(it.path, found.name_of(it.path), it.size, it.version, self) for it in found.files
        ]
        seen = {
            *map(found.name_of, found.listed or ()),
            *(f"{found.name_of(it)}/" for it in found.passed),
        }
        return Listing(found.root, [it for it in files if spec.picks(it.name)], picks, seen)


@dataclass(frozen=True)
class HubFile(File):
    """A file at one commit, downloaded to the Hub's cache when it is first opened."""

    repo: str
    commit: str
    cache_dir: str | None

    def open(self) -> pa.NativeFile:
        place = {"repo_type": "dataset", "revision": self.commit, "cache_dir": self.cache_dir}
        advice = "Check the network and the room in --cache-dir."
        with _asking(self.path, advice, self.store.options) as api:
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


def download_tokenizer(name: str, with_config: bool) -> Path:
    """A model's tokenizer.json, with its tokenizer_config.json beside it if it has one."""
    repo, _, revision = name.partition("@")
    advice = "Give a model that has one, or a local file. A gated model needs `hf auth login`."
    with _asking(f"the tokenizer.json of {name}", advice) as api:
        path = Path(api.hf_hub_download(repo, "tokenizer.json", revision=revision or None))
    if with_config:
        download_beside(
            name, path, "tokenizer_config.json", "It may add tokens. Check the network."
        )
    return path


def download_beside(name: str, tokenizer: Path, file: str, advice: str) -> None:
    """Another file of the model, if it has one."""
    hub = require("huggingface_hub", extra="tokenize", conda="huggingface_hub")
    repo, commit = name.partition("@")[0], tokenizer.parent.name
    # The cache also knows of files that are absent.
    if hub.try_to_load_from_cache(repo, file, revision=commit) is None:
        with (
            _asking(f"the {file} of {name}", advice) as api,
            contextlib.suppress(hub.errors.RemoteEntryNotFoundError),
        ):
            api.hf_hub_download(repo, file, revision=commit)


def list_dataset(url: str, spec: TokenizeSpec) -> Listing:
    """The files of one config and split, or those that a pattern picks if neither is given."""
    hub = require("huggingface_hub", extra="tokenize", conda="huggingface_hub")
    if not hasattr(hub, "get_cached_repo_tree"):
        raise ConfigError(f"huggingface_hub {hub.__version__} is too old for {url}. Upgrade it.")
    repo, revision, pattern, config, split = _with_flags(url, spec)
    options = {"endpoint": hub.constants.ENDPOINT, **check_hub_options(spec.storage_options)}
    store = Store(None, options)
    place = {"repo_type": "dataset", "cache_dir": spec.cache_dir}
    # This downloads only the list of files. In the cache, it spares a later run the network.
    with _asking(url, CHECK_DATASET, store.options) as api, hub.utils.disable_progress_bars():
        commit = Path(
            api.snapshot_download(repo, revision=revision, allow_patterns=[], **place)
        ).name
        tree = hub.get_cached_repo_tree(repo, revision=commit, **place)
    root, where = f"hf://datasets/{repo}@{commit}", (store, repo, commit, spec.cache_dir)
    files = {
        it.path: HubFile(f"{root}/{it.path}", it.path, it.size, it.blob_id, *where) for it in tree
    }

    def read(name: str) -> bytes:
        with files[name].open() as file:
            return bytes(file.read())

    def picks(name: str) -> bool:
        return (not pattern or matches(pattern, name)) and spec.picks(name)

    if is_split := bool(config or split or not (pattern or spec.files)):
        names = files_of_split(url, list(files), read, config, split, AS_FLAGS)
    else:
        names = list(filter(_may_be_data, files))
    return Listing(root, [files[it] for it in names if picks(it)], picks, files.keys(), is_split)


def _with_flags(url: str, spec: TokenizeSpec) -> HubAddress:
    address = HubAddress.of(url)
    for name in ("revision", "config", "split"):
        if flag := getattr(spec, name):
            if getattr(address, name) not in (None, flag):
                raise ConfigError(f"{url} and --{name} {flag} disagree; give only one.")
            address = address._replace(**{name: flag})
    return address


def _may_be_data(name: str) -> bool:
    return name.rpartition("/")[2] not in _NOT_DATA and is_visible(name)
