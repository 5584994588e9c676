"""A setting is declared once, so its keyword argument, its flag and its key are the same."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import needs
import tokenlane
from making import documents, random_lengths, rows_of, write
from tokenlane import Loader, Source
from tokenlane._spec.loader import LoaderSpec

USUAL = {
    "seq_len": 16,
    "batch_size": 2,
    "lanes": 2,
    "rank": 0,
    "world_size": 2,
    "extra_columns": ["scores"],
}
# Each setting's flag, then its value in YAML and in Python. Relative paths are the folder's.
OF_THE_LOADER = {
    "seq_len": ("--seq-len 1e1", "10", 10),
    "batch_size": ("--batch-size 0:4,1K:6", "{0: 4, 1K: 6}", {0: 4, 1000: 6}),
    "global_batch_size": ("--global-batch-size 0:6,1K:8", "{0: 6, 1K: 8}", {0: 6, 1000: 8}),
    "storage_options": (
        "--storage-option region=eu --storage-option anonymous=true",
        "{region: eu, anonymous: true}",
        {"region": "eu", "anonymous": True},
    ),
    "rank": ("--rank 1", "1", 1),
    "world_size": ("--world-size 1", "1", 1),
    "order": ("--order 1", "1", 1),
    "seed": ("--seed 18446744073709551615", "18446744073709551615", 2**64 - 1),
    "shuffle": ("--no-shuffle", "false", False),
    "repeat": ("--no-repeat", "false", False),
    "visits": ("--visits 2", "2", 2),
    "lanes": ("--lanes auto", "auto", "auto"),
    "memory_budget": ("--memory-budget 64MiB", "64MiB", 2**26),
    "threads": ("--threads 3", "3", 3),
    "cache_dir": ("--cache-dir cache", "cache", "cache"),
    "column": ("--column other", "other", "other"),
    "index": ("--index run.index", "run.index", "run.index"),
    "on_damage": ("--on-damage pad", "pad", "pad"),
    "block_tokens": ("--block-tokens 0.1K", "100", 100),
    "eos": ("--eos 9", "9", 9),
    "packing": ("--packing best_fit", "best_fit", "best_fit"),
    "truncate": ("--truncate", "true", True),
    "piece_multiple": ("--piece-multiple 2", "2", 2),
    "max_documents": ("--max-documents 2", "2", 2),
    "whole_epochs": ("--whole-epochs", "true", True),
    "epoch_of": ("--epoch-of default", "[default]", ["default"]),
    "pad": ("--pad -1", "-1", -1),
    "lookahead": ("--lookahead", "true", True),
    "extra_columns": ("--extra-columns other,scores", "[other, scores]", ["other", "scores"]),
    "document_columns": ("--document-columns size", "[size]", ["size"]),
    "stored_targets": ("--stored-targets", "true", True),
    "mask_repeats": ("--mask-repeats", "true", True),
    "eod": ("--eod 3", "3", 3),
}
OF_A_SOURCE = {
    "path": ("", "more.parquet", "more.parquet"),
    "weight": ("--weight 0:0.7,1K:2", "{0: 0.7, 1K: 2}", {0: 0.7, 1000: 2}),
    "column": ("--source-column other", "other", "other"),
    "storage_options": (None, "{region: eu}", {"region": "eu"}),  # The flag is the loader's.
    "max_epochs": ("--max-epochs 2", "2", 2),
    "eos": ("--source-eos none", "false", False),
    "dtype": ("--dtype uint32", "uint32", np.uint32),
    "ends_with": ("--ends-with 3", "3", 3),
    "starts_with": ("--starts-with 3", "3", 3),
    "unpad": ("--unpad kept", "kept", "kept"),
    "boundaries": ("--boundaries parts", "parts", "parts"),
    "fim": (
        "--fim rate=0.9,prefix=1,middle=2,suffix=3",
        "{rate: 0.9, prefix: 1, middle: 2, suffix: 3}",
        tokenlane.FillInTheMiddle(0.9, prefix=1, middle=2, suffix=3),
    ),
    "where": ("--where '_row >= 3'", "_row >= 3", "_row >= 3"),
    "without": ("--without bad.csv", "bad.csv", "bad.csv"),
    "times": (
        "--times 'case when _row = 3 then 2 else 1 end'",
        "case when _row = 3 then 2 else 1 end",
        "case when _row = 3 then 2 else 1 end",
    ),
    "fraction": ("--fraction 0.5", "0.5", 0.5),
    "holdout": ("--holdout 0.25", "0.25", 0.25),
}
# What a setting needs beside it, and None for what it takes the place of.
BESIDE = {
    "global_batch_size": {"batch_size": None},
    "truncate": {"packing": "rows"},
    "piece_multiple": {"packing": "best_fit"},
    "boundaries": {"seq_len": 24},
    **{name: {"extra_columns": None} for name in ("dtype", "ends_with", "starts_with")},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("settings")
    for name, seed in ("data", 0), ("more", 1):
        rows = documents([it + 1 for it in random_lengths(90, 20, seed)])
        columns = {
            "input_ids": rows,
            "other": [[token + 500 for token in it] for it in rows],
            "scores": [[token % 7 for token in it] for it in rows],
            "kept": [[0] + [1] * (len(it) - 1) for it in rows],
            "size": [len(it) for it in rows],
            "parts": [[1, len(it) - 1] for it in rows],
        }
        write(folder / f"{name}.parquet", columns)
    (np.arange(900) % 11).astype("<u2").tofile(folder / "bare.bin")
    np.save(folder / "flat.npy", np.arange(900, dtype=np.uint16) % 11)
    (folder / "bad.csv").write_text("_row\n1\n")
    with Loader(folder / "data.parquet", **USUAL) as loader:
        loader.save_index(folder / "run.index")
    return folder


def effect(loader):
    """Its batches and checkpoint, and the settings themselves, since some change neither."""
    batch = loader.batch_at(1)
    extra = {name: np.asarray(it).tolist() for name, it in batch.extra.items()}
    settings = {name: getattr(loader._spec, name) for name in LoaderSpec.settings}
    settings["extra_columns"] = settings["extra_columns"] or None
    settings["source"] = {name: vars(it) for name, it in settings["source"].items()}
    return rows_of(batch), extra, batch.cu_seqlens.tolist(), batch.checkpoint(), settings


@pytest.fixture
def benched(run, folder, monkeypatch):
    """The effect of the loader that `tokenlane bench` streams from."""
    monkeypatch.chdir(folder)
    stream, effects = Loader.stream, []
    monkeypatch.setattr(Loader, "stream", lambda it: effects.append(effect(it)) or stream(it))

    def bench(*flags):
        status, _, errors = run("bench", "--steps", 1, *flags)
        assert status == 0, errors
        return effects.pop()

    return bench


def usual_beside(name):
    return {key: it for key, it in (USUAL | BESIDE.get(name, {})).items() if it is not None}


def as_flags(settings):
    spelled = {key: ",".join(it) if isinstance(it, list) else it for key, it in settings.items()}
    return [word for key, it in spelled.items() for word in (f"--{key.replace('_', '-')}", it)]


def write_recipe(settings):
    Path("run.yaml").write_text("".join(f"{key}: {it}\n" for key, it in settings.items()))
    return "run.yaml"


def test_no_setting_is_left_out():
    assert {*OF_THE_LOADER, "source", "transform"} == set(LoaderSpec.settings)  # It is an object.
    assert set(OF_A_SOURCE) == set(Source.settings)


@pytest.mark.parametrize("name", OF_THE_LOADER)
def test_a_loaders_setting_is_a_flag_and_a_key(benched, name):
    (flag, text, value), others = OF_THE_LOADER[name], usual_beside(name)
    others.pop(name, None)
    wanted = effect(Loader("data.parquet", **others, **{name: value}))
    assert wanted != effect(Loader("data.parquet", **USUAL))
    assert benched("data.parquet", *as_flags(others), *shlex.split(flag)) == wanted
    recipe = write_recipe({"source": "data.parquet", **others, name: text})
    assert effect(Loader.from_recipe(recipe)) == wanted
    assert benched("--recipe", recipe) == wanted


@pytest.mark.parametrize("name", OF_A_SOURCE)
def test_a_sources_setting_is_a_flag_and_a_key(benched, name):
    (flag, text, value), others = OF_A_SOURCE[name], usual_beside(name)
    paths = {"path": value, "dtype": "bare.bin", "ends_with": "flat.npy", "starts_with": "flat.npy"}
    path = paths.get(name, "data.parquet")
    wanted = effect(Loader(Source(**{"path": path, name: value}), **others))
    assert wanted != effect(Loader("data.parquet", **USUAL))
    if flag is not None:
        assert benched(path, *as_flags(others), *shlex.split(flag)) == wanted
    source = "".join(f"\n  {key}: {it}" for key, it in {"path": path, name: text}.items())
    recipe = write_recipe({"source": source, **others})
    assert effect(Loader.from_recipe(recipe)) == wanted
    assert benched("--recipe", recipe) == wanted


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {
            "storage_options": {
                "access_key_id": "dummy",
                "secret_access_key": "dummy",
                "region": "us",
            }
        },
        {"global_batch_size": 6, "seed": 3},
        {"source": "more.parquet"},
    ],
    ids=lambda it: ",".join(it),
)
def test_megatrons_provider_merges_a_recipe_as_from_recipe_does(folder, monkeypatch, overrides):
    needs.module("torch")
    from tokenlane.torch import Dataset
    from tokenlane.torch.megatron import Provider

    monkeypatch.chdir(folder)
    options = "{endpoint_url: 'http://127.0.0.1:9', region: eu}"
    recipe = write_recipe({"source": "data.parquet", **USUAL, "storage_options": options})
    settings = Provider(recipe, **overrides).settings
    assert settings["storage_options"] == {
        "endpoint_url": "http://127.0.0.1:9",
        "region": "eu",
        **overrides.get("storage_options", {}),
    }
    assert effect(Dataset(**settings)) == effect(Dataset.from_recipe(recipe, **overrides))


TYPED = """
from pathlib import Path
import torch
from tokenlane import Loader, Source
from tokenlane.torch import Dataset

web = Source(Path("a"), 0.7, "ids", eos=False, dtype="uint16", where="x", holdout=0.1)
code = Source(["a", "b"], weight={0: 1, "1B": 0.5}, max_epochs=2, storage_options={"region": "eu"})
Loader("a", 8, 2)
Loader({"web": web, "code": code}, seq_len=8, global_batch_size={0: 4}, lanes="auto", seed=1)
Loader(web.held_out(), 8, 2, packing="rows", memory_budget="1GiB", extra_columns=["a"], index="i")
Dataset("a", 8, 2, format="shifted", dtype=torch.int64, include=["step"], device="cpu", eos=1)
Dataset(web, 8, batch_size=2, cache_dir=Path("c"), block_tokens="1M", micro_batch_size=1)

Source()  # call-arg
Source(5)  # arg-type
Source("a", weight="heavy")  # arg-type
Source("a", holdout="0.1")  # arg-type
Source("a", wieght=1)  # call-arg
Loader("a")  # call-arg
Loader("a", "8", 2)  # arg-type
Loader("a", 8, 2.5)  # arg-type
Loader("a", 8, 2, packing="bestfit")  # arg-type
Loader("a", 8, 2, lanes="many")  # arg-type
Loader("a", 8, 2, memory_budget=[1])  # arg-type
Loader("a", 8, 2, sead=1)  # call-arg
Loader("a", 8, 2, format="plain")  # call-arg
Dataset("a")  # call-arg
Dataset("a", 8, 2, seed="1")  # arg-type
Dataset("a", 8, 2, format="hf")  # arg-type
Dataset("a", 8, 2, dtype=64)  # arg-type
Dataset("a", 8, 2, flaten=True)  # call-arg
"""


@pytest.mark.full
def test_mypy_accepts_right_arguments_and_rejects_wrong_ones(tmp_path):
    needs.module("mypy")
    needs.module("torch")
    (tmp_path / "user.py").write_text(TYPED)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "user.py"],
        cwd=tmp_path,
        # mypy cannot follow the import hook of an editable install.
        env=os.environ | {"MYPYPATH": str(Path(tokenlane.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    found = re.findall(r"^user.py:(\d+): error: .*\[([\w-]+)\]$", done.stdout, re.MULTILINE)
    lines = enumerate(TYPED.splitlines(), 1)
    wanted = [(str(number), it.partition("# ")[2]) for number, it in lines if "# " in it]
    assert found == wanted, done.stdout + done.stderr
