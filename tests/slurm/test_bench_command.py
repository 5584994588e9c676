"""`tokenlane bench`, which needs no Slurm."""

import json
import re

import pytest
from documented import documented

from doc_blocks import ROOT
from making import write, write_folder
from tokenlane.cli import main

SETTINGS = ["--seq-len=16", "--batch-size=2", "--lanes=4", "--block-tokens=300"]


@pytest.fixture
def data(tmp_path):
    write_folder(tmp_path / "data")
    return tmp_path / "data"


@pytest.fixture
def bench(capsys):
    def run(*arguments, status=0):
        assert main(["bench", *map(str, arguments)]) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return run


@pytest.fixture
def measure(bench, data):
    return lambda *flags: json.loads(bench(data, *SETTINGS, "--json", *flags))


@pytest.fixture
def job_file(measure, tmp_path):
    """Writes a job's results: a real one's, with what each mapping changes."""
    real = measure("--steps=1") | {"started_at": 0, "seconds": 10, "epochs": 0.5}

    def save(name, *changes):
        ranks = [
            real | {"rank": n, "world_size": len(changes)} | it for n, it in enumerate(changes)
        ]
        (tmp_path / name).write_text("".join(json.dumps(it) + "\n" for it in reversed(ranks)))
        return tmp_path / name

    return save


def test_it_counts_what_was_delivered(measure):
    result = measure("--steps=30")
    assert (result["steps"], result["tokens"]) == (30, 30 * 2 * 16)
    assert result["epochs"] == pytest.approx(result["tokens"] / result["dataset_tokens"])
    assert result["tokens_per_second"] == pytest.approx(result["tokens"] / result["seconds"])
    assert result["first_batch_seconds"] + result["wait_seconds"] <= result["seconds"]
    assert result["bytes_read"] > 0 and result["requests"] > 0


def test_the_documented_command_gives_the_documented_keys(bench, data, monkeypatch):
    monkeypatch.chdir(data.rename(data.with_name("my data")).parent)
    _, *arguments = documented("Measuring your storage")
    result = json.loads(bench(*arguments, "--lanes=32", "--steps=1", "--json"))
    table = (ROOT / "docs/clusters.md").read_text().partition("| Key of `--json` |")[2]
    keys = "".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE))
    assert set(re.findall(r"\w+", keys)) == set(result)


def test_padding_is_not_counted(bench, tmp_path):
    data = write(tmp_path / "a.parquet", [[1, 2, 3]] * 40)
    output = bench(data, *SETTINGS, "--packing=rows", "--steps=5", "--json")
    assert json.loads(output)["tokens"] == 5 * 2 * 3


def test_it_stops_at_the_first_limit(measure):
    assert measure("--seconds=0", "--steps=1e9")["steps"] == 1
    assert measure("--seconds=0.05")["seconds"] >= 0.05


def test_a_trainers_time_is_not_counted_as_waiting(measure):
    result = measure("--steps=5", "--step-seconds=0.01")
    assert result["seconds"] - result["first_batch_seconds"] - result["wait_seconds"] >= 0.05


def test_it_plays_its_own_rank_or_the_one_asked_for(measure, monkeypatch):
    def ranks(*flags):
        result = measure("--steps=1", *flags)
        return result["rank"], result["world_size"]

    assert ranks() == (0, 1)
    assert ranks("--world-size=4") == (0, 4)
    assert ranks("--world-size=4", "--rank=3") == (3, 4)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert ranks() == (1, 2)


def test_it_says_when_the_data_was_read_again(bench, data):
    assert "caches" not in bench(data, *SETTINGS, "--steps=1")
    output = bench(data, *SETTINGS, "--steps=500")
    assert "16,000 tokens in 500 steps" in output and "caches" in output


def test_a_job_goes_at_the_pace_of_its_slowest_rank(bench, job_file):
    path = job_file("job", *({"tokens_per_second": it * 1e6} for it in (50, 20, 30)))
    output = bench("--merge", path)
    assert output.splitlines()[4].split()[:2] == ["all", "100.0"]
    assert "slowest rank, 1, the job gets 60.0 million" in output
    assert "flatters" not in output
    [job] = json.loads(bench("--merge", path, "--json"))
    assert (job["tokens_per_second"], job["lockstep_tokens_per_second"]) == (100e6, 60e6)


def test_several_jobs_get_a_row_each(bench, job_file):
    a, b = ({"host": host, "tokens_per_second": 10e6} for host in "ab")
    output = bench("--merge", job_file("small", a, a), job_file("large", a, a, b, b))
    rows = [line.split()[:3] for line in output.splitlines()[1:3]]
    assert rows == [["1", "2", "20.0"], ["2", "4", "40.0"]]


def test_it_says_when_ranks_did_not_run_together(bench, job_file):
    assert "only 30% of the time" in bench("--merge", job_file("job", {}, {"started_at": 7}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ([], "is empty"),
        (
            [{"world_size": 3}, {"world_size": 3, "rank": 2}],
            "lacks 1 of 3 ranks, the first being rank 1",
        ),
        ([{}, {"rank": 0}], "several jobs"),
        ([{}, {"dataset_tokens": 1}], "several jobs"),
        ([{"seconds": None}, {}], "line 2: it is no result"),
    ],
)
def test_only_a_whole_job_is_merged(bench, job_file, changes, message):
    assert message in bench("--merge", job_file("job", *changes), status=1)
