"""examples/train.py, stopped in each way and resumed on other numbers of ranks."""

import contextlib
import json
import math
import os
import random
import re
import runpy
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from trainer_kit import LOOPBACK, STEP, VOCAB, torch

import needs
from ports import free_port
from tokenlane.checkpoint import Checkpoint

SCRIPT = Path(__file__).parents[2] / "examples" / "train.py"
TINY = f"--vocab-size {VOCAB} --seq-len 8 --width 16 --layers 1 --global-batch-size {STEP}"
ENDLESS = 10**9


@contextlib.contextmanager
def running(corpus, out, ranks, steps, *more):
    """Under torchrun, or alone if `ranks` is None."""
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    options = [*TINY.split(), f"--steps={steps}", "--save-every=4", "--log-steps", *more]
    command = [sys.executable, *(launcher if ranks else []), SCRIPT, corpus, out, *options]
    with subprocess.Popen(command, env=os.environ | LOOPBACK) as job:
        try:
            yield job
        finally:
            job.terminate()  # torchrun passes it on.


def run(*arguments):
    with running(*arguments) as job:
        assert job.wait(200) == 0


def ranks_of(job):
    """The processes that this torchrun started."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == job.pid:
                found.append(int(stat.parent.name))
    return sorted(found)


def logged(out):
    """Each step's loss and sequences, over all ranks."""
    steps = {}
    for path in out.glob("log-*.jsonl"):
        for line in map(json.loads, path.read_text().split("\n")[:-1]):
            steps.setdefault(line["step"], (line["loss"], []))[1].extend(line["sequences"])
    return {step: (loss, sorted(sequences)) for step, (loss, sequences) in steps.items()}


def take_log(out):
    steps = logged(out)
    for path in out.glob("log-*.jsonl"):
        path.unlink()
    return steps


def wait_for_step(job, out, step):
    while step not in logged(out):
        assert job.poll() is None
        time.sleep(0.005)


def saved_step(out):
    state = torch.load(out / "checkpoint.pt", weights_only=True)
    return Checkpoint.from_bytes(state["data"]["checkpoint"]).step


def assert_same(found, unbroken):
    assert found == {
        step: (pytest.approx(loss, rel=1e-4), sequences)
        for step, (loss, sequences) in unbroken.items()
    }


@pytest.mark.full
def test_killed_on_two_ranks_and_resumed_on_three_it_trains_as_if_unbroken(corpus, tmp_path):
    out, kill_at = tmp_path / "broken", random.Random(0).randrange(5, 20)
    with running(corpus, out, 2, ENDLESS) as job:
        wait_for_step(job, out, kill_at)
        for rank in ranks_of(job):
            os.kill(rank, signal.SIGKILL)
        assert job.wait(200) != 0
    before, saved = take_log(out), saved_step(out)
    steps = max(before) + 12
    run(corpus, out, 3, steps)
    after = take_log(out)
    assert min(after) == saved > 0
    assert (out / "done").exists()

    run(corpus, tmp_path / "unbroken", None, steps)
    unbroken = logged(tmp_path / "unbroken")
    assert [it for step in range(steps) for it in unbroken[step][1]] == list(range(steps * STEP))
    assert_same(before | after, unbroken)


@pytest.mark.full
def test_a_signal_to_one_rank_or_to_torchrun_saves_the_last_step_trained_on(corpus, tmp_path):
    with running(corpus, tmp_path, 2, ENDLESS) as job:
        wait_for_step(job, tmp_path, 5)
        os.kill(ranks_of(job)[-1], signal.SIGUSR1)
        assert job.wait(200) == 0
    first = saved_step(tmp_path)
    assert sorted(logged(tmp_path)) == list(range(first))

    with running(corpus, tmp_path, 2, ENDLESS) as job:
        wait_for_step(job, tmp_path, first + 1)
        job.send_signal(signal.SIGTERM)
        job.wait(200)
    steps = logged(tmp_path)
    sequences = [it for step in sorted(steps) for it in steps[step][1]]
    assert sequences == list(range(saved_step(tmp_path) * STEP))
    assert not (tmp_path / "done").exists()


@pytest.mark.full
def test_it_goes_on_without_a_lost_file_through_batches_of_only_padding(corpus, tmp_path):
    data, out = shutil.copytree(corpus, tmp_path / "data"), tmp_path / "out"
    run(data, out, None, 2)
    for file in data.glob("*.parquet"):
        file.unlink()
    run(data, out, None, 4, "--lost=a.parquet", "--lost=b.parquet")
    assert [loss > 0 for loss, _ in logged(out).values()] == [True, True, False, False]
    assert all(math.isfinite(loss) for loss, _ in logged(out).values())
    weights = torch.load(out / "checkpoint.pt", weights_only=True)["model"].values()
    assert all(it.isfinite().all() for it in weights)


def test_the_examples_model_keeps_documents_apart():
    handlers = {it: signal.getsignal(it) for it in (signal.SIGUSR1, signal.SIGTERM)}
    model = runpy.run_path(str(SCRIPT))["GPT"](VOCAB, 8, 16, 2)
    for number, handler in handlers.items():
        signal.signal(number, handler)
    packed = model(torch.tensor([[5, 6, 7, 8, 9]]), torch.tensor([[0, 1, 0, 1, 2]]))
    alone = model(torch.tensor([[7, 8]]), torch.tensor([[0, 1]]))
    torch.testing.assert_close(packed[:, 2:4], alone)


@pytest.mark.parametrize("script", sorted(SCRIPT.parent.glob("*.py")), ids=lambda it: it.name)
def test_torchrun_takes_no_flag_of_an_example_for_its_own(script):
    """Some Pythons match abbreviations even among the script's arguments, so ask before it too."""
    parser = needs.module("torch.distributed.run").get_args_parser()
    flags = re.findall(r'add_argument\(\s*"(--[\w-]+)', script.read_text())
    assert "--steps" in flags
    assert parser.parse_args([script.name, *flags]).training_script_args == flags
    assert parser.parse_known_args([*flags, script.name])[1] == flags
