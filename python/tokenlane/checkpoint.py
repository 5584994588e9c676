"""What a checkpoint holds. It is pure Python, and needs no extension.

docs/formats.md describes the bytes.
"""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from tokenlane._config.checks import MAX_COUNT
from tokenlane._config.schedule import Schedule
from tokenlane._state import fields
from tokenlane._state.fields import NO_EOS, SourceRecord
from tokenlane._state.omissions import Counts, Exclusion, Lost
from tokenlane._state.sealed import STATE_KEY, damaged, seal, unseal
from tokenlane._state.timeline import Phase, Weights, count_steps, count_tokens
from tokenlane.errors import CheckpointError

__all__ = ["NO_EOS", "Checkpoint", "SourceRecord", "from_state_dict", "merge", "to_state_dict"]


@dataclass(frozen=True)
class Checkpoint:
    """Where a job stands. Only `lost` depends on the rank, and nothing on where the files lie."""

    settings: Mapping[str, str | int | bool | None]  # Those that fix the order for good.
    seq_len: int
    weights: Schedule[Weights]  # From here on.
    sources: Mapping[str, SourceRecord]  # Those since dropped too.
    phases: tuple[Phase, ...]
    spent: Mapping[str, int] = field(default_factory=dict)  # Where each reached its max_epochs.
    exclusions: tuple[Exclusion, ...] = ()
    skipped: tuple[range, ...] = ()  # Steps.
    lost: Counts = field(default_factory=dict)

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
        optional = {
            "spent": dict(sorted(self.spent.items())),
            "exclusions": list(map(fields.write_exclusion, self.exclusions)),
            "skipped": [[it.start, it.stop] for it in self.skipped],
            "lost": {key: dict(sorted(self.lost[key].items())) for key in sorted(self.lost)},
        }
        sources = {name: fields.write_source(self.sources[name]) for name in sorted(self.sources)}
        return seal(
            {
                "settings": dict(sorted(self.settings.items())),
                "seq_len": self.seq_len,
                "weights": [[key, fields.write_weights(it)] for key, it in self.weights.points()],
                "sources": sources,
                "phases": [
                    {**vars(phase), "weights": fields.write_weights(phase.weights)}
                    for phase in self.phases
                ],
                **{key: it for key, it in optional.items() if it},
            }
        )

    @classmethod
    def from_bytes(cls, data: bytes | str) -> Self:
        """Raises CheckpointError if it is damaged, or of a later release."""
        body = unseal(data)
        try:
            fields.refuse_unknown(body, cls, "format", "version")
            checkpoint = cls(
                settings=fields.read_typed(body["settings"], dict),
                seq_len=fields.read_count(body["seq_len"], least=1),
                weights=Schedule.of(
                    (fields.read_count(k), fields.read_weights(it)) for k, it in body["weights"]
                ),
                sources={name: fields.read_source(it) for name, it in body["sources"].items()},
                phases=tuple(fields.read_phase(it) for it in body["phases"]),
                spent={name: fields.read_count(it) for name, it in body.get("spent", {}).items()},
                exclusions=tuple(map(fields.read_exclusion, body.get("exclusions", ()))),
                skipped=tuple(
                    range(fields.read_count(a), fields.read_count(b))
                    for a, b in body.get("skipped", ())
                ),
                lost=fields.read_counts(body.get("lost", {})),
            )
            checkpoint._check_sense()
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise damaged(f"a field is missing or wrong ({error})") from None
        return checkpoint

    def _check_sense(self) -> None:
        if self.weights.keys[:1] != (0,) or sorted(self.weights.keys) != list(self.weights.keys):
            raise ValueError("the schedule of weights")
        for weights in (*self.weights.values, *(phase.weights for phase in self.phases)):
            if not weights or not weights.keys() <= self.sources.keys():
                raise ValueError("the sources that have weights")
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
