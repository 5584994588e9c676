"""What a checkpoint holds of each version of a source: its data, its order, and where it began."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any, Self

from tokenlane._state import sealed
from tokenlane._state.fingerprint import Fingerprint
from tokenlane._state.sealed import Digest, Positive

NO_EOS = -1
"""The `eos` of a `SourceRecord` whose source has `eos=False`."""


def _read_packing(name: str) -> str:
    if name not in ("concat", "best_fit", "rows"):
        raise ValueError("a packing")
    return name


@dataclass(frozen=True)
class Shape:
    """The loader's settings that a source may go on through a change of."""

    packing: Annotated[str, _read_packing]
    truncate: bool
    piece_multiple: Positive
    visits: Positive
    seq_len: Positive | None = None  # Only bins depend on it.
    lanes: Positive | None = None
    block_tokens: Positive | None = None
    max_documents: Positive | None = None

    @classmethod
    def of(cls, settings: Mapping[str, Any], seq_len: int) -> Self:
        usual: dict[str, Any] = {"truncate": False, "piece_multiple": 1, "visits": 1}
        given = {name: it for name, it in settings.items() if name in cls.__annotations__}
        return cls(**usual | given, seq_len=seq_len if given["packing"] == "best_fit" else None)

    @property
    def of_blocks(self) -> tuple[object, ...]:
        """What decides a block's units."""
        cap = [self.max_documents] if self.max_documents else []
        return self.packing, self.truncate, self.piece_multiple, self.seq_len, *cap

    def visits_of(self, record: "SourceRecord") -> int:
        return record.visits or self.visits


@dataclass(frozen=True)
class Filling:
    """A source's fill-in-the-middle."""

    rate: Fraction
    spm_rate: Fraction
    prefix: int
    middle: int
    suffix: int
    bos: int | None = None  # These two ids stay where they are.
    eos: int | None = None
    seq_len: Positive | None = (
        None  # Under "concat", where bins of that size stand in for its rows.
    )

    @property
    def arguments(self) -> dict[str, float]:
        """Those of `FillInTheMiddle`."""
        rates = {"rate": float(self.rate), "spm_rate": float(self.spm_rate)}
        return rates | {"prefix": self.prefix, "middle": self.middle, "suffix": self.suffix}


@dataclass(frozen=True)
class Since:
    """Where a source became another version."""

    sequence: int
    epoch: int
    left: int | None = None  # The units of that epoch's rest. None if it had not begun.
    whole_over: Positive | None = None  # Partly read documents that are longer came again whole.
    repeats: Positive | None = None  # The tokens that came again with those.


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
    fim: Filling | None = None
    # What order 2 has picked for it.
    block_tokens: Positive | None = None
    group_units: Positive | None = None
    lanes: Positive | None = None
    visits: Positive | None = None  # Only with `times`, for each of its layers.
    chosen_by: Mapping[str, str] | None = None  # Its where and so on. For without, a digest.
    since: Since | None = None
    shape: Shape | None = None  # Once that is no longer the loader's.

    # A position counts the units that it has given. The first is such that epochs end at multiples
    # of `units`.

    @property
    def carried_end(self) -> int:
        """The position at which the rest that it took over ends. With none, its first."""
        if not self.since or self.since.left is None:
            return self.since.epoch * self.units if self.since else 0
        return max(self.since.epoch + 1, -(-self.since.left // self.units)) * self.units

    @property
    def start(self) -> int:
        return self.carried_end - ((self.since and self.since.left) or 0)

    def position_of(self, epoch: int) -> int:
        """Where one of its whole epochs begins."""
        first = self.since.epoch + (self.since.left is not None) if self.since else 0
        return self.carried_end + (epoch - first) * self.units

    def epochs_at(self, position: int) -> Fraction:
        """How often the job has been through the source."""
        epochs = Fraction(position - self.position_of(0), self.units)
        return max(epochs, Fraction(self.since.epoch)) if self.since else epochs
