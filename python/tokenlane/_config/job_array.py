"""Which part of a job array this job is."""

import contextlib
import os
from typing import NamedTuple

from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError


class ArrayPart(NamedTuple):
    """Part `number` of `parts`, counted from 0."""

    number: int
    parts: int

    def of(self, shards: int) -> range:
        return range(
            -(-shards * self.number // self.parts), -(-shards * (self.number + 1) // self.parts)
        )


def choose_part(part: tuple[int, int] | None) -> ArrayPart:
    """The share that was asked for, else this task's in a Slurm job array, else everything."""
    if part is None:
        return _part_in_array() if "SLURM_ARRAY_TASK_ID" in os.environ else ArrayPart(0, 1)
    match part:
        case (int(number), int(parts)) if 0 <= number < parts:
            return ArrayPart(number, parts)
    raise ConfigError(f"--part is {quoted(part)}; give I and N, where I counts from 0 to N - 1.")


def _part_in_array() -> ArrayPart:
    with contextlib.suppress(KeyError, ValueError):
        task, first, last, count = (
            int(os.environ[f"SLURM_ARRAY_TASK_{name}"]) for name in ("ID", "MIN", "MAX", "COUNT")
        )
        tasks = range(first, last + 1, int(os.environ.get("SLURM_ARRAY_TASK_STEP", "1")))
        if len(tasks) == count:
            return ArrayPart(tasks.index(task), count)
    raise ConfigError(
        "the SLURM_ARRAY_TASK variables do not describe one range of tasks, so this task's share "
        "is unknown. Submit a range such as --array=0-7, or pass --part I/N."
    )
