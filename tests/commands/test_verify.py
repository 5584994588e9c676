"""`verify` checks the files that the run has, by all that is known of them."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import needs
import tokenlane
from making import documents, write

SIZES = "seq_len: 8\nbatch_size: 2\nindex: run.index\n"


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for first, name in enumerate("ab"):
        write(tmp_path / "data" / f"{name}.parquet", documents([5] * 10, first=10 * first))
    Path("run.yaml").write_text(f"source: data\n{SIZES}")


def faults(run, *arguments):
    status, out, error = run("verify", *arguments, "--json")
    assert out, error
    found = {Path(it["file"]).name: it["message"] for it in json.loads(out)["faults"]}
    assert status == bool(found)
    return found


@pytest.mark.parametrize(
    "way", [["--recipe", "run.yaml"], ["data", "--index", "run.index"], ["run.index"]]
)
def test_it_goes_by_the_runs_index(run, way):
    assert run("index", "--recipe", "run.yaml")[0] == 0
    Path("data/later.parquet").write_text("No part of the run.")
    assert faults(run, *way) == {}
    os.remove("data/b.parquet")
    assert list(faults(run, *way)) == ["b.parquet"]
    write(Path("data/b.parquet"), documents([5] * 10, first=30))
    assert "is not the same data" in faults(run, *way)["b.parquet"]


def test_an_index_must_be_the_runs_unless_it_is_still_to_be_built(run):
    status, out, error = run("verify", "--recipe", "run.yaml")
    assert (status, "2 files" in out, "is not built yet" in error) == (0, True, True)
    assert "no such index" in run("verify", "data", "--index", "run.index")[2]
    write(Path("other/c.parquet"), [[1]])
    run("index", "other", "--output", "run.index")
    assert "knows source" in run("verify", "--recipe", "run.yaml")[2]


@pytest.mark.filterwarnings("default::tokenlane.TokenlaneWarning")
def test_it_follows_the_index_to_moved_files(run):
    run("index", "--recipe", "run.yaml")
    shutil.move("data", "moved")
    os.remove("moved/b.parquet")
    assert list(faults(run, "moved", "--recipe", "run.yaml")) == ["b.parquet"]


def test_the_index_and_the_list_are_files_of_the_run_too(run):
    write(Path("data/a.parquet"), [[1]] * 200_000)
    Path("bad.csv").write_text("_row\n" + "\n".join(map(str, range(0, 200_000, 2))))
    Path("run.yaml").write_text(f"source: {{path: data, without: bad.csv}}\n{SIZES}")
    run("index", "--recipe", "run.yaml")
    assert faults(run, "--recipe", "run.yaml") == {}
    saved = bytearray(Path("run.index").read_bytes())
    saved[50_000] ^= 1
    Path("run.index").write_bytes(saved)
    os.remove("bad.csv")
    assert list(faults(run, "--recipe", "run.yaml")) == ["run.index", "bad.csv"]


def test_it_reads_the_columns_that_the_run_would(run):
    columns = {"input_ids": [[1, 2], [3]], "labels": [[1, 2], [3, 4]], "seq_lens": [[2], [1]]}
    write(Path("chats/a.parquet"), columns)
    Path("run.yaml").write_text(f"source: chats\n{SIZES}")
    assert list(faults(run, "--recipe", "run.yaml")) == ["a.parquet"]
    write(Path("chats/a.parquet"), columns | {"labels": [[-100, 2], [3]]})
    assert faults(run, "--recipe", "run.yaml") == {}


@pytest.mark.parametrize("source", ["out", "out/shard-00000.npy", "out.index"])
@pytest.mark.parametrize("name", ["shard-00000.npy", "shard-00000.offsets.npy"])
def test_a_shard_is_held_to_its_sha256(run, source, name):
    tokenizers = needs.module("tokenizers")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "b": 1, "c": 2}, []))
    tokenizer.save("tokenizer.json")
    Path("text.jsonl").write_text('{"text": "abab"}\n' * 50)
    tokenlane.tokenize("text.jsonl", "out", tokenizer="tokenizer.json", eos="c", format="npy")
    assert faults(run, "out") == {}
    values = np.load(f"out/{name}")
    values[20] += 1
    np.save(f"out/{name}", values)
    run("index", "out", "--output", "out.index")
    found = faults(run, source)
    assert (list(found), "SHA-256" in found[name]) == ([name], True)
