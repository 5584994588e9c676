"""The fuzz target for checkpoints, past their checksum and on into a loader that resumes."""

import json
from pathlib import Path

from checkpoint_sample import sample_loaders
from python_target import fuzz, mutate_json

from tokenlane import CheckpointError, DataError, merge
from tokenlane._state import sealed
from tokenlane.checkpoint import Checkpoint

LOADERS = sample_loaders(Path(__file__).parents[3] / "build/fuzz/checkpoint_data")


def with_right_checksum(data):
    try:
        content = json.loads(data)
        del content["checksum"]
        return sealed.seal(content)
    except (ValueError, RecursionError, TypeError, KeyError):
        return data


def check_resume(loader, data):
    before = loader.checkpoint()
    try:
        loader.resume(data, allow_changes=True, partly_read="rest")
    except CheckpointError:
        assert loader.checkpoint() == before, "a refusal leaves the loader as it was"
        return
    step = loader.step
    assert step == Checkpoint.from_bytes(loader.checkpoint()).step
    try:
        batch = next(loader.stream(), None)
    except DataError as error:  # It may have taken the checkpoint's packing, "rows".
        assert "more than seq_len" in str(error)
        return
    assert batch is None or batch.step == step


def check(data):
    data = with_right_checksum(data)
    try:
        written = Checkpoint.from_bytes(data).to_bytes()
    except CheckpointError:
        return
    assert merge([data, written]) == written, "what is read can be written and read again"
    try:
        merge([written, LOADERS[0].checkpoint()])
    except CheckpointError as error:
        str(error).encode()
    for loader in LOADERS:
        check_resume(loader, data)


if __name__ == "__main__":
    fuzz(check, mutate_json)
