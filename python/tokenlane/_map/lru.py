"""A cache that keeps what was used last, up to a total size."""

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any


class Lru:
    """Any thread may use it. A pickled copy and a forked child each begin with an empty one."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._start()

    def _start(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self.size = 0
        self._process = os.getpid()

    def get(self, key: Hashable) -> Any:
        """None if it is not there."""
        with self._own_lock():
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: object, size: int) -> None:
        with self._own_lock():
            if size > self._limit or key in self._entries:
                return
            while self.size + size > self._limit:
                self.size -= self._entries.popitem(last=False)[1][1]
            self._entries[key] = value, size
            self.size += size

    def _own_lock(self) -> threading.Lock:
        if self._process != os.getpid():  # A thread of the parent may have been inside.
            self._start()
        return self._lock

    def __reduce__(self) -> tuple[type["Lru"], tuple[int]]:
        return Lru, (self._limit,)
