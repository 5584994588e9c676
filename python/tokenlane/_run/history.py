"""All that a checkpoint's sources have been, and how each goes on after a change."""

import functools
from dataclasses import replace
from fractions import Fraction
from typing import Any

from tokenlane import _core
from tokenlane._catalog.catalog import Catalog
from tokenlane._catalog.selections import Need, Selections
from tokenlane._config.checks import MAX_COUNT
from tokenlane._config.schedule import Schedule
from tokenlane._config.source_parts import Selection
from tokenlane._run.data import Data, cut_for
from tokenlane._run.layout import Cut, packs_bins
from tokenlane._run.orders import has_running_epochs, plan_epochs
from tokenlane._run.rest import Rest, Turn
from tokenlane._run.sources import Corpus, OpenSource
from tokenlane._run.stored import eos_to_add
from tokenlane._run.versions import Version
from tokenlane._state.records import NO_EOS, Shape, Since, SourceRecord
from tokenlane._state.sealed import damaged
from tokenlane.checkpoint import Checkpoint
from tokenlane.errors import CheckpointError


class History:
    """The run up to `saved`, with the data as `corpus` has it now, or else as an index recalls."""

    def __init__(self, corpus: Corpus, saved: Checkpoint) -> None:
        self.corpus, self.saved = corpus, saved
        step_size = saved.phases[-1].step_size if saved.phases else 1
        self.plan = plan_epochs(saved, Schedule.of([(0, step_size)]))
        self.versions: dict[str, list[Version]] = {name: [] for name in saved.sources}
        for slot, (name, record) in enumerate(self.plan.slots):
            shape, own = saved.shape_of(record), self.versions[name]
            open_data = functools.partial(self._recall, name, record, shape)
            catalog = functools.partial(self._catalog_of, name, record)
            carry = functools.partial(self._carry, name, len(own))
            own.append(Version(name, record, shape, self.plan, slot, catalog, open_data, carry))

    def at(self, name: str, step: int) -> Version:
        return self.versions[name][
            self.plan.version_at(name, self.plan.timeline.first_sequence(step))
        ]

    def end_of(self, name: str, number: int) -> int:
        """The step at which that version gave way to the next, or else the checkpoint's."""
        later = self.versions[name][number + 1 :]
        since = later[0].record.since if later else None
        return self.plan.timeline.step_of(since.sequence) if since else self.saved.step

    def last_rows(self, name: str) -> tuple[int, Shape] | None:
        """The length and the shape of the last rows that a source has given, if any."""
        phases = zip(self.plan.timeline.starts, self.saved.phases, strict=False)
        for start, it in reversed(list(phases)):
            if it.weights.get(name):
                return it.seq_len, self.versions[name][self.plan.version_at(name, start)].shape
        return None

    def going_on(
        self, name: str, record: SourceRecord, shape: Shape, data: Data, whole_over: int | None
    ) -> tuple[Since, _core.Tape | None]:
        """How a source goes on from the checkpoint as that, and the rest of its epoch."""
        epoch, turns = self._turns(name, len(self.versions[name]))
        if not turns:
            return Since(self.saved.sequences, epoch), None
        new = Version(
            name, record, shape, self.plan, -1, lambda: data.catalog, lambda _: data, lambda: tape
        )
        rest = Rest(new, epoch, turns, whole_over)
        tape = rest.tape(kept := rest.kept(self.corpus.sources[name].selections))
        since = Since(self.saved.sequences, epoch, tape.size, whole_over, kept.left_out or None)
        return since, tape if tape.size else None

    def selections_of(
        self, name: str, record: SourceRecord, heir: OpenSource | None = None
    ) -> Selections:
        """Those of the files that it had. If it was dropped, they may be among an `heir`'s."""
        sources = self.corpus.sources
        alike = (
            it for it in sources.values() if it.catalog.fingerprint.is_same(record.fingerprint)
        )
        now = sources.get(name) or next((it for it in alike if it.column == record.column), None)
        for it in dict.fromkeys([now, now or heir]):
            if found := self.corpus.catalogs.recall(
                record.fingerprint, it.selections if it else None
            ):
                return found
        advice = "" if now else " Or give the loader that source again, with weight=0."
        raise _unknown(f"which {record.fingerprint.files:,} files source {name!r} had", advice)

    def _catalog_of(self, name: str, record: SourceRecord) -> Catalog:
        return self.selections_of(name, record).catalog

    def _turns(self, name: str, count: int) -> tuple[int, list[Turn]]:
        """The epoch that the first so many versions end in, and their parts in it."""
        turns: list[Turn] = []
        last = self.versions[name][count - 1]
        position = last.position(end := self.end_of(name, count - 1))
        # A source that has run out stays in its last epoch, for what a change may add to that.
        is_spent = position == last.record.position_of(last.record.max_epochs or MAX_COUNT)
        reached = last.record.epochs_at(position)
        epoch = reached // 1 - (is_spent or self._waits(name, reached, end))
        for number in reversed(range(count)):
            version, step = self.versions[name][number], self.end_of(name, number)
            record, since = version.record, version.record.since
            if since and since.left is not None and since.epoch == epoch:
                turns.append(Turn(version, record.start, step))
                continue
            if (start := record.position_of(epoch)) < version.position(step) or turns:
                turns.append(Turn(version, start, step))
            break
        return epoch, turns[::-1]

    def _waits(self, name: str, reached: Fraction, step: int) -> bool:
        """Whether it has just ended its pass in a whole epoch, which other sources go on with."""
        start = self.plan.steps_around(step).start
        if has_running_epochs(self.saved) or reached % 1 or start == step:
            return False
        then = self.at(name, start)
        return then.record.epochs_at(then.position(start)) < reached

    def _carry(self, name: str, number: int) -> _core.Tape:
        version = self.versions[name][number]
        since, (epoch, turns) = version.record.since, self._turns(name, number)
        now = self.corpus.sources.get(name)
        selections = now.selections if now else self.selections_of(name, version.record)
        rest = since and turns and Rest(version, epoch, turns, since.whole_over)
        tape = rest.tape(rest.kept(selections)) if rest else None
        if not (since and tape and tape.size == since.left):
            raise damaged(f"the rest of an epoch of source {name!r} does not add up")
        return tape

    def _recall(self, name: str, record: SourceRecord, shape: Shape, seq_len: int) -> Data:
        selections = self.selections_of(name, record)
        given: Any = self.saved.settings.get("eos") if record.eos is None else record.eos
        is_added = given not in (None, NO_EOS) and "eos" not in (record.inferred or ())
        files = [it for it in selections.catalog.files if it.tokens]
        eos = eos_to_add(files, given if is_added else None)
        joins = packs_bins(shape.packing, bool(record.fim))
        cut = cut_for(shape, Cut(record.block_tokens or 0, joins, True), seq_len, eos, record.fim)
        selection = self._selection(name, record, selections, cut)
        blocks = selections.blocks(Need(selection, cut))
        if (selections.digest(selection), blocks.units) != (record.selection, record.units):
            selections.forget(selection)
            raise _unknown(f"which rows source {name!r} chose")
        return Data(selections.catalog, blocks, selections.entries(selection), eos, record.fim)

    def _selection(
        self, name: str, record: SourceRecord, selections: Selections, cut: _core.Cut
    ) -> Selection:
        """It is found by its digest, or worked out again if the source still has its settings."""
        now = self.corpus.sources.get(name)
        if not record.selection:
            return Selection()
        if now and now.selections is selections and record.selection == now.digest:
            return now.selection
        found = Selection(recalled=record.selection)
        if selections.has(Need(found, cut)):
            return found
        then, still = record.chosen_by or {}, now and now.selections.described(now.selection)
        if not now or not then.items() <= (still or {}).items():
            raise _unknown(
                f"which rows source {name!r} chose by its earlier {' and '.join(then) or 'holdout'}"
            )
        unused: dict[str, Any] = dict.fromkeys((still or {}).keys() - then.keys())
        return replace(now.selection, **unused, recalled=record.selection)


def _unknown(what: str, advice: str = "") -> CheckpointError:
    return CheckpointError(
        f"neither the cache nor an index knows {what}, so what the run has seen cannot be worked "
        "out. Give the index= that the run saved, or its cache_dir. If both are gone, run "
        f"`tokenlane index` with the earlier settings first.{advice}"
    )
