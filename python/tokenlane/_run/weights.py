"""The sources' shares, from their own weights or from `set_weights`."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from tokenlane._catalog.catalog import key_of
from tokenlane._config.schedule import Schedule
from tokenlane._spec.loader import LoaderSpec
from tokenlane._state.records import SourceRecord
from tokenlane._state.sealed import to_json
from tokenlane._state.timeline import Weights
from tokenlane._support.quoting import quoted
from tokenlane.errors import ConfigError
from tokenlane.source import check_weight

_PARTS = 10**6  # So that thousands of changes leave a checkpoint small.


def weights_of(spec: LoaderSpec, records: Mapping[str, SourceRecord]) -> Schedule[Weights]:
    """With no weights, sources count by their size."""
    schedules = {
        name: source.weight or Schedule.of([(0, Fraction(records[name].units))])
        for name, source in spec.source.items()
    }
    keys = sorted({key for schedule in schedules.values() for key in schedule.keys})
    return Schedule.of(
        (
            key,
            _shares(
                {name: it.at(key) for name, it in schedules.items()}, f" from token {key:,} on"
            ),
        )
        for key in keys
    )


def digest_of(spec: LoaderSpec) -> str:
    """Of the weights as they were given. A source whose weight is always 0 does not count."""
    weights = {name: it.weight for name, it in spec.source.items()}
    return key_of(to_json({name: it for name, it in weights.items() if not it or any(it.values)}))


def check_weights(given: Any, names: Sequence[str]) -> Weights:
    """Shares that millionths cannot say exactly are rounded up to those."""
    if not isinstance(given, Mapping) or given.keys() != set(names):
        found = (
            f"has {quoted(list(given))}" if isinstance(given, Mapping) else f"got {quoted(given)}"
        )
        raise ConfigError(f"set_weights {found}; give a weight for each of {', '.join(names)}.")
    shares = _shares({name: check_weight(f"the weight of {name!r}", given[name]) for name in names})
    if math.lcm(*(it.denominator for it in shares.values())) <= _PARTS:
        return shares
    return _shares({name: Fraction(math.ceil(it * _PARTS)) for name, it in shares.items()})


def _shares(weights: Weights, when: str = "") -> Weights:
    if not (total := sum(weights.values())):
        raise ConfigError(f"every weight is 0{when}. Raise one of them.")
    return {name: weight / total for name, weight in weights.items()}
