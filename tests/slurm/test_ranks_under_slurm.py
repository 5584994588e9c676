"""Only the tasks of an srun step share the data. Any other process reads all of it."""

import json
import os
import pty
import subprocess

import pytest

from making import write_folder

pytestmark = pytest.mark.full

READER = """\
#!/usr/bin/env python
import json, os, tokenlane

with tokenlane.Loader("data", 8, global_batch_size=6, lanes=6, block_tokens=100) as loader:
    found = [loader.rank, loader.world_size, next(iter(loader)).sequence_ids.tolist()]
with open(f"found-{os.getpid()}.json", "w") as file:
    json.dump(found, file)
"""
ALONE = [[0, 1, [0, 1, 2, 3, 4, 5]]]


@pytest.fixture
def here(tmp_path):
    write_folder(tmp_path / "data")
    (tmp_path / "read").write_text(READER)
    (tmp_path / "read").chmod(0o755)
    return tmp_path


def found(here):
    return sorted(json.loads(path.read_text()) for path in here.glob("found-*.json"))


def assert_shared(here, tasks):
    ranks = found(here)
    assert [it[:2] for it in ranks] == [[rank, tasks] for rank in range(tasks)]
    assert sorted(number for it in ranks for number in it[2]) == list(range(6))


def run_batch(slurm, here, line):
    job = slurm.sbatch("-n3", "--output=log", "--wrap", line, cwd=here)
    assert slurm.wait(job) == ["COMPLETED"], (here / "log").read_text()


def run_on_a_terminal(slurm, here, command, typed=b""):
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, typed)
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
        subprocess.run(command, cwd=here, env=slurm.env, timeout=120, check=True, **streams)
    finally:
        os.close(keyboard)
        os.close(terminal)


@pytest.mark.parametrize(
    ("line", "tasks"),
    [
        ("srun ./read", 3),
        ("srun -n2 --preserve-env ./read", 2),
        ("srun bash -c 'timeout 100 ./read; true'", 3),
    ],
)
def test_the_tasks_of_a_step_share_the_data(slurm, here, line, tasks):
    run_batch(slurm, here, line)
    assert_shared(here, tasks)


@pytest.mark.parametrize("line", ["./read", "srun -n1 ./read"])
def test_one_process_of_a_larger_job_reads_everything(slurm, here, line):
    run_batch(slurm, here, line)
    assert found(here) == ALONE


@pytest.mark.parametrize("shell", [[], ["srun", "--interactive", "--preserve-env"]])
def test_the_shell_of_salloc_reads_everything(slurm, here, shell):
    slurm.run("salloc", "-n3", *shell, "./read", cwd=here)
    assert found(here) == ALONE


def submit_from_a_task(slurm, here, command):
    line = f"[ $SLURM_PROCID = 0 ] || {command}"
    slurm.run("srun", "-n2", "bash", "-c", line, cwd=here)


@pytest.mark.parametrize(
    "command",
    [
        "sbatch -n2 --wrap './read; true'",
        "sbatch -n2 --wrap 'exec ./read'",
        "salloc -n2 ./read",
    ],
)
def test_a_job_that_a_task_submits_reads_everything(slurm, here, command):
    submit_from_a_task(slurm, here, command)
    slurm.until(lambda: not slurm.run("squeue", "--noheader"), "the inner job")
    assert found(here) == ALONE


def test_the_step_of_a_job_that_a_task_submits_has_its_own_ranks(slurm, here):
    submit_from_a_task(slurm, here, "sbatch -n3 --wrap 'srun ./read'")
    slurm.until(lambda: not slurm.run("squeue", "--noheader"), "the inner job")
    assert_shared(here, 3)


def test_a_command_typed_at_a_tasks_prompt_reads_everything(slurm, here):
    run_on_a_terminal(slurm, here, ["srun", "-n3", "--pty", "bash", "--norc"], b"./read; exit\n")
    assert found(here) == ALONE


def test_tasks_share_the_data_though_one_has_a_terminal(slurm, here):
    run_on_a_terminal(slurm, here, ["srun", "-n3", "--pty", "bash", "-c", "./read; true"])
    assert_shared(here, 3)
