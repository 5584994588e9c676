"""Following docs/installing.md as a new user would: from a fresh clone, with nothing activated."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import needs
from doc_blocks import ROOT, shell_blocks

BUILD_SECONDS = 1800
_OF_THIS_ENVIRONMENT = ("PYTHON", "CONDA_PREFIX", "VIRTUAL_ENV", "CMAKE_", "MAKE", "MFLAGS")
_OF_ITS_COMPILER = {"CC", "CXX", "CFLAGS", "CPPFLAGS", "CXXFLAGS", "LDFLAGS"}


def bare_environment():
    """This process's variables, less all that leads to the development environment."""
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_OF_THIS_ENVIRONMENT) and name not in _OF_ITS_COMPILER
    }
    ours = Path(sys.prefix, "bin").resolve()
    folders = [it for it in env["PATH"].split(os.pathsep) if Path(it).resolve() != ours]
    return env | {"PATH": os.pathsep.join(folders)}


def conda_client():
    found = (shutil.which(name) for name in ("micromamba", "mamba", "conda"))
    return next(filter(None, found), None) or needs.missing("a conda client")


def project_files():
    """Those that a commit of the whole working tree would have."""
    if not (ROOT / ".git").exists():
        needs.missing("a git checkout")
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")
    return [name for name in names if (ROOT / name).is_file()]


def copy_checkout(folder):
    for name in project_files():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Copy"]):
        subprocess.run(["git", *identity, *command], cwd=folder, check=True, capture_output=True)


class Installation:
    """Runs a section's commands in the background. They make the environment ~/envs/`name`."""

    def __init__(self, folder, heading, name):
        [script] = shell_blocks("installing.md", heading)
        if "conda " in script:
            script = f'conda() {{ "{conda_client()}" "$@"; }}\n{script}'
        self.folder = folder
        self.checkout = folder / "checkout"
        self.prefix = folder / "envs" / name
        copy_checkout(self.checkout)
        with (folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                ["bash", "-euc", script.replace("~/", f"{folder}/")],
                cwd=self.checkout,
                env=bare_environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def finish(self):
        """Wait, then move the checkout, so that nothing can depend on it."""
        status = self._process.wait(BUILD_SECONDS)
        assert status == 0, (self.folder / "log").read_text()[-8000:]
        self.checkout = self.checkout.rename(self.folder / "moved")
        return self

    def run(self, program, *arguments, env=(), status=0, seconds=300):
        """What a program of the new environment prints, on both streams."""
        done = subprocess.run(
            [self.prefix / "bin" / program, *map(str, arguments)],
            cwd=self.folder,
            env=bare_environment() | dict(env),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=seconds,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    def close(self):
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)
