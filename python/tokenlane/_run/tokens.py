"""A run of packed tokens."""

import functools
from collections.abc import Container, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any, Self

from tokenlane import _core
from tokenlane._catalog.passes import BY_A_LOADER, Indexing
from tokenlane._config.checks import check_int
from tokenlane._config.paths import PathName
from tokenlane._config.ranks import Ranks
from tokenlane._config.schedule import Schedule
from tokenlane._config.targets import TARGET_COLUMNS, fill_of
from tokenlane._run import resume
from tokenlane._run.epochs import Account
from tokenlane._run.layout import Layout
from tokenlane._run.orders import plan_epochs, token_layout
from tokenlane._run.places import FileFinder
from tokenlane._run.refusals import refuse_new_sources
from tokenlane._run.run import Position, Run
from tokenlane._run.sources import Corpus, OpenSource, open_corpus
from tokenlane._spec.loader import LoaderSpec
from tokenlane._state.omissions import Lost, added_up
from tokenlane._state.timeline import Weights, count_tokens
from tokenlane.checkpoint import Checkpoint, SourceRecord
from tokenlane.errors import ConfigError
from tokenlane.provenance import Piece

MAX_BATCH_TOKENS = 2**30
_FEWEST_TOKENS_KEPT = 2**16  # Fewer cost nothing to read again.
_BYTES_A_TOKEN_HELD = 2.5  # Lanes hold over half of their visits, and buffers are rounded up.


def open_run(spec: LoaderSpec, ranks: Ranks, indexing: Indexing = BY_A_LOADER) -> "TokenRun":
    """Index the data, and give the run from its beginning."""
    world_size = ranks.world_size
    _check_batch_tokens(max(spec.step_sizes(world_size).values) // world_size, spec.seq_len)
    corpus = open_corpus(spec, indexing)
    run = TokenRun(corpus, ranks, corpus.layout)
    length = run.epochs.units_in_sequence(spec.seq_len)
    spec.check_budget(run.packer(spec.seq_len).least_budget(run.largest_batch, length))
    return run


class TokenRun(Run):
    spec: LoaderSpec

    def __init__(
        self,
        corpus: Corpus,
        ranks: Ranks,
        layout: Layout[LoaderSpec],
        past: Checkpoint | None = None,
    ) -> None:
        super().__init__(layout.spec, ranks, past)
        spec, self.corpus, self.sources = self.spec, corpus, corpus.sources
        _check_batch_tokens(self.largest_batch, spec.seq_len)
        self.storage, self.layout, self.names = corpus.catalogs.storage, layout, list(self.sources)
        self.catalogs = list(dict.fromkeys(it.catalog for it in self.sources.values()))
        self.blocks = self._blocks_for(spec.seq_len)
        blocks = dict(zip(self.names, self.blocks, strict=True))
        records = {name: self.sources[name].record(it) for name, it in blocks.items()}
        sizes = {name: self.sources[name].sized(layout, it) for name, it in blocks.items()}
        weights = self._weights(records)
        records = layout.with_lanes(records, sizes, weights)
        self.lanes = layout.count_lanes(records)
        self.records = dict(sorted({**(past.sources if past else {}), **records}.items()))
        self._start = Checkpoint(layout.settings, spec.seq_len, weights, self.records, ())
        if past:
            spent = {
                name: sequence
                for name, sequence in past.spent.items()
                if self.records[name].max_epochs == past.sources[name].max_epochs
            }
            self._start = replace(self._start, phases=past.phases, spent=spent)
        self.epochs = plan_epochs(self._start, self.step_sizes, blocks)
        read = {name for it in (past.phases if past else ()) for name in it.weights}
        self._unchecked = [name for name in self.names if name not in read]
        self.timeline = self.epochs.timeline
        self.end_step, self.runs_out = self.epochs.end_step, self.epochs.runs_out
        # The batches' aligned arrays, each with what it holds at padding.
        stored = {name for it in self.sources.values() for name in it.stored_targets}
        self.columns = dict(spec.extra_columns or {})
        self.columns |= {name: fill_of(name) for name in TARGET_COLUMNS if name in stored}

    # Other runs

    def on_ranks(self, ranks: Ranks) -> Self:
        return type(self)(self.corpus, ranks, self.layout)

    def laid_out_as(self, saved: Checkpoint) -> Self:
        """A new run, which takes what was not given from `saved`. It checks nothing against it."""
        layout = token_layout(self.corpus.spec, saved, list)
        return type(self)(self.corpus.as_read_by(saved), self.ranks, layout)

    def resumed(
        self, saved: Checkpoint, *, allow_changes: bool = False, partly_read: str | None = None
    ) -> Self:
        """What this run excludes stays out too."""
        resume.refuse_other_loader(saved, table=False)
        layout = token_layout(self.corpus.spec, saved, list)
        resume.refuse_other_settings(saved.settings, layout.settings)
        resume.refuse_other_corpus(saved, self.corpus)
        corpus = self.corpus.as_read_by(saved)
        after = type(self)(corpus, self.ranks, layout, saved)
        ours = after._steps_before(saved.step)
        if allow_changes and not partly_read:
            resume.refuse_longer_rows(saved, ours, after.epochs.with_holes(saved.step))
        resume.check_changes(saved, ours, corpus, allow_changes)
        omissions = resume.omissions_after(saved, self.omissions, corpus, after.end_step)
        return after.omitting(omissions)

    def rewound(self, step: int) -> Self:
        earlier = type(self)(self.corpus, self.ranks, self.layout, self.history(step))
        end = self.timeline.first_sequence(self.first_new_step)
        if earlier.timeline.mixes(end) != self.timeline.mixes(end):
            raise ConfigError(
                f"step {step} lies before a change of weights, sources or seq_len. Resume from a "
                "checkpoint of that time, or look at the step with batch_at()."
            )
        return earlier

    # Positions

    def _steps_before(self, step: int) -> Checkpoint:
        phases, now = self.timeline.before(step), self.timeline.first_sequence(step)
        spent = {**self._start.spent, **self.timeline.schedules.spent}
        return replace(
            self._start,
            weights=self._start.weights.ahead_of(count_tokens(phases)),
            phases=phases,
            spent={name: it for name, it in spent.items() if it <= now},
        )

    def after(self, position: Position, packed: _core.TokenBatch) -> Position:
        after = super().after(position, packed)
        lost = [
            {self.names[source]: Lost(damaged=tokens) if damage else Lost(excluded=tokens)}
            for source, _, _, tokens, damage in packed.losses()
        ]
        return after._replace(lost=added_up([position.lost, *lost])) if lost else after

    def epoch_of(self, step: int) -> int:
        return self.epochs.epoch_of(step)

    def epoch_around(self, step: int) -> range:
        epoch = self.epoch_of(max(min(step, self.end_step - 1), 0))
        return range(self.first_step_of(epoch), self.first_step_of(epoch + 1))

    def first_step_of(self, epoch: int) -> int:
        return self.epochs.first_step_of(epoch)

    def progress(self, step: int) -> dict[str, tuple[Fraction, int]]:
        return {
            name: (Fraction(units, self.records[name].units), self.records[name].tokens)
            for name, units in zip(self.names, self.epochs.units_taken(step), strict=True)
        }

    def stats_by_source(self, position: Position) -> dict[str, Any]:
        lost = self.lost_at(position)
        accounts = self.epochs.accounts(position.step, self.omissions.skipped, lost)
        return super().stats_by_source(position) | {
            f"{kind}_tokens": {name: getattr(it, kind) for name, it in accounts.items()}
            for kind in Account._fields
        }

    # Looking at any step

    def batch_at(
        self, step: int, rank: int | None, world_size: int | None, *, trace: bool = False
    ) -> _core.TokenBatch:
        """From threads that read only what it needs. By default this rank's."""
        step = check_int("step", step, 0, self.end_step - 1)
        ranks = self.world_size if world_size is None else check_int("world_size", world_size, 1)
        if rank is None and ranks not in (1, self.world_size):
            raise ConfigError(f"the world size is {ranks}, so give the rank too.")
        rank = self.rank % ranks if rank is None else rank
        rank = check_int(f"rank (of a world size of {ranks})", rank, 0, ranks - 1)
        phase = self.timeline.phase_at(step)
        if phase.step_size % ranks:
            raise ConfigError(
                f"step {step} had {phase.step_size} sequences, which {ranks} ranks cannot share "
                "evenly. Give the world_size of that time, or world_size=1 for the whole job."
            )
        rows = phase.step_size // ranks
        _check_batch_tokens(rows, phase.seq_len)
        packer = self.packer(phase.seq_len, step, trace=trace)
        # The loader's own budget may be in use, and nothing here is needed twice.
        least = packer.least_budget(rows, self.epochs.units_in_sequence(phase.seq_len))
        resources = _core.Resources(self.threads, max(min(self.spec.memory_budget, 2**26), least))
        share, meter = self.share(range(step, step + 1), Ranks(rank, ranks)), _core.Meter()
        meter.mute()
        order, _ = self.epochs.order_at(step)
        prefetcher = _core.Prefetcher(order, packer, share, resources, meter)
        try:
            packed: _core.TokenBatch = prefetcher.next()
        finally:
            prefetcher.close()
        return packed

    def documents(self, traced: _core.TokenBatch) -> list[Piece]:
        """Where the pieces of a batch came from, if it was packed with `trace`."""
        files = [source.catalog.files for source in self.sources.values()]
        return [
            Piece(sequence, self.names[source], files[source][file].info.path, row, start, end)
            for sequence, source, file, row, start, end in traced.origins()
        ]

    def find(self, file: PathName, row: int, before: int) -> list[int]:
        row, end = check_int("row", row, 0), check_int("before", before, 0, self.end_step)
        found, lookahead = set(), int(bool(self.spec.lookahead))
        for source, number in FileFinder(self.corpus).holders_of(file):
            step, last = 0, min(end, self._excluded_from(source, number, row))
            while step <= last:  # The first round also checks the row.
                order, steps = self.epochs.order_at(step)
                sequences = self.timeline.first_sequence(min(steps.stop, last))
                place = source, self.blocks[source], number, row
                found |= set(_core.find_row(order, *place, sequences, lookahead))
                step = steps.stop + (steps.stop >= last)
        steps_found = set(map(self.timeline.step_of, found))
        return sorted(it for it in steps_found if self.omissions.unskipped(it) == it)

    def _excluded_from(self, source: int, file: int, row: int) -> int:
        dataset = self.records[self.names[source]].fingerprint.digest
        for it in self.omissions.excluded_at(self.end_step, dataset):
            group = self.blocks[source].row_group_of(file, row)
            if file in it.files or (file, group) in it.row_groups or (file, row) in it.documents:
                return it.step
        return self.end_step

    # Reading

    def check_sources(self) -> None:
        """Refuse what would be wrong training data, in those that it has not begun to read."""
        refuse_new_sources(self.corpus, self.spec, self._unchecked)
        self._unchecked = []

    def prefetch(self, meter: _core.Meter, step: int) -> tuple[_core.Prefetcher, int]:
        self.check_sources()
        order, steps = self.epochs.order_at(step)
        until = min(steps.stop, self.omissions.next_change(step) or steps.stop)
        share = self.share(range(step, until), self.ranks)
        resources = _core.Resources(self.threads, self.spec.memory_budget)
        packer = self.packer(self.spec.seq_len, step, kept=self.kept)
        return _core.Prefetcher(order, packer, share, resources, meter), until

    def share(self, steps: range, ranks: Ranks) -> _core.Share:
        step_sizes = [_core.StepsFrom(*it) for it in self.timeline.step_sizes]
        return _core.Share(step_sizes, _core.Range(steps.start, steps.stop), *ranks)

    @functools.cached_property
    def kept(self) -> dict[str, int]:
        """The sources that this rank decodes once and keeps, with their bytes.

        They are the smallest, as far as the lanes leave room, if their blocks are read again.
        """
        spec, records = self.spec, [self.records[name] for name in self.names]
        if (not spec.shuffle or spec.visits == 1) and self.world_size <= self.lanes:
            return {}
        in_lanes = sum(min((it.lanes or 0) * (it.block_tokens or 0), it.tokens) for it in records)
        held = _BYTES_A_TOKEN_HELD * in_lanes * (1 + len(self.columns)) // (spec.visits or 1)
        kept, quarter = {}, spec.memory_budget // 4
        room = min(quarter, 3 * quarter - held // self.world_size)
        for record, name, blocks in sorted(
            zip(records, self.names, self.blocks, strict=True), key=lambda it: it[0].tokens
        ):
            fits = _FEWEST_TOKENS_KEPT <= record.tokens <= room
            if fits and (size := blocks.bytes_to_keep()) and size <= room:
                kept[name], room = size, room - size
        return kept

    def packer(
        self, seq_len: int, step: int = -1, *, trace: bool = False, kept: Container[str] = ()
    ) -> _core.TokenPacker:
        """With what is excluded at that step."""
        options = _core.PackOptions(
            pad=self.spec.pad,
            fills=list(self.columns.values()),
            lookahead=bool(self.spec.lookahead),
            pad_damage=self.spec.on_damage == "pad",
            trace=trace,
            transform=self.corpus.transform,
            seed=self.spec.seed,
        )
        readings, exclusions = [], {}
        for name, blocks in zip(self.names, self._blocks_for(seq_len), strict=True):
            source = self.sources[name]
            # Which row groups are joined depends on a source's own rows and EOS.
            key = name if self.spec.packing == "best_fit" else source.catalog.fingerprint.digest
            if key not in exclusions:
                exclusions[key] = self._exclusions(source, blocks, step)
            readings.append(source.reading(blocks, self.columns, exclusions[key], name in kept))
        return _core.TokenPacker(readings, options)

    def _exclusions(self, source: OpenSource, blocks: _core.Blocks, step: int) -> _core.Exclusions:
        exclusions = _core.Exclusions()
        for it in self.omissions.excluded_at(step, source.catalog.fingerprint.digest):
            for file in it.files:
                exclusions.add_file(file)
            for file, group in it.row_groups:
                exclusions.add_row_group(blocks, file, group)
            for file, row in it.documents:
                exclusions.add_row(blocks, file, row)
        return exclusions

    def _blocks_for(self, seq_len: int) -> list[_core.Blocks]:
        return [it.blocks(self.layout, seq_len) for it in self.sources.values()]

    def _weights(self, records: Mapping[str, SourceRecord]) -> Schedule[Weights]:
        schedules = {
            name: source.given.weight or Schedule.of([(0, Fraction(records[name].units))])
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


def _check_batch_tokens(rows: int, seq_len: int) -> None:
    if rows * seq_len > MAX_BATCH_TOKENS:
        raise ConfigError(
            f"a batch of {rows:,} sequences of {seq_len:,} tokens is over the limit of "
            f"{MAX_BATCH_TOKENS:,} tokens. Lower batch_size, which counts sequences, or seq_len."
        )
