"""What a checkpoint holds. Pure Python; docs/formats.md describes the bytes."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self, TypeVar

from tokenlane._config.checks import MAX_COUNT
from tokenlane._config.schedule import Schedule
from tokenlane._state.fingerprint import Fingerprint
from tokenlane._state.sealed import STATE_KEY, damaged, seal, unseal
from tokenlane._state.timeline import Phase, Weights, count_steps, count_tokens
from tokenlane.errors import CheckpointError

NO_EOS = -1

T = TypeVar("T")


@dataclass(frozen=True)
class SourceRecord:
    column: str
    tokens: int
    units: int  # What the order deals out: tokens, rows or bins.
    fingerprint: Fingerprint
    eos: int | None = None  # Its own, or NO_EOS. None where it has the loader's.


@dataclass(frozen=True)
class Checkpoint:
    """Where a job stands. Nothing in it depends on the rank or on where the files lie."""

    settings: Mapping[str, str | int | bool | None]  # Those that fix the order for good.
    seq_len: int
    weights: Schedule[Weights]  # From here on.
    sources: Mapping[str, SourceRecord]  # Those since dropped too.
    phases: tuple[Phase, ...]

    @property
    def step(self) -> int:
        return int(count_steps(self.phases))

    @property
    def sequences(self) -> int:
        return sum(phase.sequences for phase in self.phases)

    def to_bytes(self) -> bytes:
        return seal(
            {
                "settings": dict(sorted(self.settings.items())),
                "seq_len": self.seq_len,
                "weights": [[key, _write_weights(it)] for key, it in self.weights.points()],
                "sources": {it: _write_source(self.sources[it]) for it in sorted(self.sources)},
                "phases": [
                    {**vars(phase), "weights": _write_weights(phase.weights)}
                    for phase in self.phases
                ],
            },
            # The oldest that holds it. Version 1 would resume without a source's own EOS.
            version=2 if any(it.eos is not None for it in self.sources.values()) else 1,
        )

    @classmethod
    def from_bytes(cls, data: bytes | str) -> Self:
        body = unseal(data)
        try:
            _refuse_unknown(body, cls, "format", "version")
            checkpoint = cls(
                settings=_typed(body["settings"], dict),
                seq_len=_count(body["seq_len"], least=1),
                weights=Schedule.of((_count(k), _read_weights(it)) for k, it in body["weights"]),
                sources={name: _read_source(it) for name, it in body["sources"].items()},
                phases=tuple(_read_phase(it) for it in body["phases"]),
            )
            checkpoint._check_sense()
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise damaged(f"a field is missing or wrong ({error})") from None
        return checkpoint

    def _check_sense(self) -> None:
        if self.weights.keys[:1] != (0,) or sorted(self.weights.keys) != list(self.weights.keys):
            raise ValueError("the schedule of weights")
        for weights in (*self.weights.values, *(phase.weights for phase in self.phases)):
            if not weights.keys() <= self.sources.keys():
                raise ValueError("a weight without its source")
        for _, alike in itertools.groupby(self.phases, lambda phase: phase.step_size):
            if count_steps(alike).denominator != 1:
                raise ValueError("a part of a step")
        if count_tokens(self.phases) >= MAX_COUNT:
            raise ValueError("too many tokens")


def merge(parts: Iterable[bytes]) -> bytes:
    """Join the ranks' checkpoints, in any order, into the job's.

    Each rank's is already the job's, so this checks that they agree.

    Raises:
        CheckpointError: The parts come from different runs or steps.
    """
    if isinstance(parts, bytes | bytearray | str):
        raise CheckpointError("merge takes a list of checkpoints, one from each rank, not one.")
    holders: dict[bytes, list[int]] = {}
    for number, part in enumerate(parts):
        try:
            holders.setdefault(Checkpoint.from_bytes(part).to_bytes(), []).append(number)
        except CheckpointError as error:
            raise CheckpointError(f"part {number}: {error}") from None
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
    return usual


def to_state_dict(data: bytes) -> dict[str, Any]:
    """Text, which every way of saving a state dict can hold."""
    return {STATE_KEY: data.decode()}


def from_state_dict(state: Mapping[str, Any]) -> bytes | str:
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
    return ", ".join(found) or ("other weights" if one.weights != other.weights else "other phases")


def _write_weights(weights: Weights) -> dict[str, str]:
    return {name: str(share) for name, share in sorted(weights.items())}


def _read_weights(written: dict[str, str]) -> Weights:
    if not all(re.fullmatch(r"[0-9]+(/[1-9][0-9]*)?", share) for share in written.values()):
        raise ValueError("a weight that is no fraction")
    weights = {name: Fraction(share) for name, share in written.items()}
    if sum(weights.values()) != 1:
        raise ValueError("weights that do not add up to 1")
    return weights


def _write_source(source: SourceRecord) -> dict[str, Any]:
    return {key: it for key, it in dataclasses.asdict(source).items() if it is not None}


def _refuse_unknown(written: dict[str, Any], record: Any, *more_keys: str) -> None:
    """What a later release adds may change the order, so it cannot be passed over."""
    known = {*(field.name for field in dataclasses.fields(record)), *more_keys}
    if unknown := sorted(written.keys() - known):
        raise CheckpointError(
            f"the checkpoint has the key {unknown[0]!r}, which this tokenlane does not know. "
            "Install the release that wrote it, or a later one."
        )


def _read_source(source: dict[str, Any]) -> SourceRecord:
    mark = source["fingerprint"]
    _refuse_unknown(source, SourceRecord)
    _refuse_unknown(mark, Fingerprint)
    return SourceRecord(
        column=_typed(source["column"], str),
        tokens=_count(source["tokens"]),
        units=_count(source["units"], least=1),
        fingerprint=Fingerprint(
            digest=_typed(mark["digest"], str),
            files=_count(mark["files"]),
            rows=_count(mark["rows"]),
            groups=_typed(mark["groups"], str),
        ),
        eos=_count(source["eos"], least=NO_EOS) if "eos" in source else None,
    )


def _read_phase(phase: dict[str, Any]) -> Phase:
    _refuse_unknown(phase, Phase)
    return Phase(
        sequences=_count(phase["sequences"], least=1),
        step_size=_count(phase["step_size"], least=1),
        seq_len=_count(phase["seq_len"], least=1),
        weights=_read_weights(phase["weights"]),
    )


def _typed(value: Any, kind: type[T]) -> T:
    if type(value) is not kind:
        raise TypeError(f"{type(value).__name__} in place of {kind.__name__}")
    return value


def _count(value: Any, least: int = 0) -> int:
    if not least <= _typed(value, int) <= MAX_COUNT:
        raise ValueError("a count out of range")
    return int(value)
