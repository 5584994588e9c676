"""A run: the settings, the sources and the past, from which every batch follows."""

import functools
from collections.abc import Container, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Self

from tokenlane import _core
from tokenlane._config.schedule import Schedule
from tokenlane._config.settings import TARGET_COLUMNS, Settings, check_budget
from tokenlane._state.ledger import Ledger
from tokenlane._state.timeline import Weights, count_tokens
from tokenlane._stream.course import course_of
from tokenlane._stream.open_source import OpenSource
from tokenlane._stream.targets import fill_of
from tokenlane.checkpoint import Checkpoint, SourceRecord
from tokenlane.errors import ConfigError

_FEWEST_TOKENS_KEPT = 2**16  # Fewer cost nothing to read again.


class TokenRun:
    """A resume makes a new one, and batches keep their own. Only its `ledger` changes."""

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
        self.sources = sources
        self.names = list(sources)
        self.transform = transform
        self.blocks = self._blocks_for(settings.seq_len)
        blocks = dict(zip(self.names, self.blocks, strict=True))
        records = {name: sources[name].record(it) for name, it in blocks.items()}
        self.records: dict[str, SourceRecord] = dict(
            sorted({**(past.sources if past else {}), **records}.items())
        )
        self._start = Checkpoint(
            settings.order_settings(), settings.seq_len, self._weights(), self.records, ()
        )
        stint = f"rank {self.rank} of {self.world_size} from step {past.step if past else 0}"
        self.ledger = Ledger(stint)
        if past:
            spent = {
                name: sequence
                for name, sequence in past.spent.items()
                if self.records[name].max_epochs == past.sources[name].max_epochs
            }
            self._start = replace(self._start, phases=past.phases, spent=spent)
            self.ledger = Ledger(stint, past.exclusions, past.skipped, past.lost)
        self.course = course_of(self._start, settings.step_sizes, blocks)
        self.timeline = self.course.timeline
        self.first_new_step = self.timeline.first_new_step
        self.end_step = self.course.end_step
        # The batches' aligned arrays, each with what it holds at padding.
        stored = {name for it in sources.values() for name in it.stored_targets}
        self.columns = dict(settings.extra_columns)
        self.columns |= {name: fill_of(name) for name in TARGET_COLUMNS if name in stored}

    def checkpoint(self, step: int) -> Checkpoint:
        return self._checkpoint(self.ledger.unskipped(step))

    def _checkpoint(self, step: int) -> Checkpoint:
        phases, now = self.timeline.before(step), self.timeline.first_sequence(step)
        spent = {**self._start.spent, **self.timeline.schedules.spent}
        return replace(
            self._start,
            weights=self._start.weights.ahead_of(count_tokens(phases)),
            phases=phases,
            spent={name: it for name, it in spent.items() if it <= now},
            exclusions=self.ledger.exclusions,
            skipped=self.ledger.skipped,
            lost=self.ledger.counts_before(step),
        )

    def rewound(self, step: int) -> Self:
        """The run whose past ends at `step`. Only the size of the later steps may change."""
        past = self._checkpoint(step)
        earlier = type(self)(self.settings, self.sources, self.transform, past)
        end = self.timeline.first_sequence(self.first_new_step)
        if earlier.timeline.mixes(end) != self.timeline.mixes(end):
            raise ConfigError(
                f"step {step} lies before a change of weights, sources or seq_len. Resume from a "
                "checkpoint of that time, or look at the step with batch_at()."
            )
        return earlier

    def epoch_of(self, step: int) -> int:
        return self.course.epoch_of(step)

    def epoch_around(self, step: int) -> range:
        """The steps of the epoch that `step` belongs to. At the run's end, those of the last."""
        epoch = self.epoch_of(max(min(step, self.end_step - 1), 0))
        return range(self.first_step_of(epoch), self.first_step_of(epoch + 1))

    def first_step_of(self, epoch: int) -> int:
        return self.course.first_step_of(epoch)

    def units_in_sequence(self, seq_len: int) -> int:
        return self.course.units_in_sequence(seq_len)

    def progress(self, step: int) -> dict[str, tuple[Fraction, int]]:
        return {
            name: (Fraction(units, self.records[name].units), self.records[name].tokens)
            for name, units in zip(self.names, self.course.units_taken(step), strict=True)
        }

    def share(self, steps: range, rank: int, world_size: int) -> _core.Share:
        step_sizes = [_core.StepsFrom(*it) for it in self.timeline.step_sizes]
        return _core.Share(step_sizes, _core.Range(steps.start, steps.stop), rank, world_size)

    @functools.cached_property
    def kept(self) -> dict[str, int]:
        """The sources that this rank decodes once and keeps, with their bytes.

        They have several lanes in each block, which would each read the same pages.
        """
        kept, room = {}, self.settings.memory_budget // 4
        most_blocks = min(self.lanes // 2, self.lanes // self.world_size)
        for name, blocks in sorted(
            zip(self.names, self.blocks, strict=True), key=lambda it: it[1].units
        ):
            if blocks.blocks > most_blocks or self.records[name].tokens < _FEWEST_TOKENS_KEPT:
                continue
            if (size := blocks.bytes_to_keep()) and size <= room:
                kept[name], room = size, room - size
        return kept

    def packer(
        self, seq_len: int, step: int = -1, *, trace: bool = False, kept: Container[str] = ()
    ) -> _core.TokenPacker:
        """With what is excluded at that step."""
        settings = self.settings
        options = _core.PackOptions(
            pad=settings.pad,
            fills=list(self.columns.values()),
            lookahead=settings.lookahead,
            pad_damage=settings.on_damage == "pad",
            has_targets=any(it.has_targets for it in self.sources.values()),
            trace=trace,
            transform=self.transform,
            seed=settings.seed,
        )
        readings, exclusions = [], {}
        for name, blocks in zip(self.names, self._blocks_for(seq_len), strict=True):
            source = self.sources[name]
            # Which row groups are joined depends on a source's own rows and EOS.
            key = name if settings.join_row_groups else source.catalog.fingerprint.digest
            if key not in exclusions:
                exclusions[key] = self._exclusions(source, blocks, step)
            readings.append(source.reading(blocks, self.columns, exclusions[key], name in kept))
        return _core.TokenPacker(readings, options)

    def prefetch(self, meter: _core.Meter, step: int) -> tuple[_core.Prefetcher, int]:
        settings = self.settings
        order, steps = self.course.order_at(step)
        until = min(steps.stop, self.ledger.next_exclusion(step) or steps.stop)
        share = self.share(range(step, until), settings.rank, settings.world_size)
        resources = _core.Resources(settings.threads, settings.memory_budget)
        packer = self.packer(settings.seq_len, step, kept=self.kept)
        return _core.Prefetcher(order, packer, share, resources, meter), until

    def check_budget(self) -> None:
        settings = self.settings
        length = self.units_in_sequence(settings.seq_len)
        least = self.packer(settings.seq_len).least_budget(settings.largest_batch, length)
        check_budget(settings.memory_budget, least)

    def _exclusions(self, source: OpenSource, blocks: _core.Blocks, step: int) -> _core.Exclusions:
        exclusions = _core.Exclusions()
        for it in self.ledger.excluded_at(step, source.catalog.fingerprint.digest):
            for file in it.files:
                exclusions.add_file(file)
            for file, group in it.row_groups:
                exclusions.add_row_group(blocks, file, group)
            for file, row in it.documents:
                exclusions.add_row(blocks, file, row)
        return exclusions

    def _blocks_for(self, seq_len: int) -> list[_core.Blocks]:
        return [it.blocks(self.settings, seq_len) for it in self.sources.values()]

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
