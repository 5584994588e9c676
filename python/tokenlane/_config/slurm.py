"""Telling a task of an `srun` step from a lone process that has inherited a task's variables."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

_PROC = Path("/proc")
_SHELLS = {"bash", "csh", "dash", "fish", "ksh", "sh", "tcsh", "zsh"}
_LONE_STEP = r"(batch|interactive|extern)\b"


def runs_alone() -> bool:
    """Whether a step's variables are here though its other tasks do not run this program.

    A job that a task submits gets the task's variables, and so does whatever is typed at the prompt
    of `srun --pty bash`. Only the process's descent tells. A cluster may hide root's processes, and
    a container all others, so there are several signs.
    """
    with contextlib.suppress(OSError):
        if re.search(f"/step_{_LONE_STEP}", (_PROC / "self/cgroup").read_text(errors="replace")):
            return True
    for program, *arguments in _command_lines():
        if program.startswith("slurmstepd:"):
            return bool(re.search(rf"\.{_LONE_STEP}", " ".join([program, *arguments])))
        names = [os.path.basename(word).lstrip("-") for word in (program, *arguments)]
        if names[0] == "salloc" or "slurm_script" in names[:3]:
            return True
        is_prompt = names[0] in _SHELLS and _names_no_script(arguments)
        if is_prompt and "SLURM_PTY_PORT" in os.environ:
            return True
    return False


def _names_no_script(arguments: list[str]) -> bool:
    operands = [word for word in arguments if not word.startswith("-")]
    return len(operands) == sum(word in ("--rcfile", "--init-file") for word in arguments)


def _command_lines() -> Iterator[list[str]]:
    """Of this process, its parent and so on, as far as they can be seen."""
    process = "self"
    with contextlib.suppress(OSError):
        while process != "0":
            folder = _PROC / process
            yield os.fsdecode((folder / "cmdline").read_bytes()).rstrip("\0").split("\0")
            # The name comes before the state and the parent, and may hold any character.
            process = (folder / "stat").read_bytes().rpartition(b")")[2].split()[1].decode()
