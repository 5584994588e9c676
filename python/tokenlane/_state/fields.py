"""A checkpoint's parts as JSON and back. Reading raises ValueError, KeyError or TypeError."""

import dataclasses
import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeVar

from tokenlane._config.checks import MAX_COUNT
from tokenlane._state.fingerprint import Fingerprint
from tokenlane._state.omissions import Counts, Exclusion, Lost
from tokenlane._state.timeline import Phase, Weights
from tokenlane.errors import CheckpointError

NO_EOS = -1
"""The `eos` of a `SourceRecord` whose source has `eos=False`."""

T = TypeVar("T")


@dataclass(frozen=True)
class SourceRecord:
    """What a checkpoint holds of one source, to tell it from any other."""

    column: str
    tokens: int
    units: int  # What the order deals out: tokens, rows or bins.
    fingerprint: Fingerprint
    eos: int | None = None  # Its own, or NO_EOS. None where it has the loader's.
    selection: str | None = None  # A digest of the chosen rows. None if those are all.
    max_epochs: int | None = None


def write_weights(weights: Weights) -> dict[str, str]:
    return {name: str(share) for name, share in sorted(weights.items())}


def read_weights(written: dict[str, str], totals: tuple[int, ...] = (1,)) -> Weights:
    if not all(re.fullmatch(r"[0-9]+(/[1-9][0-9]*)?", share) for share in written.values()):
        raise ValueError("a weight that is no fraction")
    weights = {name: Fraction(share) for name, share in written.items()}
    if sum(weights.values()) not in totals:
        raise ValueError("weights that do not add up to 1")
    return weights


def write_source(source: SourceRecord) -> dict[str, Any]:
    return {key: it for key, it in dataclasses.asdict(source).items() if it is not None}


def refuse_unknown(written: dict[str, Any], record: Any, *more_keys: str) -> None:
    """What a later release adds may change the order, so it cannot be passed over."""
    known = {*(field.name for field in dataclasses.fields(record)), *more_keys}
    if unknown := sorted(written.keys() - known):
        raise CheckpointError(
            f"the checkpoint has the key {unknown[0]!r}, which this tokenlane does not know. "
            "Install the release that wrote it, or a later one."
        )


def read_source(source: dict[str, Any]) -> SourceRecord:
    mark = source["fingerprint"]
    refuse_unknown(source, SourceRecord)
    refuse_unknown(mark, Fingerprint)
    return SourceRecord(
        column=read_typed(source["column"], str),
        tokens=read_count(source["tokens"]),
        units=read_count(source["units"], least=1),
        fingerprint=Fingerprint(
            digest=_read_digest(mark["digest"]),
            files=read_count(mark["files"]),
            rows=read_count(mark["rows"]),
            groups=read_typed(mark["groups"], str),
        ),
        eos=read_count(source["eos"], least=NO_EOS) if "eos" in source else None,
        selection=_read_digest(source["selection"]) if "selection" in source else None,
        max_epochs=read_count(source["max_epochs"], least=1) if "max_epochs" in source else None,
    )


def read_phase(phase: dict[str, Any]) -> Phase:
    refuse_unknown(phase, Phase)
    return Phase(
        sequences=read_count(phase["sequences"], least=1),
        step_size=read_count(phase["step_size"], least=1),
        seq_len=read_count(phase["seq_len"], least=1),
        weights=read_weights(phase["weights"], totals=(0, 1)),
    )


def write_exclusion(exclusion: Exclusion) -> dict[str, Any]:
    fields = vars(exclusion).items()
    return {key: sorted(it) if isinstance(it, frozenset) else it for key, it in fields}


def read_exclusion(written: dict[str, Any]) -> Exclusion:
    refuse_unknown(written, Exclusion)
    return Exclusion(
        step=read_count(written["step"]),
        dataset=read_typed(written["dataset"], str),
        files=frozenset(map(read_count, written["files"])),
        row_groups=frozenset(
            (read_count(file), read_count(it)) for file, it in written["row_groups"]
        ),
        documents=frozenset(
            (read_count(file), read_count(it)) for file, it in written["documents"]
        ),
    )


def read_counts(written: dict[str, Any]) -> Counts:
    return {
        rank: {name: Lost(*map(read_count, lost)) for name, lost in of_rank.items()}
        for rank, of_rank in written.items()
    }


def _read_digest(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{32}", text):
        raise ValueError("a digest")
    return text


def read_typed(value: Any, kind: type[T]) -> T:
    if type(value) is not kind:
        raise TypeError(f"{type(value).__name__} in place of {kind.__name__}")
    return value


def read_count(value: Any, least: int = 0) -> int:
    if not least <= read_typed(value, int) <= MAX_COUNT:
        raise ValueError("a count out of range")
    return int(value)
