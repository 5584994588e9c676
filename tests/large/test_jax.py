"""examples/train_jax.py gives the same losses when it is resumed on another number of hosts."""

import re
import subprocess
import sys

import pytest
from large_kit import HERE, environment

from making import documents, random_lengths, write
from ports import free_port

EXAMPLE = HERE.parents[1] / "examples" / "train_jax.py"


def losses_of(data, out, hosts, steps):
    port = free_port()
    flags = f"--coordinator 127.0.0.1:{port} --hosts {hosts} --steps {steps} --seq-len 16"
    flags += " --global-batch-size 8 --vocab-size 100"
    variables = environment() | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    variables |= {"JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
    processes = [
        subprocess.Popen(
            [sys.executable, EXAMPLE, data, out, "--host", str(host), *flags.split()],
            env={key: it for key, it in variables.items() if not key.lower().endswith("_proxy")},
            stdout=subprocess.PIPE,
            text=True,
        )
        for host in range(hosts)
    ]
    try:
        printed = [it.communicate(timeout=120)[0] for it in processes]
    finally:
        for process in processes:
            process.kill()
    assert [it.returncode for it in processes] == [0] * hosts
    return [float(it) for it in re.findall(r"loss (\S+)", printed[0])]


@pytest.mark.full
def test_the_example_resumes_from_two_hosts_on_four(tmp_path):
    rows = [[token * 7 % 100 for token in row] for row in documents(random_lengths(300))]
    data = write(tmp_path / "a.parquet", rows)
    unbroken = losses_of(data, tmp_path / "unbroken", 1, 6)
    parts = losses_of(data, tmp_path / "run", 2, 3) + losses_of(data, tmp_path / "run", 4, 6)
    assert len(set(unbroken)) == 6
    assert parts == pytest.approx(unbroken, abs=1e-5)
