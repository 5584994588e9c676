"""The comparison with other loaders runs, and counts rightly. No timing is judged here."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import needs
from tokenlane._synthetic import web_like_rows

BENCH = Path(__file__).parents[2] / "bench"
needs.module("psutil")

pytestmark = pytest.mark.full


def run_peers(folder, *arguments, **environment):
    command = [sys.executable, BENCH / "peers.py", *arguments, "--scale=0.005", "--rounds=1"]
    return subprocess.run(
        [*command, "--out", folder / "results"],
        env=os.environ | {"TOKENLANE_BENCH_DATA": str(folder / "data")} | environment,
        capture_output=True,
        text=True,
    )


def results_of(folder, *arguments, **environment):
    done = run_peers(folder, *arguments, **environment)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "results/peers.json").read_text())


def damage(figures, ranks):
    cases = [it for it in figures["resumes"]["cases"] if it["ranks"] == ranks]
    assert cases
    return sum(it["lost"] + it["repeated"] for it in cases)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("peers")


@pytest.fixture(scope="module")
def results(folder):
    """On a user's own file, and with a `datasets` that cannot be imported."""
    rows = pa.concat_arrays([web_like_rows(1300, 0), pa.array([None, []], pa.list_(pa.int32()))])
    table = pa.table({"name": ["x"] * len(rows), "tokens": rows.cast(pa.list_(pa.int64()))})
    pq.write_table(table, folder / "own.parquet", row_group_size=100)
    (folder / "broken").mkdir()
    (folder / "broken/datasets.py").write_text("raise ImportError('broken on purpose')")
    paths = [str(folder / "broken"), *filter(None, [os.environ.get("PYTHONPATH")])]
    names = ["tokenlane", "memmap", "pyarrow", "hf-map"]
    found = results_of(
        folder, folder / "own.parquet", "--only", *names, PYTHONPATH=os.pathsep.join(paths)
    )
    assert found["tokens"] == len(rows.flatten())
    return found


@pytest.mark.parametrize("name", ["tokenlane", "memmap", "pyarrow"])
def test_a_loader_gets_every_figure(results, name):
    figures = results["loaders"][name]
    assert figures["failures"] == {}
    assert min(figures[it] for it in ("tokens_per_second", "cpu_ns_a_token", "peak_bytes")) > 0
    assert figures["cold"]["tokens_per_second"] > 0
    assert list(figures["start_seconds"]) == ["first", "early", "late"]
    assert damage(figures, ranks=2) == 0


def test_a_resume_on_more_ranks_is_found_exact_only_where_it_is(results):
    assert damage(results["loaders"]["tokenlane"], ranks=4) == 0
    assert damage(results["loaders"]["memmap"], ranks=4) == 0
    assert damage(results["loaders"]["pyarrow"], ranks=4) > 0


def test_a_copy_is_measured_whole(results):
    assert results["loaders"]["memmap"]["copy_bytes"] == results["tokens"] // 2048 * 2048 * 2


def test_reads_and_mixing_are_those_of_real_loaders(results):
    figures = results["loaders"]["tokenlane"]
    assert [figures["reads"][it]["ranks"] for it in (0, -1)] == [1, 1024]
    assert figures["reads"][0]["times_the_data"] > 0.9
    assert (
        0 < figures["mixing"]["tokenlane"]["worst"] < figures["mixing"]["perfect_shuffle"]["worst"]
    )


def test_a_peer_that_fails_stays_in_the_table_and_its_goal_is_not_judged(results, folder):
    table = (folder / "results/peers.md").read_text()
    assert "broken on purpose" in table
    assert "failed" in next(it for it in table.splitlines() if it.startswith("| HF datasets"))
    assert [it["met"] is None for it in results["goals"]] == [False, False, True, True, True, False]
    assert ElementTree.parse(folder / "results/peers.svg").getroot().tag.endswith("svg")


def test_the_other_loaders_of_this_environment_run(tmp_path):
    for package in ("datasets", "torchdata"):
        needs.module(package)
    exact = ["tokenlane-shards", "tokenlane-flat", "memmap-random", "hf-map"]
    loaders = results_of(tmp_path, "--only", *exact, "hf-streaming")["loaders"]
    for name in exact:
        assert loaders[name]["failures"] == {}
        assert damage(loaders[name], ranks=4) == 0
    assert loaders["hf-streaming"]["tokens_per_second"] > 0
    assert loaders["hf-streaming"]["resumes"]["left_out_unbroken"] < 3 * 32 * 2048


@pytest.mark.parametrize(
    ("data", "message"), [("absent", "absent"), ("s3://bucket/a", "local"), ("", "give at least")]
)
def test_data_that_cannot_be_used_is_refused_with_the_reason(tmp_path, small, data, message):
    done = run_peers(tmp_path, data or small.folder)
    assert done.returncode != 0
    assert message in done.stderr
    assert "Traceback" not in done.stderr
