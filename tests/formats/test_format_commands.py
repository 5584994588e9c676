"""Every command, and saved indexes, on the formats that are not Parquet."""

import json

import pytest
from format_kit import FORMATS, write_megatron, write_npy

from making import documents, random_lengths, take
from tokenlane import Loader, Source
from tokenlane.cli import main

FILES = [documents(random_lengths(30, seed=seed), first=30 * seed) for seed in range(2)]


@pytest.fixture
def run(capsys):
    def run(*arguments):
        status = main([*map(str, arguments), "--json"])
        return status, json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize("name", ["megatron", "dolma", "arrow_stream", "bare_ends_with", "llm_c"])
def test_the_commands_and_a_saved_index(tmp_path, run, name):
    folder, told = tmp_path / "data", FORMATS[name].source
    rows = [row for file in FORMATS[name].write(folder, FILES) for row in file]
    data = [folder, *(f"--{key.replace('_', '-')}={it}" for key, it in told.items())]
    counts = {"files": 2, "documents": len(rows), "tokens": sum(map(len, rows))}
    assert run("verify", *data) == (0, {**counts, "faults": []})
    assert counts.items() <= run("inspect", *data)[1].items()
    assert run("plan", *data, "--seq-len=8")[1]["steps"] == -(-counts["tokens"] // 64)

    settings = ["--packing=best_fit", "--seq-len=64", "--eos=5"]
    assert run("index", *data, *settings, "--output", tmp_path / "saved")[0] == 0
    direct = Loader(Source(folder, **told), 64, 2, packing="best_fit", eos=5)
    pinned = Loader(tmp_path / "saved", 64, 2, packing="best_fit", eos=5)
    assert take(pinned, 9) == take(direct, 9)
    assert pinned.checkpoint() == direct.checkpoint()
    assert run("verify", tmp_path / "saved") == (0, {**counts, "faults": []})

    (tmp_path / "state").write_bytes(direct.checkpoint())
    _, pieces = run("explain", *data, "--checkpoint", tmp_path / "state", "--step=4")
    assert pieces == [piece._asdict() for piece in direct.documents(4)]


def test_verify_lists_each_fault_and_goes_on(tmp_path, run):
    write_megatron(tmp_path / "a", [[1, 2], [3, 900, 901], [-4]])
    write_megatron(tmp_path / "b", [[1, 2]]).write_bytes(b"1234")
    write_megatron(tmp_path / "c", [[500]])
    status, report = run("verify", tmp_path, "--vocab-size=100")
    found = [(it["file"][-5:], it["row"], it["position"]) for it in report["faults"]]
    assert (status, report["files"]) == (1, 3)
    assert found == [("a.bin", 1, 1), ("a.bin", 2, 0), ("b.bin", None, None), ("c.bin", 0, 0)]


def test_flags_reach_one_source_of_a_mixture(tmp_path, run):
    flat, megatron = (
        write_npy(tmp_path / "a", [[1, 9, 2, 9]]),
        write_megatron(tmp_path / "b", [[3]]),
    )
    sources = ["--source", f"a={flat}", "--source", f"b={megatron}", "--ends-with=a=9"]
    _, report = run("inspect", *sources, "--eos=9", "--source-eos=a=none")
    found = {
        name: (it["formats"], it["documents"], it["tokens"])
        for name, it in report["sources"].items()
    }
    assert found == {"a": (["flat array"], 2, 4), "b": (["Megatron"], 1, 2)}
