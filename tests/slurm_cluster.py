"""A real Slurm of one node with four CPUs, on loopback, with all its state in a private folder.

It needs Debian's slurmctld, slurmd, slurm-client and munge, and uses none of their services.
A job of the partition "urgent" preempts others, which get a grace time.
"""

import contextlib
import getpass
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

import needs
from ports import free_port

CPUS = 4
_PROGRAMS = ["munged", "slurmctld", "slurmd", "sbatch", "scancel", "scontrol", "sinfo", "squeue"]
_ENDED = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY"}

# A requeued job waits until its old credential has expired, so that is as soon as Slurm allows.
_CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
MessageTimeout=60
MinJobAge=3600
KillWait=5
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName={host} NodeAddr=127.0.0.1 CPUs={cpus}
PartitionName=test Nodes=ALL Default=YES State=UP GraceTime=600
PartitionName=urgent Nodes=ALL State=UP PriorityTier=2
"""


class Slurm:
    """Jobs get this process's environment, with this Python and its `tokenlane` first on PATH."""

    def __init__(self, folder):
        self.folder = folder

    @property
    def env(self):
        """What any Slurm command needs. Without SLURM_CONF it would look for a cluster in DNS."""
        path = [self.folder / "bin", Path(sys.executable).parent, os.environ["PATH"]]
        return os.environ | {
            "SLURM_CONF": str(self.folder / "slurm.conf"),
            "PATH": os.pathsep.join(map(str, path)),
        }

    def run(self, *command, cwd=None, env=()):
        """The output of a command such as `scontrol requeue 7`, which must succeed."""
        words = list(map(str, command))
        done = subprocess.run(
            words, cwd=cwd, env=self.env | dict(env), capture_output=True, text=True
        )
        assert done.returncode == 0, f"{shlex.join(words)}: {done.stdout}{done.stderr}"
        return done.stdout

    def sbatch(self, *arguments, cwd, env=()):
        """Submit a job, and give its id."""
        return self.run("sbatch", "--parsable", *arguments, cwd=cwd, env=env).strip()

    def states(self, job):
        """Such as ["RUNNING"], with one for each task of an array."""
        return self._queue("--jobs", job, "--sort=i", "--states=all")

    def wait(self, job, seconds=120):
        """The states in which a job, or an array's tasks, ended."""
        self.until(lambda: set(self.states(job)) <= _ENDED, f"job {job} to end", seconds)
        return self.states(job)

    def until(self, condition, what, seconds=120):
        """Poll, and fail with the daemons' log if time runs out."""
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                log = (self.folder / "daemons.log").read_text()
                pytest.fail(f"waited {seconds} s for {what}. Slurm's log ends:\n{log[-3000:]}")
            time.sleep(0.1)

    def cancel_all(self):
        self.run("scancel", f"--user={getpass.getuser()}")
        self.until(lambda: not self._queue(), "cancelled jobs to end")

    def _queue(self, *options):
        return self.run("squeue", "--noheader", "--array", "--format=%T", *options).split()

    def _is_idle(self):
        with contextlib.suppress(AssertionError):
            return self.run("sinfo", "--noheader", "--format=%T").strip() == "idle"
        return False

    @contextlib.contextmanager
    def _daemon(self, *command):
        with (self.folder / "daemons.log").open("a") as log:
            process = subprocess.Popen(
                command, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            yield
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
            process.wait()


def _lay_out(folder):
    for name in ("bin", "state", "spool"):
        (folder / name).mkdir()
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    launcher = folder / "bin/tokenlane"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m tokenlane "$@"\n')
    launcher.chmod(0o755)
    (folder / "slurm.conf").write_text(
        _CONFIGURATION.format(
            host=socket.gethostname().partition(".")[0],
            ports=(free_port(), free_port()),
            user=getpass.getuser(),
            folder=folder,
            cpus=CPUS,
        )
    )


@contextlib.contextmanager
def running_slurm():
    """Start the daemons, and at the end cancel every job and stop them."""
    for name in _PROGRAMS:
        needs.program(name)
    with contextlib.ExitStack() as stack:
        # Not pytest's folder, whose path may be too long for a socket's.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        folder.chmod(0o755)  # Or munged refuses to put its socket there.
        _lay_out(folder)
        cluster = Slurm(folder)
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        munged = ["munged", "--foreground", f"--socket={folder}/munge.socket", *files]
        stack.enter_context(cluster._daemon(*munged))
        cluster.until((folder / "munge.socket").exists, "munged to start", 30)
        stack.enter_context(cluster._daemon("slurmctld", "-D"))
        stack.enter_context(cluster._daemon("slurmd", "-D"))
        cluster.until(cluster._is_idle, "the node to come up", 60)
        stack.callback(cluster.cancel_all)
        yield cluster


@pytest.fixture(scope="module")
def slurm():
    """One cluster for a test module. Import it in the conftest.py of the tests that use it."""
    with running_slurm() as cluster:
        yield cluster
