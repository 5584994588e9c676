"""A run: the settings, the sources and the past, from which every batch follows."""

import functools
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Self

from tokenlane import _core
from tokenlane._config.schedule import Schedule
from tokenlane._config.settings import Settings, check_budget
from tokenlane._state.timeline import Epochs, Phase, Schedules, Timeline, Weights, count_tokens
from tokenlane._stream.open_source import OpenSource
from tokenlane.checkpoint import Checkpoint, SourceRecord
from tokenlane.errors import ConfigError


class TokenRun:
    """Immutable: a resume makes a new one, and batches keep the one that they came from."""

    def __init__(
        self,
        settings: Settings,
        sources: Mapping[str, OpenSource],
        transform: _core.Transform | None,
        past: Checkpoint | None = None,
    ) -> None:
        self.settings = settings
        self.rank, self.world_size = settings.rank, settings.world_size
        self.lanes, self.repeat = settings.lanes_used, settings.repeat
        self.kept_bytes = 0
        self.sources = sources
        self.names = list(sources)
        self.transform = transform
        self.blocks = self._blocks_for(settings.seq_len)
        records = {
            name: sources[name].record(it) for name, it in zip(sources, self.blocks, strict=True)
        }
        self.records: dict[str, SourceRecord] = dict(
            sorted({**(past.sources if past else {}), **records}.items())
        )
        schedules = Schedules(settings.seq_len, settings.step_sizes, self._weights())
        self.timeline = Timeline(past.phases if past else (), schedules)
        self.epochs = Epochs(self.timeline, self._share_of_epoch)
        self.first_new_step = self.timeline.first_new_step
        self.end_step = self.timeline.steps - 1
        if not settings.repeat:
            length = self.units_in_sequence(settings.seq_len)
            sequences = sum(-(-blocks.units // length) for blocks in self.blocks)
            self.end_step = self.timeline.step_from(sequences)

    def checkpoint(self, step: int) -> Checkpoint:
        phases = self.timeline.before(step)
        weights = self.timeline.schedules.weights.ahead_of(count_tokens(phases))
        settings = self.settings
        return Checkpoint(
            settings.order_settings(), settings.seq_len, weights, self.records, phases
        )

    def rewound(self, step: int) -> Self:
        """The run whose past ends at `step`. Only the size of the later steps may change."""
        past = self.checkpoint(step)
        earlier = type(self)(self.settings, self.sources, self.transform, past)
        end = self.timeline.first_sequence(self.first_new_step)
        if earlier.timeline.mixes(end) != self.timeline.mixes(end):
            raise ConfigError(
                f"step {step} lies before a change of weights, sources or seq_len. Resume from a "
                "checkpoint of that time, or look at the step with batch_at()."
            )
        return earlier

    def epoch_of(self, step: int) -> int:
        return self.epochs.of_step(step) if self.settings.repeat else 0

    def epoch_around(self, step: int) -> range:
        """The steps of the epoch that `step` belongs to."""
        if not self.settings.repeat:
            return range(self.end_step)
        epoch = self.epochs.of_step(step)
        return range(self.epochs.first_step(epoch), self.epochs.first_step(epoch + 1))

    def first_step_of(self, epoch: int) -> int:
        return self.epochs.first_step(epoch)

    def units_in_sequence(self, seq_len: int) -> int:
        return seq_len if self.settings.packing == "concat" else 1

    def progress(self, step: int) -> dict[str, tuple[Fraction, int]]:
        sequences = self.timeline.first_sequence(step)
        return {
            name: (Fraction(self.order.units_taken(number, sequences), it.units), it.tokens)
            for number, name in enumerate(self.names)
            for it in [self.records[name]]
        }

    @functools.cached_property
    def order(self) -> _core.Order:
        settings, timeline = self.settings, self.timeline
        order = _core.OrderSettings(
            seed=settings.seed,
            lanes=settings.lanes_used,
            shuffle=settings.shuffle,
            stride=self.units_in_sequence(timeline.phases[0].seq_len),
        )
        rings = [it.ring(name, order) for name, it in zip(self.names, self.blocks, strict=True)]
        stages = [
            _core.Stage(start, self.units_in_sequence(seq_len), _arcs(weights, self.names))
            for start, seq_len, weights in timeline.mixes()
        ]
        return _core.Order(order, rings, stages, not settings.repeat)

    def share(self, steps: range, rank: int, world_size: int) -> _core.Share:
        step_sizes = [_core.StepsFrom(*it) for it in self.timeline.step_sizes]
        return _core.Share(step_sizes, _core.Range(steps.start, steps.stop), rank, world_size)

    def packer(self, seq_len: int, *, trace: bool = False) -> _core.TokenPacker:
        settings = self.settings
        options = _core.PackOptions(
            pad=settings.pad,
            fills=list(settings.extra_columns.values()),
            lookahead=settings.lookahead,
            truncate=settings.truncate,
            trace=trace,
            transform=self.transform,
            seed=settings.seed,
        )
        return _core.TokenPacker(self._blocks_for(seq_len), options)

    def prefetch(self, meter: _core.Meter, step: int) -> tuple[_core.Prefetcher, int]:
        settings = self.settings
        share = self.share(range(step, self.end_step), settings.rank, settings.world_size)
        resources = _core.Resources(settings.threads, settings.memory_budget)
        packer = self.packer(settings.seq_len)
        return _core.Prefetcher(self.order, packer, share, resources, meter), self.end_step

    def check_budget(self) -> None:
        settings = self.settings
        length = self.units_in_sequence(settings.seq_len)
        least = self.packer(settings.seq_len).least_budget(settings.largest_batch, length)
        check_budget(settings.memory_budget, least)

    def _blocks_for(self, seq_len: int) -> list[_core.Blocks]:
        return [it.blocks(self.settings.block_tokens_used, seq_len) for it in self.sources.values()]

    def _weights(self) -> Schedule[Weights]:
        schedules = {
            name: source.weight or Schedule.of([(0, Fraction(self.records[name].units))])
            for name, source in self.sources.items()
        }
        points: list[tuple[int, Weights]] = []
        for key in sorted({key for schedule in schedules.values() for key in schedule.keys}):
            weights = {name: schedule.at(key) for name, schedule in schedules.items()}
            total = sum(weights.values())
            if not total:
                raise ConfigError(f"every weight is 0 from token {key:,} on. Raise one of them.")
            points.append((key, {name: weight / total for name, weight in weights.items()}))
        return Schedule.of(points)

    def _share_of_epoch(self, phase: Phase) -> Fraction:
        units = sum(self.records[name].units for name in phase.weights)
        return Fraction(self.units_in_sequence(phase.seq_len), units)


def _arcs(weights: Weights, names: Sequence[str]) -> list[_core.Range]:
    """The arcs of `names` on the circle, which all the phase's sources share in order of name."""
    arcs, before = {}, Fraction()
    for name in sorted({*weights, *names}):
        after = before + weights.get(name, 0)
        arcs[name] = _core.Range(int(before * _core.CIRCLE), int(after * _core.CIRCLE))
        before = after
    return [arcs[name] for name in names]
