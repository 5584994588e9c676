"""Settings that change along the run, at counts of tokens handed out by the whole job."""

import bisect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from tokenlane._config.checks import check_int
from tokenlane.errors import ConfigError

T = TypeVar("T")


@dataclass(frozen=True)
class Schedule(Generic[T]):
    """Each value holds from its key to the next. The first key is 0, and neighbours differ."""

    keys: tuple[int, ...]
    values: tuple[T, ...]

    @classmethod
    def of(cls, points: Iterable[tuple[int, T]]) -> Self:
        """From points in rising order of key."""
        keys: list[int] = []
        values: list[T] = []
        for key, value in points:
            if not values or value != values[-1]:
                keys.append(key)
                values.append(value)
        return cls(tuple(keys), tuple(values))

    def points(self) -> list[tuple[int, T]]:
        return list(zip(self.keys, self.values, strict=True))

    def at(self, tokens: int) -> T:
        return self.values[bisect.bisect_right(self.keys, tokens) - 1]

    def key_after(self, tokens: int) -> int | None:
        after = bisect.bisect_right(self.keys, tokens)
        return self.keys[after] if after < len(self.keys) else None

    def ahead_of(self, tokens: int) -> Self:
        """Without the changes that lie behind."""
        return self.of([(0, self.at(tokens)), *(it for it in self.points() if it[0] > tokens)])


def check_schedule(name: str, setting: Any, check: Callable[[str, Any], T]) -> Schedule[T]:
    """From one value, or a mapping such as `{0: 4, 10**9: 8}`."""
    if not isinstance(setting, Mapping):
        return Schedule.of([(0, check(name, setting))])
    points = {
        _check_key(name, key): check(f"{name}[{key!r}]", value) for key, value in setting.items()
    }
    if 0 not in points:
        raise ConfigError(f"{name} is {setting!r}; a schedule needs a value for token 0.")
    return Schedule.of(sorted(points.items()))


def _check_key(name: str, key: Any) -> int:
    whole = int(key) if isinstance(key, float) and key.is_integer() else key  # Such as 1e11.
    return check_int(f"a key of {name}, which counts tokens,", whole, 0)
