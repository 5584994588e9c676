"""Settings that change along the run, at counts of tokens handed out by the whole job."""

import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Generic, Self, TypeVar

from tokenlane._config.checks import check_int
from tokenlane._support.quoting import quoted
from tokenlane._support.units import parse_tokens
from tokenlane.errors import ConfigError

MAX_RAMP_STEPS = 1000  # Each becomes a phase in every later checkpoint.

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
    """From one value, or a mapping such as `{0: 4, "1B": 8}`.

    A value such as `{"ramp_to": 8, "steps": 4}` is reached from the key before in equal steps.
    """
    if isinstance(setting, Schedule):
        return setting
    if not isinstance(setting, Mapping):
        return Schedule.of([(0, check(name, setting))])
    written = _keys_by_tokens(name, setting)
    points: list[tuple[int, T]] = []
    before = None
    for tokens, key in sorted(written.items()):
        place, value, steps = f"{name}[{key!r}]", setting[key], 1
        if isinstance(value, Mapping):
            value, steps = _check_ramp(place, value, tokens - before[0] if before else 0)
        checked = check(place, value)
        if before and steps > 1:
            points += [
                (at, check(f"step {number} of the ramp to {place}", it))
                for number, (at, it) in enumerate(_between(before, (tokens, value), steps), 1)
            ]
        points.append((tokens, checked))
        before = tokens, value
    if 0 not in written:
        raise ConfigError(f"{name} is {quoted(setting)}; a schedule needs a value for token 0.")
    return Schedule.of(points)


def _keys_by_tokens(name: str, setting: Mapping[Any, Any]) -> dict[int, Any]:
    written: dict[int, Any] = {}
    for key in setting:
        tokens = parse_tokens(f"a key of {name}", key)
        if tokens in written:
            raise ConfigError(
                f"{name} has token {tokens:,} twice, as {written[tokens]!r} and {key!r}. Keep one."
            )
        written[tokens] = key
    return written


def _check_ramp(name: str, ramp: Mapping[Any, Any], span: int) -> tuple[Any, int]:
    """Its last value and its steps. `span` is the tokens since the key before."""
    if ramp.keys() != {"ramp_to", "steps"}:
        is_split_key = any(str(key)[:1].isdigit() for key in ramp)
        raise ConfigError(
            f'{name} is {quoted(ramp)}; give a number, or a ramp: {{"ramp_to": 0.2, "steps": 10}}.'
            + ' In TOML, a key with a dot needs quotes: "1.5T".' * is_split_key
        )
    if not span:
        raise ConfigError(f"{name} is a ramp with no key before it. Give a number for token 0.")
    steps = check_int(f"steps of {name}", ramp["steps"], 1, min(span, MAX_RAMP_STEPS))
    return ramp["ramp_to"], steps


def _between(
    start: tuple[int, Any], end: tuple[int, Any], steps: int
) -> Iterator[tuple[int, int | Fraction]]:
    """The points of a ramp, without its ends. Values count as written, so 0.7 is 7/10."""
    first, last = Fraction(str(start[1])), Fraction(str(end[1]))
    for step in range(1, steps):
        value = first + (last - first) * step / steps
        tokens = start[0] + (end[0] - start[0]) * step // steps
        yield tokens, int(value) if value.denominator == 1 else value
