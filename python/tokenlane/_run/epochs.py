"""Where a run's epochs lie and which order gives each step, from the sources' counts alone."""

import abc
import bisect
import copy
import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple, Self

from tokenlane import _core
from tokenlane._config.checks import MAX_COUNT
from tokenlane._config.schedule import Schedule
from tokenlane._state.omissions import Counts, Lost, added_up
from tokenlane._state.timeline import Epochs, Mix, Phase, Schedules, Timeline
from tokenlane.checkpoint import Checkpoint
from tokenlane.errors import ConfigError

Blocks = _core.Blocks | _core.Table
_Sources = list[_core.SourceOrder | None]  # By slot.

_FINEST_WEIGHT = 2**61
_FEW_HOLES = 0.01  # Of an epoch.


class Account(NamedTuple):
    """What became of the tokens that the order has dealt out of a source."""

    trained: int
    skipped: int
    excluded: int
    damaged: int


class Cutting(NamedTuple):
    """From those positions on, which are by slot, rows have so many units."""

    positions: list[int]
    length: int


class EpochPlan(abc.ABC):
    """The run that goes on from `start`, in steps of those sizes. Only its caches change.

    Args:
        blocks: Of the sources that it reads. Without them it can only count, for all there were.
        carried: The rest of an epoch, for each of those that has taken one over at a change.

    Attributes:
        slots: Each version of each source, by name and then by age. The mixture tells them apart.
    """

    end_step: int
    runs_out: bool = False  # Whether it ends since every source has had its `max_epochs`.

    def __init__(
        self,
        start: Checkpoint,
        step_sizes: Schedule[int],
        blocks: Mapping[str, Blocks] | None,
        carried: Mapping[str, _core.Tape] = {},
    ) -> None:
        self.names = list(blocks or start.sources)
        self._start, self._blocks, self._carried = start, blocks, carried
        settings: Mapping[str, Any] = start.settings
        self._settings = settings
        self.records = [start.sources[name] for name in self.names]
        self.seed = int(settings["seed"])
        self.shuffles = bool(settings["shuffle"])
        self.slots = [(name, it) for name in start.sources for it in start.versions_of(name)]
        self._first_slots = {name: slot for slot, (name, _) in reversed([*enumerate(self.slots)])}
        self._changes = {
            name: [it.since.sequence for it in start.versions_of(name) if it.since]
            for name in start.sources
        }
        changes = {sequence for own in self._changes.values() for sequence in own}
        schedules = Schedules(start.seq_len, step_sizes, start.weights)
        self.timeline = Timeline(start.phases, schedules, changes)
        self._edges: dict[int, Counter[str]] = {}

    @abc.abstractmethod
    def epoch_of(self, step: int) -> int: ...

    @abc.abstractmethod
    def first_step_of(self, epoch: int) -> int:
        """At most `end_step`."""

    @abc.abstractmethod
    def steps_around(self, step: int) -> range:
        """Those that have the same mixture and order."""

    @abc.abstractmethod
    def order_at(self, step: int) -> tuple[_core.Order, range]:
        """With the steps that it is good for."""

    @abc.abstractmethod
    def last_steps(self) -> dict[str, int]:
        """The step before which each source with a `max_epochs` has run out."""

    @abc.abstractmethod
    def mixture_at(self, step: int) -> _core.Mixture: ...

    def positions(self, step: int) -> list[int]:
        """Of each slot, before that step."""
        return self.mixture_at(step).positions(self.timeline.first_sequence(step))

    def cuts_of(self, slot: int, step: int) -> tuple[tuple[int, int], ...]:
        """For its order at that step: the positions from which its rows have some length."""
        cuts = [*{it.positions[slot]: it.length for it in self._cuttings(step)}.items()]
        is_over = slot != self.slot_of(self.slots[slot][0])  # Then its last cut gives nothing.
        return tuple(cuts[:-1] if is_over and len(cuts) > 1 else cuts)

    @abc.abstractmethod
    def _cuttings(self, step: int) -> Sequence[Cutting]:
        """In the order of time, with one at each change of course."""

    def version_at(self, name: str, sequence: int) -> int:
        return bisect.bisect_right(self._changes[name], sequence)

    def slot_of(self, name: str, sequence: int = MAX_COUNT) -> int:
        return self._first_slots[name] + self.version_at(name, sequence)

    def units_taken(self, step: int) -> list[int]:
        """The position of each source as it is now, before that step."""
        positions = self.positions(step)
        return [positions[self.slot_of(name)] for name in self.names]

    def tokens_taken(self, step: int) -> Counter[str]:
        """Rows and bins count as holding their source's mean, so "concat" alone is exact."""
        taken = Counter[str]()
        for (name, it), position in zip(self.slots, self.positions(step), strict=True):
            taken[name] += (position - it.start) * it.tokens // it.units
        return taken

    def settings_of(
        self, slot: int, tape: _core.Tape, carried: _core.Tape | None
    ) -> _core.SourceSettings:
        name, it = self.slots[slot]
        order = self.seed, self.shuffles, it.lanes or 1, self._start.shape_of(it).visits_of(it)
        return _core.SourceSettings(tape, name, *order, carried)

    def with_holes(self, step: int) -> list[str]:
        """The sources whose epochs have cut rows out of more than a few unfinished documents."""
        taken = zip(self.names, self.units_taken(step), self.records, strict=True)
        begun = (name for name, units, it in taken if units % it.units > _FEW_HOLES * it.units)
        return list(begun) if self.shuffles else []

    def shortfalls(self) -> Iterator[str]:
        """A warning for each source that stops well short of its `max_epochs`."""
        yield from ()

    def accounts(self, step: int, skips: Iterable[range], counts: Counts) -> dict[str, Account]:
        skipped: Counter[str] = Counter()
        for steps in (it for it in skips if it.start < step):
            for edge in {steps.start, min(steps.stop, step)} - self._edges.keys():
                self._edges[edge] = self.tokens_taken(edge)  # It is asked for again and again.
            skipped += self._edges[min(steps.stop, step)]
            skipped -= self._edges[steps.start]
        dealt, lost = self.tokens_taken(step), added_up(counts.values())
        return {
            name: Account(max(dealt[name] - skipped[name] - sum(it), 0), skipped[name], *it)
            for name in self.names
            for it in [lost.get(name, Lost())]
        }

    def units_in_sequence(self, seq_len: int) -> int:
        return seq_len if self._settings["packing"] == "concat" else 1

    def _length_in(self, phase: Phase | Mix, start: int) -> int:
        """The units in a sequence."""
        _, record = self.slots[self.slot_of(next(iter(phase.weights)), start)]
        packing = record.shape.packing if record.shape else self._settings["packing"]
        return phase.seq_len if packing == "concat" else 1

    def _limited(self) -> Timeline:
        """With the sources' `max_epochs`."""
        live = self._start.weights.values[0]
        limits = {name: it for name in live if (it := self._start.sources[name].max_epochs)}
        schedules = replace(self.timeline.schedules, max_epochs=limits or None)
        return Timeline(self._start.phases, schedules, self.timeline.changes)

    def _sources_at(self, step: int) -> _Sources:
        own = enumerate(map(self._source_settings.get, range(len(self.slots))))
        return [_core.SourceOrder(it, self.cuts_of(slot, step)) if it else None for slot, it in own]

    @functools.cached_property
    def _source_settings(self) -> dict[int, _core.SourceSettings]:
        settings = {}
        for name, blocks in (self._blocks or {}).items():
            tape = _core.Tape(blocks.starts, self._start.sources[name].group_units or 1)
            slot = self.slot_of(name)
            settings[slot] = self.settings_of(slot, tape, self._carried.get(name))
        return settings


class RunningEpochs(EpochPlan):
    """One epoch runs into the next, and the sources are mixed by their weights."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._stages: dict[int, _core.Stage] = {}  # By their first sequences.
        self._lay_out(self._limited())

    def _lay_out(self, timeline: Timeline) -> None:
        self.timeline, self.end_step, self.runs_out = timeline, timeline.steps - 1, False
        self._epochs = Epochs(timeline, self._share_of_epoch)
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

    def steps_around(self, step: int) -> range:
        return range(self.end_step)

    def order_at(self, step: int) -> tuple[_core.Order, range]:
        return self._order, self.steps_around(step)

    def mixture_at(self, step: int) -> _core.Mixture:
        return self._mixture

    def last_steps(self) -> dict[str, int]:
        lasts = {
            name: self._mixture.sequence_of(self.slot_of(name), max(limit - 1, it.start))
            for name, it in zip(self.names, self.records, strict=True)
            if (limit := it.max_epochs and it.position_of(it.max_epochs))
        }
        return {name: self.timeline.step_of(it) + 1 for name, it in lasts.items() if it is not None}

    def steered(self, start: Checkpoint, sequence: int) -> Self:
        """For one that has other weights from that sequence on. All before it is used again."""
        plan = copy.copy(self)
        plan._start, plan._edges = start, {}
        for name in ("_order", "_mixture"):
            vars(plan).pop(name, None)
        plan._stages = {first: it for first, it in self._stages.items() if first < sequence}
        plan._sources = self._sources
        schedules = replace(self.timeline.schedules, weights=start.weights)
        plan._lay_out(Timeline(start.phases, schedules, self.timeline.changes))
        return plan

    def _filler(self) -> list[tuple[int, int]]:
        """Where each run of sequences that has no source left begins and ends."""
        return self._mixture.filler()

    @functools.cached_property
    def _order(self) -> _core.Order:
        return _core.Order2(self._mixture, self._sources)

    @functools.cached_property
    def _sources(self) -> _Sources:
        return self._sources_at(0)

    def _cuttings(self, step: int) -> Sequence[Cutting]:
        return self._all_cuttings

    @functools.cached_property
    def _all_cuttings(self) -> list[Cutting]:
        alike = itertools.groupby(self.timeline.mixes(), lambda it: (it.seq_len, it.max_epochs))
        return [
            Cutting(self._mixture.positions(it.start), self._length_in(it, it.start))
            for _, mixes in alike
            for number, it in enumerate(mixes)
            if not number or it.start in self.timeline.changes
        ]

    @functools.cached_property
    def _mixture(self) -> _core.Mixture:
        stages = [self._stages.get(it.start) or self._stage(it) for it in self.timeline.mixes()]
        return _core.Mixture(self.seed, 0, stages, [it.start for _, it in self.slots])

    def _stage(self, mix: Mix) -> _core.Stage:
        """Whole numbers keep the shares exact, so that an epoch of a mixture is one of each."""
        scale = min(math.lcm(*(it.denominator for it in mix.weights.values())), _FINEST_WEIGHT)
        weights, limits = [0] * len(self.slots), [_core.NEVER] * len(self.slots)
        for name, share in mix.weights.items():
            slot, epochs = self.slot_of(name, mix.start), (mix.max_epochs or {}).get(name)
            weights[slot] = -(-share.numerator * scale // share.denominator)
            limits[slot] = min(self.slots[slot][1].position_of(epochs or MAX_COUNT), _core.NEVER)
        stage = _core.Stage(mix.start, self._length_in(mix, mix.start), weights, limits)
        return self._stages.setdefault(mix.start, stage)

    def _share_of_epoch(self, phase: Phase, start: int) -> Fraction:
        units = sum(self.slots[self.slot_of(name, start)][1].units for name in phase.weights)
        return Fraction(self._length_in(phase, start), units)
