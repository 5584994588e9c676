"""The example job array, on a real Slurm."""

from pathlib import Path

import pytest
from text_kit import contents, jsonl, numbered_texts

pytestmark = pytest.mark.full

EXAMPLE = Path(__file__).parents[2] / "examples/slurm/tokenize.sbatch"


def submit(slurm, desk, *options):
    """Tokenize into six shards, and check that every task succeeds."""
    arguments = ["a.jsonl", desk.out, "--tokenizer", desk.tokenizer, "--shard-size", "78KB"]
    job = slurm.sbatch(*options, EXAMPLE, *arguments, cwd=desk.folder)
    states = slurm.wait(job)
    logs = [path.read_text() for path in sorted(desk.folder.glob(f"tokenize-{job}-*.log"))]
    assert set(states) == {"COMPLETED"}, logs
    return logs


@pytest.fixture
def one_machines(desk):
    source = desk.write("a.jsonl", jsonl(numbered_texts(2000)))
    assert desk.tokenize(source, desk.folder / "one", shard_size="78KB").shards == 6
    return {name: data for name, data in contents(desk.folder / "one").items() if "shard" in name}


def test_the_array_gives_one_machines_shards(slurm, desk, one_machines):
    logs = submit(slurm, desk)
    assert [log.count(", tokens ") for log in logs] == [2, 1, 2, 1]  # A line for each shard.
    assert any("is finished" in log for log in logs)
    assert contents(desk.out).keys() == {"index.json", *one_machines}
    assert one_machines.items() < contents(desk.out).items()


def test_an_array_of_another_size_finishes_what_is_left(slurm, desk, one_machines):
    desk.tokenize(desk.folder / "a.jsonl", shard_size="78KB", part=(0, 2))
    logs = submit(slurm, desk, "--array=3-7:4")
    assert [log.count(", tokens ") for log in logs] == [0, 3]
    assert one_machines.items() < contents(desk.out).items()
