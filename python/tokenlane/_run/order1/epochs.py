"""Order 1's epochs, in which each lane has a stream of its own in every source."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from tokenlane import _core
from tokenlane._run.epochs import EpochPlan, RunningEpochs
from tokenlane._run.whole_epochs import WholeEpochs
from tokenlane._state.timeline import Mix, Timeline, Weights, without

_EARLY_STOP = 0.9


class _Tally(NamedTuple):
    """What an order has dealt out of each source, from the first of its steps to a sequence."""

    order: _core.Order
    steps: range
    sequence: int
    units: list[int]


class _Rings(EpochPlan):
    _tally: _Tally | None = None

    def units_taken(self, step: int) -> list[int]:
        """It counts on from the last call."""
        tally, sequence = self._tally, self.timeline.first_sequence(step)
        if tally is None or step not in tally.steps:
            order, steps = self.order_at(step)
            first = self.timeline.first_sequence(steps.start)
            tally = _Tally(order, steps, first, self._units_before(self.epoch_of(steps.start)))
        assert isinstance(tally.order, _core.Order1)
        between = tally.order.units_in(_core.Range(*sorted((tally.sequence, sequence))))
        sign = 1 if sequence > tally.sequence else -1
        units = [it + sign * more for it, more in zip(tally.units, between, strict=True)]
        self._tally = tally._replace(sequence=sequence, units=units)
        return units

    def tokens_taken(self, step: int) -> Counter[str]:
        taken = zip(self.names, self.units_taken(step), self.records, strict=True)
        return Counter({name: units * it.tokens // it.units for name, units, it in taken})

    def _units_before(self, epoch: int) -> list[int]:
        """For an epoch in which an order begins."""
        return [0] * len(self.names)

    def with_holes(self, step: int) -> list[str]:
        return []

    def _rings(self, epoch: int = 0) -> tuple[_core.RingSettings, list[_core.Ring]]:
        seed, lanes, shuffle = (self._settings[it] for it in ("seed", "lanes", "shuffle"))
        stride = self.units_in_sequence(self.timeline.phases[0].seq_len)
        settings = _core.RingSettings(seed, lanes, shuffle, stride, epoch)
        if self._blocks is None:
            return settings, [_core.Ring(it.units, settings) for it in self.records]
        rings = [_core.Ring(it.starts, name, settings) for name, it in self._blocks.items()]
        return settings, rings


class RunningRings(_Rings, RunningEpochs):
    """A source that has had its `max_epochs` has no weight in the phases from there on."""

    def last_steps(self) -> dict[str, int]:
        spent = self.timeline.schedules.spent
        return {name: self.timeline.step_from(it) for name, it in spent.items()}

    def shortfalls(self) -> Iterator[str]:
        for name, step in self.last_steps().items():
            number, lanes = self.names.index(name), self._settings["lanes"]
            record = self.records[number]
            epochs, limit = self.units_taken(step)[number] / record.units, record.max_epochs or 0
            if epochs < limit * _EARLY_STOP:
                yield (
                    f"source {name!r} stops after {epochs:.2f} of its max_epochs={limit}, since it "
                    f"is small for the {lanes} lanes of this run in order 1. A new run has no such "
                    "fault."
                )

    def _limited(self) -> Timeline:
        if self._blocks is None or not any(it.max_epochs for it in self.records):
            return self.timeline
        return Timeline(self._start.phases, replace(self.timeline.schedules, spent=self._spend()))

    def _filler(self) -> list[tuple[int, int]]:
        mixes = self.timeline.mixes()
        ends = [*(it.start for it in mixes[1:]), _core.NEVER]
        pairs = zip(mixes, ends, strict=True)
        return [(it.start, end) for it, end in pairs if not any(it.weights.values())]

    @functools.cached_property
    def _order(self) -> _core.Order:
        return _core.Order1(*self._rings(), list(map(self._arcs, self.timeline.mixes())), False)

    def _spend(self) -> dict[str, int]:
        """The sequence at which each source stops. `timeline` still has the weights as given."""
        limits = [it.max_epochs or 0 for it in self.records]
        allowance = _core.Allowance(*self._rings(), limits)
        spent, now, mixes = dict(self._start.spent), self._start.sequences, self.timeline.mixes()
        ends = [*(it.start for it in mixes[1:]), self.timeline.starts[-1]]
        for mix, end in zip(mixes, ends, strict=True):
            if (start := mix.start) < now:
                allowance.spend(self._arcs(mix), min(end, now))
            while (start := max(start, now)) < end:
                left = without(mix.weights, spent)
                stage, now = self._arcs(mix._replace(start=start, weights=left)), end
                if found := allowance.first_overdraft(stage, end):
                    round_, source = found
                    now = spent[self.names[source]] = max(round_ * self._settings["lanes"], start)
                allowance.spend(stage, now)
        return spent

    def _arcs(self, mix: Mix) -> _core.Arcs:
        length, is_filler = self.units_in_sequence(mix.seq_len), not any(mix.weights.values())
        return _core.Arcs(mix.start, length, _arcs_of(mix.weights, self.names), is_filler)


class WholeRings(_Rings, WholeEpochs):
    def order_at(self, step: int) -> tuple[_core.Order, range]:
        (part,) = self._parts_of(epoch := self.epoch_of(step))
        arcs = [_core.Range(0, int(it > 0)) for it in part.rows]
        interleaved = self._settings["repeat"] and self.shuffles
        stage = _core.Arcs(part.sequence, part.length, arcs)
        order = _core.Order1(*self._rings(epoch), [stage], True, interleaved)
        return order, self.steps_around(step)

    def _units_before(self, epoch: int) -> list[int]:
        return self._parts_of(epoch)[0].positions

    def _limited(self) -> Timeline:
        """Its phases do not say what the limits are."""
        return self.timeline

    def _max_epochs_in(self, mix: Mix) -> Mapping[str, int]:
        return {name: it.max_epochs for name, it in self.slots if it.max_epochs}


def _arcs_of(weights: Weights, names: Sequence[str]) -> list[_core.Range]:
    """The arcs of `names` on the circle, which all the phase's sources share in order of name."""
    in_order = sorted({*weights, *names})
    sums = itertools.accumulate((weights.get(it, 0) for it in in_order), initial=Fraction())
    edges = itertools.pairwise(int(it * _core.CIRCLE) for it in sums)
    arcs = dict(zip(in_order, edges, strict=True))
    return [_core.Range(*arcs[name]) for name in names]
