"""What a checkpoint holds. It is pure Python, and needs no extension.

docs/formats.md describes the bytes.
"""

import functools
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

from tokenlane._config.checks import MAX_COUNT, MAX_ID, MAX_LANES, MAX_VISITS
from tokenlane._config.schedule import Schedule
from tokenlane._state import sealed
from tokenlane._state.omissions import Counts, Exclusion, gathered
from tokenlane._state.records import NO_EOS, Shape, SourceRecord
from tokenlane._state.sealed import STATE_KEY, Digest, Positive, damaged, seal, unseal
from tokenlane._state.timeline import Phase, Weights, count_steps, count_tokens, in_full, shortened
from tokenlane.errors import CheckpointError

__all__ = ["NO_EOS", "Checkpoint", "SourceRecord", "from_state_dict", "merge", "to_state_dict"]

# The fields that are written only if they hold something.
_IF_EMPTY: dict[str, Any] = {
    "spent": {},
    "exclusions": [],
    "skipped": [],
    "lost": {},
    "earlier": {},
}
_ALWAYS = ("settings", "seq_len", "weights", "sources", "phases")


@dataclass(frozen=True)
class Checkpoint:
    """Where a job stands. Only `lost` depends on the rank, and nothing on where the files lie."""

    # Those that fix the order for good.
    settings: Annotated[
        Mapping[str, str | int | bool | list[str] | None],
        functools.partial(sealed.read_typed, dict),
    ]
    seq_len: Positive
    weights: Schedule[Weights]  # From here on.
    sources: Mapping[str, SourceRecord]  # Those since dropped too.
    phases: tuple[Phase, ...]
    spent: Mapping[str, int] = field(default_factory=dict)  # Where max_epochs ended a weight.
    exclusions: tuple[Exclusion, ...] = ()
    skipped: tuple[range, ...] = ()  # Steps.
    lost: Counts = field(default_factory=dict)
    # What each source was before its changes, oldest first.
    earlier: Mapping[str, tuple[SourceRecord, ...]] = field(default_factory=dict)
    set_over: Digest | None = None  # Of the loader's own weights, if `set_weights` replaced them.
    skipped_ahead: tuple[range, ...] | None = None  # Sequences, since later steps may be resized.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"earlier": {}} | state)  # A pickled loader may be older than that key.

    @property
    def order(self) -> int:
        """Which order the run is in."""
        return 2 if "order" in self.settings else 1

    @property
    def step(self) -> int:
        """That of the next batch."""
        return int(count_steps(self.phases))

    @property
    def sequences(self) -> int:
        """Those that the whole job has had."""
        return sum(phase.sequences for phase in self.phases)

    @property
    def epoch_of(self) -> tuple[str, ...] | None:
        """The sources of which one pass is an epoch, if those are not all."""
        names = self.settings.get("epoch_of")
        return tuple(sorted(names)) if isinstance(names, list) else None

    def versions_of(self, name: str) -> tuple[SourceRecord, ...]:
        """All that a source has been, oldest first."""
        return *self.earlier.get(name, ()), self.sources[name]

    def shape_of(self, record: SourceRecord) -> Shape:
        """How one of those was packed and ordered."""
        return record.shape or Shape.of(self.settings, self.seq_len)

    def to_bytes(self) -> bytes:
        """As `loader.checkpoint()` gives it."""
        # Settings stay as they were read, since those of a later release may be of any type.
        body: dict[str, Any] = {"settings": dict(sorted(self.settings.items()))}
        body |= {key: sealed.to_json(it) for key, it in vars(self).items() if key not in body}
        body["phases"] = shortened(self.phases, body["phases"])
        return seal({key: it for key, it in body.items() if it or key in _ALWAYS})

    @classmethod
    def from_bytes(cls, data: bytes | str) -> Self:
        """Raises CheckpointError if it is damaged, or of a later release."""
        body = {key: it for key, it in unseal(data).items() if key not in ("format", "version")}
        try:
            body["phases"] = in_full(body["phases"])
            checkpoint: Self = sealed.read_record(cls, _IF_EMPTY | body)
            checkpoint._check_sense()
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise damaged(f"a field is missing or wrong ({error})") from None
        return checkpoint

    def _check_sense(self) -> None:
        if self.settings.get("order", 2) != 2:
            raise CheckpointError(
                f"the checkpoint is in order {self.settings['order']!r}, which this tokenlane does "
                "not know. Install the release that wrote it, or a later one."
            )
        records = [it for name in self.sources for it in self.versions_of(name)]
        self._check_versions()
        if self.settings["packing"] != "table":
            sealed.read_record(Shape, sealed.to_json(Shape.of(self.settings, self.seq_len)))
        for own in records if self.order == 2 else ():
            lanes, block_tokens = own.lanes or 0, own.block_tokens or 0
            if not (own.group_units and 0 < lanes <= MAX_LANES and 0 < block_tokens <= MAX_ID):
                raise ValueError("a source's lanes or blocks")
            if max(own.visits or 1, self.shape_of(own).visits) > MAX_VISITS:
                raise ValueError("a source's visits")
        for fim in (it.fim for it in records if it.fim):
            ids = fim.prefix, fim.middle, fim.suffix, fim.bos or 0, fim.eos or 0
            if max(fim.rate, fim.spm_rate) > 1 or max(*ids, fim.seq_len or 0) > MAX_ID:
                raise ValueError("a source's fim")
        if self.weights.keys[:1] != (0,) or sorted(self.weights.keys) != list(self.weights.keys):
            raise ValueError("the schedule of weights")
        for weights in (*self.weights.values, *(phase.weights for phase in self.phases)):
            if not weights or not weights.keys() <= self.sources.keys():
                raise ValueError("the sources that have weights")
        mixes = [(it.epoch_of, it.weights) for it in self.phases]
        for named, weights in [*mixes, (None, self.weights.values[0])]:
            shares = [weights[name] for name in named or self.epoch_of or ()]
            if shares and not any(shares):
                raise ValueError("the sources of an epoch")
        totals = {sum(it.weights.values()) for it in self.phases}
        totals -= {0} if self.order == 1 else set()  # Its sources lose their weights as they end.
        if totals | {sum(it.values()) for it in self.weights.values} != {1}:
            raise ValueError("weights that do not add up to 1")
        for _, alike in itertools.groupby(self.phases, lambda phase: phase.step_size):
            if count_steps(alike).denominator != 1:
                raise ValueError("a part of a step")
        if count_tokens(self.phases) >= MAX_COUNT:
            raise ValueError("too many tokens")
        if any(name not in self.sources or it > self.sequences for name, it in self.spent.items()):
            raise ValueError("a source that is spent")
        prints = [it.fingerprint for it in records]
        for it in self.exclusions:
            last = it.last_file
            if not any(it.dataset in (of.digest, of.key) and last < of.files for of in prints):
                raise ValueError("an excluded file")
        edges = [edge for it in self.skipped for edge in (it.start, it.stop)]
        if edges != sorted(set(edges)) or any(self.step in it for it in self.skipped):
            raise ValueError("the skipped steps")

    def _check_versions(self) -> None:
        ends = {0, *itertools.accumulate(it.sequences for it in self.phases)}
        for name in {*self.sources, *self.earlier}:
            first, *later = self.versions_of(name)
            starts = [it.since.sequence if it.since else -1 for it in later]
            if first.since or starts != sorted(starts) or not ends.issuperset(starts):
                raise ValueError("the changes of a source")
            if any(it.carried_end + it.units > MAX_COUNT // 2 for it in later):
                raise ValueError("too many epochs")
            if later and (self.order == 1 or not all(it.shape for it in self.earlier[name])):
                raise ValueError("what a source was before")


def merge(parts: Iterable[bytes]) -> bytes:
    """Join the ranks' checkpoints, in any order, into the job's.

    Each rank's is already the job's, so this checks that they agree. It also gathers their counts
    of excluded and damaged tokens.

    Raises:
        CheckpointError: The parts come from different runs or steps.
    """
    if isinstance(parts, bytes | bytearray | str):
        raise CheckpointError("merge takes a list of checkpoints, one from each rank, not one.")
    holders: dict[bytes, list[int]] = {}
    counts: list[Counts] = []
    for number, part in enumerate(parts):
        try:
            saved = Checkpoint.from_bytes(part)
        except CheckpointError as error:
            raise CheckpointError(f"part {number}: {error}") from None
        holders.setdefault(replace(saved, lost={}).to_bytes(), []).append(number)
        counts.append(saved.lost)
    if not holders:
        raise CheckpointError("there is no checkpoint to merge. Give one from each rank.")
    usual, *others = sorted(holders, key=lambda data: -len(holders[data]))
    if others:
        faults = [
            f"{_name_parts(holders[other])} against {_name_parts(holders[usual])}: "
            + _describe_difference(Checkpoint.from_bytes(other), Checkpoint.from_bytes(usual))
            for other in others[:4]
        ]
        raise CheckpointError(
            f"the checkpoints differ, counting from 0: {'; '.join(faults)}. Save on every rank "
            "of one job, after the same step."
        )
    return replace(Checkpoint.from_bytes(usual), lost=gathered(counts)).to_bytes()


def to_state_dict(data: bytes) -> dict[str, Any]:
    """Text, which every way of saving a state dict can hold."""
    return {STATE_KEY: data.decode()}


def from_state_dict(state: Mapping[str, Any]) -> bytes | str:
    """The checkpoint that a `state_dict()` holds."""
    if not isinstance(state, Mapping) or STATE_KEY not in state:
        found = f"has the keys {list(state)}" if isinstance(state, Mapping) else "is no mapping"
        raise CheckpointError(
            f'the state {found}, and lacks "{STATE_KEY}". Give what state_dict() returned, or give '
            "a checkpoint's bytes to resume()."
        )
    data: bytes | str = state[STATE_KEY]
    return data


def _name_parts(numbers: list[int]) -> str:
    more = f" and {len(numbers) - 8} more" if len(numbers) > 8 else ""
    return f"part{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:8]))}{more}"


def _describe_difference(one: Checkpoint, other: Checkpoint) -> str:
    def figures(it: Checkpoint) -> dict[str, object]:
        return {**it.settings, "seq_len": it.seq_len, "step": it.step, "sequences": it.sequences}

    ours, theirs = figures(one), figures(other)
    found = [
        f"{name} {ours.get(name)!r} against {theirs.get(name)!r}"
        for name in ours | theirs
        if ours.get(name) != theirs.get(name)
    ]
    found += [
        f"other data in source {name!r}"
        for name in {**one.sources, **other.sources}
        if one.sources.get(name) != other.sources.get(name)
    ]
    found += ["other exclusions"] * (one.exclusions != other.exclusions)
    found += ["other skipped steps"] * (one.skipped != other.skipped)
    return ", ".join(found) or ("other weights" if one.weights != other.weights else "other phases")
