"""What a checkpoint holds. It is pure Python, and needs no extension.

docs/formats.md describes the bytes.
"""

import functools
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Annotated, Any, Self

from tokenlane._config.checks import MAX_COUNT, MAX_ID, MAX_LANES
from tokenlane._config.schedule import Schedule
from tokenlane._state import sealed
from tokenlane._state.fingerprint import Fingerprint
from tokenlane._state.omissions import Counts, Exclusion, Lost
from tokenlane._state.sealed import STATE_KEY, Digest, Positive, damaged, seal, unseal
from tokenlane._state.timeline import Phase, Weights, count_steps, count_tokens
from tokenlane.errors import CheckpointError

__all__ = ["NO_EOS", "Checkpoint", "SourceRecord", "from_state_dict", "merge", "to_state_dict"]

NO_EOS = -1
"""The `eos` of a `SourceRecord` whose source has `eos=False`."""

# The fields that are written only if they hold something.
_IF_EMPTY: dict[str, Any] = {"spent": {}, "exclusions": [], "skipped": [], "lost": {}}


@dataclass(frozen=True)
class SourceRecord:
    """What a checkpoint holds of one source, to tell it from any other."""

    column: str
    tokens: int
    units: Positive  # What the order deals out: tokens, rows or bins.
    fingerprint: Fingerprint
    # Its own, or NO_EOS. None where it has the loader's.
    eos: Annotated[int, functools.partial(sealed.read_count, least=NO_EOS)] | None = None
    selection: Digest | None = None  # A digest of the chosen rows. None if those are all.
    max_epochs: Positive | None = None
    holdout: Fraction | None = None  # The share of its files that no source may train on.
    inferred: tuple[str, ...] | None = None  # The settings that were taken from its files.
    # What order 2 has picked for it.
    block_tokens: Positive | None = None
    group_units: Positive | None = None
    lanes: Positive | None = None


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

    def to_bytes(self) -> bytes:
        """As `loader.checkpoint()` gives it."""
        # Settings stay as they were read, since those of a later release may be of any type.
        body = {"settings": dict(sorted(self.settings.items()))}
        body |= {key: sealed.to_json(it) for key, it in vars(self).items() if key not in body}
        return seal({key: it for key, it in body.items() if it or key not in _IF_EMPTY})

    @classmethod
    def from_bytes(cls, data: bytes | str) -> Self:
        """Raises CheckpointError if it is damaged, or of a later release."""
        body = {key: it for key, it in unseal(data).items() if key not in ("format", "version")}
        try:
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
        for own in self.sources.values() if self.order == 2 else ():
            lanes, block_tokens = own.lanes or 0, own.block_tokens or 0
            if not (own.group_units and 0 < lanes <= MAX_LANES and 0 < block_tokens <= MAX_ID):
                raise ValueError("a source's lanes or blocks")
        if self.weights.keys[:1] != (0,) or sorted(self.weights.keys) != list(self.weights.keys):
            raise ValueError("the schedule of weights")
        for weights in (*self.weights.values, *(phase.weights for phase in self.phases)):
            if not weights or not weights.keys() <= self.sources.keys():
                raise ValueError("the sources that have weights")
        totals = {sum(it.weights.values()) for it in self.phases} - {0}  # 0 once all have run out.
        if totals | {sum(it.values()) for it in self.weights.values} != {1}:
            raise ValueError("weights that do not add up to 1")
        for _, alike in itertools.groupby(self.phases, lambda phase: phase.step_size):
            if count_steps(alike).denominator != 1:
                raise ValueError("a part of a step")
        if count_tokens(self.phases) >= MAX_COUNT:
            raise ValueError("too many tokens")
        if any(name not in self.sources or it > self.sequences for name, it in self.spent.items()):
            raise ValueError("a source that is spent")
        prints = [it.fingerprint for it in self.sources.values()]
        for it in self.exclusions:
            last = it.last_file
            if not any(of.digest == it.dataset and last < of.files for of in prints):
                raise ValueError("an excluded file")
        edges = [edge for it in self.skipped for edge in (it.start, it.stop)]
        if edges != sorted(set(edges)) or any(self.step in it for it in self.skipped):
            raise ValueError("the skipped steps")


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
    lost: dict[str, Mapping[str, Lost]] = {}
    for number, part in enumerate(parts):
        try:
            saved = Checkpoint.from_bytes(part)
        except CheckpointError as error:
            raise CheckpointError(f"part {number}: {error}") from None
        holders.setdefault(replace(saved, lost={}).to_bytes(), []).append(number)
        for rank, counts in saved.lost.items():
            lost[rank] = max(counts, lost.get(rank, {}), key=lambda it: sum(map(sum, it.values())))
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
    return replace(Checkpoint.from_bytes(usual), lost=lost).to_bytes()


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
