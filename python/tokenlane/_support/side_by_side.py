"""Calls that mostly wait for a remote store, made at once and with the outcome of a plain loop."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

from tokenlane._support.warn import held_warnings, warn
from tokenlane.errors import ResourceError

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 32
_NESTED_THREADS = 8


def side_by_side(work: Callable[[T], R], items: Sequence[T], worth_it: bool) -> list[R]:
    """Results, warnings and the first error come in the items' order, on the caller's thread."""
    if not worth_it or len(items) < 2:
        return list(map(work, items))
    jobs: list[tuple[T, Future[R], list[str]]] = [(item, Future(), []) for item in items]
    queue, context = iter(jobs), contextvars.copy_context()

    def serve() -> None:
        for item, result, warnings in queue:
            if result.set_running_or_notify_cancel():
                held_warnings.set(warnings)
                try:
                    result.set_result(work(item))
                except BaseException as error:
                    result.set_exception(error)

    try:
        # An executor's threads would keep the process from ending while a request is stalled.
        for _ in items[: _THREADS if held_warnings.get() is None else _NESTED_THREADS]:
            _start(threading.Thread(target=context.copy().run, args=[serve], daemon=True))
        return [_outcome(result, warnings) for _, result, warnings in jobs]
    finally:
        for _, result, _ in jobs:
            result.cancel()


def _start(thread: threading.Thread) -> None:
    try:
        thread.start()
    except RuntimeError as error:
        raise ResourceError(
            f"opening the sources: {error}. Raise the job's limit on processes (`ulimit -u`)."
        ) from None


def _outcome(result: Future[R], warnings: list[str]) -> R:
    result.exception()  # Waits.
    for message in warnings:
        warn(message)
    return result.result()
