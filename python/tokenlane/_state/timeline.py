"""A run's steps, sequences and tokens: those behind it, and those that its settings lead to."""

import bisect
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, NamedTuple

from tokenlane._config.checks import MAX_COUNT
from tokenlane._config.schedule import Schedule
from tokenlane._state.sealed import Positive

# Each source's share of the sequences, by name. They add up to 1, or to 0 once all have run out.
Weights = Mapping[str, Fraction]
_PHASES_IN_FULL = 16


@dataclass(frozen=True)
class Phase:
    """Sequences in a row with the same settings. A change of weights may fall inside a step."""

    sequences: Positive
    step_size: Positive
    seq_len: Positive
    weights: Weights
    max_epochs: Mapping[str, Positive] | None = None  # Of the sources that have one.
    epoch_of: tuple[str, ...] | None = None  # If the loader's settings now name others.


class Mix(NamedTuple):
    """Phases in a row that differ only in their steps' size, from the sequence `start` on."""

    start: int
    seq_len: int
    weights: Weights
    max_epochs: Mapping[str, int] | None
    epoch_of: tuple[str, ...] | None


@dataclass(frozen=True)
class Schedules:
    """What a loader's settings say of the run from here on."""

    seq_len: int
    step_sizes: Schedule[int]
    weights: Schedule[Weights]
    max_epochs: Mapping[str, int] | None = None
    spent: Mapping[str, int] = field(default_factory=dict)  # Where each one's weight ends.


class StepsFrom(NamedTuple):
    """From `first_step` on, until the next change, each step takes `step_size` sequences."""

    first_step: int
    first_sequence: int
    step_size: int


def count_tokens(phases: Iterable[Phase]) -> int:
    """Padding counts, so that the total follows from the settings alone."""
    return sum(phase.sequences * phase.seq_len for phase in phases)


def count_steps(phases: Iterable[Phase]) -> Fraction:
    return sum((Fraction(phase.sequences, phase.step_size) for phase in phases), Fraction())


def without(weights: Weights, spent: Collection[str]) -> Weights:
    """The shares of those sources go to the others."""
    left = sum(share for name, share in weights.items() if name not in spent)
    return {name: Fraction() if name in spent else it / (left or 1) for name, it in weights.items()}


class Timeline:
    """The phases of the `past`, then those of the `schedules`, as far as 64 bits can count.

    Args:
        changes: The sequences at which a source became another version, each the end of a phase.
    """

    def __init__(
        self, past: Sequence[Phase], schedules: Schedules, changes: Collection[int] = ()
    ) -> None:
        self.schedules, self.changes = schedules, changes
        ahead = _unfold(schedules, count_tokens(past))
        if schedules.spent:
            ahead = _leave_out(ahead, sum(it.sequences for it in past), schedules.spent)
        self.phases = _joined([*past, *ahead], changes)
        self.starts = [0, *itertools.accumulate(phase.sequences for phase in self.phases)]
        self.step_sizes = [StepsFrom(0, 0, self.phases[0].step_size)]
        for start, phase in zip(self.starts, self.phases, strict=False):
            if phase.step_size != self.step_sizes[-1].step_size:
                self.step_sizes.append(StepsFrom(self.step_of(start), start, phase.step_size))
        self.steps = self.step_of(self.starts[-1])

    def first_sequence(self, step: int) -> int:
        steps = self.step_sizes[
            bisect.bisect_right(self.step_sizes, step, key=lambda it: it.first_step) - 1
        ]
        return steps.first_sequence + (step - steps.first_step) * steps.step_size

    def step_of(self, sequence: int) -> int:
        after = bisect.bisect_right(self.step_sizes, sequence, key=lambda it: it.first_sequence)
        steps = self.step_sizes[after - 1]
        return steps.first_step + (sequence - steps.first_sequence) // steps.step_size

    def step_from(self, sequence: int) -> int:
        """The first step that starts at or past `sequence`."""
        return self.step_of(sequence - 1) + 1 if sequence else 0

    def phase_at(self, step: int) -> Phase:
        return self.phases[bisect.bisect_right(self.starts, self.first_sequence(step)) - 1]

    def mixes(self, end: int = MAX_COUNT) -> list[Mix]:
        """Those that start before sequence `end`."""
        mixes: list[Mix] = []
        for start, it in zip(self.starts, self.phases, strict=False):
            mix = Mix(start, it.seq_len, it.weights, it.max_epochs, it.epoch_of)
            if start < end and (not mixes or start in self.changes or mix[1:] != mixes[-1][1:]):
                mixes.append(mix)
        return mixes

    def before(self, step: int) -> tuple[Phase, ...]:
        end = self.first_sequence(step)
        return tuple(
            replace(phase, sequences=end - start) if start + phase.sequences > end else phase
            for start, phase in zip(self.starts, self.phases, strict=False)
            if start < end
        )


class Epochs:
    """Where epochs lie on a timeline. `share` gives how much of one a sequence is.

    It is asked of each phase, and its first sequence.
    """

    def __init__(self, timeline: Timeline, share: Callable[[Phase, int], Fraction]) -> None:
        self._timeline = timeline
        self._shares = list(map(share, timeline.phases, timeline.starts))
        spans = (it.sequences * of for it, of in zip(timeline.phases, self._shares, strict=True))
        self._starts = list(itertools.accumulate(spans, initial=Fraction()))[:-1]

    def of_step(self, step: int) -> int:
        sequence = self._timeline.first_sequence(step)
        phase = bisect.bisect_right(self._timeline.starts, sequence, hi=len(self._shares)) - 1
        within = sequence - self._timeline.starts[phase]
        return math.floor(self._starts[phase] + within * self._shares[phase])

    def first_step(self, epoch: int) -> int:
        phase = bisect.bisect_right(self._starts, epoch) - 1
        within = math.ceil((epoch - self._starts[phase]) / self._shares[phase])
        return self._timeline.step_from(self._timeline.starts[phase] + within)


def _unfold(schedules: Schedules, tokens: int) -> Iterator[Phase]:
    seq_len = schedules.seq_len
    while tokens < MAX_COUNT:
        step_size = schedules.step_sizes.at(tokens)
        step_tokens = step_size * seq_len
        change = schedules.step_sizes.key_after(tokens) or MAX_COUNT
        end = tokens + math.ceil(Fraction(change - tokens, step_tokens)) * step_tokens
        while tokens < end:
            change = min(schedules.weights.key_after(tokens) or end, end)
            sequences = -((tokens - change) // seq_len)
            weights = schedules.weights.at(tokens)
            yield Phase(sequences, step_size, seq_len, weights, schedules.max_epochs)
            tokens += sequences * seq_len


def _leave_out(phases: Iterable[Phase], start: int, spent: Mapping[str, int]) -> Iterator[Phase]:
    for phase in phases:
        end = start + phase.sequences
        for stop in sorted({end, *(it for it in spent.values() if start < it < end)}):
            gone = {name for name, it in spent.items() if it <= start}
            yield replace(phase, sequences=stop - start, weights=without(phase.weights, gone))
            start = stop


def _joined(phases: Iterable[Phase], changes: Collection[int]) -> list[Phase]:
    def settings(it: Phase) -> tuple[object, ...]:
        return it.step_size, it.seq_len, it.weights, it.max_epochs, it.epoch_of

    joined: list[Phase] = []
    start = 0
    for phase in phases:
        if joined and start not in changes and settings(phase) == settings(joined[-1]):
            joined[-1] = replace(phase, sequences=joined[-1].sequences + phase.sequences)
        else:
            joined.append(phase)
        start += phase.sequences
    return joined


def shortened(phases: Sequence[Phase], written: list[dict[str, Any]]) -> list[Any]:
    """Among many, one that changes only the weights is its sequences, and their numerators."""
    short: list[Any] = list(written)
    for number in range(_PHASES_IN_FULL, len(phases)):
        before, (this, phase) = written[number - 1], (written[number], phases[number])
        is_alike = this | {"sequences": 0, "weights": 0} == before | {"sequences": 0, "weights": 0}
        if (
            is_alike
            and this["weights"].keys() == before["weights"].keys()
            and any(phase.weights.values())
        ):
            scale = math.lcm(*(it.denominator for it in phase.weights.values()))
            shares = (phase.weights[name] for name in this["weights"])
            short[number] = [
                phase.sequences,
                *(it.numerator * scale // it.denominator for it in shares),
            ]
    return short


def in_full(short: Iterable[Any]) -> list[dict[str, Any]]:
    """It undoes `shortened`."""
    written: list[dict[str, Any]] = []
    for it in short:
        if isinstance(it, list) and written:
            sequences, *parts = it
            total = sum(parts)
            weights = {
                name: f"{part}/{total}"
                for name, part in zip(written[-1]["weights"], parts, strict=True)
            }
            it = written[-1] | {"sequences": sequences, "weights": weights}
        written.append(it)
    return written
