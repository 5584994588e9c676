"""Stats that cost no more than their counters, for a loop that asks only for those."""

from collections.abc import Callable
from typing import Any

from tokenlane.stats import Stats


class PendingStats(Stats):
    """Turns into a plain `Stats` once anything but a counter is asked of it, even `vars()`."""

    @classmethod
    def of(cls, rest: Callable[[], dict[str, Any]], **counters: float) -> Stats:
        stats = object.__new__(cls)
        object.__setattr__(stats, "__dict__", {**counters, "_rest": rest})
        return stats

    def __getattribute__(self, name: str) -> Any:
        known = object.__getattribute__(self, "__dict__")
        if name not in known and "_rest" in known:
            counters = {key: it for key, it in known.items() if key != "_rest"}
            object.__setattr__(self, "__dict__", vars(Stats(**counters, **known["_rest"]())))
            object.__setattr__(self, "__class__", Stats)
        return object.__getattribute__(self, name)
