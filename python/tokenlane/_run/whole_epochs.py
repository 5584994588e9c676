"""Epochs that each begin on a fresh step, have each token once, and end in filler."""

import bisect
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from tokenlane import _core
from tokenlane._config.checks import MAX_COUNT
from tokenlane._run.epochs import Cutting, EpochPlan
from tokenlane._state.sealed import damaged
from tokenlane._state.timeline import Mix


class _Part(NamedTuple):
    """Of an epoch, from its start or from a change of course. Each list is by slot."""

    sequence: int
    length: int
    positions: list[int]
    ends: list[int]  # Of the epoch, if nothing else changes.

    @property
    def rows(self) -> list[int]:
        spans = zip(self.positions, self.ends, strict=True)
        return [-((begin - end) // self.length) for begin, end in spans]

    def after(self, epochs: int, sequence: int) -> Self:
        """For so many epochs later, if all are like its own."""
        spans = [*zip(self.positions, self.ends, strict=True)]
        begins, ends = ([a + it * (b - a) for a, b in spans] for it in (epochs, epochs + 1))
        return type(self)(sequence, self.length, begins, ends)


class _Alike(NamedTuple):
    """From `epoch` on, which begins at `step` and has those parts, each has so many steps."""

    epoch: int
    step: int
    steps: int
    parts: list[_Part]


class WholeEpochs(EpochPlan):
    """With `epoch_of` only those sources are whole. The others go on from epoch to epoch."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        timeline = self.timeline = self._limited()
        self._mixes, self._spans = timeline.mixes(), list[_Alike]()
        epoch, step, positions = 0, 0, [it.start for _, it in self.slots]
        while step < timeline.steps - 1 and (parts := self._lay_out(epoch, step, positions)):
            steps = self._end_of(parts[-1]) - step
            self._spans.append(span := _Alike(epoch, step, steps, parts))
            alike = self._count_alike(span)
            epoch, step = epoch + alike, step + alike * steps
            positions = parts[-1].after(alike, 0).positions
        if not self._spans:
            raise damaged("its sources have no first epoch")
        self.end_step = min(step, timeline.steps - 1)
        self.runs_out = self._settings["repeat"] and step < timeline.steps - 1
        self._last_positions = positions

    def epoch_of(self, step: int) -> int:
        alike = self._spans[bisect.bisect_right(self._spans, step, key=lambda it: it.step) - 1]
        return alike.epoch + (step - alike.step) // alike.steps if self._settings["repeat"] else 0

    def first_step_of(self, epoch: int) -> int:
        alike = self._span_of(epoch)
        return min(alike.step + (epoch - alike.epoch) * alike.steps, self.end_step)

    def steps_around(self, step: int) -> range:
        epoch = self.epoch_of(step)
        return range(self.first_step_of(epoch), self.first_step_of(epoch + 1))

    def order_at(self, step: int) -> tuple[_core.Order, range]:
        return _core.Order2(self.mixture_at(step), self._sources_at(step)), self.steps_around(step)

    def mixture_at(self, step: int) -> _core.Mixture:
        epoch = self._epoch_near(step)
        return self._mixture_of(epoch, self._parts_of(epoch))

    def last_steps(self) -> dict[str, int]:
        def step_of(slot: int, limit: int) -> int:
            reached = (it.step for it in self._spans if it.parts[0].positions[slot] >= limit)
            return next(reached, self.end_step)

        return {
            name: step_of(self.slot_of(name), it.position_of(it.max_epochs))
            for name, it in zip(self.names, self.records, strict=True)
            if it.max_epochs
        }

    def _cuttings(self, step: int) -> Sequence[Cutting]:
        """The epochs that are left out end where the next one's rows begin."""
        parts = [part for it in self._spans for part in it.parts]
        parts = sorted(parts + self._parts_of(self._epoch_near(step)), key=lambda it: it.sequence)
        last = [Cutting(self._last_positions, parts[-1].length)] * self.runs_out
        return [Cutting(it.positions, it.length) for it in parts] + last

    def _span_of(self, epoch: int) -> _Alike:
        return self._spans[bisect.bisect_right(self._spans, epoch, key=lambda it: it.epoch) - 1]

    def _epoch_near(self, step: int) -> int:
        return self.epoch_of(min(step, self.end_step - 1))

    def _parts_of(self, epoch: int) -> list[_Part]:
        alike, first = self._span_of(epoch), self.timeline.first_sequence(self.first_step_of(epoch))
        later = epoch - alike.epoch
        return [alike.parts[-1].after(later, first)] if later else alike.parts

    def _mixture_of(self, epoch: int, parts: Sequence[_Part]) -> _core.Mixture:
        in_turn = not (self._settings["repeat"] and self.shuffles)
        stages = [_core.Stage(it.sequence, it.length, it.rows, it.ends, in_turn) for it in parts]
        return _core.Mixture(self.seed, epoch, stages, parts[0].positions)

    # Laying them out

    def _lay_out(self, epoch: int, step: int, positions: list[int]) -> list[_Part]:
        """The parts of the epoch that begins there. It has none if the sources have run out."""
        first, goals = self.timeline.first_sequence(step), dict[str, int]()
        parts = [self._part(first, positions, goals)]
        for start in (it.start for it in self._mixes if it.start > first):
            if self.timeline.step_of(start) >= self._end_of(parts[-1]):
                break
            parts.append(self._part(start, self._mixture_of(epoch, parts).positions(start), goals))
        return parts if any(parts[0].rows) else []

    def _part(self, sequence: int, positions: list[int], goals: dict[str, int]) -> _Part:
        """`goals` gathers, for each whole source, the epochs that it has had when this one ends."""
        mix, ends = self._mix_at(sequence), list(positions)
        length, limits = self._length_in(mix, sequence), self._limits_in(mix)
        slots = {name: self.slot_of(name, sequence) for name in mix.weights}

        def give(name: str, end: int) -> None:
            ends[slots[name]] = max(min(end, limits[slots[name]]), positions[slots[name]])

        named = self._whole_in(mix)
        for name in named:
            record, position = self.slots[slots[name]][1], positions[slots[name]]
            goals.setdefault(name, math.floor(record.epochs_at(position)) + 1)
            give(name, record.position_of(goals[name]))
        part = _Part(sequence, length, positions, ends)
        rows = sum(part.rows)
        for name in slots.keys() - {*named} if rows else ():
            share = mix.weights[name] / sum(mix.weights[it] for it in named)
            give(name, positions[slots[name]] + max(round(rows * share), share > 0) * length)
        return part

    def _count_alike(self, first: _Alike) -> int:
        """Until a change of course or of the steps' size, or until a source reaches its limit."""
        timeline, (part, *others) = self.timeline, first.parts
        mix = self._mix_at(part.sequence)
        changes = [it.first_step for it in timeline.step_sizes]
        changes += (timeline.step_of(it.start) for it in self._mixes)
        end = min((it for it in changes if it > first.step), default=timeline.steps)
        counts = [(end - first.step) // first.steps]
        for (name, record), begin, stop, limit in zip(
            self.slots, part.positions, part.ends, self._limits_in(mix), strict=True
        ):
            if stop > begin:
                is_a_rest = name in self._whole_in(mix) and stop - begin != record.units
                counts.append(1 if is_a_rest else (limit - begin) // (stop - begin))
        return 1 if others else max(min(counts), 1)

    def _end_of(self, part: _Part) -> int:
        """One with no rows has a step of filler, since a trainer is still in that epoch."""
        return self.timeline.step_from(part.sequence + max(sum(part.rows), 1))

    def _mix_at(self, sequence: int) -> Mix:
        return self._mixes[bisect.bisect_right(self._mixes, sequence, key=lambda it: it.start) - 1]

    def _whole_in(self, mix: Mix) -> Sequence[str]:
        return mix.epoch_of or self._start.epoch_of or [*mix.weights]

    def _limits_in(self, mix: Mix) -> list[int]:
        """By slot."""
        epochs, otherwise = self._max_epochs_in(mix), MAX_COUNT if self._settings["repeat"] else 1
        return [it.position_of(epochs.get(name, otherwise)) for name, it in self.slots]

    def _max_epochs_in(self, mix: Mix) -> Mapping[str, int]:
        return mix.max_epochs or {}
