"""What each version of each format stored. These files pin the order: never write them again."""

import contextlib
import itertools
import json
import os
import pickle
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from making import SHARED_LANES, quiet_loader, rows_of
from tokenlane import Source, _core
from tokenlane._state.sealed import seal

FOLDER = Path(__file__).parent.parent / "fixtures/tokens"
WEB, CODE, PADDED = FOLDER / "web", FOLDER / "code", FOLDER / "padded"
BAD_ROWS = pa.table({"_row": [1, 5]})
MIXTURE = {"web": Source(WEB, {0: 0.7, 700: 0.2}), "code": Source(CODE, 0.3)}
# Each run is a list of loaders. Each takes seven steps and hands its checkpoint to the next.
RUNS = {
    "defaults": [(WEB, {})],
    "concat": [(WEB, {"lanes": 5, "seed": 2**63 + 1, "eos": 999, "block_tokens": 90})],
    "unshuffled": [(WEB, {"shuffle": False})],
    "best_fit": [(WEB, {"packing": "best_fit", "lanes": 3, "block_tokens": 150, "eos": 999})],
    "rows": [(WEB, {"packing": "rows", "truncate": True, "lanes": 3, "block_tokens": 150})],
    "single_pass": [({"web": WEB, "code": CODE}, {"repeat": False, "lanes": 4})],
    "mixture": [(MIXTURE, {"lanes": 6, "batch_size": {0: 4, 200: 6}})],
    "changed": [(MIXTURE, {"lanes": 6}), ({"code": CODE}, {"seq_len": 20, "batch_size": 2})],
    # Version 2 of the checkpoint.
    "chosen": [(Source(WEB, where="_row % 3 > 0", holdout=0.2), {"lanes": 3, "order": 1})],
    "capped": [({"web": Source(WEB, 1), "code": Source(CODE, 9, max_epochs=1)}, {"lanes": 2})],
    "whole_epochs": [
        (
            {"web": WEB, "code": CODE},
            {
                "whole_epochs": True,
                "packing": "best_fit",
                "truncate": True,
                "batch_size": 9,
                "lanes": 4,
            },
        )
    ],
    "wounded": [(WEB, {"lanes": 3})],
    "piece_multiple": [(WEB, {"packing": "best_fit", "piece_multiple": 4, "lanes": 3, "eos": 999})],
    "auto_concat": [({"web": WEB, "code": CODE}, {"lanes": "auto", "eos": 999})],
    "ramp": [
        (
            {"web": Source(WEB, {0: 1, 600: {"ramp_to": 4, "steps": 3}}), "code": Source(CODE, 2)},
            {"lanes": 4, "batch_size": {0: 2, 300: {"ramp_to": 6, "steps": 2}}},
        )
    ],
    "unpadded": [(Source(PADDED, unpad="attention_mask", without=BAD_ROWS), {"lanes": 3})],
    "auto": [(WEB, {"packing": "best_fit", "lanes": "auto", "eos": 999})],
}


def open_loader(source, settings, **ranks):
    return quiet_loader(source, **{"seq_len": 12, "batch_size": 4, **settings, **ranks})


def play(name):
    state = None
    for source, settings in RUNS[name]:
        loader = open_loader(source, settings if state else settings | {"order": 1})
        if state:
            loader.resume(state, allow_changes=True)
        if name == "wounded":
            first, last = min(WEB.iterdir()), max(WEB.iterdir())
            loader.exclude([(first, row) for row in range(0, 8, 2)], row_groups=[(last, 0)])
            loader.skip(2)
        state = list(itertools.islice(loader.stream(), 7))[-1].checkpoint()
    return state


def in_todays_version(name):
    stored = json.loads((FOLDER / f"{name}.checkpoint").read_bytes())
    return seal({key: it for key, it in stored.items() if key not in ("version", "checksum")})


def following(name, state):
    """The next three batches of rank 1 of 3."""
    loader = open_loader(*RUNS[name][-1], rank=1, world_size=3)
    loader.resume(state)
    return [
        [batch.sequence_ids.tolist(), batch.cu_seqlens.tolist(), rows_of(batch)]
        for batch in itertools.islice(loader.stream(), 3)
    ]


@pytest.mark.filterwarnings(SHARED_LANES)
@pytest.mark.parametrize("name", RUNS)
def test_a_stored_checkpoint_resumes_with_the_same_tokens(name):
    expected = json.loads((FOLDER / f"{name}.batches.json").read_text())
    assert following(name, (FOLDER / f"{name}.checkpoint").read_bytes()) == expected


@pytest.mark.parametrize("name", RUNS)
def test_the_same_run_gives_the_same_checkpoint(name):
    assert play(name) == in_todays_version(name)


@pytest.mark.parametrize("name", ["web.index", "web-3.index"])
def test_a_stored_index_opens_whole(tmp_path, name):
    """Its paths are under /proc/self/cwd, so that it is of use in any checkout."""
    storage = _core.Storage()
    index = _core.load_sidecar(storage, storage.find(str(FOLDER / name)).info)
    assert index.prepared > 0
    shutil.copytree(WEB, tmp_path / "web", copy_function=shutil.copy)
    for file in index.files:
        os.utime(tmp_path / "web" / Path(file.info.path).name, ns=(0, int(file.info.version)))
    with contextlib.chdir(tmp_path):
        loader = open_loader(FOLDER / name, RUNS["best_fit"][0][1], rank=1, world_size=3)
        loader.resume((FOLDER / "best_fit.checkpoint").read_bytes())
        expected = json.loads((FOLDER / "best_fit.batches.json").read_text())
        assert rows_of(next(loader.stream())) == expected[0][2]
        loader.close()


def test_a_stored_index_of_a_run_opens_whole_and_spares_the_pass(tmp_path, monkeypatch):
    shutil.copytree(WEB, tmp_path / "web", copy_function=shutil.copy)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(_core, "read_row_lengths")
    source = Source("/proc/self/cwd/web", where="_row % 3 > 0", holdout=0.2)
    settings = {"lanes": 3, "index": FOLDER / "run.index"}
    with open_loader(source, settings, rank=1, world_size=3) as loader:
        loader.resume((FOLDER / "chosen.checkpoint").read_bytes())
        expected = json.loads((FOLDER / "chosen.batches.json").read_text())
        assert rows_of(next(loader.stream())) == expected[0][2]


def test_a_source_that_the_first_release_pickled_still_serves():
    """Lightning's checkpoints hold a module's arguments so."""
    with contextlib.chdir(FOLDER):
        loader = open_loader(
            pickle.loads((FOLDER / "mixture.pickle").read_bytes()), RUNS["mixture"][0][1], order=1
        )
        loader.seek(7)
    assert loader.checkpoint() == in_todays_version("mixture")
