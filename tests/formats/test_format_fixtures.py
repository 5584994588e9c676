"""What version 2 of the checkpoint and the index stored. Never write these files again."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from making import quiet_loader, take
from tokenlane import Source

FOLDER = Path(__file__).parent.parent / "fixtures/formats"
FLAT = ["megatron", "datatrove", "dolma", "npy_shard", "arrow_stream"]
PACKINGS = ["concat", "best_fit"]


def open_mixture(scratch, packing, **more):
    """One file is too large for its fingerprint to take all of it."""
    (np.arange(200_000) * 7919 % 997).astype("<u2").tofile(scratch / "large.bin")
    sources = {name: Source(FOLDER / name, 1) for name in FLAT} | {
        "own": Source(FOLDER / "npy_shard", 1, eos=False),
        "llm_c": Source(FOLDER / "llm_c", 1, starts_with=999),
        "large": Source(scratch / "large.bin", 1, dtype="uint16", ends_with=0, eos=998),
    }
    return quiet_loader(
        sources, seq_len=12, batch_size=4, packing=packing, eos=1000, block_tokens=90, **more
    )


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_stored_checkpoint_is_the_same_and_resumes_with_the_same_tokens(tmp_path, packing):
    stored = (FOLDER / f"{packing}.checkpoint").read_bytes()
    fresh = open_mixture(tmp_path, packing, order=1)
    fresh.seek(7)
    assert fresh.checkpoint() == stored
    loader = open_mixture(tmp_path, packing, rank=1, world_size=3)
    loader.resume(stored)
    assert take(loader, 8) == json.loads((FOLDER / f"{packing}.batches.json").read_text())


@pytest.mark.parametrize("name", FLAT)
def test_a_stored_index_opens_on_a_copy_of_its_files(tmp_path, name):
    """Its paths are under /proc/self/cwd, so that it is of use in any checkout."""
    shutil.copytree(FOLDER / name, tmp_path / name, copy_function=shutil.copy)
    direct = quiet_loader(FOLDER / name, seq_len=12, batch_size=4, packing="best_fit")
    with contextlib.chdir(tmp_path):
        pinned = quiet_loader(
            FOLDER / f"{name}.index", seq_len=12, batch_size=4, packing="best_fit"
        )
        assert take(pinned, 8) == take(direct, 8)
        assert pinned.checkpoint() == direct.checkpoint()
        pinned.close()
