"""Seeing which framework is calling. None of them says so in any other way."""

import inspect
from collections.abc import Iterator
from types import FrameType


def frames(*packages: str) -> Iterator[FrameType]:
    """The calls in progress from modules whose names start so, innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith(packages):
            yield frame
        frame = frame.f_back


def inside_accelerate() -> bool:
    return any(frames("accelerate.data_loader"))


def restoring_finished_iterator() -> bool:
    """torchdata lets such an iterator fetch ahead, and then drops it for a new one."""
    states = (it.f_locals.get("next_iter_state") for it in frames("torchdata.stateful_dataloader"))
    return any(isinstance(it, dict) and it.get("_iterator_finished") for it in states)
