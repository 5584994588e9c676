"""A run of packed tokens."""

import contextlib
import copy
import functools
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tokenlane import _core
from tokenlane._catalog.passes import BY_A_LOADER, Indexing
from tokenlane._config.checks import check_int
from tokenlane._config.ranks import Ranks
from tokenlane._config.schedule import Schedule
from tokenlane._run import resume
from tokenlane._run.course import Course
from tokenlane._run.data import Data
from tokenlane._run.epochs import Account, EpochPlan, RunningEpochs
from tokenlane._run.filling import for_packer
from tokenlane._run.finishing import Columns, interval_rules, target_rules
from tokenlane._run.formats import Format, fixed_room
from tokenlane._run.history import History
from tokenlane._run.layout import Layout
from tokenlane._run.orders import plan_epochs, token_layout
from tokenlane._run.refusals import refuse_new_sources
from tokenlane._run.run import Position, Run
from tokenlane._run.sources import Corpus, open_corpus
from tokenlane._run.weights import check_weights, digest_of, weights_of
from tokenlane._spec.dataset import DatasetSpec
from tokenlane._spec.loader import LoaderSpec
from tokenlane._state.omissions import Lost, added_up
from tokenlane._state.timeline import count_tokens
from tokenlane.checkpoint import Checkpoint
from tokenlane.errors import CheckpointError, ConfigError
from tokenlane.provenance import Piece

if TYPE_CHECKING:
    from tokenlane._run.document_columns import DocumentColumns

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
    spec.check_budget(run.packer().least_budget(run.largest_batch, length))
    return run


class TokenRun(Run):
    spec: LoaderSpec
    changes: Sequence[str] = ()  # Of course, at its resume.
    order: _core.Order  # Only `as_of` sets it.

    def __init__(
        self,
        corpus: Corpus,
        ranks: Ranks,
        layout: Layout[LoaderSpec],
        past: Checkpoint | None = None,
        carried: Mapping[str, _core.Tape | None] = {},
    ) -> None:
        """`past` has the sources as they are now. `carried` spares working out some rests again."""
        super().__init__(layout.spec, ranks, past)
        spec, self.corpus, self.sources = self.spec, corpus, corpus.sources
        _check_batch_tokens(self.largest_batch, spec.seq_len)
        self.storage, self.layout, self.names = corpus.catalogs.storage, layout, list(self.sources)
        self.catalogs = list(dict.fromkeys(it.catalog for it in self.sources.values()))
        self.data = self._data_for(spec.seq_len)
        self.blocks = [it.blocks for it in self.data]
        blocks = dict(zip(self.names, self.blocks, strict=True))
        records = {name: self.sources[name].record(layout, it) for name, it in blocks.items()}
        sizes = {name: self.sources[name].sized(layout, it) for name, it in blocks.items()}
        weights = weights_of(spec, records)
        records = dict(sorted(layout.with_lanes(records, sizes, weights).items()))
        self.lanes = layout.count_lanes(records)
        self._start = Checkpoint(layout.settings, spec.seq_len, weights, records, ())
        tapes = {}
        if past:
            self._start = resume.going_on(past, self._start, spec)
            tapes = self._carried_by(past.step, carried)
        self.records = self._start.sources
        self._follow(plan_epochs(self._start, self.step_sizes, blocks, tapes))
        read = {name for it in (past.phases if past else ()) for name in it.weights}
        self._begun = frozenset(read)
        read -= {*carried}
        self._unchecked = [name for name in self.names if name not in read]
        self.columns = Columns(spec, list(self.sources.values()))

    def _follow(self, epochs: EpochPlan) -> None:
        self.epochs, self.timeline = epochs, epochs.timeline
        self.end_step, self.runs_out = epochs.end_step, epochs.runs_out
        vars(self).pop("format", None)

    def _carried_by(
        self, step: int, known: Mapping[str, _core.Tape | None]
    ) -> dict[str, _core.Tape]:
        tapes = dict(known)
        for name in (it for it in self.names if it not in known and self._start.sources[it].since):
            version = self._past.versions[name][-1]
            tapes[name] = version.first_tape(version.position(step))
        return {name: it for name, it in tapes.items() if it}

    @functools.cached_property
    def _past(self) -> History:
        """Up to its first new step."""
        return History(self.corpus, self._start)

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
        resume.refuse_other_run(saved, self.corpus, layout.settings)
        corpus = self.corpus.as_read_by(saved)
        choices: dict[str, Any] = {"allow_changes": allow_changes, "partly_read": partly_read}
        course = Course(saved, corpus, layout, **choices)
        if course.changed and (as_given := layout.with_given(corpus.spec)) is not layout:
            layout, course = as_given, Course(saved, corpus, as_given, **choices)
        past, carried = saved, dict[str, _core.Tape | None]()
        if course.changed:
            new = type(self)(corpus, self.ranks, layout.anew(course.changed))
            past, carried = course.taken(new._start, dict(zip(new.names, new.data, strict=True)))
            layout = token_layout(self.corpus.spec, past, list)
        after = type(self)(corpus, self.ranks, layout, past, carried)
        after.changes = course.check(after._steps_before(saved.step))
        if allow_changes and self.world_size > 1:
            corpus.catalogs.claim_files(saved.sequences, self.ranks)
        return after.omitting(course.omissions(self.omissions, after.timeline, after.end_step))

    def rewound(self, step: int) -> Self:
        end, past = self.timeline.first_sequence(self.first_new_step), self.history(step)
        if all(it <= past.sequences for it in self.timeline.changes):
            earlier = type(self)(self.corpus, self.ranks, self.layout, past)
            if earlier.timeline.mixes(end) == self.timeline.mixes(end):
                return earlier
        raise ConfigError(
            f"step {step} lies before a change of weights, sources or seq_len. Resume from a "
            "checkpoint of that time, or look at the step with batch_at()."
        )

    def steered(self, step: int, weights: Mapping[str, object]) -> Self:
        """With those weights from that step on."""
        if not isinstance(self.epochs, RunningEpochs) or self.spec.order == 1:
            raise ConfigError(
                "set_weights needs epochs that run into each other, in order 2. Otherwise give the "
                "sources other weights, and resume with allow_changes=True."
            )
        now, shares = count_tokens(self.timeline.before(step)), check_weights(weights, self.names)
        before = [it for it in self._start.weights.points() if it[0] < now]
        run = copy.copy(self)
        run._start = replace(
            self._start,
            weights=Schedule.of([*before, (now, shares)]),
            set_over=digest_of(self.spec),
        )
        run._follow(self.epochs.steered(run._start, self.timeline.first_sequence(step)))
        return run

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

    def state(self, position: Position) -> Checkpoint:
        saved, first = super().state(position), self.timeline.first_sequence
        ahead = [
            range(first(it.start), first(it.stop)) for it in saved.skipped if it.start > saved.step
        ]
        return replace(saved, skipped_ahead=tuple(ahead) or None)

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

    def size_until(self, step: int) -> int:
        return self.timeline.first_sequence(step)

    def progress(self, step: int) -> dict[str, tuple[Fraction, int]]:
        taken = zip(self.names, self.epochs.units_taken(step), self.epochs.records, strict=True)
        return {name: (it.epochs_at(position), it.tokens) for name, position, it in taken}

    def stats_by_source(self, position: Position) -> dict[str, Any]:
        lost = self.lost_at(position)
        accounts = self.epochs.accounts(position.step, self.omissions.skipped, lost)
        taken = self.epochs.tokens_taken(position.step)
        return (
            super().stats_by_source(position)
            | {"tokens": {name: taken[name] for name in self.names}}
            | {
                f"{kind}_tokens": {name: getattr(it, kind) for name, it in accounts.items()}
                for kind in Account._fields
            }
        )

    # Looking at any step

    def versions_until(self, step: int) -> History:
        return History(self.corpus, self.history(max(step, self.first_new_step)))

    def save_index(self, path: Path) -> None:
        """With all of the sources' earlier versions that are known."""
        versions = self._past.versions.values() if resume.can_change(self._start) else ()
        for it in (it for own in versions for it in own):
            with contextlib.suppress(CheckpointError):
                it.data  # noqa: B018
                it.first_tape(it.record.start)
        self.corpus.catalogs.save(path)

    def as_of(self, step: int) -> Self:
        """Only to look at that step, with the data of its time."""
        step = check_int("step", step, 0, self.end_step - 1)
        run, phase = copy.copy(self), self.timeline.phase_at(step)
        if step >= self.first_new_step or not self._start.earlier:
            run.data, run.order = self._data_for(phase.seq_len), self.epochs.order_at(step)[0]
            return run
        if dropped := [name for name, it in phase.weights.items() if it and name not in self.names]:
            raise ConfigError(
                f"step {step} had source {dropped[0]!r}, which this loader does not have. Give it "
                "that source again, with weight=0 if need be."
            )
        then = [self._past.at(name, step) for name, it in sorted(phase.weights.items()) if it]
        orders = {it.slot: it.order(step) for it in then}
        sources = list(map(orders.get, range(len(self.epochs.slots))))
        run.names, run.data = [it.name for it in then], [it.data_for(phase.seq_len) for it in then]
        run.order = _core.Order2(self._past.plan.mixture_at(step), sources)
        run.spec, shape = copy.copy(self.spec), then[0].shape
        vars(run.spec).update(
            packing=shape.packing,
            truncate=shape.truncate or shape.packing == "rows",
            piece_multiple=self.spec.piece_multiple
            if shape.packing == self.spec.packing == "rows"
            else shape.piece_multiple,
            max_documents=self.spec.max_documents
            if shape.packing == "rows"
            else shape.max_documents,
            lookahead=self.spec.lookahead and shape.packing == "concat",
        )
        return run

    def batch_at(
        self, step: int, rank: int | None, world_size: int | None, *, trace: bool = False
    ) -> _core.TokenBatch:
        """Of what `as_of` gave, by reading only what it needs. By default this rank's."""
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
        packer = self.packer(step, trace=trace, as_items=False)
        # The loader's own budget may be in use, and nothing here is needed twice.
        least = packer.least_budget(rows, phase.seq_len if self.spec.packing == "concat" else 1)
        resources = _core.Resources(self.threads, max(min(self.spec.memory_budget, 2**26), least))
        share, meter = self.share(range(step, step + 1), Ranks(rank, ranks)), _core.Meter()
        meter.mute()
        prefetcher = _core.Prefetcher(self.order, packer, share, resources, meter)
        try:
            packed: _core.TokenBatch = prefetcher.next()
        finally:
            prefetcher.close()
        return packed

    def documents(self, traced: _core.TokenBatch) -> list[Piece]:
        """Where the pieces of a batch came from, if it was packed with `trace`."""
        edges, width, pieces = traced.boundaries.tolist(), traced.width, []
        sequences, sources = traced.sequences.tolist(), traced.sources
        sentinels = Counter(dict.fromkeys(traced.infilled, _core.SENTINELS))
        for n, (file, row, start) in enumerate(traced.origins.tolist()):
            if file >= 0:
                sequence, source = sequences[edges[n] // width], sources[edges[n] // width]
                path = self.data[source].paths[file]
                end = start + edges[n + 1] - edges[n] - sentinels[n]
                pieces.append(Piece(sequence, self.names[source], path, row, start, end))
        return pieces

    @functools.cached_property
    def document_columns(self) -> "DocumentColumns":
        from tokenlane._run.document_columns import DocumentColumns  # It imports pyarrow.

        return DocumentColumns(self.spec, self.catalogs)

    # Reading

    def check_sources(self) -> None:
        """Refuse what would be wrong training data, in those that it has not begun to read."""
        refuse_new_sources(self.corpus, self.spec, self._unchecked)
        self._unchecked = []

    def prefetch(self, meter: _core.Meter, step: int) -> tuple[_core.Prefetcher, int]:
        self.check_sources()
        order, steps = self.ahead_of(step)
        share = self.share(steps, self.ranks)
        resources = _core.Resources(self.threads, self.spec.memory_budget)
        packer = self.packer(step, kept=self.kept)
        return _core.Prefetcher(order, packer, share, resources, meter), steps.stop

    def ahead_of(self, step: int) -> tuple[_core.Order, range]:
        """The steps from that one on that one prefetcher can give, and their order."""
        order, steps = self.epochs.order_at(step)
        return order, range(step, min(steps.stop, self.omissions.next_change(step) or steps.stop))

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
        visits = spec.visits or 1
        in_lanes = sum(
            min((it.lanes or 0) * (it.block_tokens or 0), it.tokens) // (it.visits or visits)
            for it in records
        )
        held = _BYTES_A_TOKEN_HELD * in_lanes * (1 + sum(self.columns.widths))
        kept, quarter = {}, spec.memory_budget // 4
        room = min(quarter, 3 * quarter - held // self.world_size)
        for record, name, blocks in sorted(
            zip(records, self.names, self.blocks, strict=True), key=lambda it: it[0].tokens
        ):
            fits = _FEWEST_TOKENS_KEPT <= record.tokens <= room
            if fits and (size := blocks.bytes_to_keep()) and size <= room:
                kept[name], room = size, room - size
        return kept

    @functools.cached_property
    def format(self) -> Format | None:
        """That of a `Dataset`'s items."""
        spec, sources = self.spec, self.sources.values()
        if not isinstance(spec, DatasetSpec):
            return None
        fixed = fixed_room(spec, sources, self.blocks, self.world_size)
        return Format(spec, sources, self.columns, fixed, runs_out=self.runs_out)

    def packer(
        self,
        step: int = -1,
        *,
        trace: bool = False,
        as_items: bool = True,
        kept: Container[str] = (),
    ) -> _core.Packer:
        """With what is excluded at that step. With `trace`, its batches are left as packed."""
        options = _core.PackOptions(
            pad=self.spec.pad,
            fills=[fill for _, fill in self.columns.fills],
            depths=self.columns.widths,
            lookahead=bool(self.spec.lookahead),
            pad_damage=self.spec.on_damage == "pad",
            trace=trace or self.spec.numbers_rows,
            seed=self.spec.seed,
            lists_rows_ahead=bool(self.spec.document_columns and self.document_columns),
        )
        readings = []
        for name, data in zip(self.names, self.data, strict=True):
            excluded = data.exclusions(
                self.omissions.excluded_at(step, name, data.catalog.fingerprint)
            )
            how = name in kept, name not in self._begun, for_packer(data.fim, self.spec.eod)
            readings.append(
                self.sources[name].reading(data.blocks, self.columns.fills, excluded, *how)
            )
        packer = _core.TokenPacker(readings, options)
        if trace:
            return packer
        targets = target_rules(self.spec, self.corpus, self.names, self.columns)
        layout = self.format.maker.layout if as_items and self.format else None
        return _core.Finisher(packer, interval_rules(self.spec, self.columns), targets, layout)

    def _data_for(self, seq_len: int) -> list[Data]:
        return [it.data(self.layout, seq_len) for it in self.sources.values()]


def _check_batch_tokens(rows: int, seq_len: int) -> None:
    if rows * seq_len > MAX_BATCH_TOKENS:
        raise ConfigError(
            f"a batch of {rows:,} sequences of {seq_len:,} tokens is over the limit of "
            f"{MAX_BATCH_TOKENS:,} tokens. Lower batch_size, which counts sequences, or seq_len."
        )
