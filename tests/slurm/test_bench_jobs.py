"""The job scripts in bench/slurm/, on a real Slurm."""

import json

import pytest
from documented import documented

from doc_blocks import ROOT
from making import write_folder

pytestmark = pytest.mark.full

SETTINGS = ["--seq-len=16", "--batch-size=2", "--lanes=6", "--block-tokens=200", "--steps=20"]


@pytest.mark.parametrize(
    ("block", "name", "results"), [(0, "bench", "{}.jsonl"), (1, "scaling", "{}-1.jsonl")]
)
def test_the_ranks_results_come_together_in_one_table(slurm, tmp_path, block, name, results):
    write_folder(tmp_path / "my data")
    command = documented("Measuring many nodes", block)
    job = slurm.sbatch("--ntasks-per-node=3", *command, *SETTINGS, cwd=tmp_path)
    states, log = slurm.wait(job), (tmp_path / f"{name}-{job}.log").read_text()
    assert states == ["COMPLETED"], log

    lines = (tmp_path / results.format(f"{name}-{job}")).read_text().splitlines()
    ranks = [json.loads(line) for line in lines]
    assert sorted((it["rank"], it["world_size"], it["tokens"]) for it in ranks) == [
        (rank, 3, 20 * 2 * 16) for rank in range(3)
    ]
    table = [line.split() for line in log[log.index("rank  host") :].splitlines()[1:5]]
    assert [row[0] for row in table] == ["0", "1", "2", "all"]
    total = sum(it["tokens_per_second"] for it in ranks) / 1e6
    assert float(table[3][1]) == pytest.approx(total, abs=0.05)


def test_a_job_whose_ranks_fail_gives_the_reason_and_no_table(slurm, tmp_path):
    job = slurm.sbatch("-n2", ROOT / "bench/slurm/bench.sbatch", "missing", cwd=tmp_path)
    assert slurm.wait(job) == ["FAILED"]
    log = (tmp_path / f"bench-{job}.log").read_text()
    assert "tokenlane: " in log and "missing" in log and "Mtokens" not in log
