"""The migration of a `Source` that 0.1.0 pickled, as Lightning does with a module's arguments."""

import sys
from typing import Any

from tokenlane._config import schedule

# Those pickles name the classes Schedule, Hints and Selection. The oldest look for the first here.
sys.modules["tokenlane._schedule"] = schedule


def migrated(state: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `Source`, from a pickle's state of any version."""
    arguments = dict(state)
    if "paths" in arguments:
        arguments["path"] = arguments.pop("paths")
        for part in {"hints", "selection"}.intersection(state):
            arguments |= vars(arguments.pop(part))
        arguments["_is_held_out"] = arguments.pop("is_held_out", False)
    return arguments
