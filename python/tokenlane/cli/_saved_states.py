"""Finding a loader's checkpoint in whatever a trainer saved it with. No code in a file is run."""

import argparse
import io
import json
import pickle
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tokenlane._config.paths import check_local_file
from tokenlane._state.sealed import FORMAT, MAX_BYTES
from tokenlane._support.extras import require
from tokenlane.checkpoint import Checkpoint
from tokenlane.errors import CheckpointError

_MARK = f'{{"format":"{FORMAT}"'  # How every checkpoint begins.
_ZIP, _PICKLE = b"PK", b"\x80"
_WAY_ROUND = "Write loader.checkpoint() to a file of its own, and give that."


def add_key_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--key", help="which loader's, if a trainer's checkpoint holds several")


def read_checkpoint(path: str, key: str | None = None) -> Checkpoint:
    """From its own file, JSON, a file of torch.save, or a folder of the Trainer or of DCP.

    Args:
        key: Its place in the file, with dots between the keys, or the start of that.
    """
    try:
        return _choose(dict(_states_in(_contents(check_local_file("the checkpoint", path)))), key)
    except CheckpointError as error:
        raise CheckpointError(f"{path}: {error}") from None


def _choose(states: dict[str, str | bytes], key: str | None) -> Checkpoint:
    if not states:
        raise CheckpointError(
            "holds no checkpoint of a loader. Save the loader's state_dict() along with the model."
        )
    chosen: dict[bytes, str] = {}
    for place, state in states.items():
        if key is None or f"{place}.".startswith(f"{key}."):
            chosen.setdefault(Checkpoint.from_bytes(state).to_bytes(), place)
    if len(chosen) == 1:
        return Checkpoint.from_bytes(*chosen)
    found = "checkpoints that differ" if chosen else f"no checkpoint under {key!r}"
    places = ", ".join(repr(it) for it in (chosen.values() or states))
    raise CheckpointError(f"holds {found}. Give --key with one of {places}.")


def _states_in(contents: Any) -> Iterator[tuple[str, str | bytes]]:
    """Each with its place. A pickle's containers may hold themselves."""
    waiting, seen = [("", contents)], set()
    while waiting:
        place, it = waiting.pop()
        if isinstance(it, Checkpoint):
            yield place, it.to_bytes()
        elif isinstance(it, str | bytes) and it[: len(_MARK)] in (_MARK, _MARK.encode()):
            yield place, it
        elif isinstance(it, Mapping | list | tuple) and id(it) not in seen:
            seen.add(id(it))
            inside = list(it.items() if isinstance(it, Mapping) else enumerate(it))
            waiting += [(f"{place}.{key}".removeprefix("."), value) for key, value in inside[::-1]]


def _contents(path: Path) -> Any:
    if path.name == ".metadata":
        path = path.parent
    if (path / "trainer_state.json").exists():
        path /= "trainer_state.json"
    if path.is_dir():
        return _distributed_contents(path)
    with path.open("rb") as file:
        start = file.read(2)
        if start == _ZIP:
            return _torch_load(str(path), mmap=True)  # The model's tensors are never read.
        if start.startswith(_PICKLE):
            raise CheckpointError(f"is a pickle, which could run code if opened. {_WAY_ROUND}")
        data = start + file.read(MAX_BYTES - 1)
    try:
        contents = json.loads(data)
    except (ValueError, RecursionError):
        contents = None
    is_wrapped = isinstance(contents, dict) and not contents.keys() & {"checksum", "phases"}
    return contents if is_wrapped else Checkpoint.from_bytes(data)


def _torch_load(file: str | io.BytesIO, *, mmap: bool = False) -> Any:
    torch = require("torch", extra="torch", conda="pytorch")
    try:
        return torch.load(file, map_location="cpu", weights_only=True, mmap=mmap)
    except Exception as error:  # Damage shows as almost any kind.
        # Its own message advises weights_only=False.
        if refused := re.search(r"GLOBAL (\S+)", str(error)):
            raise CheckpointError(
                f"holds a {refused[1]}, which torch.load refuses with weights_only=True, since it "
                f"could run code. {_WAY_ROUND}"
            ) from None
        raise CheckpointError(
            f"is damaged, or is not what torch.load reads with weights_only=True. {_WAY_ROUND}"
        ) from None


def _distributed_contents(folder: Path) -> dict[str, Any]:
    """The entries of a torch.distributed.checkpoint that hold a loader's checkpoint."""
    listings = sorted(folder.glob("*.metadata"))  # One for each rank, if they saved separately.
    if not listings:
        raise CheckpointError(
            "is a folder with no trainer_state.json and no .metadata. Give one step's folder of "
            "the Trainer or of torch.distributed.checkpoint, or a file."
        )
    contents = {}
    for listing in listings:
        for key, name, offset, length in _entries_beside_tensors(listing):
            with (folder / name).open("rb") as file:
                file.seek(offset)
                data = file.read(length)
            if len(data) < length:
                raise CheckpointError(f"{name} is cut short. Use another copy, or an earlier step.")
            if _MARK.encode() in data:
                place = f"{listing.stem}.{key}" if len(listings) > 1 else key
                contents[place] = _torch_load(io.BytesIO(data))
    return contents


def _entries_beside_tensors(listing: Path) -> list[tuple[str, str, int, int]]:
    """Each one's key, file, offset and length."""
    with listing.open("rb") as file:
        try:
            metadata = _InertUnpickler(file).load()
            return [
                (str(index.fqn), Path(it.relative_path).name, int(it.offset), int(it.length))
                for index, it in metadata.storage_data.items()
                if not hasattr(metadata.state_dict_metadata[index.fqn], "chunks")
                and it.length <= MAX_BYTES
            ]
        except Exception:  # Damage shows as almost any kind.
            raise CheckpointError(
                f"{listing.name} is damaged, or is not torch.distributed.checkpoint's. Use another "
                "copy, or an earlier step."
            ) from None


class _InertUnpickler(pickle.Unpickler):
    """For `.metadata`, which torch itself opens with plain pickle. It imports and calls nothing."""

    def find_class(self, module: str, name: str) -> type:
        return _Fields


class _Fields:
    """Stands in for every class and function that a pickle names, and keeps an object's fields."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            vars(self).update(state)
