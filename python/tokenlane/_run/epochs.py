"""Where a run's epochs lie and which order gives each step, from the sources' counts alone."""

import abc
import bisect
import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

from tokenlane import _core
from tokenlane._config.checks import MAX_COUNT
from tokenlane._config.schedule import Schedule
from tokenlane._state.omissions import Counts, Lost, added_up
from tokenlane._state.timeline import Epochs, Phase, Schedules, Timeline, Weights, without
from tokenlane.checkpoint import Checkpoint
from tokenlane.errors import ConfigError


class Account(NamedTuple):
    """What became of the tokens that the order has dealt out of a source."""

    trained: int
    skipped: int
    excluded: int
    damaged: int


class _Tally(NamedTuple):
    """What an order has dealt out of each source, from the first of its steps to a sequence."""

    order: _core.Order
    steps: range
    sequence: int
    units: list[int]


class EpochPlan(abc.ABC):
    """The run that goes on from `start`, in steps of those sizes. Only its caches change.

    Args:
        blocks: Of the sources that it reads. Without them it can only count, for all there were.
    """

    end_step: int
    runs_out: bool = False  # Whether it ends since every source has had its `max_epochs`.

    def __init__(
        self,
        start: Checkpoint,
        step_sizes: Schedule[int],
        blocks: Mapping[str, _core.Blocks] | None,
    ) -> None:
        self.names = list(blocks or start.sources)
        self._start, self._blocks = start, blocks
        self._settings: Mapping[str, Any] = start.settings
        self.records = [start.sources[name] for name in self.names]
        schedules = Schedules(start.seq_len, step_sizes, start.weights)
        self.timeline = Timeline(start.phases, schedules)
        self._tally: _Tally | None = None
        self._edges: dict[int, list[int]] = {}

    @abc.abstractmethod
    def epoch_of(self, step: int) -> int: ...

    @abc.abstractmethod
    def first_step_of(self, epoch: int) -> int:
        """At most `end_step`."""

    @abc.abstractmethod
    def order_at(self, step: int) -> tuple[_core.Order, range]:
        """With the steps that it is good for."""

    @abc.abstractmethod
    def last_steps(self) -> dict[str, int]:
        """The step before which each source with a `max_epochs` has run out."""

    def units_taken(self, step: int) -> list[int]:
        """Of each source, by the whole job, before that step. It counts on from the last call."""
        tally, sequence = self._tally, self.timeline.first_sequence(step)
        if tally is None or step not in tally.steps:
            order, steps = self.order_at(step)
            first = self.timeline.first_sequence(steps.start)
            tally = _Tally(order, steps, first, self._units_before(self.epoch_of(steps.start)))
        between = tally.order.units_in(_core.Range(*sorted((tally.sequence, sequence))))
        sign = 1 if sequence > tally.sequence else -1
        units = [it + sign * more for it, more in zip(tally.units, between, strict=True)]
        self._tally = tally._replace(sequence=sequence, units=units)
        return units

    def accounts(self, step: int, skips: Iterable[range], counts: Counts) -> dict[str, Account]:
        """Rows and bins count as holding their source's mean, so "concat" alone is exact."""

        def tokens_in(units: list[int]) -> Counter[str]:
            taken = zip(self.names, units, self.records, strict=True)
            return Counter({name: it * of.tokens // of.units for name, it, of in taken})

        skipped: Counter[str] = Counter()
        for steps in (it for it in skips if it.start < step):
            for edge in {steps.start, min(steps.stop, step)} - self._edges.keys():
                self._edges[edge] = self.units_taken(edge)  # It is asked for again and again.
            skipped += tokens_in(self._edges[min(steps.stop, step)])
            skipped -= tokens_in(self._edges[steps.start])
        dealt, lost = tokens_in(self.units_taken(step)), added_up(counts.values())
        return {
            name: Account(max(dealt[name] - skipped[name] - sum(it), 0), skipped[name], *it)
            for name in self.names
            for it in [lost.get(name, Lost())]
        }

    def _units_before(self, epoch: int) -> list[int]:
        """For an epoch in which an order begins."""
        return [0] * len(self.names)

    def units_in_sequence(self, seq_len: int) -> int:
        return seq_len if self._settings["packing"] == "concat" else 1

    def _rings(self, epoch: int = 0) -> tuple[_core.OrderSettings, list[_core.Ring]]:
        seed, lanes, shuffle = (self._settings[it] for it in ("seed", "lanes", "shuffle"))
        stride = self.units_in_sequence(self.timeline.phases[0].seq_len)
        settings = _core.OrderSettings(seed, lanes, shuffle, stride, epoch)
        if self._blocks is None:
            return settings, [_core.Ring(it.units, settings) for it in self.records]
        return settings, [it.ring(name, settings) for name, it in self._blocks.items()]


def plan_epochs(
    start: Checkpoint, step_sizes: Schedule[int], blocks: Mapping[str, _core.Blocks] | None = None
) -> EpochPlan:
    is_endless = start.settings["repeat"] and not start.settings.get("whole_epochs")
    return (RunningEpochs if is_endless else WholeEpochs)(start, step_sizes, blocks)


class RunningEpochs(EpochPlan):
    """One epoch runs into the next, and the sources are mixed by their weights."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if any(it.max_epochs for it in self.records) and self._blocks is not None:
            schedules = replace(self.timeline.schedules, spent=self._spend())
            self.timeline = Timeline(self._start.phases, schedules)
        self.end_step = self.timeline.steps - 1
        self._epochs = Epochs(self.timeline, self._share_of_epoch)
        mixes = self.timeline.mixes()
        for (start, _, weights), after in itertools.zip_longest(mixes, mixes[1:]):
            if not any(weights.values()) and after is None:
                self.end_step, self.runs_out = self.timeline.step_from(start), True
            elif not any(weights.values()) and after[0] > self._start.sequences:
                raise ConfigError(
                    f"every source with a weight has had its max_epochs at step "
                    f"{self.timeline.step_of(start):,}, and the weights change only at step "
                    f"{self.timeline.step_of(after[0]):,}. Let them change earlier."
                )

    def epoch_of(self, step: int) -> int:
        return self._epochs.of_step(step)

    def first_step_of(self, epoch: int) -> int:
        return min(self._epochs.first_step(epoch), self.end_step)

    def order_at(self, step: int) -> tuple[_core.Order, range]:
        return self._order, range(self.end_step)

    def last_steps(self) -> dict[str, int]:
        spent = self.timeline.schedules.spent
        return {name: self.timeline.step_from(it) for name, it in spent.items()}

    @functools.cached_property
    def _order(self) -> _core.Order:
        stages = [self._stage(*it) for it in self.timeline.mixes()]
        return _core.Order(*self._rings(), stages, False)

    def _spend(self) -> dict[str, int]:
        """The sequence at which each source stops. `timeline` still has the weights as given."""
        limits = [it.max_epochs or 0 for it in self.records]
        allowance = _core.Allowance(*self._rings(), limits)
        spent, now, mixes = dict(self._start.spent), self._start.sequences, self.timeline.mixes()
        ends = [*(start for start, *_ in mixes[1:]), self.timeline.starts[-1]]
        for (start, seq_len, weights), end in zip(mixes, ends, strict=True):
            if start < now:
                allowance.spend(self._stage(start, seq_len, weights), min(end, now))
            while (start := max(start, now)) < end:
                stage, now = self._stage(start, seq_len, without(weights, spent)), end
                if found := allowance.first_overdraft(stage, end):
                    round_, source = found
                    now = spent[self.names[source]] = max(round_ * self._settings["lanes"], start)
                allowance.spend(stage, now)
        return spent

    def _stage(self, start: int, seq_len: int, weights: Weights) -> _core.Stage:
        length, is_filler = self.units_in_sequence(seq_len), not any(weights.values())
        return _core.Stage(start, length, _arcs(weights, self.names), is_filler)

    def _share_of_epoch(self, phase: Phase) -> Fraction:
        units = sum(self._start.sources[name].units for name in phase.weights)
        return Fraction(self.units_in_sequence(phase.seq_len), units)


class _Alike(NamedTuple):
    """From `epoch` on, which begins at `step`, each has so many steps."""

    epoch: int
    step: int
    steps: int


class WholeEpochs(EpochPlan):
    """Each epoch begins on a fresh step, has each token once, and ends in filler."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        timeline, repeat = self.timeline, self._settings["repeat"]
        self._length = self.units_in_sequence(self._start.seq_len)
        self._limits = [(it.max_epochs or MAX_COUNT) if repeat else 1 for it in self.records]
        self._spans: list[_Alike] = []
        epoch = step = 0
        while epoch < max(self._limits) and step < timeline.steps - 1:
            units = [it.units for it in itertools.compress(self.records, self._are_in(epoch))]
            sequences = sum(-(-it // self._length) for it in units)
            steps = timeline.step_from(timeline.first_sequence(step) + sequences) - step
            self._spans.append(_Alike(epoch, step, steps))
            changes = [it.first_step for it in timeline.step_sizes if it.first_step > step]
            fit = (min(changes, default=timeline.steps) - step) // steps
            epochs = min(max(fit, 1), *(it - epoch for it in self._limits if it > epoch))
            epoch, step = epoch + epochs, step + epochs * steps
        self.end_step = min(step, timeline.steps - 1)
        self.runs_out = repeat and max(self._limits) < MAX_COUNT

    def epoch_of(self, step: int) -> int:
        alike = self._spans[bisect.bisect_right(self._spans, step, key=lambda it: it.step) - 1]
        return alike.epoch + (step - alike.step) // alike.steps if self._settings["repeat"] else 0

    def first_step_of(self, epoch: int) -> int:
        alike = self._spans[bisect.bisect_right(self._spans, epoch, key=lambda it: it.epoch) - 1]
        return min(alike.step + (epoch - alike.epoch) * alike.steps, self.end_step)

    def order_at(self, step: int) -> tuple[_core.Order, range]:
        epoch = self.epoch_of(step)
        steps = range(self.first_step_of(epoch), self.first_step_of(epoch + 1))
        arcs = [_core.Range(0, int(it)) for it in self._are_in(epoch)]
        stage = _core.Stage(self.timeline.first_sequence(steps.start), self._length, arcs)
        interleaved = self._settings["repeat"] and self._settings["shuffle"]
        return _core.Order(*self._rings(epoch), [stage], True, interleaved), steps

    def _units_before(self, epoch: int) -> list[int]:
        limits = zip(self._limits, self.records, strict=True)
        return [min(epoch, limit) * it.units for limit, it in limits]

    def last_steps(self) -> dict[str, int]:
        limits = zip(self.names, self._limits, self.records, strict=True)
        return {name: self.first_step_of(limit) for name, limit, it in limits if it.max_epochs}

    def _are_in(self, epoch: int) -> list[bool]:
        return [epoch < limit for limit in self._limits]


def _arcs(weights: Weights, names: Sequence[str]) -> list[_core.Range]:
    """The arcs of `names` on the circle, which all the phase's sources share in order of name."""
    arcs, before = {}, Fraction()
    for name in sorted({*weights, *names}):
        after = before + weights.get(name, 0)
        arcs[name] = _core.Range(int(before * _core.CIRCLE), int(after * _core.CIRCLE))
        before = after
    return [arcs[name] for name in names]
