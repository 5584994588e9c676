"""Environments for peers, laid over this one so that all have the same Python, torch and Arrow."""

import hashlib
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import corpora
from contest.host import TrialError
from contest.roster import Contender


def python_of(contender: Contender) -> Path:
    """The interpreter to run it with. The first call installs what it needs."""
    if not contender.installs and not contender.installs_bare:
        return Path(sys.executable)

    def fill(folder: Path) -> None:
        print(f"  installing {contender.title}", file=sys.stderr)
        venv.create(folder, symlinks=True)
        # Unlike --system-site-packages, this works when the outer environment is a venv too.
        inner = sysconfig.get_path("purelib", "venv", {"base": folder})
        outer = sysconfig.get_path("purelib")
        Path(inner, "outer.pth").write_text(f"import site; site.addsitedir({outer!r})\n")
        if contender.installs:
            _pip_install(folder, *contender.installs)
        if contender.installs_bare:
            _pip_install(folder, "--no-deps", *contender.installs_bare)

    recipe = repr((sys.prefix, sys.version, contender.installs, contender.installs_bare))
    name = f"environments/{contender.name}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"
    return corpora.made(name, fill) / "bin" / "python"


def _pip_install(folder: Path, *arguments: str) -> None:
    command = [folder / "bin" / "python", "-m", "pip", "install", "-q", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.stderr.write(done.stderr)
        reason = done.stderr.strip().rpartition("\n")[2]
        raise TrialError(f"could not be installed: {reason}")
