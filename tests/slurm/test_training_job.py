"""examples/slurm/train.sbatch with examples/train.py, on a real Slurm."""

import json
import random

import pytest
from documented import documented

import needs
from doc_blocks import ROOT
from making import write
from ports import free_port
from slurm_cluster import CPUS

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

SCRIPT = ROOT / "examples/slurm/train.sbatch"
STEP_SIZE = 96  # As in the documented command.
TINY = [
    "--vocab-size=64",
    "--seq-len=8",
    "--width=8",
    "--layers=1",
    "--save-every=1000000",
    "--log-steps",
]


class Training:
    """It saves only when it is signalled or finished, so a stop without a save repeats steps."""

    def __init__(self, slurm, folder):
        self.slurm, self.folder, self.job = slurm, folder, None

    def submit(self, tasks, steps):
        env = {"MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        command = [*documented("Training past the time limit"), *TINY, f"--steps={steps}"]
        self.job = self.slurm.sbatch(f"--ntasks={tasks}", *command, cwd=self.folder, env=env)

    @property
    def output(self):
        return "".join(path.read_text() for path in self.folder.glob(f"train-{self.job}.log"))

    @property
    def lines(self):
        """What the ranks have logged, less any line that is still being written."""
        logs = [path.read_text() for path in self.folder.glob("run/log-*.jsonl")]
        return [json.loads(line) for log in logs for line in log.split("\n")[:-1]]

    def wait_until_it_trains(self, start):
        """Until the job has started for the `start`-th time, and gone on from there."""

        def has_trained():
            assert self.slurm.states(self.job) != ["FAILED"], self.output
            starts = [it for it in self.output.splitlines() if it.startswith("starting at step")]
            return len(starts) == start and self.steps > int(starts[-1].split()[3]) + 2

        self.slurm.until(has_trained, f"start {start} of the job", 240)

    @property
    def steps(self):
        return max((line["step"] + 1 for line in self.lines), default=0)

    def wait_until_it_leaves(self):
        self.slurm.until(lambda: not self.slurm.run("squeue", "--noheader"), "the job to leave")
        return self.slurm.states(self.job)


def test_a_requeue_and_another_task_count_lose_and_repeat_nothing(slurm, tmp_path):
    needs.module("torch")
    rng = random.Random(0)
    rows = [rng.choices(range(64), k=rng.randint(1, 40)) for _ in range(3000)]
    write(tmp_path / "my data/a.parquet", rows, row_group_size=100)
    training = Training(slurm, tmp_path)

    training.submit(tasks=2, steps=10**6)
    training.wait_until_it_trains(start=1)
    slurm.run("scancel", "--batch", "--signal=USR1", training.job)  # As before the time limit.
    training.wait_until_it_trains(start=2)
    slurm.run("scancel", training.job)
    assert training.wait_until_it_leaves() == ["CANCELLED"]
    assert training.output.count("saved after") == 2, training.output

    steps = training.steps + 5
    training.submit(tasks=3, steps=steps)
    assert slurm.wait(training.job, 240) == ["COMPLETED"], training.output

    lines = training.lines
    taken = sorted((number, line["step"]) for line in lines for number in line["sequences"])
    assert taken == [(number, number // STEP_SIZE) for number in range(steps * STEP_SIZE)]
    assert {line["world_size"] for line in lines if line["step"] >= steps - 5} == {3}


def test_a_script_that_fails_to_save_is_not_requeued(slurm, tmp_path):
    (tmp_path / "fails.py").write_text(
        "import signal, sys, time\n"
        "signal.signal(signal.SIGUSR1, lambda *_: sys.exit(3))\n"
        "open('ready', 'w')\n"
        "time.sleep(600)\n"
    )
    job = slurm.sbatch(SCRIPT, "fails.py", cwd=tmp_path)
    slurm.until((tmp_path / "ready").exists, "the script to start")
    slurm.run("scancel", "--batch", "--signal=USR1", job)
    assert slurm.wait(job) == ["FAILED"]
    assert "ExitCode=3:0" in slurm.run("scontrol", "show", "job", job)


# It waits for a signal at its first start, and is done at once at its second.
WAITS_ONCE = """\
import os, signal, sys, time
def save(*_):
    open("saving", "w")
    while os.path.exists("slow disk"):
        time.sleep(0.05)
    sys.exit(0)
if sys.argv[1] == "saves":
    signal.signal(signal.SIGTERM, save)
start = os.environ.get("SLURM_RESTART_COUNT", "0")
open(f"start {start}", "w")
time.sleep(600 if start == "0" else 0)
"""


def preempted_job(slurm, folder, on_sigterm):
    (folder / "waits.py").write_text(WAITS_ONCE)
    # With no warning of the time limit, which a grace time would set off sooner or later.
    job = slurm.sbatch("--signal=B:CONT@1", SCRIPT, "waits.py", on_sigterm, cwd=folder)
    slurm.until((folder / "start 0").exists, "the script to start")
    slurm.sbatch("--partition=urgent", f"--ntasks={CPUS}", "--wrap=true", cwd=folder)
    return job


@pytest.mark.parametrize("on_sigterm", ["saves", "dies"])
def test_a_job_that_is_preempted_with_a_grace_time_is_requeued_once(slurm, tmp_path, on_sigterm):
    job = preempted_job(slurm, tmp_path, on_sigterm)
    slurm.until(lambda: not slurm.run("squeue", "--noheader"), "the jobs to leave", 240)
    assert slurm.states(job) == ["COMPLETED"]
    assert sorted(path.name for path in tmp_path.glob("start *")) == ["start 0", "start 1"]
    assert (tmp_path / "saving").exists() == (on_sigterm == "saves")


def test_a_job_that_is_cancelled_in_its_grace_time_stays_cancelled(slurm, tmp_path):
    (tmp_path / "slow disk").touch()
    job = preempted_job(slurm, tmp_path, "saves")
    slurm.until((tmp_path / "saving").exists, "the grace time to begin")
    slurm.run("scancel", job)
    (tmp_path / "slow disk").unlink()
    slurm.until(lambda: not slurm.run("squeue", "--noheader"), "the jobs to leave")
    assert slurm.states(job) == ["CANCELLED"]
    assert not (tmp_path / "start 1").exists()
