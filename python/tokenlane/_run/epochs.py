"""Where a run's epochs lie and which order gives each step, from the sources' counts alone."""

import abc
import bisect
import functools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

from tokenlane import _core
from tokenlane._config.checks import MAX_COUNT
from tokenlane._config.schedule import Schedule
from tokenlane._state.omissions import Counts, Lost, added_up
from tokenlane._state.timeline import Epochs, Mix, Phase, Schedules, Timeline
from tokenlane.checkpoint import Checkpoint
from tokenlane.errors import ConfigError

Blocks = _core.Blocks | _core.Table

_FINEST_WEIGHT = 2**61
_FEW_HOLES = 0.01  # Of an epoch.


class Account(NamedTuple):
    """What became of the tokens that the order has dealt out of a source."""

    trained: int
    skipped: int
    excluded: int
    damaged: int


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
        blocks: Mapping[str, Blocks] | None,
    ) -> None:
        self.names = list(blocks or start.sources)
        self._start, self._blocks = start, blocks
        self._settings: Mapping[str, Any] = start.settings
        self.records = [start.sources[name] for name in self.names]
        schedules = Schedules(start.seq_len, step_sizes, start.weights)
        self.timeline = Timeline(start.phases, schedules)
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

    @abc.abstractmethod
    def units_taken(self, step: int) -> list[int]:
        """Of each source, by the whole job, before that step."""

    def with_holes(self, step: int) -> list[str]:
        """The sources whose epochs have cut rows out of more than a few unfinished documents."""
        if self._settings["packing"] != "concat" or not self._settings["shuffle"]:
            return []
        taken = zip(self.names, self.units_taken(step), self.records, strict=True)
        return [name for name, units, it in taken if units % it.units > _FEW_HOLES * it.units]

    def shortfalls(self) -> Iterator[str]:
        """A warning for each source that stops well short of its `max_epochs`."""
        yield from ()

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

    def _order_by(self, mixture: _core.Mixture) -> _core.Order:
        return _core.Order2(mixture, [self._sources.get(name) for name in self._start.sources])

    @functools.cached_property
    def _sources(self) -> dict[str, _core.SourceSettings]:
        seed, shuffle, visits = (self._settings[it] for it in ("seed", "shuffle", "visits"))
        sources = {}
        for name, blocks in (self._blocks or {}).items():
            record = self._start.sources[name]
            tape = _core.Tape(blocks.starts, record.group_units or 1)
            lanes = record.lanes or 1
            sources[name] = _core.SourceSettings(tape, name, seed, shuffle, lanes, visits)
        return sources


class RunningEpochs(EpochPlan):
    """One epoch runs into the next, and the sources are mixed by their weights."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.timeline = self._limited()
        self.end_step = self.timeline.steps - 1
        self._epochs = Epochs(self.timeline, self._share_of_epoch)
        for start, end in self._filler():
            if end == _core.NEVER:
                self.end_step = min(self.timeline.step_from(start), self.end_step)
                self.runs_out = True
            elif end > self._start.sequences:
                raise ConfigError(
                    f"every source with a weight has had its max_epochs at step "
                    f"{self.timeline.step_of(start):,}, and the weights change only at step "
                    f"{self.timeline.step_of(end):,}. Let them change earlier."
                )

    def epoch_of(self, step: int) -> int:
        return self._epochs.of_step(step)

    def first_step_of(self, epoch: int) -> int:
        return min(self._epochs.first_step(epoch), self.end_step)

    def order_at(self, step: int) -> tuple[_core.Order, range]:
        return self._order, range(self.end_step)

    def units_taken(self, step: int) -> list[int]:
        positions = self._mixture.positions(self.timeline.first_sequence(step))
        by_name = dict(zip(self._start.sources, positions, strict=True))
        return [by_name[name] for name in self.names]

    def last_steps(self) -> dict[str, int]:
        lasts = {
            name: self._mixture.sequence_of(number, it.max_epochs * it.units - 1)
            for number, (name, it) in enumerate(self._start.sources.items())
            if it.max_epochs and name in self.names
        }
        return {name: self.timeline.step_of(it) + 1 for name, it in lasts.items() if it is not None}

    def _limited(self) -> Timeline:
        """With the sources' `max_epochs`."""
        live = self._start.weights.values[0]
        limits = {name: it for name in live if (it := self._start.sources[name].max_epochs)}
        schedules = replace(self.timeline.schedules, max_epochs=limits or None)
        return Timeline(self._start.phases, schedules) if limits else self.timeline

    def _filler(self) -> list[tuple[int, int]]:
        """Where each run of sequences that has no source left begins and ends."""
        return self._mixture.filler()

    @functools.cached_property
    def _order(self) -> _core.Order:
        return self._order_by(self._mixture)

    @functools.cached_property
    def _mixture(self) -> _core.Mixture:
        stages = list(map(self._stage, self.timeline.mixes()))
        return _core.Mixture(self._settings["seed"], 0, stages, [0] * len(self._start.sources))

    def _stage(self, mix: Mix) -> _core.Stage:
        """Whole numbers keep the shares exact, so that an epoch of a mixture is one of each."""
        scale = min(math.lcm(*(it.denominator for it in mix.weights.values())), _FINEST_WEIGHT)
        weights, limits = [], []
        for name, record in self._start.sources.items():
            share, epochs = mix.weights.get(name, 0), (mix.max_epochs or {}).get(name, MAX_COUNT)
            weights.append(-(-share.numerator * scale // share.denominator))
            limits.append(min(epochs * record.units, _core.NEVER))
        return _core.Stage(mix.start, self.units_in_sequence(mix.seq_len), weights, limits)

    def _share_of_epoch(self, phase: Phase) -> Fraction:
        units = sum(self._start.sources[name].units for name in phase.weights)
        return Fraction(self.units_in_sequence(phase.seq_len), units)


class _Alike(NamedTuple):
    """From `epoch` on, which begins at `step`, each has so many steps."""

    epoch: int
    step: int
    steps: int


class _Quota(NamedTuple):
    """What a source gives to each whole epoch, until it has reached its limit."""

    units: int
    limit: int

    @property
    def epochs(self) -> int:
        """Those that it has a part in."""
        return -(-self.limit // self.units) if self.units else 0


class WholeEpochs(EpochPlan):
    """Each epoch begins on a fresh step, has each token once, and ends in filler.

    With `epoch_of` that holds for those sources. The others go on from epoch to epoch.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        timeline, named = self.timeline, self._settings.get("epoch_of") or self.names
        self._length = self.units_in_sequence(self._start.seq_len)
        self._quotas = self._plan_quotas(named)
        epochs = max(self._quotas[self.names.index(name)].epochs for name in named)
        # A source's last epoch may have less of it than the others.
        changes = {it.epochs - last for it in self._quotas for last in (0, 1)}
        self._spans: list[_Alike] = []
        epoch = step = 0
        while epoch < epochs and step < timeline.steps - 1:
            end = timeline.first_sequence(step) + sum(self._rows_in(epoch))
            steps = timeline.step_from(end) - step
            self._spans.append(_Alike(epoch, step, steps))
            resized = [it.first_step for it in timeline.step_sizes if it.first_step > step]
            fit = (min(resized, default=timeline.steps) - step) // steps
            alike = min(max(fit, 1), *(it - epoch for it in changes if it > epoch))
            epoch, step = epoch + alike, step + alike * steps
        self.end_step = min(step, timeline.steps - 1)
        is_limited = all(self._start.sources[name].max_epochs for name in named)
        self.runs_out = self._settings["repeat"] and is_limited

    def epoch_of(self, step: int) -> int:
        alike = self._spans[bisect.bisect_right(self._spans, step, key=lambda it: it.step) - 1]
        return alike.epoch + (step - alike.step) // alike.steps if self._settings["repeat"] else 0

    def first_step_of(self, epoch: int) -> int:
        alike = self._spans[bisect.bisect_right(self._spans, epoch, key=lambda it: it.epoch) - 1]
        return min(alike.step + (epoch - alike.epoch) * alike.steps, self.end_step)

    def order_at(self, step: int) -> tuple[_core.Order, range]:
        epoch = self.epoch_of(step)
        steps = range(self.first_step_of(epoch), self.first_step_of(epoch + 1))
        return self._order_of(epoch), steps

    def units_taken(self, step: int) -> list[int]:
        epoch = self.epoch_of(min(step, self.end_step - 1))
        return self._mixture_of(epoch).positions(self.timeline.first_sequence(step))

    def last_steps(self) -> dict[str, int]:
        quotas = zip(self.names, self._quotas, self.records, strict=True)
        return {name: self.first_step_of(it.epochs) for name, it, of in quotas if of.max_epochs}

    def _plan_quotas(self, named: list[str]) -> list[_Quota]:
        weights, sources = self._start.weights.values[0], self._start.sources
        rows = sum(-(-sources[name].units // self._length) for name in named)
        rows_a_weight = rows / sum(weights[name] for name in named)
        quotas = []
        for name, it in zip(self.names, self.records, strict=True):
            on_top = max(round(rows_a_weight * weights[name]), weights[name] > 0) * self._length
            epochs = (it.max_epochs or MAX_COUNT) if self._settings["repeat"] else 1
            quotas.append(_Quota(it.units if name in named else on_top, epochs * it.units))
        return quotas

    def _units_before(self, epoch: int) -> list[int]:
        return [min(epoch * it.units, it.limit) for it in self._quotas]

    def _rows_in(self, epoch: int) -> list[int]:
        ends = zip(self._units_before(epoch), self._units_before(epoch + 1), strict=True)
        return [-((begin - end) // self._length) for begin, end in ends]

    def _order_of(self, epoch: int) -> _core.Order:
        return self._order_by(self._mixture_of(epoch))

    def _mixture_of(self, epoch: int) -> _core.Mixture:
        first = self.timeline.first_sequence(self.first_step_of(epoch))
        in_turn = not (self._settings["repeat"] and self._settings["shuffle"])
        rows, limits = self._rows_in(epoch), self._units_before(epoch + 1)
        stage = _core.Stage(first, self._length, rows, limits, in_turn)
        return _core.Mixture(self._settings["seed"], epoch, [stage], self._units_before(epoch))
